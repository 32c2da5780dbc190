// The test scenes to pick from. Gradio gives `element`, `props` and `trigger`; `make` is the report's.

const { task, examples, message } = props.value;
const buttons = examples.map((src, number) => {
  const button = make("button", { type: "button" }, make("img", { src, alt: `Example ${number + 1}` }));
  button.addEventListener("click", () => trigger("select", { number }));
  return button;
});
element.firstElementChild.replaceChildren(message
  ? make("p", { class: "message" }, message)
  : make("div", { class: "examples" }, make("p", {}, "Pick a test scene of ", label(task)), make("div", {}, ...buttons)));
