"use strict";

// Text only ever enters the page as text nodes, so a label such as <b> stays a label.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "image", "rect", "polyline", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function sortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => header.firstChild.addEventListener("click", () => {
    const numeric = header.classList.contains("number");
    const descending = header.hasAttribute("aria-sort") ? header.getAttribute("aria-sort") === "ascending" : numeric;
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const sign = descending ? -1 : 1;
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      if (!numeric) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      const empty = !a.dataset.value - !b.dataset.value; // empty cells go last either way
      return empty || sign * (a.dataset.value - b.dataset.value);
    });
    table.tBodies[0].append(...rows);
  }));
}

function legend(plots) {
  const buttons = [...plots.querySelectorAll(".legend button")];
  buttons.forEach((button) => button.addEventListener("click", () => {
    const picked = button.getAttribute("aria-pressed") === "false";
    buttons.forEach((other) => other.setAttribute("aria-pressed", picked && other === button));
    plots.querySelectorAll("[data-row]").forEach((mark) => mark.classList.toggle("faint", picked && mark.dataset.row !== button.value));
  }));
}

const box = ([x, y, width, height], kind = "") => make("rect", { x, y, width, height, class: kind });
const label = (...parts) => make("code", { dir: "auto" }, ...parts);

function view(data, scene, agent, sofar, shown) {
  const step = sofar.at(-1);
  const whole = { width: data.width, height: data.height, preserveAspectRatio: "none" };
  const drawn = make("svg", { viewBox: `0 0 ${shown} ${data.height}`, role: "img", "aria-label": `Where ${agent.name} looks` },
    make("image", { href: scene.image, class: "scene", ...whole }));
  if (step.map) drawn.append(make("image", { href: step.map, ...whole }));
  if (agent.path && data.photo) {
    sofar.forEach(({ boxes, tag }, turn) => {
      if (!tag) return;
      const [x, y, side] = tag;
      drawn.append(box(boxes[0]), make("text", { x: x + side / 2, y: y + side / 2, "font-size": side * 0.95 }, turn + 1));
    });
    return drawn;
  }
  if (agent.path) {
    const centres = sofar.map(({ boxes: [[x, y, w, h]] }) => `${x + Math.min(w, shown) / 2},${y + h / 2}`);
    drawn.append(make("polyline", { points: centres.join(" ") }));
  }
  drawn.append(...step.boxes.map((one, scale) => box(one, agent.path && scale ? "wider" : "")));
  return drawn;
}

const marked = (text, places) => [...text].map((sign, place) => (places.includes(place) ? make("mark", {}, sign) : sign));

function verdict(truth, { answer, steps, missed, false: wrong }, turn) {
  const { belief, certainty } = steps[Math.min(turn, steps.length) - 1];
  const sure = ` (${Math.round(100 * certainty)}%)`;
  if (turn < steps.length) return belief ? make("p", {}, "Believes ", label(belief), sure) : make("p", {}, "No belief yet");
  if (answer === truth) return make("p", { class: "right" }, "✓ ", label(answer), sure);
  const given = answer ? label(...marked(answer, wrong)) : "No answer";
  return make("p", { class: "wrong" }, "✗ ", given, `${sure}, truly `, label(...marked(truth, missed)));
}

function player(data, scene, index, turn) {
  const [agent, play] = [data.agents[index], scene.plays[index]];
  const sofar = play.steps.slice(0, turn);
  const seen = sofar.map(({ saw }, step) => saw && (data.photo || step === sofar.length - 1) &&
    make("span", {}, make("img", { src: saw, alt: `What the sensor saw at step ${step + 1}` }), data.photo ? step + 1 : ""));
  return make("figure", { class: "player", style: `--agent: ${agent.colour}` },
    make("figcaption", {}, agent.name), view(data, scene, agent, sofar, play.shown), verdict(scene.label, play, turn),
    ...(agent.path ? [make("div", { class: "saw" }, ...seen.filter(Boolean))] : []));
}

const FILTERS = {
  all: () => true,
  disagree: (scene) => new Set(scene.plays.map((one) => one.answer)).size > 1,
  wrong: (scene) => scene.plays.some((one) => one.answer !== scene.label),
};

