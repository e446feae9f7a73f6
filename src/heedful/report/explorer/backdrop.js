// Tokens that are stretches of a series or patches of a picture, drawn where they belong.

// Gives the drawing, and a function that tints its keys by their weights.
function backdrop(queries, keys, hover, choose) {
  const { curve, picture = queries.picture } = keys;
  const [width, height] = picture ? [400, 400 * picture.ratio] : [400, 150];
  const box = ([x, y, w, h], attributes) =>
    svg("rect", { x: x * width, y: y * height, width: w * width, height: h * height, ...attributes });
  const tints = (keys.boxes ?? []).map((place) => place && box(place, { class: "key" }));
  const frames = (queries.boxes ?? []).map(
    (place, at) => place && box(place, { class: "query", onmouseenter: () => hover(at), onclick: () => choose(at) }),
  );
  const drawing = svg(
    "svg",
    { class: "backdrop", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The weights, drawn on the input" },
    picture && svg("image", { href: picture.address, width, height }),
    tints,
    curve && svg("path", { d: outline(curve, width, height) }),
    frames,
  );
  function tint(token, weights) {
    const highest = Math.max(...weights) || 1;
    tints.forEach((rect, at) => rect?.setAttribute("opacity", (0.7 * weights[at]) / highest));
    frames.forEach((rect, at) => rect?.classList.toggle("chosen", at === token));
  }
  return { drawing, tint };
}

// Heights are from 0 to 1, and null is a gap.
function outline(curve, width, height) {
  const point = (value, at) => `${((at + 0.5) / curve.length) * width} ${(0.95 - 0.9 * value) * height}`;
  const pen = (at) => ((curve[at - 1] ?? null) === null ? "M" : "L");
  return curve.map((value, at) => (value === null ? "" : pen(at) + point(value, at))).join("");
}
