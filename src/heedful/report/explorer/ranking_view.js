// The heads, by how far the output moves when each is switched off.

function rankingView() {
  const { ranking, output } = data;
  const buttons = ranking.map(({ attention: kind, layer, head }) => {
    const name = `${data.attention.length > 1 ? `${data.attention[kind].title}: l` : "L"}ayer ${layer + 1}, head ${head + 1}`;
    return html("button", { onclick: () => showAlone({ attention: kind, layer, head }) }, name);
  });
  const rows = roving(buttons, 0, () => {}).map((button, at) => {
    const style = `--share: ${(100 * ranking[at].effect) / (ranking[0].effect || 1)}%; width: 480px`;
    const change = html("td", {}, `${(100 * ranking[at].effect).toFixed(2)}%`);
    return html("tr", {}, html("td", {}, at + 1), html("th", {}, button), change, html("td", { class: "bar", style }));
  });
  const text = `Each head was switched off in turn. A bar is the change in ${output}, over its size. Click a head for its lines.`;
  const body = [
    document.getElementById("charts").content.cloneNode(true),
    rows.length > 0 && section("Which heads matter", text, html("table", { class: "words", id: "ranking" }, rows)),
  ];
  return { controls: [], body: body.reverse() };
}
