"""The page's two tabs, and what each control does. Pictures are drawn in the browser, by the scripts here."""

import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr

from ...attention import pixels
from ...envs.drawing import to_picture
from ...envs.scenes import Scenes
from ...envs.tasks.captcha import new_captcha
from ...envs.usage.errors import UsageError
from ..reporting.playback import data_url
from ..store.replay import kept_size
from .captchas import LONGEST, typed_captcha
from .game import Game
from .lineup import Card, Lineup, card_of

MOST_MEGABYTES = 200  # of an uploaded file
_EXAMPLES = 6
_YOU = "#7A4FD0"
_HERE = Path(__file__).parent
_IN_TURN: dict[str, Any] = {
    "concurrency_id": "agents",
    "show_progress": "hidden",
    "api_visibility": "undocumented",
}
"""One event at a time, as counting FLOPs hooks into every network of the process."""

_WATCH = (
    "The agents were trained on the same images, and each reads yours in its own way. **Soft attention** "
    "computes on every pixel, and then weighs the places. **Hard attention** sees only a few small "
    "**glimpses**, and chooses where to take each."
)
_PLAY = (
    "The image is hidden, as it is from a hard-attention agent. **Click where you want to look.** A glimpse "
    "is sharp only in its middle. Answer when you are sure, in as few glimpses as you can."
)


def _drawn(script: str, value: Any = None) -> gr.HTML:
    """A part of the page that `script` draws from its value, with the report's own drawing code."""
    files = _HERE.parent / "reporting/report.js", _HERE / f"{script}.js"
    code = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return gr.HTML(value, html_template="<div></div>", js_on_load=code, apply_default_css=False)


def layout(lineup: Lineup) -> gr.Blocks:
    with gr.Blocks(title=f"{lineup.config.task_title} · glimpsegym", analytics_enabled=False) as page:
        gr.Markdown("# glimpsegym")
        with gr.Tab("Watch the agents"):
            _Watching(lineup).build()
        with gr.Tab("You are the agent") as tab:
            _Playing(lineup).build(tab)
    return page


@dataclass
class _Watching:
    lineup: Lineup

    def build(self) -> None:
        gr.Markdown(_WATCH)
        with gr.Row():
            with gr.Column(scale=4):
                examples = _drawn("examples", self.examples())
            with gr.Column(scale=2, min_width=220, visible=self.lineup.config.task == "captcha"):
                text = gr.Textbox(
                    label="Or type a text", placeholder="Gym42", max_length=LONGEST, max_lines=1
                )
                draw = gr.Button("Draw it as a CAPTCHA")
            with gr.Column(scale=2, min_width=220):
                file = gr.File(label="Or give an image", height=150)
        players = _drawn("players", self.example(0))
        examples.select(self.picked, None, players, trigger_mode="always_last", **_IN_TURN)
        gr.on([text.submit, draw.click], self.typed, text, players, **_IN_TURN)
        file.upload(self.uploaded, file, [players, file], **_IN_TURN)

    def examples(self) -> dict[str, Any]:
        lineup = self.lineup
        try:
            scenes = [lineup.scene(number) for number in range(min(_EXAMPLES, len(lineup.scenes)))]
        except UsageError as error:
            return {"examples": [], "message": f"{error} You can still give an image."}
        pictures = (to_picture(pixels(scene.images, kept_size(lineup.spec))[0]) for scene in scenes)
        return {"task": lineup.config.task_title, "examples": [data_url(one, True) for one in pictures]}

    def example(self, number: int) -> dict[str, Any]:
        try:
            scene = self.lineup.scene(number)
        except UsageError:
            return {}  # the examples' own place has the message
        return _shown(
            f"Example {number + 1}", self.lineup.on_scene(scene), self.lineup.spec.text(scene.labels[0])
        )

    def picked(self, event: gr.EventData) -> dict[str, Any]:
        return self.example(int(event.number))

    def typed(self, text: str) -> dict[str, Any]:
        text, settings = text.strip(), self.lineup.config.task_settings
        try:
            image = typed_captcha(text, self.lineup.spec.width)
        except UsageError as error:
            return {"message": str(error)}
        shown = _shown("Your text", self.lineup.on_image(image), text)
        low, high = settings["min_length"], settings["max_length"]
        if not low <= len(text) <= high:
            shown["notes"] = [
                f"The agents were trained on {low} to {high} characters, so this is new to them"
            ]
        return shown

    def uploaded(self, name: str) -> tuple[dict[str, Any], None]:
        """The file is deleted once it is read, and its place is cleared for the next."""
        file = Path(name)
        cards = self.lineup.on_image(file)
        file.unlink(missing_ok=True)
        if all("problem" in card for card in cards):
            return {"message": f"Cannot read {file.name}: {cards[0]['problem']}."}, None
        shown = _shown(file.name, cards)
        shown["notes"].append(
            "An agent knows only images like its examples, and may be sure and wrong on others"
        )
        return shown, None


