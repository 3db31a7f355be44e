// Draws the selected sample of completion.html in three views that share one orbit.

const VIEW_IDS = ["measured", "completed", "labels"];
const samples = [];
for (const { prediction, labels } of data) {
  samples.push({ prediction: await decodeVoxels(prediction), labels: await decodeVoxels(labels) });
}
const allLabels = samples.flatMap(({ prediction, labels }) => [...prediction.labels, ...labels.labels]);
const isClassShown = createClassLegend(samples[0].labels.classes, allLabels, updateLayers);
const sceneElement = getElement("scene-view");
const sceneDeck = createDeck(sceneElement, {
  views: VIEW_IDS.map(
    (id, index) =>
      new deck.OrbitView({ ...ORBIT_OPTIONS, id, x: `${33.3 * index}%`, width: "33.3%", controller: true }),
  ),
  layerFilter: ({ layer, viewport }) => layer.id === viewport.id,
  onViewStateChange: ({ viewState }) => sceneDeck.setProps({ viewState }),
});
const getSample = () => samples[getElement("sample").selectedIndex];

function updateLayers() {
  const { prediction, labels } = getSample();
  const layers = [prediction, prediction, labels].map((voxels, view) => {
    const isDrawn = (index) => isClassShown[voxels.labels[index]] && (view > 0 || voxels.observed[index]);
    return createVoxelLayer(VIEW_IDS[view], voxels, isDrawn).clone({ pickable: false });
  });
  sceneDeck.setProps({ layers });
}

function showSample() {
  const bounds = computeBounds(Object.values(getSample()).map(({ positions }) => positions));
  const { clientWidth, clientHeight } = sceneElement;
  sceneDeck.setProps({ viewState: fitOrbit(bounds, 0.28 * clientWidth, clientHeight, 20) });
  updateLayers();
}

getElement("sample").onchange = showSample;
showSample();
globalThis.report = { sceneDeck }; // for the browser's console and for tests