// One state is behind both the controls and the pictures. The browser's history keeps it, for Back.
function replay(root, number) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const [filter, chooser, play, slider] = ["filter", "scene", "play", "step"].map((name) => root.querySelector(`[name=${name}]`));
  const players = root.querySelector(".players");
  const opening = data.photo ? Infinity : 2;
  const state = { filter: "all", scene: 0, step: opening, ...history.state?.[number] };
  let timer = null;
  players.classList.toggle("wide", data.width > 1.5 * data.height);
  players.classList.toggle("photos", data.photo);

  function show(changes) {
    Object.assign(state, changes);
    const listed = [...data.scenes.keys()].filter((index) => FILTERS[state.filter](data.scenes[index]));
    if (!listed.includes(state.scene)) state.scene = listed.find((index) => index > state.scene) ?? listed.at(-1) ?? state.scene;
    const scene = listed.length ? data.scenes[state.scene] : null;
    const last = scene ? Math.max(...scene.plays.map((one) => one.steps.length)) : 1;
    if (scene) state.step = Math.max(1, Math.min(state.step, last));
    if (state.step === last) pause();
    if (String([...chooser.options].map((option) => option.value)) !== String(listed)) {
      chooser.replaceChildren(...listed.map((index) => make("option", { value: index }, `${index + 1}: ${data.scenes[index].label}`)));
    }
    [filter.value, chooser.value, slider.max, slider.value] = [state.filter, state.scene, last, state.step];
    chooser.disabled = play.disabled = slider.disabled = !scene;
    root.querySelector("output").textContent = scene ? `${state.step} of ${last}` : "";
    const wrong = scene && state.filter !== "all" ? data.agents.filter((_, index) => scene.plays[index].answer !== scene.label) : [];
    root.querySelector(".culprits").textContent = wrong.length ? `Wrong here: ${wrong.map(({ name }) => name).join(", ")}` : "";
    players.replaceChildren(...(scene
      ? data.agents.map((_, index) => player(data, scene, index, state.step))
      : [make("p", {}, "There is no such scene among those kept.")]));
  }
  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }
  function choose(changes) {
    pause();
    show(changes);
    history.replaceState({ ...history.state, [number]: state }, "");
  }
  play.addEventListener("click", () => {
    if (timer) return choose({});
    play.textContent = "Pause";
    timer = setInterval(() => show({ step: state.step + 1 }), 700);
    show({ step: state.step < Number(slider.max) ? state.step : 1 });
  });
  // A mistake shows only once the agents have answered.
  const first = (kind) => (kind === "all" ? opening : Infinity);
  filter.addEventListener("change", () => choose({ filter: filter.value, step: filter.value === "all" ? state.step : Infinity }));
  chooser.addEventListener("change", () => choose({ scene: Number(chooser.value), step: first(state.filter) }));
  slider.addEventListener("input", () => choose({ step: Number(slider.value) }));
  addEventListener("pageshow", () => show({}));
  show({});
  return { root, move: (by) => choose({ step: state.step + by }) };
}

function onScreen(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, 0);
}

document.querySelectorAll("table.results").forEach(sortable);
document.querySelectorAll(".plots").forEach(legend);
const replays = [...document.querySelectorAll(".replay")].map(replay);

// Focus must not land under a table's fixed first column, nor half outside the legend.
addEventListener("focusin", ({ target }) => {
  const [table, cell] = [target.closest(".scroll"), target.closest("th")];
  if (!target.matches(":focus-visible")) return;
  if (table && cell?.cellIndex) {
    table.style.scrollPaddingLeft = `${cell.parentNode.cells[0].offsetWidth}px`;
    cell.scrollIntoView({ block: "nearest", inline: "nearest" });
  } else if (target.closest(".legend")) target.scrollIntoView({ block: "nearest" });
});

// The arrows move the replay that is most in view, unless they are scrolling a table.
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const [seen] = replays.filter(({ root }) => onScreen(root) > 0).sort((a, b) => onScreen(b.root) - onScreen(a.root));
  const chosen = replays.find(({ root }) => root.contains(event.target) && onScreen(root) > 0) ?? seen;
  if (!by || !chosen || event.altKey || event.ctrlKey || event.metaKey || event.target.closest(".scroll")) return;
  event.preventDefault();
  chosen.move(by);
});
