"""Scores traces against their scenes: how well an agent read, and whether it looked at the right place."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torch.nn import functional as F

from ...agents.base import Agent, Trace
from ...agents.confidence import Calibration
from ...attention import digest
from ...envs.scenes import Scenes, TaskSpec
from ..store.records import pack_counts, pack_outcomes
from ..store.verdicts import Classes, against_commonest, per_class, too_few
from .calibrating import calibration_error, coverage, fit_answers, fit_classes
from .looking import looking

Metrics = dict[str, Any]

VALIDATION_SCENES = 5000
"""The most that choose a run's weights, calibration and thresholds."""


def character_accuracy(spec: TaskSpec, symbols: Tensor, labels: Tensor) -> Tensor:
    """Per scene: matching positions ÷ the longer of label and answer, or 1 if both are empty."""
    given, true = spec.spoken(symbols), spec.spoken(labels)
    return (((symbols == labels) & given & true).sum(1) / (given | true).sum(1).double()).nan_to_num(1.0)


def spelt(spec: TaskSpec, symbols: Tensor) -> list[list[int]]:
    """Each row's symbols, up to its END."""
    lengths = spec.spoken(symbols).sum(1).tolist()
    return [row[:length] for row, length in zip(symbols.tolist(), lengths, strict=True)]


def auc(probabilities: Tensor, labels: Tensor) -> float | None:
    """The chance that a scene of a class gets a higher probability of it than a scene of another does, as
    the mean over the classes that `labels` hold."""
    present, areas = labels.unique().tolist(), []
    if len(present) < 2:
        return None
    # In single precision, many sure answers tie at 1. The other classes' probabilities tell them apart.
    totals = probabilities.sum(1, dtype=torch.float64)
    for label in present:
        own, given = labels == label, (probabilities[:, label] / totals).nan_to_num()
        others = given[~own].sort().values
        beaten = sum(torch.searchsorted(others, given[own], right=ties).sum() for ties in (False, True))
        areas.append(int(beaten) / 2 / len(others) / int(own.sum()))  # a tie counts half
    return float(np.mean(areas))


