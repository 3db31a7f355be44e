// The deck.gl layers of the map report.

const PATH_RGB = [255, 140, 40];
const CAMERA_RGB = [0, 170, 255];
const MEASUREMENT_RGB = [255, 40, 190];
const FRUSTUM_DEPTH_M = 0.5;
const NO_DEPTH_TEST = { depthCompare: "always", depthWriteEnabled: false };

const addScaled = (point, vector, scale) => point.map((value, axis) => value + scale * vector[axis]);

async function decodeMesh(encoded) {
  const arrayTypes = { positions: Float32Array, colors: Float32Array, triangles: Uint32Array };
  const mesh = await decodeFields(encoded, arrayTypes);
  return { ...mesh, colors: mesh.colors.map((level) => level / 255) };
}

/** Returns a layer of the triangles of `mesh` that start below `maxZ`. */
function createMeshLayer({ positions, colors, triangles }, maxZ, hasColors) {
  const indices = triangles.filter((_, i) => positions[3 * triangles[i - (i % 3)] + 2] <= maxZ);
  const attributes = { positions: { size: 3, value: positions } };
  if (hasColors) attributes.colors = { size: 3, value: colors };
  return indices.length > 0 && new deck.SimpleMeshLayer({
    id: "mesh",
    data: [{ position: [0, 0, 0] }],
    mesh: { attributes, indices: { size: 1, value: indices } },
    getColor: hasColors ? [255, 255, 255] : [214, 208, 198],
    // Recorded colours already contain shading, so they get more ambient light.
    material: hasColors ? { ...MATTE, ambient: 0.8, diffuse: 0.3 } : { ...MATTE, ambient: 0.3 },
    parameters: CULL_BACK_FACES,
    pickable: true,
  });
}

/** Returns a layer of `lines`, each with a `path` of points, that nothing occludes. */
function createLineLayer(id, lines, properties) {
  const style = { widthUnits: "pixels", getWidth: 2, billboard: true, jointRounded: true };
  return new deck.PathLayer({ id, data: lines, parameters: NO_DEPTH_TEST, ...style, ...properties });
}

/** Returns one polyline for each camera of `frames`. */
function listCameraPaths({ cameras, cameraIndices, positions }) {
  const lines = cameras.map(() => ({ path: [] }));
  cameraIndices.forEach((cameraIndex, pose) => lines[cameraIndex].path.push(getPoint(positions, pose)));
  return lines;
}

/** Returns the edges of a level pyramid with the field of view of `camera`. */
function listFrustumEdges({ position, direction, tanX, tanY }) {
  const [x, y, z] = direction;
  const heading = Math.atan2(y, x);
  const right = [Math.sin(heading), -Math.cos(heading), 0];
  const up = [-z * Math.cos(heading), -z * Math.sin(heading), Math.hypot(x, y)];
  const corners = [[1, 1], [1, -1], [-1, -1], [-1, 1]].map(([u, v]) =>
    addScaled(position, addScaled(addScaled(direction, right, u * tanX), up, v * tanY), FRUSTUM_DEPTH_M),
  );
  return corners.map((corner, index) => ({ path: [position, corner, corners[(index + 1) % 4]] }));
}

/** Returns the edges of the box of `object`, or with `isFlat` only those of its top. */
function listBoxEdges(object, isFlat) {
  const { center, size, yaw } = object;
  const [cos, sin] = [Math.cos(yaw), Math.sin(yaw)];
  const [top, bottom] = [1, -1].map((w) =>
    [[1, 1], [1, -1], [-1, -1], [-1, 1], [1, 1]].map(([u, v]) => {
      const [x, y, z] = [u * size[0], v * size[1], w * size[2]];
      return addScaled(center, [cos * x - sin * y, sin * x + cos * y, z], 0.5);
    }),
  );
  const paths = isFlat ? [top] : [top, bottom, ...top.slice(1).map((p, i) => [p, bottom[i + 1]])];
  return paths.map((path) => ({ path, object }));
}

/** Returns the layers of the boxes of `objects`, and unless `isFlat` of their class names. */
function createObjectLayers(objects, isFlat) {
  const namedObjects = objects.filter(({ name }) => name !== "object"); // the generic class
  return [
    createLineLayer("boxes", objects.flatMap((object) => listBoxEdges(object, isFlat)), {
      getColor: ({ object }) => object.color,
      getWidth: 1.5,
      parameters: isFlat ? NO_DEPTH_TEST : {},
      pickable: true,
    }),
    !isFlat && namedObjects.length > 0 && new deck.TextLayer({
      id: "objects",
      data: namedObjects,
      getText: ({ name }) => name,
      getPosition: ({ center, size }) => addScaled(center, [0, 0, size[2]], 0.5),
      getColor: ({ color }) => color,
      getSize: 12,
      fontFamily: "system-ui, sans-serif",
      characterSet: "auto",
      background: true,
      backgroundPadding: [2, 1],
      getBackgroundColor: [13, 15, 19, 200],
      parameters: NO_DEPTH_TEST,
      pickable: true,
    }),
  ];
}

function createMeasurementLayers(points) {
  return [
    createLineLayer("measured-line", [{ path: points }], { getColor: MEASUREMENT_RGB }),
    new deck.ScatterplotLayer({
      id: "measured-points",
      data: points,
      getPosition: (point) => point,
      getFillColor: MEASUREMENT_RGB,
      getRadius: 4,
      radiusUnits: "pixels",
      billboard: true,
      parameters: NO_DEPTH_TEST,
    }),
  ];
}

async function createGridLayer({ url, bounds }) {
  const image = createElement("img", { src: url });
  await image.decode();
  const textureParameters = { magFilter: "nearest" };
  return new deck.BitmapLayer({ id: "grid", image, bounds, textureParameters });
}
