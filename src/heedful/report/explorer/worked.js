// The worked example, whose vectors the reader edits.

function matrix(title, labels, rows, cellsOf) {
  const lines = rows.map((row, at) => html("tr", {}, html("th", { scope: "row" }, labels[at]), cellsOf(row, at)));
  return html("table", {}, html("caption", {}, title), lines);
}

function editable(title, labels, rows, changed) {
  const input = (row, at, feature) =>
    html("input", {
      type: "number",
      step: "any",
      min: -1000,
      max: 1000,
      required: "",
      value: row[feature],
      "aria-label": `${title}, ${labels[at]}, feature ${feature + 1}`,
      oninput: ({ target }) => {
        if (!target.validity.valid) return;
        row[feature] = target.valueAsNumber;
        changed();
      },
    });
  return matrix(title, labels, rows, (row, at) => row.map((_, feature) => html("td", {}, input(row, at, feature))));
}

function asMatrices(steps, tokens) {
  const result = (title, step, scale) => {
    const rows = steps.map((one) => one[step]);
    return matrix(title, tokens, rows, (row) => cells(row, scale ?? usualSize(rows), step));
  };
  return html(
    "div",
    { class: "matrices" },
    result("2. Scores: Q Kᵀ", "scores"),
    result(`3. Scale: ÷ √${steps[0].query.length}`, "scaled"),
    result("4. Softmax of each row", "weights", 0.6),
    result("5 and 6. Weights × V", "output"),
  );
}

function showExample(at) {
  const { title, text, tokens, queries, keys, values, repeats } = data.examples[at];
  const whole = (vector) => range(repeats).flatMap(() => vector);
  const results = html("section");
  function update() {
    const steps = queries.map((query) => attend(whole(query), keys.map(whole), values));
    fill(results, steps.length > 1 ? asMatrices(steps, tokens) : stepTable(steps[0], tokens, { digits: 2 }));
  }
  const inputs = html(
    "div",
    { class: "matrices" },
    editable(queries.length > 1 ? "Queries: Q" : "Query", tokens, queries, update),
    editable(queries.length > 1 ? "Keys: K" : "Keys", tokens, keys, update),
    editable(queries.length > 1 ? "Values: V" : "Values", tokens, values, update),
  );
  update();
  const titles = data.examples.map((example) => example.title);
  fill(document.getElementById("views"), choice("Example", titles, at, showExample));
  fill(document.getElementById("view"), section(title, text, inputs), results);
}

showExample(0);