class Scoreboard:
    """Takes batches one at a time, and keeps a few numbers per scene."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self._columns: dict[str, list[Tensor]] = defaultdict(list)
        self._labels: list[Tensor] = []
        self._symbols: list[Tensor] = []
        self._probabilities: list[Tensor] = []
        self._guesses: list[tuple[Tensor, Tensor]] = []
        self._stands: Counter[int] = Counter()
        self._missed: Counter[int] = Counter()
        self._confused: Counter[tuple[int, int]] = Counter()
        self._by_glimpse: list[Tensor] = []
        self._digest = hashlib.sha256()

    def add(self, scenes: Scenes, trace: Trace) -> None:
        spec, labels, symbols = self.spec, scenes.labels, trace.symbols.cpu()
        characters, scored = character_accuracy(spec, symbols, labels), spec.scored(symbols)
        columns = {
            "sequence_accuracy": characters == 1,
            "character_accuracy": characters,
            "edits": self._align(labels, symbols),
            "values_read": trace.values_read,
            "answers": scored.sum(1),
            "confidence": trace.confidences.cpu().where(scored, 1).prod(1),
        }
        if trace.used is not None:
            columns["glimpses"] = trace.used
        if trace.probabilities is not None:
            self._probabilities.append(trace.probabilities.cpu())
        if scenes.boxes is not None:
            columns |= looking(spec, labels, scenes.boxes, trace)
        if trace.guesses is not None:
            guesses = trace.guesses.cpu().unbind(1)
            self._by_glimpse.append(torch.stack([character_accuracy(spec, g, labels).sum() for g in guesses]))
        if trace.guesses is not None and trace.certainties is not None and not spec.sequence:
            self._guesses.append((trace.certainties.cpu(), trace.guesses[..., 0].cpu() == labels))
        for name, column in columns.items():
            if len(column):
                self._columns[name].append(column.cpu().double())
        self._labels.append(labels)
        self._symbols.append(symbols.masked_fill(~spec.spoken(symbols), spec.end))
        self._digest.update(digest(scenes.images))
        self._digest.update(labels.contiguous().numpy().data)

    def _align(self, labels: Tensor, symbols: Tensor) -> Tensor:
        """Each answer's edit distance from its label. The edits say which symbols were missed, and which
        were confused, so a dropped letter does not make the later ones wrong."""
        distances = []
        for label, answer in zip(spelt(self.spec, labels), spelt(self.spec, symbols), strict=True):
            edits = [(one.tag, one.src_pos, one.dest_pos) for one in Levenshtein.editops(label, answer)]
            self._stands.update(label)
            self._missed.update(label[at] for kind, at, _ in edits if kind != "insert")
            self._confused.update((label[at], answer[to]) for kind, at, to in edits if kind == "replace")
            distances.append(len(edits))
        return torch.tensor(distances)

    def column(self, name: str) -> Tensor | None:
        """One number per scene. The scores of looking skip the scenes that have no box."""
        return torch.cat(self._columns[name]) if name in self._columns else None

    def guesses(self) -> tuple[Tensor, Tensor]:
        """Of a pass that took every glimpse to name a class: the certainty `(scenes, glimpses)`, and whether
        the guess was right."""
        certainties, right = map(torch.cat, zip(*self._guesses, strict=True))
        return certainties, right

    def _sureness(self) -> tuple[Tensor, Tensor]:
        """Each answer's confidence, and whether it was right."""
        return torch.cat(self._columns["confidence"]), torch.cat(self._columns["sequence_accuracy"])

    def calibrate(self) -> Calibration:
        """Fits a calibration to these scenes, which must have been scored with none. The scores then become
        those that a second pass would give."""
        symbols = torch.cat(self._symbols)
        if self._probabilities:
            calibration = fit_classes(torch.cat(self._probabilities), torch.cat(self._labels)[:, 0])
            self._probabilities = list(map(calibration.of_classes, self._probabilities))
            confidences = torch.cat(self._probabilities).gather(1, symbols)[:, 0].double()
        else:
            (confidences, right), possible = (
                self._sureness(),
                (symbols[:, 0] != self.spec.end) | self.spec.empty,
            )
            calibration = fit_answers(confidences[possible], right[possible])
            confidences = calibration.of_texts(confidences, possible)
        self._columns["confidence"] = [confidences]
        return calibration

    def label_probabilities(self) -> dict[str, Tensor]:
        """Each scene's class, and the probability that it was given; nothing if the traces had none."""
        if not self._probabilities:
            return {}
        labels = torch.cat(self._labels)
        return {
            "labels": labels[:, 0],
            "probabilities": torch.cat(self._probabilities).gather(1, labels)[:, 0],
        }

    def _means(self, *names: str) -> Metrics:
        return {name: None if (c := self.column(name)) is None else float(c.mean()) for name in names}

    def _classes(self) -> dict[str, tuple[int, int]]:
        """For each symbol that the labels hold: how often it was read rightly, and how often it stands."""
        stands, names = sorted(self._stands.items()), self.spec.alphabet
        return {names[symbol]: (total - self._missed[symbol], total) for symbol, total in stands}

    def _majority(self) -> Metrics:
        """What one answer for every scene scores. By characters, the commonest symbol of each place may
        do better than the commonest label."""
        labels = torch.cat(self._labels)
        commonest, count = Counter(map(tuple, labels.tolist())).most_common(1)[0]
        answers = torch.tensor(commonest), labels.mode(0).values
        characters = max(float(character_accuracy(self.spec, one[None], labels).mean()) for one in answers)
        floors: Metrics = {"majority_accuracy": count / len(labels), "majority_characters": characters}
        if self.spec.sequence:
            texts, constants = spelt(self.spec, labels), [*spelt(self.spec, torch.stack(answers)), []]
            edits = min(sum(Levenshtein.distance(text, one) for text in texts) for one in constants)
            floors["majority_cer"] = edits / max(1, self._stands.total())
        return floors

    @property
    def labels(self) -> Classes:
        """How each class was answered, where a label is one symbol."""
        return {} if self.spec.sequence else self._classes()

    def cautions(self) -> list[str]:
        metrics = self.metrics()
        notes = against_commonest(metrics, self.labels), too_few(self.labels, int(metrics["scenes"] or 0))
        return [note for note in notes if note]

    def metrics(self) -> Metrics:
        recalls = [hits / total for hits, total in self._classes().values()]
        sizes, correlation = self.column("sizes"), None
        if sizes is not None and len(sizes) > 2 and bool((sizes.std(0) > 1e-3).all()):
            correlation = float(torch.corrcoef(sizes.T)[0, 1])
        edits, labels = float(torch.cat(self._columns["edits"]).sum()), torch.cat(self._labels)
        return {
            **self._means("sequence_accuracy", "character_accuracy"),
            "cer": edits / max(1, self._stands.total()) if self.spec.sequence else None,
            "balanced_accuracy": sum(recalls) / len(recalls) if recalls else None,
            "auc": auc(torch.cat(self._probabilities), labels[:, 0]) if self._probabilities else None,
            "calibration_error": calibration_error(*self._sureness()),
            **self._majority(),
            **self._means("iou", "on_target", "found", "glimpses", "values_read"),
            "size_correlation": correlation,
            "scenes": sum(map(len, self._labels)),
        }

    def tables(self) -> Metrics:
        """The metrics that are more than a number."""
        classes = per_class(self.labels, self._confusions()) if self.labels else None
        return {"coverage": coverage(*self._sureness()), "per_class": classes}

    def _confusions(self) -> list[tuple[str, str, int]]:
        names = self.spec.alphabet
        return [(names[true], names[given], count) for (true, given), count in self._confused.most_common()]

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
        labels, spec, curve = torch.cat(self._labels), self.spec, []
        if self._by_glimpse:  # a batch that ended early keeps its last accuracy
            longest = max(map(len, self._by_glimpse))
            padded = [F.pad(sums[None], (0, longest - len(sums)), "replicate") for sums in self._by_glimpse]
            curve = (torch.cat(padded).sum(0) / len(labels)).tolist()
        return {
            "by_glimpse": curve,
            "confusions": self._confusions(),
            "classes": self._classes(),
            "outcomes": pack_outcomes(torch.cat(self._columns["character_accuracy"]).numpy()),
            "edits": pack_counts(torch.cat(self._columns["edits"]).numpy()) if spec.sequence else None,
            "test_fingerprint": self._digest.hexdigest()[:16],
        }


def score(agent: Agent, batches: Iterable[Scenes]) -> Scoreboard:
    """One deterministic pass."""
    board = Scoreboard(agent.task_spec)
    for scenes in batches:
        board.add(scenes, agent.trace(scenes))
    return board
