"""Why an answer was wrong: whether the agent never looked at the object, or looked and misread it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ...attention.geometry import holds
from ..store.replay import Replay
from . import pictures
from .looking import sees_all

_DECIDING, _THICK, _DASH = "#FF1744", 3, 5
_NAME = 40  # characters of a file's name in a caption


@dataclass(frozen=True)
class Mistake:
    """Boxes are left, top, width and height in the scene's pixels."""

    image: str | None
    """The file, or the test scene's number. Runs of formats 1 and 2 did not keep it."""
    label: str
    answer: str
    confidence: float
    true_boxes: list[list[float]]
    window: list[float] | None
    """The window or box that gave the answer; in a text, its first wrong symbol."""
    cause: str | None
    """What the true boxes say of it, where there are some."""


def _cause(replay: Replay, row: int, window: Tensor | None, targets: Tensor) -> str | None:
    trace = replay.trace
    if window is None or not len(targets):
        return None
    if holds(window, targets).any():
        return "looked and misread"
    if trace.windows is None:
        return "answered from elsewhere"
    windows = trace.windows[row, : pictures.step_count(replay, row)]
    found = holds(windows[~sees_all(windows, replay.spec), None], targets).any()
    return "looked, but answered from elsewhere" if found else "never looked there"


def explain(replay: Replay, row: int) -> Mistake:
    trace, (_, labels, boxes) = replay.trace, replay.scenes
    slot = int((trace.symbols[row] != labels[row]).long().argmax())
    true = torch.zeros(0, 4) if boxes is None else boxes[row][(boxes[row, :, 2:] > 0).all(1)]
    window = None if trace.boxes is None or not trace.boxes[row, slot].any() else trace.boxes[row, slot]
    return Mistake(
        replay.names[row] if replay.names else None,
        replay.label(row),
        replay.answer(row),
        replay.confidence(row),
        true.double().round(decimals=1).tolist(),
        None if window is None else window.double().nan_to_num().round(decimals=1).tolist(),
        _cause(replay, row, window, true[slot : slot + 1] if replay.spec.sequence else true),
    )


def _round_about(box: list[float], zoom: float) -> list[float]:
    """The corners of an outline that leaves all of a box visible."""
    left, top, width, height = (zoom * number for number in box)
    return [left - _THICK, top - _THICK, left + width + _THICK, top + height + _THICK]


def _draw_dashed(picture: Image.Image, corners: list[float]) -> None:
    """In black and white, which show on any scene, and are no window's colour."""
    outline = Image.new("L", picture.size)
    ImageDraw.Draw(outline).rectangle(corners, outline=255, width=2)
    stripes = np.indices(picture.size[::-1]).sum(0) // _DASH % 2
    picture.paste(Image.fromarray(255 * stripes.astype(np.uint8)), mask=outline)


def _panel(replay: Replay, row: int, mistake: Mistake) -> Image.Image:
    picture, zoom = pictures.scene_picture(replay, row), pictures.scene_zoom(replay, row)
    pen = ImageDraw.Draw(picture)
    if mistake.window:
        pen.rectangle(_round_about(mistake.window, zoom), outline=_DECIDING, width=_THICK)
    for box in mistake.true_boxes:
        _draw_dashed(picture, _round_about(box, zoom))
    name = mistake.image or ""
    lines = [
        f"{mistake.answer} ({mistake.confidence:.0%}) ✗ truly {mistake.label}",
        name if len(name) <= _NAME else f"…{name[1 - _NAME :]}",
        mistake.cause,
    ]
    return pictures.captioned(picture, [line for line in lines if line], pictures.WRONG)


def sheet_of_mistakes(replays: Sequence[Replay]) -> Image.Image:
    """Its `info["mistakes"]` has a `Mistake` for each scene."""
    found = [(replay, row, explain(replay, row)) for replay in replays for row in range(replay.size)]
    keys = {
        "Dashed: the true boxes.": any(mistake.true_boxes for *_, mistake in found),
        "Red: where the answer came from.": any(mistake.window for *_, mistake in found),
    }
    sheet = pictures.in_rows([_panel(*one) for one in found])
    sheet = pictures.captioned(sheet, [key for key, shown in keys.items() if shown])
    sheet.info["mistakes"] = [mistake for *_, mistake in found]
    return sheet
