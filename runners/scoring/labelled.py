"""A user's labelled images, scored and drawn as `predict` reads them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...envs.own.bounds import Verdict
from ...envs.own.images import tallied
from ...envs.own.preparing import Prepared
from ...envs.own.task import OwnImages
from ...envs.scenes import Scenes
from ...envs.task import FrozenScenes, batch_size
from ...envs.usage.console import notice, printable
from ..store.replay import Replay, names_of
from .metrics import Scoreboard
from .reader import Reader


def say_doubts(reader: Reader, task: OwnImages) -> None:
    """Names the test images that are unlike the training images. They have labels, so all are scored."""
    bounds, rows, decoded = reader.bounds, task._rows("test"), task._decoded
    # Under levels of 0 to 1, whole numbers go by their own range, and the cache does not say which are whole.
    levels = task.preparation.levels if task.preparation.levels != (0, 1) else None
    levels = levels if isinstance(levels, tuple) else None
    verdicts: dict[str, Verdict] = {}
    for name, size, (low, high) in zip(
        task.files("test"), decoded.sizes[rows].tolist(), decoded.extremes[rows, 2:].tolist(), strict=True
    ):
        verdicts[printable(name)] = bounds.judge(tuple(size), None if np.isnan(low) else (low, high), levels)
    if refused := [(name, verdict.refusal) for name, verdict in verdicts.items() if verdict.refusal]:
        example = ": ".join(refused[0])
        notice(f"The score includes {len(refused):,} images that `predict` refuses, such as {example}.")
    notes = (
        (note, name) for name, verdict in verdicts.items() if not verdict.refusal for note in verdict.notes
    )
    for line in tallied(notes):
        notice(line)


def read_lines(reader: Reader, task: OwnImages, scenes: FrozenScenes) -> Iterator[tuple[Tensor, Replay]]:
    """Groups of `scenes`, as their positions and the agent's reading. Each line is prepared again from its
    file, since the task gives all of them one length. Labels and traces all get the same number of slots."""
    assert task.listing
    rows, slots = task._rows("test")[scenes.rows.numpy()], 2 * task.spec.slots
    for positions in torch.arange(len(scenes)).split(batch_size(reader.bounds.spec)):
        sources = (task.listing.examples[row].source for row in rows[positions.numpy()])
        admitted = [reader.bounds.admit(one() if callable(one) else one, strict=False) for one in sources]
        for places, replay in reader.replays([(image, verdict.spec) for image, verdict in admitted]):
            _, labels, boxes = scenes.take(positions[places])
            if boxes is not None:
                boxes = torch.stack(
                    [_moved(b, task, admitted[p][0]) for b, p in zip(boxes, places, strict=True)]
                )
            labelled = replay._replace(scenes=Scenes(replay.scenes.images, labels, boxes))
            yield positions[places], _with_slots(labelled, slots)


def score_lines(reader: Reader, task: OwnImages, scenes: FrozenScenes) -> Scoreboard:
    """It leaves `scenes` in the order in which they were scored."""
    board, order = Scoreboard(task.spec), []
    for positions, replay in read_lines(reader, task, scenes):
        board.spec = replay.spec
        board.add(replay.scenes, replay.trace)
        order.append(positions)
    scenes.rows = scenes.rows[torch.cat(order)]
    return board


def wrong_lines(reader: Reader, task: OwnImages, scenes: FrozenScenes, most: int) -> list[Replay]:
    found = []
    for positions, replay in read_lines(reader, task, scenes):
        wrong = [row for row in range(replay.size) if replay.answer(row) != replay.label(row)][:most]
        if wrong:
            found.append(replay.take(torch.tensor(wrong))._replace(names=names_of(scenes, positions[wrong])))
        if not (most := most - len(wrong)):
            break
    return found


def _moved(boxes: Tensor, task: OwnImages, image: Prepared) -> Tensor:
    """From the task's scene to the image's own. Padding stays zero."""
    in_file = image._replace(place=task.preparation.place(image.size, task.spec)).in_file(boxes.numpy())
    return torch.from_numpy(image.in_scene(in_file)).float() * (boxes[:, 2:3] > 0)


def _with_slots(replay: Replay, slots: int) -> Replay:
    def sized(part: Tensor | None, value: float = 0, axis: int = 1) -> Tensor | None:
        if part is None:
            return None
        return F.pad(part.movedim(axis, -1), (0, slots - part.shape[axis]), value=value).movedim(-1, axis)

    spec, (images, labels, boxes), trace = replay.spec, replay.scenes, replay.trace
    trace = replace(
        trace,
        symbols=sized(trace.symbols, spec.end),
        confidences=sized(trace.confidences, 1),
        uncalibrated=sized(trace.uncalibrated, 1),
        boxes=sized(trace.boxes),
        maps=sized(trace.maps),
        guesses=sized(trace.guesses, spec.end, axis=2),
    )
    scenes = Scenes(images, F.pad(labels, (0, slots - labels.shape[1]), value=spec.end), sized(boxes))
    return replay._replace(spec=replace(spec, max_length=slots - 1), scenes=scenes, trace=trace)
