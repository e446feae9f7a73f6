// What is chosen, which all views share, and the controls that choose it.

const state = { view: 0, hidden: new Set(), marks: true, feature: 0, ...data.opening };
const attention = () => data.attention[state.attention];
const headCount = () => attention().layers[0].weights.shape[0];
const numbered = (count) => range(count).map((at) => `${at + 1}`);

// Past the last colour they start again with broken lines, and a head's number is always beside it.
const headColour = (head) => data.colours[head % data.colours.length];
const isDashed = (head) => Math.floor(head / data.colours.length) % 2 === 1;
const headStyle = (head) => ({
  class: "head",
  style: `--head: ${headColour(head)}; --line: ${isDashed(head) ? "dotted" : "solid"}`,
});

function change(changes) {
  Object.assign(state, changes);
  const { layers, queries, rollout } = attention();
  state.layer = clamp(state.layer, layers.length + Boolean(rollout && state.view === 0));
  state.head = clamp(state.head, headCount());
  state.token = clamp(state.token, queries.labels.length);
  render();
}

function showAlone(changes) {
  const count = data.attention[changes.attention ?? state.attention].layers[0].weights.shape[0];
  change({ ...changes, view: 0, hidden: new Set(range(count).filter((head) => head !== changes.head)) });
  document.getElementById("View-0").focus();
}

const attentionChoice = () =>
  data.attention.length > 1 &&
  choice("Attention", data.attention.map(({ title }) => title), state.attention, (at) =>
    change({ attention: at, hidden: new Set() }),
  );

const layerChoice = (extra = [], decorate = undefined) =>
  choice("Layer", [...numbered(attention().layers.length), ...extra], state.layer, (layer) => change({ layer }), decorate);
