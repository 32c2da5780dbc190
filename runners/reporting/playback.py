"""The data behind the page's replay: some scenes, and every row's steps through them."""

import base64
import io
import json
from itertools import zip_longest
from typing import Any

import torch
from PIL import Image
from rapidfuzz.distance import Levenshtein

from ...attention import Sensor
from ...attention.geometry import middles
from ...envs.drawing import tag_places, to_picture
from ..scoring import pictures
from ..store.replay import Replay
from .results import Board

_MOST_SCENES = 40
_SHARP = 4096  # pixels; past them, a colour picture is kept as a JPEG
_TAG = 0.036  # a window's number on a photo, as a share of the photo's width


def encoded(picture: Image.Image, kind: str) -> bytes:
    data = io.BytesIO()
    picture.save(data, kind, quality=85)
    return data.getvalue()


def data_url(picture: Image.Image, photo: bool = False) -> str:
    kind = "jpeg" if photo and picture.width * picture.height >= _SHARP else "png"
    return f"data:image/{kind};base64,{base64.b64encode(encoded(picture, kind)).decode()}"


def _rounded(numbers: torch.Tensor) -> list[Any]:
    return numbers.nan_to_num(0, 0, 0).double().round(decimals=1).tolist()


def _step(replay: Replay, row: int, step: int, colour: str) -> dict[str, Any]:
    trace, spec, photo = replay.trace, replay.spec, pictures.shows_photos(replay)
    text, certainty = pictures.belief(replay, row, step)
    shown: dict[str, Any] = {"belief": text, "certainty": round(certainty, 3), "boxes": []}
    found = pictures.found_boxes(replay, row)
    if trace.windows is not None:
        window, scales = trace.windows[row, step], 1
        if step < len(trace.glimpses) and (not photo or step in pictures.close_looks(replay, row)):
            scales = 1 if photo else trace.glimpses[step].shape[1] // spec.channels
            shown["saw"] = data_url(pictures.sensor_view(replay, row, step, scales), photo)
        sizes = Sensor(scales=scales, zoom=replay.zoom).sizes(window[2:])
        shown["boxes"] = _rounded(torch.cat([middles(window) - sizes / 2, sizes], 1))
    elif trace.maps is not None:
        rows, columns = trace.maps.shape[2:]
        tint = Image.new("RGB", (2 * columns, 2 * rows), colour)
        tint.putalpha(pictures.heat(trace.maps[row, step], tint.size, spec.direction))
        shown |= {"map": data_url(tint), "boxes": [] if found is None else _rounded(found[step : step + 1])}
    elif found is not None:
        shown["boxes"] = _rounded(found)
    return shown


def play_of(replay: Replay, row: int, colour: str, picture: Image.Image) -> dict[str, Any]:
    windows, zoom = replay.trace.windows, picture.width / replay.spec.width
    steps = [_step(replay, row, step, colour) for step in range(pictures.step_count(replay, row))]
    if windows is not None and pictures.shows_photos(replay):
        turns, side = pictures.close_looks(replay, row), max(1, _TAG * picture.width)
        places = tag_places(windows[row, turns].nan_to_num(0, 0, 0) * zoom, picture, (side, side)) / zoom
        for turn, place in zip(turns, _rounded(places), strict=True):
            steps[turn]["tag"] = [*place, round(side / zoom, 1)]
    answer = replay.answer(row)
    marks = _marks(replay.label(row), answer, replay.spec.sequence)
    return {"answer": answer, "steps": steps, "shown": pictures.shown_width(replay, row), **marks}


def _marks(label: str, answer: str, sequence: bool) -> dict[str, list[int]]:
    """The places in a text's label, and in its answer, that the fewest edits would change."""
    edits = Levenshtein.editops(label, answer) if sequence else []
    return {
        "missed": [edit.src_pos for edit in edits if edit.tag != "insert"],
        "false": [edit.dest_pos for edit in edits if edit.tag != "delete"],
    }


def playback(board: Board, budget: int) -> dict[str, Any]:
    """Takes scenes until `budget` bytes are spent: in turn one that all got right, and a disputed one."""
    first = board.replays[0][1]
    spec, photo, scenes = first.spec, pictures.shows_photos(first), []
    easy, hard = [], []
    for row in range(first.size):
        right = all(replay.answer(row) == first.label(row) for _, replay in board.replays)
        (easy if right else hard).append(row)
    for row in [row for pair in zip_longest(easy, hard) for row in pair if row is not None][:_MOST_SCENES]:
        picture = to_picture(pictures.plain_scene(first, row))
        scene = {
            "label": first.label(row),
            "image": data_url(picture, photo),
            "plays": [play_of(replay, row, agent.look.colour, picture) for agent, replay in board.replays],
        }
        if (budget := budget - len(json.dumps(scene))) < 0 and scenes:
            break
        scenes.append(scene)
    agents = [
        {"name": row.label, "colour": row.look.colour, "path": replay.trace.windows is not None}
        for row, replay in board.replays
    ]
    shape = {"width": spec.width, "height": spec.height, "photo": photo, "sequence": spec.sequence}
    steps = [step for scene in scenes for play in scene["plays"] for step in play["steps"]]
    paths = any(agent["path"] for agent in agents)
    shows = {  # what the key must explain
        "path": paths,
        "box": any(step["boxes"] for step in steps),
        "wider": any(len(step["boxes"]) > 1 and "saw" in step for step in steps),
        "haze": any("map" in step for step in steps),
    }
    return shape | {"agents": agents, "scenes": scenes, "shows": shows}
