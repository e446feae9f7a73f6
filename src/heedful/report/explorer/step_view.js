// One token in one head, from its embedding to the layer's output.

async function stepView() {
  const { layers, queries, keys } = attention();
  const { layer, head, token } = state;
  const controls = [
    attentionChoice(),
    layerChoice([], (at) => (layers[at].steps ? {} : { class: "muted" })),
    choice("Head", numbered(headCount()), head, (at) => change({ head: at }), headStyle),
    choice("Token", queries.labels, token, (at) => change({ token: at })),
  ];
  if (!layers[layer].steps) {
    const text = `To keep the file small, it lacks this layer's vectors. Make it again with --layer ${layer + 1}.`;
    return { controls, body: section("Not in this file", text) };
  }
  const held = await unpackAll(Object.entries(layers[layer].steps));
  const terms = Object.entries(await unpackAll(queries.terms));
  const each = range(headCount()).map((at) =>
    attend(held.queries.row(at, token), held.keys.rows(at), held.values.rows(at), held.bias?.row(at, token)),
  );
  const name = `“${queries.labels[token]}”`;
  const body = [
    entering(name, terms, held.inputs.row(token)),
    asking(name, each[head], held.unturned?.row(head, token)),
    weighing(each[head], keys.labels),
    leaving(each, held.output?.row(token)),
  ];
  return { controls, body };
}

function entering(name, terms, input) {
  const rows = terms.map(([term, vectors]) => [term, vectors.row(state.token)]);
  const way = state.layer > 0 ? "the layers before this one" : "any normalising and earlier attention";
  const text = `${input.length} numbers stand for the token. The last row shows them after ${way}.`;
  return section(`The vector of ${name}`, text, vectorTable([...rows, ["input to attention", input]]));
}

function asking(name, { query }, unturned) {
  const text =
    "Three matrices turn each token's input into a query, a key and a value." +
    (unturned ? " Queries and keys are then rotated, by angles that grow with their position." : "");
  const rows = [...(unturned ? [["before rotation", unturned]] : []), ["query", query]];
  return section(`1. The query of ${name} in head ${state.head + 1}`, text, vectorTable(rows));
}

function weighing(steps, labels) {
  const [table, shown, width] = [html("div"), html("span"), steps.query.length];
  function slide(first) {
    state.feature = first;
    shown.textContent = ` Features ${first + 1} to ${Math.min(first + FEATURES, width)} of ${width}`;
    fill(table, stepTable(steps, labels, { first }));
  }
  slide(state.feature < width ? state.feature : 0);
  const last = FEATURES * Math.floor((width - 1) / FEATURES);
  const oninput = ({ target }) => slide(target.valueAsNumber);
  const slider = html("input", { id: "features", type: "range", max: last, step: FEATURES, value: state.feature, oninput });
  const text = "The query is matched with every key. The matches become weights, which mix the values.";
  return section("2 to 6. From scores to a weighted sum", text, html("label", { class: "muted" }, slider, shown), table);
}

function leaving(each, output) {
  const width = each[0].output.length;
  const rows = [
    [`sum of head ${state.head + 1}`, each[state.head].output],
    ["all heads, joined", each.flatMap((steps) => steps.output), (at) => headStyle(Math.floor(at / width))],
  ];
  if (!output) return section("The output", "This model has no output matrix.", vectorTable(rows));
  const text = "The heads' sums are laid end to end, and multiplied by the output matrix, with its bias if it has one.";
  return section("The heads together", text, vectorTable([...rows, ["× output matrix", output]]));
}
