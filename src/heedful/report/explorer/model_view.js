// Every layer and head as a small heat map, with the chosen one enlarged.

const [SMALL, LARGE, LABELLED] = [64, 512, 40];

// A pixel that covers several weights shows the largest. Opacity goes with the root of the weight.
function heatMap({ flat, shape: [, rows, columns] }, head, most) {
  const [width, height] = [Math.min(columns, most), Math.min(rows, most)];
  const codes = new Uint8Array(width * height);
  const across = range(columns).map((key) => Math.floor((key * width) / columns));
  for (let query = 0, at = head * rows * columns; query < rows; query++) {
    const line = Math.floor((query * height) / rows) * width;
    for (let key = 0; key < columns; key++, at++) {
      if (flat[at] > codes[line + across[key]]) codes[line + across[key]] = flat[at];
    }
  }
  const image = new ImageData(width, height);
  codes.forEach((code, at) => image.data.set([30, 125, 230, 255 * Math.sqrt(weightOf(code))], 4 * at));
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

async function modelView() {
  const { layers, queries, keys } = attention();
  const [count, aside] = [headCount(), html("aside")];
  const axis = ({ labels }, kind) =>
    html("div", { class: kind }, labels.length <= LABELLED && labels.map((label) => html("span", {}, label)));

  async function enlarge(at) {
    const [layer, head] = [Math.floor(at / count), at % count];
    Object.assign(state, { layer, head });
    maps.forEach((map, other) => map.setAttribute("aria-pressed", other === at));
    const map = heatMap(await unpack(layers[layer].weights), head, LARGE);
    if (state.layer !== layer || state.head !== head) return;
    const help = "Each row is a token, and shows its weights on the tokens along the top. Click a small map for its lines.";
    const enlarged = html("div", { class: "enlarged" }, html("div"), axis(keys, "across"), axis(queries), map);
    fill(aside, section(`Layer ${layer + 1}, head ${head + 1}`, help, enlarged));
  }

  const maps = range(layers.length * count).map((at) => {
    const [layer, head] = [Math.floor(at / count), at % count];
    const name = `Layer ${layer + 1}, head ${head + 1}`;
    return html("button", { "aria-label": name, onmouseenter: () => enlarge(at), onclick: () => showAlone({ layer, head }) });
  });
  // Layers appear as they are unpacked, so that a long text never holds the page up.
  layers.forEach(async ({ weights }, layer) => {
    const unpacked = await unpack(weights);
    range(count).forEach((head) => maps[layer * count + head].append(heatMap(unpacked, head, SMALL)));
  });
  await enlarge(state.layer * count + state.head);
  roving(maps, state.layer * count + state.head, enlarge, count);
  const grid = html(
    "div",
    { class: "grid", style: `grid-template-columns: max-content repeat(${count}, minmax(0, 150px))` },
    ["Head", ...numbered(count)].map((label) => html("span", {}, label)),
    layers.map((_, layer) => [html("span", {}, `Layer ${layer + 1}`), ...maps.slice(layer * count, (layer + 1) * count)]),
  );
  return { controls: [attentionChoice()], body: html("div", { class: "beside" }, grid, aside) };
}
