"""Pictures of traces: numbered windows for hard attention, a heat map and a box per symbol for soft."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import matplotlib
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ...attention import pixels
from ...attention.lines import line_ends
from ...envs.drawing import TAG, colour_of, draw_boxes, draw_tag, is_large, to_picture, zoom_to_fit
from ...envs.scenes import Direction
from ...envs.usage.console import printable
from ...envs.usage.errors import UsageError
from ..store.folder import write_whole
from ..store.replay import Replay, kept_size
from .looking import sees_all

_GAP, _LINE, _TILE, _CAPTION = 8, 22, 80, 420  # pixels
_SHORTEST = 5  # a line is drawn at least so many times as wide as it is tall, if its scene is
_SHEET = 1600  # the most pixels across a contact sheet
_RIGHT, WRONG, _PLAIN = "#006B4F", "#B34700", "#222222"
_HAZE = 120  # of 255: the heat map at its strongest, through which the scene still shows


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), 14)


def step_count(replay: Replay, row: int) -> int:
    """Glimpses for hard attention, answers for soft, and one for an agent that does not look."""
    trace = replay.trace
    if trace.used is not None:
        return int(trace.used[row])
    return int(replay.spec.scored(trace.symbols)[row].sum()) if trace.maps is not None else 1


def _settled(replay: Replay, row: int, step: int, symbols: int) -> int:
    """How many of the `symbols` that a glimpse agent believes at `step` it had given as answers before.
    The last is one of them if an earlier step had it with the very certainty that its answer has."""
    trace, last = replay.trace, symbols - 1
    if not symbols or trace.guesses is None or trace.certainties is None:
        return 0
    same = trace.guesses[row, :step, last] == trace.symbols[row, last]
    return (
        symbols
        if (same & (trace.certainties[row, :step] == trace.own_confidences[row, last])).any()
        else last
    )


def belief(replay: Replay, row: int, step: int) -> tuple[str, float]:
    """The label as the agent has it after `step` (from 0), and the probability that it gives all of it."""
    trace, spec = replay.trace, replay.spec
    if step + 1 >= step_count(replay, row):
        return replay.answer(row), replay.confidence(row)
    if trace.guesses is not None and trace.certainties is not None:
        guess = trace.guesses[row, step]
        settled = _settled(replay, row, step, int(spec.spoken(guess[None]).sum())) if spec.sequence else 0
        return spec.text(guess), float(
            trace.own_confidences[row, :settled].prod() * trace.certainties[row, step]
        )
    if trace.maps is not None:
        return spec.text(trace.symbols[row, : step + 1]), float(trace.own_confidences[row, : step + 1].prod())
    return "", 0.0


def found_boxes(replay: Replay, row: int) -> Tensor | None:
    """The box of each symbol that the agent gave."""
    boxes = replay.trace.boxes
    return None if boxes is None else boxes[row][replay.spec.spoken(replay.trace.symbols)[row]]


def heat(weights: Tensor, size: tuple[int, int], direction: Direction = "ltr") -> Image.Image:
    """An attention map as a mask over a picture of `size`. Its weakest cell is clear.

    A cell of a strided convolution is centred on the first pixel of its block, so the map is moved
    back by half a cell: to the right, for an agent that read the image in a mirror.
    """
    above = weights - weights.min()
    mask = Image.fromarray((_HAZE * above / above.max().clamp(min=1e-9)).byte().contiguous().numpy())
    back = -0.5 if direction == "rtl" else 0.5
    across = (mask.width / size[0], 0, back, 0, mask.height / size[1], 0.5)
    return mask.transform(size, Image.Transform.AFFINE, across, Image.Resampling.BILINEAR)


def shows_photos(replay: Replay) -> bool:
    return replay.spec.native or is_large(replay.spec.width, replay.spec.height)


def plain_scene(replay: Replay, row: int) -> Tensor:
    """The scene's image, shrunk if it is larger than it is drawn."""
    return pixels(replay.scenes.images[row : row + 1], kept_size(replay.spec))[0]


