"""Pictures of traces: numbered windows for hard attention, a heat map and a box per symbol for soft."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import matplotlib
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ...envs.drawing import COLOURS, draw_boxes, draw_path, to_picture, zoom_for
from ...envs.usage.errors import UsageError
from ..store.replay import Replay

_GAP, _LINE = 8, 22
_RIGHT, _WRONG, _PLAIN = "#006B4F", "#B34700", "#222222"


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), 14)


def step_count(replay: Replay, row: int) -> int:
    """Glimpses for hard attention, answers for soft, and one for an agent that does not look."""
    trace = replay.trace
    if trace.used is not None:
        return int(trace.used[row])
    return int(replay.spec.scored(trace.symbols)[row].sum()) if trace.maps is not None else 1


def belief(replay: Replay, row: int, step: int) -> tuple[str, float]:
    """The label as the agent has it after `step` (from 0), and its certainty of the newest part."""
    trace, spec = replay.trace, replay.spec
    if trace.guesses is not None and trace.certainties is not None:
        return spec.text(trace.guesses[row, step]), float(trace.certainties[row, step])
    if trace.maps is not None:
        return spec.text(trace.symbols[row, : step + 1]), float(trace.confidences[row, step])
    return replay.answer(row), replay.confidence(row)


def found_boxes(replay: Replay, row: int) -> Tensor | None:
    """The box of each symbol that the agent gave."""
    boxes = replay.trace.boxes
    return None if boxes is None else boxes[row][replay.spec.spoken(replay.trace.symbols)[row]]


def heat(weights: Tensor, size: tuple[int, int]) -> Image.Image:
    """An attention map as a mask over a picture of `size`.

    A cell of a strided convolution is centred on the first pixel of its block, so the map is moved
    back by half a cell.
    """
    mask = Image.fromarray((200 * weights / weights.max().clamp(min=1e-9)).byte().numpy())
    across = (mask.width / size[0], 0, 0.5, 0, mask.height / size[1], 0.5)
    return mask.transform(size, Image.Transform.AFFINE, across, Image.Resampling.BILINEAR)


def scene_picture(replay: Replay, row: int, steps: int | None = None) -> Image.Image:
    """Where the agent looked in one scene, up to `steps` steps."""
    trace, image = replay.trace, replay.scenes.images[row]
    steps = min(step_count(replay, row), steps or 10**6)
    if trace.windows is not None:
        return draw_path(image, trace.windows[row, :steps])
    zoom = zoom_for(image)
    picture, boxes = to_picture(image, zoom), found_boxes(replay, row)
    if trace.maps is not None:
        symbols = min(steps, int(replay.spec.spoken(trace.symbols)[row].sum()))
        boxes = None if boxes is None else boxes[:symbols]
        for slot in range(symbols):
            picture.paste(COLOURS[slot % len(COLOURS)], mask=heat(trace.maps[row, slot], picture.size))
    if boxes is not None:
        draw_boxes(picture, boxes, zoom, [str(slot + 1) for slot in range(len(boxes))], path=False)
    return picture


def _panel(replay: Replay, row: int, steps: int | None) -> Image.Image:
    """The scene over its caption: the answer, and the label if that is known and differs."""
    picture = scene_picture(replay, row, steps)
    panel = Image.new("RGB", (picture.width, picture.height + _LINE), "white")
    panel.paste(picture)
    answer, label = replay.answer(row), replay.label(row)
    if steps and steps < step_count(replay, row):
        caption, colour = belief(replay, row, steps - 1)[0] + "…", _PLAIN
    elif label:
        caption, colour = (f"{answer} ✓", _RIGHT) if answer == label else (f"{answer} ✗ {label}", _WRONG)
    else:
        caption, colour = answer, _PLAIN
    ImageDraw.Draw(panel).text((2, picture.height + 3), caption, colour, _font())
    return panel


def _grid(panels: Sequence[Image.Image], columns: int, titles: Sequence[str] = ()) -> Image.Image:
    width, height = (max(panel.size[axis] for panel in panels) + _GAP for axis in (0, 1))
    top = _GAP + _LINE * bool(titles)
    sheet = Image.new("RGB", (_GAP + columns * width, top + -(-len(panels) // columns) * height), "white")
    for place, panel in enumerate(panels):
        sheet.paste(panel, (_GAP + place % columns * width, top + place // columns * height))
    for place, title in enumerate(titles):
        ImageDraw.Draw(sheet).text((_GAP + place * width, _GAP), title[: width // 9], _PLAIN, _font())
    return sheet


def contact_sheet(replay: Replay, count: int = 12) -> Image.Image:
    """One agent on several scenes."""
    panels = [_panel(replay, row, None) for row in range(min(count, len(replay.scenes.images)))]
    return _grid(panels, min(len(panels), max(1, 1300 // (panels[0].width + _GAP))))


def side_by_side(replays: Mapping[str, Replay], rows: Sequence[int], steps: int | None = None) -> Image.Image:
    """A column per agent, a row per scene."""
    return _grid(
        [_panel(replay, row, steps) for row in rows for replay in replays.values()],
        len(replays),
        list(replays),
    )


def save_animation(replays: Mapping[str, Replay], rows: Sequence[int], file: Path) -> None:
    """A GIF that plays each scene a step at a time, and rests on the answer."""
    frames, durations = [], []
    for row in rows:
        longest = max(step_count(replay, row) for replay in replays.values())
        frames += [side_by_side(replays, [row], steps) for steps in range(1, longest + 1)]
        durations += [500] * (longest - 1) + [1600]
    frames[0].save(
        file,
        "GIF",
        comment=b"glimpsegym",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
    )


def check_picture_name(file: Path) -> None:
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp", ".gif"):
        raise UsageError(
            f"cannot draw into {file}: end the name with .png, .jpg or .webp, or .gif to animate"
        )


def sensor_view(replay: Replay, row: int, step: int) -> Image.Image:
    """What the sensor gave at one glimpse, the scales side by side."""
    scales = replay.trace.glimpses[step][row].split(replay.spec.channels)
    return to_picture((255 * torch.cat(scales, 2)).round().byte())
