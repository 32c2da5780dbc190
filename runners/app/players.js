// The agents side by side, a step at a time. Gradio gives `element`, `props` and `watch`.
// `make`, `label`, `marked` and `view` are the report's.

const STEP_MS = 650;
let timer = null;

const percent = (share) => `${(100 * share).toFixed(share < 0.1 || (share > 0.99 && share < 1) ? 1 : 0)}%`;

function meter(name, text, share) {
  const bar = make("span", { class: "meter" }, make("span", { style: `width: ${100 * Math.min(1, share)}%` }));
  return make("div", {}, make("dt", {}, name), make("dd", {}, bar, make("span", {}, text)));
}

function said(card, truth, step, done) {
  if (!done) return make("p", { class: "said waiting" }, ...(step.belief ? [label(step.belief), "…"] : ["looking…"]));
  if (truth === null) return make("p", { class: "said" }, card.answer ? label(card.answer) : "no answer");
  if (card.answer === truth) return make("p", { class: "said right" }, "✓ ", label(card.answer));
  return make("p", { class: "said wrong" }, "✗ ", card.answer ? label(...marked(card.answer, card.false)) : "no answer");
}

function seen(card, sofar) {
  if (!card.path) return make("p", { class: "seen quiet" }, "It takes no glimpses: it gets all its input at once.");
  const pictures = sofar.map(({ saw }, step) => saw && make("span", {}, make("img", { src: saw, alt: `Glimpse ${step + 1}` }), step + 1));
  return make("div", { class: "seen" }, ...pictures.filter(Boolean));
}

// Soft attention keeps the boxes that it has given, so that its last step shows all of them.
function picture(card, sofar) {
  const steps = card.path ? sofar : [{ ...sofar.at(-1), boxes: sofar.flatMap((step) => step.boxes) }];
  const drawn = view(card, card, card, steps, card.shown);
  drawn.style.setProperty("--shape", card.shown / card.height);
  return drawn;
}

function panel(card, shown, turn) {
  const caption = make("figcaption", {}, make("b", {}, card.name), " ", make("span", { class: "quiet" }, card.about ?? ""));
  const figure = (...parts) => make("figure", { class: `agent ${card.photo ? "photo" : ""}`, style: `--agent: ${card.colour}` }, caption, ...parts);
  if (card.problem) return figure(make("p", { class: "message" }, `Cannot read it: ${card.problem}.`));
  const sofar = card.steps.slice(0, turn);
  const [step, done] = [sofar.at(-1), turn >= card.steps.length];
  const most = (name) => Math.max(...shown.cards.map((one) => one[name] ?? 0));
  const meters = [meter("input", `${percent(card.read)} of the image`, card.read / most("read"))];
  if (!card.human) {
    meters.unshift(done || step.belief ? meter("confidence", percent(step.certainty), step.certainty) : meter("confidence", "", 0));
    meters.push(meter("cost", card.cost, card.flops / most("flops")));
  }
  if (card.accuracy != null) meters.push(meter("test score", `${(100 * card.accuracy).toFixed(1)}% right`, card.accuracy));
  return figure(picture(card, sofar),
    make("div", { class: "outcome" }, said(card, shown.truth, step, done), make("dl", {}, ...meters)), seen(card, sofar));
}

function key({ cards, truth }) {
  const steps = cards.flatMap((card) => card.steps ?? []);
  const commonest = cards.find((card) => card.commonest)?.commonest;
  const floor = commonest >= 0.01 ? `; always giving the commonest answer scores ${(100 * commonest).toFixed(1)}%` : "";
  const entries = [
    ["solid box", "the glimpse being taken, or the box that an agent gives its answer", steps.some((step) => step.boxes.length)],
    ["numbers", "the order of the glimpses; a glance at the whole photo is not drawn", steps.some((step) => step.tag)],
    ["dashed boxes", "the wider, more blurred parts of the same glimpse", steps.some((step) => step.boxes.length > 1 && step.saw)],
    ["small pictures", "what the agent saw at each glimpse", steps.some((step) => step.saw)],
    ["haze", "soft attention's weights: the thicker, the more", steps.some((step) => step.map)],
    ["marked symbols", "those that are wrong", truth !== null && cards.some((card) => card.false?.length)],
    ["confidence", "the chance, by the agent's own estimate, that its whole answer is right", true],
    ["input", "how many numbers it was given, as a share of those in the image", true],
    ["cost", "the arithmetic for this image, in floating-point operations (M: millions, G: billions)", true],
    ["test score", `the share of the task's test scenes that it gets wholly right${floor}`, true],
  ];
  const used = entries.filter(([, , needed]) => needed);
  return make("dl", { class: "key quiet" }, ...used.map(([name, meaning]) => make("div", {}, make("dt", {}, name), " ", make("dd", {}, meaning))));
}

function play(shown) {
  const last = Math.max(...shown.cards.map((card) => card.steps?.length ?? 1));
  const button = make("button", { type: "button" });
  const slider = make("input", { type: "range", min: 1, max: last, "aria-label": "Step" });
  const counter = make("output", {});
  const wide = shown.cards.some((card) => card.photo || card.width > 1.5 * card.height);
  const panels = make("div", { class: wide ? "agents wide" : "agents" });

  function show(turn, playing) {
    clearTimeout(timer);
    const more = playing && turn < last;
    if (more) timer = setTimeout(() => show(turn + 1, true), STEP_MS);
    button.textContent = more ? "Pause" : turn < last ? "Play" : "Replay";
    button.onclick = () => show(more || turn < last ? turn : 1, !more);
    [slider.value, counter.textContent] = [turn, `step ${turn} of ${last}`];
    panels.replaceChildren(...shown.cards.map((card) => panel(card, shown, turn)));
  }
  slider.addEventListener("input", () => show(Number(slider.value), false));
  show(matchMedia("(prefers-reduced-motion: reduce)").matches ? last : 1, true);

  const title = make("h2", {}, shown.title, ...(shown.truth === null ? [] : [": the right answer is ", label(shown.truth)]));
  const notes = shown.notes.map((note) => make("p", { class: "note" }, `${note}.`));
  const controls = make("span", { class: "steps" }, ...(last > 1 ? [button, slider, counter] : []));
  return [make("div", { class: "heading" }, title, controls), ...notes, panels, key(shown)];
}

function draw() {
  clearTimeout(timer);
  const shown = props.value || {};
  const message = shown.message ? [make("p", { class: "message", role: "alert" }, shown.message)] : [];
  element.firstElementChild.replaceChildren(...(shown.cards ? play(shown) : message));
}

watch("value", draw);
draw();
