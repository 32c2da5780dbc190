"use strict";

// Text only ever enters the page as text nodes, so a label such as <b> stays a label.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "image", "rect", "polyline"].includes(tag);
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

function player(data, scene, index, turn) {
  const agent = data.agents[index];
  const { answer, steps } = scene.plays[index];
  const sofar = steps.slice(0, turn);
  const step = sofar.at(-1);
  const whole = { width: data.width, height: data.height, preserveAspectRatio: "none" };
  const view = make("svg", { viewBox: `0 0 ${data.width} ${data.height}`, role: "img", "aria-label": `Where ${agent.name} looks` },
    make("image", { href: scene.image, class: "scene", ...whole }));
  if (step.map) view.append(make("image", { href: step.map, ...whole }));
  if (agent.path) {
    const centres = sofar.map(({ boxes: [[x, y, w, h]] }) => `${x + w / 2},${y + h / 2}`);
    view.append(make("polyline", { points: centres.join(" ") }));
  }
  step.boxes.forEach(([x, y, width, height], scale) =>
    view.append(make("rect", { x, y, width, height, class: agent.path && scale ? "wider" : "" })));

  const right = answer === scene.label;
  const verdict = turn >= steps.length
    ? make("p", { class: right ? "right" : "wrong" }, "Answer ", make("code", {}, answer), right ? " ✓ right" : " ✗ wrong")
    : step.belief
      ? make("p", {}, "Believes ", make("code", {}, step.belief), ` (${Math.round(100 * step.certainty)}%)`)
      : make("p", {}, "No belief yet");
  const saw = step.saw ? [make("p", { class: "quiet" }, "The sensor saw"), make("img", { src: step.saw, alt: "The glimpse" })] : [];
  return make("figure", { class: "player", style: `--agent: ${agent.colour}` }, make("figcaption", {}, agent.name), view, verdict, ...saw);
}

function replay(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const [filter, chooser, play, slider] = ["filter", "scene", "play", "step"].map((name) => root.querySelector(`[name=${name}]`));
  const players = root.querySelector(".players");
  const filters = {
    all: () => true,
    disagree: (scene) => new Set(scene.plays.map((one) => one.answer)).size > 1,
    wrong: (scene) => scene.plays.some((one) => one.answer !== scene.label),
  };
  let timer = null;
  if (data.width > 1.5 * data.height) players.style.setProperty("--player", "22rem");

  function draw() {
    const scene = data.scenes[chooser.value];
    root.querySelector("output").textContent = scene ? `${slider.value} of ${slider.max}` : "";
    if (!scene) return players.replaceChildren(make("p", {}, "There is no such scene among those kept."));
    players.replaceChildren(...data.agents.map((_, index) => player(data, scene, index, Number(slider.value))));
  }
  function stop() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }
  function open() {
    stop();
    const scene = data.scenes[chooser.value];
    play.disabled = slider.disabled = !scene;
    slider.max = scene ? Math.max(...scene.plays.map((one) => one.steps.length)) : 1;
    slider.value = Math.min(2, slider.max);
    draw();
  }
  function list() {
    chooser.replaceChildren(...data.scenes.flatMap((scene, index) =>
      filters[filter.value](scene) ? [make("option", { value: index }, `${index + 1}: ${scene.label}`)] : []));
    open();
  }
  play.addEventListener("click", () => {
    if (timer) return stop();
    slider.value = 1;
    draw();
    play.textContent = "Pause";
    timer = setInterval(() => {
      slider.stepUp();
      draw();
      if (slider.value === slider.max) stop();
    }, 700);
  });
  filter.addEventListener("change", list);
  chooser.addEventListener("change", open);
  slider.addEventListener("input", () => { stop(); draw(); });
  list();
}

document.querySelectorAll("table.results").forEach(sortable);
document.querySelectorAll(".replay").forEach(replay);
