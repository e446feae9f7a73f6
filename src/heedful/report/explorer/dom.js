// Building elements. Text only ever goes in as text nodes, so no token can become markup.

const data = JSON.parse(document.getElementById("data").textContent);
const range = (count) => Array.from({ length: count }, (_, at) => at);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const clamp = (at, count) => Math.max(0, Math.min(count - 1, at));

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replace an element's children. The keyboard stays on the control that had it.
function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren();
  build(element, {}, children);
  if (focused) document.getElementById(focused)?.focus();
}

// Buttons that are one stop for the Tab key. Arrow keys move among them, `across` to a row.
function roving(buttons, current, moved, across = 1) {
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across };
  buttons.forEach((button, at) => {
    button.tabIndex = at === current ? 0 : -1;
    button.onkeydown = (event) => {
      const next = { Home: 0, End: buttons.length - 1 }[event.key] ?? at + moves[event.key];
      if (!buttons[next]) return;
      event.preventDefault();
      [button.tabIndex, buttons[next].tabIndex] = [-1, 0];
      buttons[next].focus();
      moved(next);
    };
  });
  return buttons;
}

// A labelled row of buttons, of which one is chosen.
function choice(name, labels, current, choose, decorate = () => ({})) {
  const buttons = labels.map((label, at) =>
    html(
      "button",
      { id: `${name}-${at}`, "aria-pressed": at === current, onclick: () => choose(at), ...decorate(at) },
      label,
    ),
  );
  return controlRow(name, roving(buttons, current, choose));
}

function controlRow(name, ...controls) {
  const group = html("div", { role: "group", "aria-label": name }, ...controls);
  return html("div", { class: "choice" }, html("span", {}, name), group);
}

const section = (title, text, ...children) =>
  html("section", {}, html("h2", {}, title), html("p", { class: "muted" }, text), ...children);

const scrolling = (table) => html("div", { class: "scroll", tabindex: 0 }, table);

const isDark = () =>
  (document.documentElement.style.colorScheme ||
    (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";

document.getElementById("theme").onclick = () => {
  document.documentElement.style.colorScheme = isDark() ? "light" : "dark";
};
