// Draws the chosen view. Unpacking takes time, so a view that is no longer wanted is dropped.

const VIEWS = [["Head view", headView], ["Model view", modelView], ["Step view", stepView]];
if (data.ranking.length > 0) VIEWS.push(["What matters", rankingView]);
let turn = 0;

async function render() {
  const [mine, view] = [++turn, document.getElementById("view")];
  const names = VIEWS.map(([name]) => name);
  fill(document.getElementById("views"), choice("View", names, state.view, (at) => change({ view: at })));
  view.ariaBusy = true;
  const { controls, body } = await VIEWS[state.view][1]();
  if (mine !== turn) return;
  fill(document.getElementById("controls"), controls);
  fill(view, body);
  view.ariaBusy = false;
}

render();
