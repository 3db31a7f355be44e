// Connects the controls of report.html to the 3D view, the grid view and the timeline.

const FOLLOW_VIEW_HEIGHT_M = 8; // the most that the orbit view shows while it follows a point
const MAX_CLICK_DRAG_PX = 4;
const MAX_SCALE_BAR_PX = 130;

const mesh = data.mesh && (await decodeMesh(data.mesh));
const voxels = data.voxels && (await decodeVoxels(data.voxels));
const frames = await decodeFrames(data.timeline);
const gridLayer = data.grid && (await createGridLayer(data.grid));
const bounds = computeBounds([mesh?.positions ?? [], voxels?.positions ?? [], frames.positions]);
const floorZ = data.grid?.floorZ ?? bounds[0][2];
const cameraPaths = listCameraPaths(frames);
const timeline = frames.frameCount ? new Timeline(frames, data.thumbnails, followCamera) : null;
const isClassShown = voxels && createClassLegend(voxels.classes, voxels.labels, updateLayers);
const [sceneElement, gridElement] = ["scene-view", "grid-view"].map(getElement);

let orbitState, gridState;
let measuredPoints = [];
let sceneLayers = [];
let gridLayers = [];

const isChecked = (name) => document.querySelector(`#layers [name=${name}]`).checked;
const isOrbiting = () => getElement("view-mode").value === "orbit";
const formatPoint = (point) =>
  `(${point.map((value, axis) => (value + data.origin[axis]).toFixed(2)).join(", ")})`;

const controller = { doubleClickZoom: false }; // two clicks measure
const getCursor = ({ isDragging }) => (isDragging ? "grabbing" : "crosshair");
const sceneDeck = createDeck(sceneElement, {
  getCursor,
  getTooltip: describePickedItem,
  onViewStateChange: ({ viewState }) => {
    if (isOrbiting()) orbitState = viewState;
    sceneDeck.setProps({ viewState });
  },
});
const gridDeck = createDeck(gridElement, {
  getCursor,
  views: new deck.OrthographicView({ flipY: false, near: -1e5, far: 1e5, controller }),
  onViewStateChange: ({ viewState }) => setGridState(viewState),
});

/** Calls `handler` with the pixel of each click. deck.gl's `onClick` misses slowly drawn ones. */
function addClickHandler(element, handler) {
  let pressEvent;
  element.addEventListener("pointerdown", (event) => (pressEvent = event), { capture: true });
  element.onclick = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    const dragPx = Math.hypot(clientX - pressEvent.clientX, clientY - pressEvent.clientY);
    if (dragPx <= MAX_CLICK_DRAG_PX) handler(clientX - left, clientY - top);
  };
}

/** Returns the tooltip of a voxel or an object. deck.gl inserts a string as text. */
function describePickedItem({ layer, index }) {
  const item = layer?.props.data[index];
  if (item === undefined || layer.id === "mesh") return null;
  if (layer.id === "voxels") {
    const { name } = voxels.classes[voxels.labels[item]];
    return `${name}, ${voxels.observed[item] ? "observed" : "completed"}`;
  }
  const { name, center, size, confidence } = item.object ?? item; // a box's edge, or its label
  const sides = size.map((side) => side.toFixed(2)).join(" × ");
  return `${name} at ${formatPoint(center)}\n${sides} m, confidence ${confidence.toFixed(2)}`;
}

/** Rebuilds the layers that depend on the checkboxes and the cut height. */
function updateLayers() {
  const cutHeight = getElement("cut").valueAsNumber;
  const showsVoxels = [isChecked("completed"), isChecked("observed")];
  const isVoxelDrawn = (index) =>
    showsVoxels[voxels.observed[index]] &&
    isClassShown[voxels.labels[index]] &&
    voxels.positions[3 * index + 2] <= floorZ + cutHeight;
  const createOutlineLayers = (isFlat) => [
    isChecked("objects") && createObjectLayers(data.objects, isFlat),
    isChecked("path") && createLineLayer("path", cameraPaths, { getColor: PATH_RGB }),
  ];
  sceneLayers = [
    isChecked("mesh") && createMeshLayer(mesh, floorZ + cutHeight, isChecked("colors")),
    showsVoxels.includes(true) && createVoxelLayer("voxels", voxels, isVoxelDrawn),
    createOutlineLayers(false),
  ];
  gridLayers = [gridLayer, createOutlineLayers(true)];
  getElement("cut-height").textContent = `${cutHeight.toFixed(2)} m`;
  getElement("classes").hidden = !showsVoxels.includes(true);
  drawViews();
}

/** Draws both views, with the current camera and measurement. */
function drawViews() {
  const createMarkerLayers = (showsCamera) => [
    showsCamera && timeline &&
      createLineLayer("camera", listFrustumEdges(timeline.getCamera()), { getColor: CAMERA_RGB }),
    createMeasurementLayers(measuredPoints),
  ];
  sceneDeck.setProps({ layers: [sceneLayers, createMarkerLayers(isOrbiting())] });
  gridDeck.setProps({ layers: [gridLayers, createMarkerLayers(true)] });
}