def _shown(title: str, cards: list[Card], truth: str | None = None) -> dict[str, Any]:
    """`turn` differs each time, so that the same scene plays again."""
    notes = dict.fromkeys(note for card in cards for note in card.get("notes", ()))
    return {"title": title, "cards": cards, "truth": truth, "notes": list(notes), "turn": random.random()}


@dataclass
class _Visit:
    """One browser tab's games."""

    game: Game | None = None
    outcome: dict[str, Any] | None = None
    """How the game went, once it is answered."""
    waiting: list[int] = field(default_factory=list)
    """The test scenes that are still to come."""
    zoom: float = 1
    played: int = 0
    right: Counter[str] = field(default_factory=Counter)


@dataclass
class _Playing:
    lineup: Lineup

    def build(self, tab: gr.Tab) -> None:
        spec, visit = self.lineup.spec, gr.State(_Visit())
        gr.Markdown(_PLAY)
        with gr.Row():
            with gr.Column(scale=3):
                board = _drawn("board")
            with gr.Column(scale=1, min_width=280):
                sizes = [("small", 0.5), ("usual", 1), ("large", 2)]
                size = gr.Radio(sizes, value=1, label="Size of the next glimpse")
                if spec.sequence:
                    answer = gr.Textbox(label="Your answer", max_lines=1, elem_classes="typed")
                else:
                    answer = gr.Dropdown(list(spec.alphabet), value=None, label="Your answer")
                give = gr.Button("Answer", variant="primary")
                again = gr.Button("New scene")
        players = _drawn("players")
        tab.select(self.open, visit, board, **_IN_TURN)
        size.change(self.resize, [visit, size], board, **_IN_TURN)
        board.select(self.look, visit, board, trigger_mode="multiple", **_IN_TURN)
        answered = [give.click, answer.submit] if isinstance(answer, gr.Textbox) else [give.click]
        gr.on(answered, self.answer, [visit, answer], [board, players], **_IN_TURN)
        again.click(self.again, visit, [board, players, answer], **_IN_TURN)

    def open(self, visit: _Visit) -> dict[str, Any]:
        try:
            visit.game = visit.game or Game(self.lineup.spec, self._next_scene(visit))
        except UsageError as error:
            return {"message": str(error)}
        return visit.game.view() | {"zoom": visit.zoom, "outcome": visit.outcome}

    def resize(self, visit: _Visit, zoom: float) -> dict[str, Any]:
        visit.zoom = zoom
        return self.open(visit)

    def again(self, visit: _Visit) -> tuple[dict[str, Any], dict[str, Any], None]:
        visit.game = visit.outcome = None
        return self.open(visit), {}, None

    def _next_scene(self, visit: _Visit) -> Scenes:
        """A new CAPTCHA. Of another task, each test scene in turn, and those shown as examples last."""
        config = self.lineup.config
        if config.task == "captcha":
            return new_captcha(config.task_settings["min_length"], config.spec.max_length)
        if not visit.waiting:
            numbers = range(len(self.lineup.scenes))
            visit.waiting = sorted(numbers, key=lambda number: (number >= _EXAMPLES, random.random()))
        return self.lineup.scene(visit.waiting.pop())

    def look(self, visit: _Visit, event: gr.EventData) -> dict[str, Any]:
        try:
            if visit.game:
                visit.game.look(float(event.x), float(event.y), visit.zoom)
        except UsageError as error:
            return self.open(visit) | {"message": str(error)}
        return self.open(visit)

    def answer(self, visit: _Visit, text: str | None) -> tuple[dict[str, Any], Any]:
        if not (game := visit.game):
            return self.open(visit), gr.skip()
        try:
            game.answer(text or "")
        except UsageError as error:
            return self.open(visit) | {"message": str(error)}, gr.skip()
        you = card_of(game.replay(), "you", _YOU) | {
            "about": "with the environment's own sensor",
            "human": True,
        }
        cards, truth = [you, *self.lineup.on_scene(game.scene)], game.spec.text(game.scene.labels[0])
        visit.played += 1
        visit.right.update(card["name"] for card in cards if card["answer"] == truth)
        score = ", ".join(f"{card['name']} {visit.right[card['name']]}" for card in cards)
        visit.outcome = {
            "image": you["image"],
            "truth": truth,
            "answer": you["answer"],
            "reward": game.reward,
            "most": int(game.spec.scored(game.scene.labels).sum()),
            "score": f"Right so far, of {visit.played}: {score}.",
        }
        return self.open(visit), _shown("The same scene", cards, truth)