def shown_width(replay: Replay, row: int) -> int:
    """A scene has room for the set's longest line. A shorter one is drawn without most of its flat end."""
    spec = replay.spec
    if not spec.sequence or shows_photos(replay):
        return spec.width
    scene = plain_scene(replay, row)
    end = int(line_ends(scene[None])) * spec.width // scene.shape[2]
    return min(spec.width, max(end + spec.height, _SHORTEST * spec.height))


def scene_zoom(replay: Replay, row: int) -> float:
    whole = zoom_to_fit(replay.spec.width, replay.spec.height)
    return whole if whole < 1 else zoom_to_fit(shown_width(replay, row), replay.spec.height)


def scene_picture(replay: Replay, row: int, steps: int | None = None) -> Image.Image:
    """Where the agent looked in one scene, up to `steps` steps."""
    trace, spec, large = replay.trace, replay.spec, shows_photos(replay)
    steps = min(step_count(replay, row), steps or 10**6)
    zoom, shown = scene_zoom(replay, row), shown_width(replay, row)
    whole, boxes = to_picture(plain_scene(replay, row), max(zoom, 1)), found_boxes(replay, row)
    picture = whole.crop((0, 0, whole.width * shown // spec.width, whole.height))
    if trace.windows is not None:
        windows = trace.windows[row, : step_count(replay, row)].clone()
        windows[:, 2].clamp_(max=shown if shown < spec.width else torch.inf)  # the opening glance
        draw_boxes(picture, windows * zoom, large, True, steps)
        return _with_windows(picture, replay, row, steps) if large else picture
    if trace.maps is not None:
        symbols = min(steps, int(spec.spoken(trace.symbols)[row].sum()))
        boxes = None if boxes is None else boxes[:symbols]
        for slot in range(symbols):
            haze = heat(trace.maps[row, slot], whole.size, spec.direction)
            picture.paste(colour_of(slot), mask=haze.crop((0, 0, *picture.size)))
    if boxes is not None:
        draw_boxes(picture, boxes * zoom, large)
    return picture


def close_looks(replay: Replay, row: int) -> list[int]:
    """The steps whose window is a part of the image, and not a glance at all of it."""
    windows = replay.trace.windows
    steps = range(min(step_count(replay, row), len(replay.trace.glimpses)))
    return [] if windows is None else [s for s in steps if not sees_all(windows[row, s], replay.spec)]


def _with_windows(photo: Image.Image, replay: Replay, row: int, steps: int) -> Image.Image:
    """Each window enlarged beside the photo, under its number. Room is kept for the steps to come."""
    turns, width, height = close_looks(replay, row), _TILE + _GAP // 2, _TILE + TAG[1]
    down = max(1, photo.height // height)
    size = photo.width + math.ceil(len(turns) / down) * width, max(photo.height, height)
    sheet = Image.new("RGB", size, "white")
    sheet.paste(photo)
    for place, turn in enumerate(turn for turn in turns if turn < steps):
        x, y = photo.width + _GAP // 2 + place // down * width, place % down * height
        tile = ImageOps.contain(sensor_view(replay, row, turn, 1), (_TILE, _TILE), Image.Resampling.BICUBIC)
        sheet.paste(tile, (x, y + TAG[1]))
        draw_tag(sheet, (x, y), turn)
    return sheet


def _panel(replay: Replay, row: int, steps: int | None) -> Image.Image:
    """The scene over its caption: the answer, and the label if that is known and differs."""
    picture = scene_picture(replay, row, steps)
    answer, label = replay.answer(row), replay.label(row)
    if steps and steps < step_count(replay, row):
        caption, colour = belief(replay, row, steps - 1)[0] + "…", _PLAIN
    elif label:
        caption, colour = (f"{answer} ✓", _RIGHT) if answer == label else (f"{answer} ✗ truly {label}", WRONG)
    else:
        caption, colour = answer, _PLAIN
    return captioned(picture, [caption], colour)


def captioned(picture: Image.Image, lines: Sequence[str], colour: str = _PLAIN) -> Image.Image:
    """The picture over some lines of text, of which the first has the `colour`."""
    lines = list(map(printable, lines))
    width = max([picture.width, *(min(_CAPTION, round(_font().getlength(line)) + 4) for line in lines)])
    panel = Image.new("RGB", (width, picture.height + _LINE * len(lines)), "white")
    panel.paste(picture)
    for place, line in enumerate(lines):
        at = 2, picture.height + 3 + place * _LINE
        ImageDraw.Draw(panel).text(at, line, _PLAIN if place else colour, _font())
    return panel


def title_lines(title: str, width: int) -> list[str]:
    """A row's whole name in lines of `width` characters, broken before its settings where that can be."""
    lines = [""]
    for part in re.split(r"(?=[: ])", printable(title)):
        if lines[-1] and len(lines[-1] + part) > width:
            lines.append("")
        lines[-1] += part
    return [line[start : start + width] for line in lines for start in range(0, len(line), width)]


def _grid(panels: Sequence[Image.Image], columns: int, titles: Sequence[str] = ()) -> Image.Image:
    width, height = (max(panel.size[axis] for panel in panels) + _GAP for axis in (0, 1))
    headings = [title_lines(title, max(1, width // 9)) for title in titles]
    top = _GAP + _LINE * max(map(len, headings), default=0)
    sheet = Image.new("RGB", (_GAP + columns * width, top + -(-len(panels) // columns) * height), "white")
    for place, panel in enumerate(panels):
        sheet.paste(panel, (_GAP + place % columns * width, top + place // columns * height))
    for place, lines in enumerate(headings):
        ImageDraw.Draw(sheet).text((_GAP + place * width, _GAP), "\n".join(lines), _PLAIN, _font())
    return sheet


def in_rows(panels: Sequence[Image.Image]) -> Image.Image:
    return _grid(panels, min(len(panels), max(1, _SHEET // (max(panel.width for panel in panels) + _GAP))))


def contact_sheet(replay: Replay, count: int = 12) -> Image.Image:
    """One agent on several scenes."""
    return in_rows([_panel(replay, row, None) for row in range(min(count, replay.size))])


def side_by_side(replays: Mapping[str, Replay], rows: Sequence[int], steps: int | None = None) -> Image.Image:
    """A column per agent, a row per scene."""
    return _grid(
        [_panel(replay, row, steps) for row in rows for replay in replays.values()],
        len(replays),
        list(replays),
    )


def animation(replays: Mapping[str, Replay], rows: Sequence[int]) -> bytes:
    """A GIF that plays each scene a step at a time, and rests on the answer."""
    width, frames, durations = side_by_side(replays, rows).width, [], []
    for row in rows:
        longest = max(step_count(replay, row) for replay in replays.values())
        sheets = [side_by_side(replays, [row], steps) for steps in range(1, longest + 1)]
        # One palette for a scene, so that each of its frames holds only what changed.
        palette = sheets[-1].quantize(method=Image.Quantize.FASTOCTREE)
        for sheet in sheets:
            frame = Image.new("RGB", (width, sheet.height), "white")
            frame.paste(sheet)
            frames.append(frame.quantize(palette=palette, dither=Image.Dither.NONE))
        durations += [500] * (longest - 1) + [1600]
    first, *rest = frames
    data = io.BytesIO()
    first.save(
        data, "GIF", comment=b"glimpsegym", save_all=True, append_images=rest, duration=durations, loop=0
    )
    return data.getvalue()


def save_animation(replays: Mapping[str, Replay], rows: Sequence[int], file: Path) -> None:
    write_whole(file, animation(replays, rows))


def check_picture_name(file: Path) -> None:
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp", ".gif"):
        raise UsageError(
            f"cannot draw into {file}: end the name with .png, .jpg or .webp, or .gif to animate"
        )


def sensor_view(replay: Replay, row: int, step: int, scales: int | None = None) -> Image.Image:
    """What the sensor gave at one glimpse: the finest `scales`, or all, side by side."""
    views = replay.trace.glimpses[step][row].split(replay.spec.channels)[:scales]
    return to_picture((255 * torch.cat(views, 2)).round().byte())
