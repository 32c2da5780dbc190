// The hidden image, with the user's glimpses laid where they were taken. Gradio gives `element`, `props`,
// `watch` and `trigger`; `make`, `box` and `label` are the report's.

const KEY_STEP = 0.04; // of the image's longer side
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const patch = ({ image, box: [x, y, width, height] }) => make("image", { href: image, x, y, width, height, preserveAspectRatio: "none" });

function picture({ width, height, glimpses, over, outcome, zoom }) {
  const board = make("svg", {
    viewBox: `0 0 ${width} ${height}`, class: over ? "board" : "board open", tabindex: 0, role: "application",
    style: `--shape: ${width / height}`,
    "aria-label": "The hidden image. Click to look, or move with the arrow keys and press Enter.",
  });
  const sharpestLast = glimpses.flat().sort((a, b) => b.box[2] * b.box[3] - a.box[2] * a.box[3]);
  board.append(...(outcome ? [patch({ image: outcome.image, box: [0, 0, width, height] })] : sharpestLast.map(patch)));
  board.append(...(outcome ? glimpses : glimpses.slice(-1)).map(([finest]) => box(finest.box)));
  if (over) return board;

  const last = glimpses.at(-1)[0].box;
  const [across, down] = glimpses[0][0].box.slice(2).map((side) => zoom * side);
  const cursor = box([0, 0, across, down], "cursor");
  let x, y;
  aim(last[0] + last[2] / 2, last[1] + last[3] / 2);
  function aim(toX, toY) {
    [x, y] = [Math.max(0, Math.min(width, toX)), Math.max(0, Math.min(height, toY))];
    cursor.setAttribute("x", x - across / 2);
    cursor.setAttribute("y", y - down / 2);
  }
  function follow({ clientX, clientY }) {
    const point = new DOMPoint(clientX, clientY).matrixTransform(board.getScreenCTM().inverse());
    aim(point.x, point.y);
  }
  const look = () => trigger("select", { x: (2 * x) / width - 1, y: (2 * y) / height - 1 });
  board.addEventListener("pointermove", follow);
  board.addEventListener("click", (event) => {
    follow(event);
    look();
  });
  board.addEventListener("keydown", (event) => {
    const move = ARROWS[event.key]?.map((sign) => sign * KEY_STEP * Math.max(width, height));
    if (move) aim(x + move[0], y + move[1]);
    else if (event.key === "Enter" || event.key === " ") look();
    else return;
    event.preventDefault();
  });
  board.append(cursor);
  return board;
}

function observation(scales) {
  const pictures = scales.map(({ image, box: [, , width, height] }, scale) => make("span", {},
    make("img", { src: image, alt: `Scale ${scale + 1} of your last glimpse` }), `${Math.round(width)}×${Math.round(height)} pixels`));
  return [
    make("p", { class: "quiet" }, "Your last glimpse, as an agent would get it. Each window is shrunk to the same few cells, and black lies outside the image."),
    make("div", { class: "seen large" }, ...pictures),
  ];
}

function result({ truth, answer, reward, most, score }) {
  const verdict = answer === truth
    ? make("p", { class: "said right" }, "✓ ", label(truth), " is right")
    : make("p", { class: "said wrong" }, "✗ You said ", label(answer), ", and it is ", label(truth));
  const rule = most > 1 ? ": one for each symbol in its right place, and one for ending there" : "";
  return [verdict, make("p", {}, `The environment's reward is ${reward} of ${most}${rule}.`), make("p", { class: "score" }, score)];
}

function draw() {
  const state = props.value || {};
  const focused = document.activeElement?.matches(".board");
  const parts = state.message ? [make("p", { class: "message", role: "alert" }, state.message)] : [];
  if (state.glimpses) {
    parts.unshift(make("p", { class: "count", "aria-live": "polite" }, `Glimpses used: ${state.glimpses.length} of ${state.budget}`), picture(state));
    parts.push(...(state.outcome ? result(state.outcome) : observation(state.glimpses.at(-1))));
  }
  element.firstElementChild.replaceChildren(...parts);
  if (focused) element.querySelector(".board")?.focus({ preventScroll: true });
}

watch("value", draw);
draw();
