"""The data behind the page's replay: some scenes, and every row's steps through them."""

import base64
import io
import json
from itertools import zip_longest
from typing import Any

import torch
from PIL import Image

from ...attention import Sensor
from ...attention.geometry import middles
from ...envs.drawing import to_picture
from ..scoring.pictures import belief, found_boxes, heat, sensor_view, step_count
from ..store.replay import Replay
from .results import Board

_MOST_SCENES, _LARGEST = 40, 400


def data_url(picture: Image.Image) -> str:
    data = io.BytesIO()
    picture.save(data, "PNG")
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()


def _boxes(boxes: torch.Tensor) -> list[list[float]]:
    return boxes.double().round(decimals=1).tolist()


def _step(replay: Replay, row: int, step: int, colour: str) -> dict[str, Any]:
    trace, spec = replay.trace, replay.spec
    text, certainty = belief(replay, row, step)
    shown: dict[str, Any] = {"belief": text, "certainty": round(certainty, 3), "boxes": []}
    found = found_boxes(replay, row)
    if trace.windows is not None:
        window = trace.windows[row, step]
        sizes = Sensor(scales=trace.glimpses[step].shape[1] // spec.channels, zoom=replay.zoom).sizes(
            window[2:]
        )
        shown |= {
            "boxes": _boxes(torch.cat([middles(window) - sizes / 2, sizes], 1)),
            "saw": data_url(sensor_view(replay, row, step)),
        }
    elif trace.maps is not None:
        rows, columns = trace.maps.shape[2:]
        tint = Image.new("RGB", (2 * columns, 2 * rows), colour)
        tint.putalpha(heat(trace.maps[row, step], tint.size))
        shown |= {"map": data_url(tint), "boxes": [] if found is None else _boxes(found[step : step + 1])}
    elif found is not None:
        shown["boxes"] = _boxes(found)
    return shown


def playback(board: Board, budget: int) -> dict[str, Any]:
    """Takes scenes until `budget` bytes are spent: in turn a disputed one, and one that all got right."""
    replays = [row.replay for row in board.rows]
    first = replays[0]
    missed = [
        sum(replay.answer(row) != first.label(row) for replay in replays)
        for row in range(len(first.scenes.labels))
    ]
    hard = [row for row, count in enumerate(missed) if count]
    easy = [row for row, count in enumerate(missed) if not count]
    scenes = []
    for row in [row for pair in zip_longest(easy, hard) for row in pair if row is not None][:_MOST_SCENES]:
        image = first.scenes.images[row]
        plays = [
            {
                "answer": r.answer(row),
                "steps": [_step(r, row, s, agent.look[0]) for s in range(step_count(r, row))],
            }
            for agent, r in zip(board.rows, replays, strict=True)
        ]
        scene = {
            "label": first.label(row),
            "image": data_url(to_picture(image, min(1, _LARGEST / max(image.shape)))),
            "plays": plays,
        }
        if (budget := budget - len(json.dumps(scene))) < 0 and scenes:
            break
        scenes.append(scene)
    agents = [
        {"name": row.label, "colour": row.look[0], "path": row.replay.trace.windows is not None}
        for row in board.rows
    ]
    return {"width": first.spec.width, "height": first.spec.height, "agents": agents, "scenes": scenes}
