// Lines from one token to those that it attends to, in a colour for each head.

const [ROW, GAP, CELL, FAINTEST] = [28, 250, 19, 0.01];

function headToggles() {
  const set = (hidden) => change({ hidden: new Set(hidden) });
  const others = (head) => range(headCount()).filter((other) => other !== head);
  const toggles = range(headCount()).map((head) => {
    const onclick = () => {
      if (state.hidden.size === 0) return set(others(head));
      if (!state.hidden.delete(head)) state.hidden.add(head);
      set(state.hidden.size === headCount() ? [] : state.hidden);
    };
    const pressed = !state.hidden.has(head);
    return html("button", { id: `Heads-${head}`, "aria-pressed": pressed, onclick, ...headStyle(head) }, head + 1);
  });
  const all = html("button", { id: "Heads-all", onclick: () => set([]) }, "All");
  return controlRow("Heads", roving([...toggles, all], 0, () => {}));
}

function marksToggle({ labels, marks }) {
  const onchange = ({ target }) => change({ marks: target.checked });
  const box = html("input", { id: "marks", type: "checkbox", checked: state.marks ? "" : undefined, onchange });
  const names = [...new Set(marks.map((at) => labels[at]))].join(", ");
  return marks.length > 0 && html("p", {}, html("label", { class: "muted" }, box, ` Include ${names}`));
}

function links(token, heads, weights) {
  const middle = (at) => (at + 1.5) * ROW;
  return heads.flatMap((head, column) => {
    const [x, colour] = [GAP + column * CELL, headColour(head)];
    const spread = (column - (heads.length - 1) / 2) * Math.min(3, 14 / heads.length);
    const drawn = weights[column].flatMap((weight, key) => {
      if (weight < FAINTEST) return [];
      const [from, to] = [middle(token) + spread / 2, middle(key) + spread];
      const line = {
        d: `M0 ${from}C${GAP / 2} ${from} ${GAP / 2} ${to} ${GAP - 6} ${to}`,
        fill: "none",
        stroke: colour,
        "stroke-width": 0.8 + 6 * weight,
        "stroke-dasharray": isDashed(head) ? "7 4" : undefined,
        opacity: Math.min(0.92, 0.06 + 2.2 * weight),
      };
      const square = { x, y: middle(key) - 12, width: CELL - 2, height: 24, rx: 2, fill: colour };
      const title = svg("title", {}, percent(weight));
      return [svg("path", line), svg("rect", { ...square, opacity: Math.min(1, 0.05 + 1.6 * weight) }, title)];
    });
    return [svg("text", { x: x + CELL / 2 - 1, y: ROW - 8 }, heads.length > 1 && head + 1), ...drawn];
  });
}

function strongest(name, head, weights, labels) {
  const top = range(weights.length).sort((a, b) => weights[b] - weights[a]).slice(0, 3);
  const items = top.filter((key) => weights[key] > 0).map((key, rank) => [
    rank > 0 && ", ",
    html(rank ? "bdi" : "b", { dir: "auto" }, labels[key]),
    html("span", { class: "muted" }, `\u00a0${percent(weights[key])}`),
  ]);
  const swatch = html("span", { ...headStyle(head), class: "swatch" });
  return html("tr", {}, html("th", { scope: "row" }, swatch, name), html("td", {}, items));
}

async function headView() {
  const { queries, keys, layers, rollout } = attention();
  const rolled = state.layer === layers.length;
  const weights = await unpack(rolled ? rollout : layers[state.layer].weights);
  const heads = rolled ? [0] : range(headCount()).filter((head) => !state.hidden.has(head));
  const height = (1 + Math.max(queries.labels.length, keys.labels.length)) * ROW;
  const lines = svg("svg", { width: GAP + heads.length * CELL, height, "aria-hidden": true });
  const [title, summary] = [html("h2"), html("table", { class: "words", id: "strongest" })];
  const behind = (keys.boxes || queries.picture) && backdrop(queries, keys, show, choose);

  function show(token) {
    const kept = (weight, key) => (state.marks || !keys.marks.includes(key) ? weight : 0);
    const rows = heads.map((head) => weights.row(head, token).map(kept));
    const name = (head) => (rolled ? "All layers" : `Head ${head + 1}`);
    fill(lines, links(token, heads, rows));
    fill(title, "What “", html("bdi", {}, queries.labels[token]), rolled ? "” draws on" : "” attends to");
    fill(summary, heads.map((head, at) => strongest(name(head), head, rows[at], keys.labels)));
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === token));
    behind?.tint(token, keys.labels.map((_, key) => sum(rows.map((row) => row[key]))));
  }

  function choose(token) {
    state.token = token;
    show(token);
  }

  const look = (side, at) => ({ class: side.marks.includes(at) ? "mark" : undefined, title: side.labels[at] });
  const buttons = queries.labels.map((label, at) =>
    html("button", { ...look(queries, at), onmouseenter: () => show(at), onclick: () => choose(at) }, label),
  );
  const left = { class: "tokens", id: "queries", role: "group", "aria-label": "Tokens" };
  const diagram = html(
    "div",
    { class: "links" },
    html("div", { ...left, onmouseleave: () => show(state.token) }, roving(buttons, state.token, choose)),
    lines,
    html("div", { class: "tokens" }, keys.labels.map((label, at) => html("div", look(keys, at), label))),
  );
  const help = rolled
    ? "Rollout multiplies the layers' mean weights, each mixed half and half with the path around it."
    : "Point at a token, or click to keep it. Click a head above to see it alone, then others to add them.";
  const aside = html("aside", {}, title, html("p", { class: "muted" }, help), behind?.drawing, marksToggle(keys), summary);
  show(state.token);
  return {
    controls: [attentionChoice(), layerChoice(rollout ? ["Rollout"] : []), !rolled && headToggles()],
    body: html("div", { class: "beside" }, diagram, aside),
  };
}
