"""Finished runs, grouped for comparison: seeds into rows, and rows that share their data into boards."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import special

from ...attention import digest
from ...envs.usage.errors import UsageError
from ..store.config import RunConfig, with_settings
from ..store.records import Record
from ..store.replay import Replay, load_replay
from ..store.stress import StressRecord, read_stress
from ..store.verdicts import Classes, against_commonest
from .looks import LOOKS, Look, looks
from .reading import Result

T = TypeVar("T")

ACCURACY = "character_accuracy"
"""What rows are ranked by, unless all have a `cer`. With one symbol to a label, it is plain accuracy."""
_KEPT_IN_FORMAT_1 = 10  # confusions


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the Student-t 95% interval of the mean."""
    if len(values) < 2:
        return None
    return float(special.stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / len(values) ** 0.5


def interval(mean: float, margin: float) -> tuple[float, float]:
    """Of a share, which cannot leave 0 to 1."""
    return max(mean - margin, 0.0), min(mean + margin, 1.0)


@dataclass
class Row:
    """One agent with one set of settings and one version of its code, over its seeds."""

    label: str
    results: list[Result]
    look: Look
    ranked_by: str

    @property
    def config(self) -> RunConfig:
        return self.results[0].config

    @property
    def record(self) -> Record:
        return self.results[0].record

    @property
    def contends(self) -> bool:
        """Agents that are shown the boxes are yardsticks, and win nothing."""
        return self.record.supervision != "given the boxes"

    @property
    def accuracy(self) -> float:
        return statistics.fmean(self.accuracies)

    @property
    def accuracies(self) -> list[float]:
        """What each seed is ranked by."""
        return [self.accuracy_in(result.record.test) for result in self.results]

    def accuracy_in(self, scores: Mapping[str, Any]) -> float:
        """Higher is better, so a `cer` is taken from 1."""
        if self.ranked_by == "cer" and scores.get("cer") is not None:
            return 1 - scores["cer"]
        return scores[ACCURACY]

    def replay(self) -> Replay:
        """Of the first seed, read from its folder."""
        return load_replay(self.results[0].folder, self.config.spec)

    def values(self, metric: str, split: str = "test") -> list[float]:
        return [v for result in self.results if (v := getattr(result.record, split).get(metric)) is not None]

    def mean(self, metric: str, split: str = "test") -> float | None:
        return statistics.fmean(values) if (values := self.values(metric, split)) else None

    def margin(self, metric: str) -> float | None:
        return margin(self.values(metric))

    @cached_property
    def by_scene(self) -> np.ndarray | None:
        """Each test scene's accuracy, as the mean over seeds, if every seed kept it."""
        seeds = (result.record.by_scene(self.ranked_by) for result in self.results)
        kept = [shares for shares in seeds if shares is not None]
        return np.mean(kept, 0) if len(kept) == len(self.results) else None

    @cached_property
    def stress(self) -> list[StressRecord]:
        """Of the seeds that have been through `stress`."""
        records = []
        for result in self.results:
            with suppress(UsageError):  # reading the study has named it as damaged
                records.append(read_stress(result.folder))
        return [record for record in records if record]

    def confusions(self) -> Counter[tuple[str, str]] | None:
        """Counts of true symbol and answer over all seeds. Lists that were cut short cannot be added."""
        records = [result.record for result in self.results]
        if len(records) > 1 and any(
            not r.classes and len(r.confusions) == _KEPT_IN_FORMAT_1 for r in records
        ):
            return None
        counts: Counter[tuple[str, str]] = Counter()
        for record in records:
            counts.update({(true, given): count for true, given, count in record.confusions})
        return counts

    def recalls(self) -> dict[str, float]:
        """For each class or symbol, the share that was read rightly, as the mean over seeds."""
        shares = defaultdict(list)
        for result in self.results:
            for name, (right, total) in result.record.classes.items():
                shares[name].append(right / total)
        return {name: statistics.fmean(values) for name, values in shares.items()}


@dataclass
class Board:
    """The rows that were trained on the same data, and scored on the same test scenes."""

    title: str
    rows: list[Row]
    columns: Sequence[str] = ()
    """Those that the user chose for its tables."""

    @property
    def sequence(self) -> bool:
        return self.rows[0].config.spec.sequence

    @property
    def accuracy_name(self) -> str:
        if self.ranked_by == "cer":
            return "1 − CER"
        return "character accuracy" if self.sequence else "accuracy"

    @property
    def ranked_by(self) -> str:
        return self.rows[0].ranked_by

    @property
    def labels(self) -> Classes:
        return next((row.record.labels for row in self.rows if row.record.labels), {})

    @property
    def scenes(self) -> int:
        return self.rows[0].record.scenes

    def shared(self, metric: str) -> float | None:
        """A figure of the test scenes alone, from any row that has it."""
        return next((value for row in self.rows for value in row.values(metric)), None)

    @cached_property
    def majority(self) -> float | None:
        """The share of scenes with the commonest label. If no run recorded it, a replay may hold them all."""
        if recorded := self.shared("majority_accuracy"):
            return recorded
        labels = self.rows[0].replay().scenes.labels
        return (
            int(labels.unique(dim=0, return_counts=True)[1].max()) / self.scenes
            if len(labels) == self.scenes
            else None
        )

    def no_better(self, row: Row) -> str | None:
        """Says so if the row is not clearly above the commonest answer."""
        floors = {
            "majority_accuracy": self.majority,
            "majority_characters": self.shared("majority_characters") or self.majority,
        }
        means = {
            name: row.mean(name) for name in (ACCURACY, "balanced_accuracy", "auc", "cer", "majority_cer")
        }
        return against_commonest({"scenes": self.scenes, **means, **floors}, self.labels)

    @cached_property
    def replays(self) -> list[tuple[Row, Replay]]:
        """Each row's, cut down to the scenes that all of them kept, in one order. A row that has none of
        the others' scenes is left out."""
        loaded = [row.replay() for row in self.rows]
        places = list(map(_places, loaded))
        common = list(places[0])
        for kept in places:
            common = [key for key in common if key in kept] or common
        return [
            (row, replay.take(torch.tensor([kept[key] for key in common])))
            for row, replay, kept in zip(self.rows, loaded, places, strict=True)
            if common[0] in kept
        ]


def _places(replay: Replay) -> dict[int, int]:
    """Where each scene stands in the replay, by its content."""
    images, labels = replay.scenes.images, replay.scenes.labels.tolist()
    return {hash((digest(images[n : n + 1]), *label)): n for n, label in enumerate(labels)}


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _told_apart(names: list[str], *details: list[str]) -> list[str]:
    """Adds each detail in turn to the names that still collide, where it helps."""
    for detail in details:
        kinds = {name: {d for n, d in zip(names, detail, strict=True) if n == name} for name in names}
        names = [
            f"{name} ({d})" if len(kinds[name]) > 1 else name for name, d in zip(names, detail, strict=True)
        ]
    return names


def _common(results: list[Result]) -> set[tuple[str, str]]:
    """The settings that were typed for all of them. A policy from outside has none, and changes nothing."""
    trained = [result for result in results if result.config.preset != "outside"] or results
    return set.intersection(*(set(result.config.overrides.items()) for result in trained))


def _title(results: list[Result]) -> str:
    config = next((r.config for r in results if r.config.preset != "outside"), results[0].config)
    common = _common(results)
    pairs = (pair for pair in config.overrides.items() if pair in common and pair[0].startswith("task."))
    return " ".join([config.task_title, *(f"{key.removeprefix('task.')}={value}" for key, value in pairs)])


def _rows(results: list[Result]) -> list[Row]:
    # Two runs of one recipe and seed are one draw, not two: counting both would narrow the interval.
    groups = [
        list({r.config.seed: r for r in group}.values())
        for group in _grouped(results, lambda r: r.config.identity)
    ]
    configs, common = [group[0].config for group in groups], _common(results)
    names = [with_settings(c.agent, dict(p for p in c.overrides.items() if p not in common)) for c in configs]
    labels = _told_apart(
        names,
        [config.preset for config in configs],
        [config.budget for config in configs],
        [f"code {config.code or 'not recorded'}" for config in configs],
        [config.identity for config in configs],
    )
    ranked_by = "cer" if all(result.record.test.get("cer") is not None for result in results) else ACCURACY
    rows = zip(labels, groups, looks([config.agent for config in configs]), strict=True)
    return [Row(*row, ranked_by) for row in rows]


def in_order(results: list[Result]) -> list[Result]:
    """By task, then the agents as the manual lists them, then settings and seeds."""
    order = list(LOOKS)
    return sorted(
        results,
        key=lambda r: (
            r.config.task,
            order.index(r.config.agent) if r.config.agent in order else len(order),
            r.config.agent,
            [(len(v), v) for v in r.config.overrides.values()],
            r.config.seed,
        ),
    )


def boards(results: list[Result], columns: Sequence[str] = ()) -> list[Board]:
    groups = _grouped(results, lambda r: (r.record.test_fingerprint, r.record.scenes, r.config.fingerprint))
    titles = _told_apart(
        list(map(_title, groups)),
        [f"{group[0].record.scenes:,} scenes" for group in groups],
        [f"test data {group[0].record.test_fingerprint[:6]}" for group in groups],
        [f"training data {group[0].config.fingerprint[-6:]}" for group in groups],
    )
    return [Board(title, _rows(group), columns) for title, group in zip(titles, groups, strict=True)]
