"""Finished runs, grouped for comparison: seeds into rows, and rows that share test scenes into boards."""

import statistics
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from scipy import stats

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..store.config import RunConfig, with_settings
from ..store.folder import CONFIG, RunFolder
from ..store.records import Record
from ..store.replay import Replay, load_replay

T = TypeVar("T")

# From the colour-blind-safe sets of Okabe and Ito, and of Tol. Each comes with its own marker too.
_LOOKS = {
    "soft": ("#0072B2", "o"),
    "ram": ("#E69F00", "s"),
    "cram": ("#009E73", "D"),
    "scout": ("#D55E00", "^"),
    "cnn": ("#CC79A7", "v"),
    "dram": ("#56B4E9", "P"),
    "draw": ("#999933", "X"),
    "crop": ("#AA4499", "p"),
    "ram-random": ("#888888", "<"),
    "ram-oracle": ("#44AA99", ">"),
}
_SPARE = [(colour, marker) for colour in ("#EE3377", "#8877DD", "#117733", "#CC6677") for marker in "*hd"]


class Result(NamedTuple):
    folder: RunFolder
    config: RunConfig
    record: Record


@dataclass
class Row:
    """One agent with one set of settings, over its seeds."""

    label: str
    results: list[Result]

    @property
    def config(self) -> RunConfig:
        return self.results[0].config

    @property
    def record(self) -> Record:
        return self.results[0].record

    @property
    def look(self) -> tuple[str, str]:
        """The agent's colour and marker, the same in every report."""
        return _LOOKS.get(self.config.agent) or _SPARE[zlib.crc32(self.config.agent.encode()) % len(_SPARE)]

    @property
    def contends(self) -> bool:
        """Agents that are shown the boxes are yardsticks, and win nothing."""
        return self.record.supervision != "given the boxes"

    @cached_property
    def replay(self) -> Replay:
        """Of the first seed."""
        return load_replay(self.results[0].folder, self.config.spec)

    def values(self, metric: str, split: str = "test") -> list[float]:
        return [v for result in self.results if (v := getattr(result.record, split).get(metric)) is not None]

    def mean(self, metric: str, split: str = "test") -> float | None:
        return statistics.fmean(values) if (values := self.values(metric, split)) else None

    def margin(self, metric: str) -> float | None:
        """Half the width of the Student-t 95% interval over seeds."""
        if len(values := self.values(metric)) < 2:
            return None
        return float(stats.t.ppf(0.975, len(values) - 1)) * statistics.stdev(values) / len(values) ** 0.5

    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        counts: Counter[tuple[str, str]] = Counter()
        for result in self.results:
            counts.update({(true, given): count for true, given, count in result.record.confusions})
        return counts.most_common(3)


@dataclass
class Board:
    """The rows that were scored on the same test scenes."""

    title: str
    rows: list[Row]

    @property
    def sequence(self) -> bool:
        return self.rows[0].config.spec.sequence

    @property
    def accuracy_name(self) -> str:
        return "character accuracy" if self.sequence else "accuracy"


def run_folders(folder: Path) -> list[RunFolder]:
    return [RunFolder(file.parent) for file in sorted(folder.glob(f"*/{CONFIG}"))]


def read_results(folder: Path) -> list[Result]:
    """Runs that are unfinished or damaged are named, and left out."""
    results = []
    for run in run_folders(folder):
        try:
            if run.finished:
                results.append(Result(run, run.config(), run.record()))
            else:
                notice(f"{run.path} is unfinished, and left out.")
        except UsageError as error:
            notice(f"Left out: {error}")
    order = list(_LOOKS)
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


def _label(config: RunConfig, common: set[tuple[str, str]]) -> str:
    """The agent with the settings that tell it from the board's others."""
    own = {k: v for k, v in config.overrides.items() if not k.startswith("task.") and (k, v) not in common}
    return with_settings(config.agent, own)


def _title(config: RunConfig) -> str:
    pairs = (f"{k.removeprefix('task.')}={v}" for k, v in config.overrides.items() if k.startswith("task."))
    return " ".join([config.task_title, *pairs])


def _rows(results: list[Result]) -> list[Row]:
    # Two runs of one recipe and seed are one draw, not two: counting both would narrow the interval.
    groups = [
        list({r.config.seed: r for r in group}.values())
        for group in _grouped(results, lambda r: r.config.recipe)
    ]
    configs = [group[0].config for group in groups]
    common = set.intersection(*(set(config.overrides.items()) for config in configs))
    names = [_label(config, common) for config in configs]
    details = ([getattr(config, name) for config in configs] for name in ("preset", "budget", "recipe"))
    return list(map(Row, _told_apart(names, *details), groups))


def boards(results: list[Result]) -> list[Board]:
    groups = _grouped(results, lambda result: result.record.test_fingerprint)
    names = [_title(group[0].config) for group in groups]
    counts = [f"{group[0].record.test['scenes']:,} scenes" for group in groups]
    titles = _told_apart(names, counts, [group[0].record.test_fingerprint[:6] for group in groups])
    return [Board(title, _rows(group)) for title, group in zip(titles, groups, strict=True)]