/** Applies the view mode: the orbit state, or the pose of the timeline's camera. */
function updateSceneView() {
  if (isOrbiting()) {
    const views = new deck.OrbitView({ ...ORBIT_OPTIONS, id: "orbit", controller });
    sceneDeck.setProps({ views, viewState: orbitState });
  } else {
    const { position, direction: [x, y, z], tanY } = timeline.getCamera();
    const toDegrees = (radians) => (radians * 180) / Math.PI;
    const fovy = toDegrees(2 * Math.atan(tanY));
    sceneDeck.setProps({
      views: new deck.FirstPersonView({ id: "camera", fovy, near: 0.05, far: 500, controller }),
      viewState: {
        position,
        bearing: toDegrees(Math.atan2(x, y)),
        pitch: -toDegrees(Math.atan2(z, Math.hypot(x, y))),
      },
    });
  }
  drawViews();
}

/** Applies a view state to the grid, and sets its scale bar to 1, 2 or 5 times a power of ten. */
function setGridState({ target, zoom }) {
  gridState = { target, zoom };
  gridDeck.setProps({ viewState: gridState });
  const maxLengthM = MAX_SCALE_BAR_PX / 2 ** zoom;
  const decade = 10 ** Math.floor(Math.log10(maxLengthM));
  const lengthM = decade * [5, 2, 1].find((factor) => factor * decade <= maxLengthM);
  getElement("scale-bar").style.width = `${lengthM * 2 ** zoom}px`;
  getElement("scale-bar").textContent = `${Number(lengthM.toPrecision(1))} m`;
}

function showAll() {
  const [[x0, y0], [x1, y1]] = bounds;
  const rotationOrbit = x1 - x0 >= y1 - y0 ? 15 : 75; // the longer side is nearly horizontal
  orbitState = fitOrbit(bounds, sceneElement.clientWidth, sceneElement.clientHeight, rotationOrbit);
  const pixelsPerM = Math.min(
    gridElement.clientWidth / (x1 - x0 + 1),
    gridElement.clientHeight / (y1 - y0 + 1),
  );
  setGridState({ target: [(x0 + x1) / 2, (y0 + y1) / 2, 0], zoom: Math.log2(pixelsPerM) });
  getElement("view-mode").value = "orbit";
  updateSceneView();
}

/** Centres the orbit on `target`, and the grid too if `target` is outside its view. */
function focusPoint(target) {
  const minZoom = Math.log2(sceneElement.clientHeight / FOLLOW_VIEW_HEIGHT_M);
  orbitState = { ...orbitState, target, zoom: Math.max(orbitState.zoom, minZoom) };
  const isOutside = [gridElement.clientWidth, gridElement.clientHeight].some(
    (sidePx, axis) => Math.abs(target[axis] - gridState.target[axis]) * 2 ** gridState.zoom > sidePx / 2,
  );
  if (isOutside) setGridState({ ...gridState, target });
  updateSceneView();
}

function followCamera() {
  focusPoint(timeline.getCamera().position);
}

function addMeasuredPoint(point) {
  setMeasuredPoints(measuredPoints.length === 1 ? [measuredPoints[0], point] : [point]);
}

function setMeasuredPoints(points) {
  const [start, end] = (measuredPoints = points);
  let distance = "";
  let description = start
    ? `From ${formatPoint(start)}. Click a second point.`
    : "Click two points in either view to measure.";
  if (end) {
    const [x, y, z] = addScaled(end, start, -1);
    distance = `${Math.hypot(x, y, z).toFixed(2)} m`;
    description =
      `${Math.hypot(x, y).toFixed(2)} m horizontal, ${Math.abs(z).toFixed(2)} m vertical, ` +
      `from ${formatPoint(start)} to ${formatPoint(end)}`;
  }
  Object.assign(getElement("distance"), { textContent: distance, hidden: !end });
  getElement("measurement").textContent = description;
  getElement("clear").hidden = !start;
  drawViews();
}

const maxCutHeight = Math.ceil(bounds[1][2] - floorZ + 0.01);
Object.assign(getElement("cut"), { min: 0, max: maxCutHeight, value: maxCutHeight });
for (const input of document.querySelectorAll("#layers input")) input.oninput = updateLayers;
getElement("view-mode").onchange = updateSceneView;
getElement("fit").onclick = showAll;
getElement("clear").onclick = () => setMeasuredPoints([]);
for (const button of document.querySelectorAll("[data-frame-index], [data-center]")) {
  button.onclick = () => {
    const { frameIndex, center } = button.dataset;
    if (center) {
      getElement("view-mode").value = "orbit";
      focusPoint(JSON.parse(center));
    } else {
      timeline.seekPose(timeline.findPose(Number(frameIndex)));
    }
    getElement("layers").scrollIntoView();
  };
}
addClickHandler(sceneElement, (x, y) => {
  const picked = sceneDeck.pickObject({ x, y, layerIds: ["mesh", "voxels"], unproject3D: true });
  if (picked) addMeasuredPoint(picked.coordinate);
});
addClickHandler(gridElement, (x, y) => {
  addMeasuredPoint([...gridDeck.getViewports()[0].unproject([x, y]).slice(0, 2), floorZ]);
});
showAll();
updateLayers();
setMeasuredPoints([]);
globalThis.report = { sceneDeck, gridDeck }; // for the browser's console and for tests
