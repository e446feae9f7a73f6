// Numbers as tinted cells, and the table that has a row for each key and a column for each step.

const FEATURES = 4; // of a vector, shown side by side in the table
const fixed = (number, digits = 2) => number.toFixed(digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−");

// Orange above zero and blue below, at full strength from `scale` on.
function cells(vector, scale, step, decorate = () => ({})) {
  return vector.map((number, at) => {
    const strength = Math.round(100 * Math.min(1, Math.abs(number) / (scale || 1)));
    const tint = `color-mix(in srgb, var(${number < 0 ? "--minus" : "--plus"}) ${strength}%, transparent)`;
    const { class: kind = "", style = "" } = decorate(at);
    const attributes = { class: `number ${kind}`, style: `background: ${tint}; ${style}`, "data-step": step };
    return html("td", attributes, fixed(number));
  });
}

const usualSize = (rows) => 2.5 * Math.sqrt(sum(rows.map((row) => dot(row, row) / row.length)) / rows.length);

// Whole vectors, one under another. Each row is [name, numbers, decorate].
function vectorTable(rows) {
  const lines = rows.map(([name, vector, decorate]) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells(vector, usualSize([vector]), name, decorate)),
  );
  return scrolling(html("table", { class: "vectors" }, lines));
}

// `steps` is from attend(). Vectors show their features from `first` on.
function stepTable(steps, labels, { first = 0, digits = 3 } = {}) {
  const part = (vector) => vector.slice(first, first + FEATURES);
  const biased = steps.bias.some((term) => term !== 0);
  const positioned = steps.bias.some((term) => term !== 0 && term > -Infinity);
  const [keyScale, valueScale] = [usualSize(steps.keys), usualSize(steps.values)];
  const root = Math.sqrt(steps.query.length);
  const working = html("p", { class: "working", "aria-live": "polite" }, "Point at a row to see its arithmetic.");

  function showWorking(at) {
    const products = part(steps.query).map((q, i) => `${fixed(q)} × ${fixed(part(steps.keys[at])[i])}`);
    const terms = [first > 0 && "…", ...products, first + FEATURES < steps.query.length && "…"];
    working.textContent =
      `${labels[at]}: ${terms.filter(Boolean).join(" + ")} = ${fixed(steps.scores[at])}, ` +
      `and ${fixed(steps.scores[at])} ÷ ${+root.toFixed(2)} = ${fixed(steps.scaled[at])}`;
  }

  const heading = (title, text, span = 1) => html("th", { colspan: span }, html("b", {}, title), text);
  const [keyWidth, valueWidth] = [part(steps.keys[0]).length, part(steps.values[0]).length];
  const rows = labels.map((label, at) => {
    const masked = steps.bias[at] === -Infinity;
    const weight = { class: "bar", style: `--share: ${100 * steps.weights[at]}%`, "data-step": "weight" };
    return html(
      "tr",
      { class: masked ? "masked" : undefined, onmouseenter: () => showWorking(at), onfocus: () => showWorking(at) },
      html("th", { scope: "row", dir: "auto" }, label),
      cells(part(steps.keys[at]), keyScale, "key"),
      html("td", { "data-step": "score" }, fixed(steps.scores[at])),
      html("td", { "data-step": "scaled" }, fixed(steps.scaled[at])),
      biased && html("td", { "data-step": "bias" }, masked ? "−∞" : fixed(steps.bias[at])),
      html("td", weight, fixed(steps.weights[at], digits)),
      cells(part(steps.values[at]), valueScale, "value"),
      html("td"),
      cells(part(steps.weighted[at]), valueScale, "weighted"),
    );
  });
  const head = html(
    "tr",
    {},
    html("th"),
    heading("1. Key", "of each token", keyWidth),
    heading("2. Score", "query · key"),
    heading("3. Scale", `÷ √${steps.query.length}`),
    biased && heading(positioned ? "+ Position" : "+ Mask", positioned ? "and any mask" : "hides a key"),
    heading("4. Softmax", "the weights"),
    heading("1. Value", "of each token", valueWidth),
    html("th"),
    heading("5. Weigh", "weight × value", valueWidth),
  );
  const foot = html(
    "tr",
    {},
    html("td", { colspan: keyWidth + 3 + biased }),
    html("td", {}, fixed(sum(steps.weights), digits)),
    html("th", { colspan: valueWidth + 1 }, "6. Sum"),
    cells(part(steps.output), valueScale, "sum"),
  );
  const body = html("tbody", {}, roving(rows, 0, showWorking));
  const table = html("table", { class: "steps" }, html("thead", {}, head), body, html("tfoot", {}, foot));
  return html("div", {}, working, scrolling(table));
}
