// Decodes the values of scene.py, and draws voxels. Shared by the pages that extend viewer.html.

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);

const CULL_BACK_FACES = { cullMode: "back" };
const MATTE = { ambient: 0.55, diffuse: 0.45, shininess: 1, specularColor: [0, 0, 0] };
const ORBIT_OPTIONS = { orbitAxis: "Z", fovy: 35, near: 0.02 };

/** Returns an element with `properties`. Strings among `children` become text, never markup. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Inverts `encode_array`, and returns the rows concatenated in an `ArrayType`. */
async function decodeArray({ columnCount, unit, deflated }, ArrayType = Float32Array) {
  const text = atob(deflated);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new ArrayType(planes.length / 4);
  const rowCount = values.length / columnCount;
  for (let column = 0; column < columnCount; column++) {
    for (let row = 0, value = 0; row < rowCount; row++) {
      let code = 0;
      for (let byte = 0; byte < 4; byte++) {
        code |= planes[(4 * column + byte) * rowCount + row] << (8 * byte);
      }
      value += (code >>> 1) ^ -(code & 1);
      values[row * columnCount + column] = value * unit;
    }
  }
  return values;
}

/** Returns a copy of `encoded` in which each field of `arrayTypes` is decoded to its type. */
async function decodeFields(encoded, arrayTypes) {
  const decoded = { ...encoded };
  for (const [name, ArrayType] of Object.entries(arrayTypes)) {
    decoded[name] = await decodeArray(encoded[name], ArrayType);
  }
  return decoded;
}

const decodeVoxels = (encoded) =>
  decodeFields(encoded, { positions: Float32Array, labels: Uint8Array, observed: Uint8Array });

const getPoint = (positions, index) => [...positions.subarray(3 * index, 3 * index + 3)];

/** Returns the lowest and highest corner of the box around all xyz `positionArrays`. */
function computeBounds(positionArrays) {
  const low = [Infinity, Infinity, Infinity];
  const high = low.map((value) => -value);
  for (const positions of positionArrays) {
    positions.forEach((value, index) => {
      low[index % 3] = Math.min(low[index % 3], value);
      high[index % 3] = Math.max(high[index % 3], value);
    });
  }
  return low[0] <= high[0] ? [low, high] : [[-1, -1, 0], [1, 1, 1]];
}

/** Returns an orbit view state that shows `bounds` in a view of `widthPx` by `heightPx`. */
function fitOrbit([low, high], widthPx, heightPx, rotationOrbit) {
  const [x, y, z] = high.map((value, axis) => Math.max(value - low[axis], 0.5));
  const angle = (rotationOrbit * Math.PI) / 180;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)].map(Math.abs);
  const pixelsPerM = Math.min(
    widthPx / (x * cos + y * sin),
    heightPx / (0.77 * (x * sin + y * cos) + 0.64 * z), // sine and cosine of `rotationX`
  );
  return {
    target: low.map((value, axis) => (value + high[axis]) / 2),
    zoom: Math.log2(0.9 * pixelsPerM), // perspective enlarges the near side
    rotationX: 50,
    rotationOrbit,
  };
}

/** Returns a `Deck` that fills `parent`. An error, such as a lack of WebGL 2, is shown there. */
function createDeck(parent, properties) {
  const onError = (error) => {
    console.error(error);
    const text = `This view needs WebGL 2, and failed: ${error.message}`;
    parent.replaceChildren(createElement("p", { className: "note" }, text));
  };
  return new deck.Deck({ parent, onError, ...properties });
}

const UNIT_CUBE = (() => {
  const corners = [1, 3, 7, 1, 7, 5, 0, 6, 2, 0, 4, 6, 2, 7, 3, 2, 6, 7];
  corners.push(0, 1, 5, 0, 5, 4, 4, 5, 7, 4, 7, 6, 0, 3, 1, 0, 2, 3);
  const positions = new Float32Array(24).map((_, i) => ((Math.floor(i / 3) >> i % 3) & 1) - 0.5);
  return {
    attributes: { positions: { size: 3, value: positions } },
    indices: { size: 1, value: new Uint16Array(corners) },
  };
})();

/** Returns a layer of the `voxels` whose index passes `isDrawn`. Its data are those indices. */
function createVoxelLayer(id, voxels, isDrawn) {
  return new deck.SimpleMeshLayer({
    id,
    data: new Uint32Array(voxels.labels.length).map((_, index) => index).filter(isDrawn),
    mesh: UNIT_CUBE,
    sizeScale: voxels.sizeM,
    getPosition: (index) => getPoint(voxels.positions, index),
    getColor: (index) => voxels.classes[voxels.labels[index]].color,
    material: MATTE,
    parameters: CULL_BACK_FACES,
    pickable: true,
  });
}

/** Fills `#classes` with a checkbox for each of `labels`. Returns whether each class is shown. */
function createClassLegend(classes, labels, onChange) {
  const isShown = classes.map(({ name }) => name !== "ceiling"); // it would cover the scene
  for (const label of [...new Set(labels)].sort((a, b) => a - b)) {
    const input = createElement("input", { type: "checkbox", checked: isShown[label] });
    input.style.accentColor = `rgb(${classes[label].color})`;
    input.onchange = () => {
      isShown[label] = input.checked;
      onChange();
    };
    getElement("classes").append(createElement("label", {}, input, classes[label].name));
  }
  return isShown;
}
