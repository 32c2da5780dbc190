"""Scores traces against their scenes: how well an agent read, and whether it looked at the right place."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...agents.base import Agent, Trace
from ...attention.geometry import holds, iou
from ...envs.scenes import Scenes, TaskSpec

Metrics = dict[str, float | int | None]


def character_accuracy(spec: TaskSpec, symbols: Tensor, labels: Tensor) -> Tensor:
    """Per scene: matching positions ÷ the longer of label and answer."""
    given, true = spec.spoken(symbols), spec.spoken(labels)
    return ((symbols == labels) & given & true).sum(1) / (given | true).sum(1).double()


class Scoreboard:
    """Takes batches one at a time, and keeps a few numbers per scene."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec, self._count = spec, 0
        self._columns: dict[str, list[Tensor]] = defaultdict(list)
        self._by_glimpse: list[Tensor] = []
        self._confusions: Counter[tuple[int, int]] = Counter()
        self._digest = hashlib.sha256()

    def add(self, scenes: Scenes, trace: Trace) -> None:
        spec, labels, symbols = self.spec, scenes.labels, trace.symbols.cpu()
        given, true = spec.spoken(symbols), spec.spoken(labels)
        characters = character_accuracy(spec, symbols, labels)
        columns = {
            "sequence_accuracy": characters == 1,
            "character_accuracy": characters,
            "values_read": trace.values_read,
            "answers": spec.scored(symbols).sum(1),
        }
        if trace.used is not None:
            columns["glimpses"] = trace.used
        if trace.boxes is not None and scenes.boxes is not None:
            found, both = trace.boxes.cpu(), given & true
            columns["iou"] = (iou(found, scenes.boxes) * both).sum(1) / true.sum(1)
            columns["on_target"] = (holds(found, scenes.boxes) & both).sum(1) / true.sum(1)
            columns["sizes"] = torch.stack([found[:, 0, 2:], scenes.boxes[:, 0, 2:]], 1).prod(2).sqrt()
        if trace.guesses is not None:
            guesses = trace.guesses.cpu().unbind(1)
            self._by_glimpse.append(torch.stack([character_accuracy(spec, g, labels).sum() for g in guesses]))
        for name, column in columns.items():
            self._columns[name].append(column.cpu().double())
        self._count += len(labels)
        wrong = (symbols != labels) & given & true
        self._confusions.update(zip(labels[wrong].tolist(), symbols[wrong].tolist(), strict=True))
        self._digest.update(scenes.images.contiguous().numpy().data)
        self._digest.update(labels.contiguous().numpy().data)

    def column(self, name: str) -> Tensor | None:
        """One number per scene."""
        return torch.cat(self._columns[name]) if name in self._columns else None

    def metrics(self) -> Metrics:
        names = ("sequence_accuracy", "character_accuracy", "iou", "on_target", "glimpses", "values_read")
        means: Metrics = {
            n: None if (column := self.column(n)) is None else float(column.mean()) for n in names
        }
        sizes = self.column("sizes")
        varies = sizes is not None and len(sizes) > 2 and bool((sizes.std(0) > 1e-3).all())
        means["size_correlation"] = (
            float(torch.corrcoef(sizes.T)[0, 1]) if sizes is not None and varies else None
        )
        return means | {"scenes": self._count}

    def details(self) -> dict[str, Any]:
        """What a report shows beyond the metrics, and a hash of the scenes that were scored."""
        names, curve = self.spec.alphabet, []
        if self._by_glimpse:  # a batch that ended early keeps its last accuracy
            longest = max(map(len, self._by_glimpse))
            padded = [F.pad(sums[None], (0, longest - len(sums)), "replicate") for sums in self._by_glimpse]
            curve = (torch.cat(padded).sum(0) / self._count).tolist()
        return {
            "by_glimpse": curve,
            "confusions": [
                (names[true], names[given], n) for (true, given), n in self._confusions.most_common(10)
            ],
            "test_fingerprint": self._digest.hexdigest()[:16],
        }


def score(agent: Agent, batches: Iterable[Scenes]) -> Scoreboard:
    """One deterministic pass."""
    board = Scoreboard(agent.task_spec)
    for scenes in batches:
        board.add(scenes, agent.trace(scenes))
    return board
