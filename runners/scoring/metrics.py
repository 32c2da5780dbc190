"""Scores traces against their scenes: how well an agent read, and whether it looked at the right place."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...agents.base import Agent, Trace
from ...attention import digest
from ...envs.scenes import Scenes, TaskSpec
from ..store.records import pack_outcomes
from .looking import looking

Metrics = dict[str, float | int | None]


def character_accuracy(spec: TaskSpec, symbols: Tensor, labels: Tensor) -> Tensor:
    """Per scene: matching positions ÷ the longer of label and answer, or 1 if both are empty."""
    given, true = spec.spoken(symbols), spec.spoken(labels)
    return (((symbols == labels) & given & true).sum(1) / (given | true).sum(1).double()).nan_to_num(1.0)


class Scoreboard:
    """Takes batches one at a time, and keeps a few numbers per scene."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self._columns: dict[str, list[Tensor]] = defaultdict(list)
        self._labels: list[Tensor] = []
        self._symbols: list[Tensor] = []
        self._by_glimpse: list[Tensor] = []
        self._digest = hashlib.sha256()

    def add(self, scenes: Scenes, trace: Trace) -> None:
        spec, labels, symbols = self.spec, scenes.labels, trace.symbols.cpu()
        characters, scored = character_accuracy(spec, symbols, labels), spec.scored(symbols)
        columns = {
            "sequence_accuracy": characters == 1,
            "character_accuracy": characters,
            "values_read": trace.values_read,
            "answers": scored.sum(1),
            "confidence": trace.confidences.cpu().where(scored, 1).prod(1),
        }
        if trace.used is not None:
            columns["glimpses"] = trace.used
        if scenes.boxes is not None:
            columns |= looking(spec, labels, scenes.boxes, trace)
        if trace.guesses is not None:
            guesses = trace.guesses.cpu().unbind(1)
            self._by_glimpse.append(torch.stack([character_accuracy(spec, g, labels).sum() for g in guesses]))
        for name, column in columns.items():
            if len(column):
                self._columns[name].append(column.cpu().double())
        self._labels.append(labels)
        self._symbols.append(symbols.masked_fill(~spec.spoken(symbols), spec.end))
        self._digest.update(digest(scenes.images))
        self._digest.update(labels.contiguous().numpy().data)

    def column(self, name: str) -> Tensor | None:
        """One number per scene. The scores of looking skip the scenes that have no box."""
        return torch.cat(self._columns[name]) if name in self._columns else None

    def _means(self, *names: str) -> Metrics:
        return {name: None if (c := self.column(name)) is None else float(c.mean()) for name in names}

    def _classes(self) -> dict[str, tuple[int, int]]:
        """For each symbol that the labels hold: how often it was read rightly, and how often it stands."""
        labels, names = torch.cat(self._labels), self.spec.alphabet
        right = labels[labels == torch.cat(self._symbols)]
        hits, totals = (some.bincount(minlength=len(names)).tolist() for some in (right, labels.flatten()))
        return {name: (hits[n], totals[n]) for n, name in enumerate(names) if totals[n]}

    def _majority(self) -> Metrics:
        """What one answer for every scene scores. By characters, the commonest symbol of each place may
        do better than the commonest label."""
        labels = torch.cat(self._labels)
        commonest, count = Counter(map(tuple, labels.tolist())).most_common(1)[0]
        answers = torch.tensor(commonest), labels.mode(0).values
        characters = max(float(character_accuracy(self.spec, one[None], labels).mean()) for one in answers)
        return {"majority_accuracy": count / len(labels), "majority_characters": characters}

    def metrics(self) -> Metrics:
        recalls = [hits / total for hits, total in self._classes().values()]
        sizes, correlation = self.column("sizes"), None
        if sizes is not None and len(sizes) > 2 and bool((sizes.std(0) > 1e-3).all()):
            correlation = float(torch.corrcoef(sizes.T)[0, 1])
        return {
            **self._means("sequence_accuracy", "character_accuracy"),
            "balanced_accuracy": sum(recalls) / len(recalls) if recalls else None,
            **self._majority(),
            **self._means("iou", "on_target", "found", "glimpses", "values_read"),
            "size_correlation": correlation,
            "scenes": sum(map(len, self._labels)),
        }

    def answers(self) -> list[tuple[str, str, float]]:
        """Each scene's label, the agent's answer, and the product of that answer's probabilities."""
        names = (*self.spec.alphabet, "")
        labels, answers = (
            ["".join(names[symbol] for symbol in row) for row in torch.cat(batches).tolist()]
            for batches in (self._labels, self._symbols)
        )
        return list(zip(labels, answers, torch.cat(self._columns["confidence"]).tolist(), strict=True))

    def details(self) -> dict[str, Any]:
        """What a report shows beyond the metrics, and a hash of the scenes that were scored."""
        labels, symbols, spec, curve = torch.cat(self._labels), torch.cat(self._symbols), self.spec, []
        if self._by_glimpse:  # a batch that ended early keeps its last accuracy
            longest = max(map(len, self._by_glimpse))
            padded = [F.pad(sums[None], (0, longest - len(sums)), "replicate") for sums in self._by_glimpse]
            curve = (torch.cat(padded).sum(0) / len(labels)).tolist()
        wrong = (symbols != labels) & (symbols != spec.end) & (labels != spec.end)
        pairs = Counter(zip(labels[wrong].tolist(), symbols[wrong].tolist(), strict=True))
        return {
            "by_glimpse": curve,
            "confusions": [(spec.alphabet[a], spec.alphabet[b], n) for (a, b), n in pairs.most_common()],
            "classes": self._classes(),
            "outcomes": pack_outcomes(torch.cat(self._columns["character_accuracy"]).numpy()),
            "test_fingerprint": self._digest.hexdigest()[:16],
        }


def score(agent: Agent, batches: Iterable[Scenes]) -> Scoreboard:
    """One deterministic pass."""
    board = Scoreboard(agent.task_spec)
    for scenes in batches:
        board.add(scenes, agent.trace(scenes))
    return board
