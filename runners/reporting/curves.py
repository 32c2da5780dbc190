"""A board's lines: each row's curve of cost, its accuracy under stress, and the rows that form a sweep."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from .results import Board, Row

Line = list[tuple[float, float]]


def _mean_line(points: Iterable[tuple[Hashable, float, float]]) -> Line:
    """Points that share a key, one from each seed, become their mean."""
    groups = defaultdict(list)
    for key, *point in points:
        groups[key].append(point)
    return sorted(
        (statistics.fmean(x for x, _ in one), statistics.fmean(y for _, y in one)) for one in groups.values()
    )


def _points(row: Row, metric: str) -> Iterator[Mapping[str, Any]]:
    """Those of every seed, or none if a seed has none: the line must be the row's."""
    lists = [result.record.test.get(metric) or [] for result in row.results]
    return (point for points in lists if all(lists) for point in points)


def budget_line(row: Row, cost: str) -> Line:
    points = (point for point in _points(row, "curve") if "ratio" not in point)
    return _mean_line((str(point["settings"]), point[cost], row.accuracy_in(point)) for point in points)


def threshold_line(row: Row, cost: str) -> Line:
    points = (point for point in _points(row, "curve") if "ratio" in point)
    return _mean_line((point["ratio"], point[cost], row.accuracy_in(point)) for point in points)


def coverage_line(row: Row) -> Line:
    points = _points(row, "coverage")
    return _mean_line((point["answered"], point["answered"], point["sequence_accuracy"]) for point in points)


def stress_line(row: Row, disturbance: str) -> Line:
    trials = (trial for record in row.stress for trial in record.trials if trial.disturbance == disturbance)
    return _mean_line((trial.strength, trial.strength, row.accuracy_in(dict(trial))) for trial in trials)


def sweeps(board: Board) -> list[list[Row]]:
    """Rows that differ in one number alone, in its order."""
    groups = defaultdict(list)
    for row in board.rows:
        config = row.config
        for name, value in config.overrides.items():
            try:
                number = float(value)
            except ValueError:
                continue
            others = frozenset(pair for pair in config.overrides.items() if pair[0] != name)
            groups[config.agent, config.preset, config.budget, config.code, name, others].append(
                (number, row)
            )
    ordered = (sorted(group, key=lambda pair: pair[0]) for group in groups.values())
    return [[row for _, row in group] for group in ordered if len({number for number, _ in group}) > 1]


def cheapest_match(row: Row, accuracy: float) -> float | None:
    """The fewest FLOPs with which the row, or a point of its curve, reaches `accuracy`."""
    points = [*budget_line(row, "flops"), *threshold_line(row, "flops"), (row.mean("flops"), row.accuracy)]
    return min((cost for cost, reached in points if cost and reached >= accuracy - 1e-9), default=None)
