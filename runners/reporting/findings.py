"""A board in plain sentences, and the cautions that go with it."""

import statistics

from scipy import stats

from .results import Board, Row
from .tables import compact

ACCURACY = "character_accuracy"


def _accuracy(row: Row) -> float:
    return row.mean(ACCURACY) or 0.0


def differ(a: Row, b: Row) -> bool:
    """Welch's t-test over seeds, at 5%."""
    samples = a.values(ACCURACY), b.values(ACCURACY)
    if all(len(set(sample)) == 1 for sample in samples):
        return samples[0][0] != samples[1][0]
    summaries = [figure for s in samples for figure in (statistics.fmean(s), statistics.stdev(s), len(s))]
    return stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue < 0.05  # type: ignore


def _named(rows: list[Row]) -> str:
    names = [row.label for row in rows[:4]] + [f"{len(rows) - 4} more"] * (len(rows) > 4)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def findings(board: Board) -> list[str]:
    rows = sorted((row for row in board.rows if row.contends), key=_accuracy, reverse=True)
    if len(rows) < 2:
        return [
            f"{row.label} has {_accuracy(row):.1%} {board.accuracy_name}, with no rival here." for row in rows
        ]
    best, *others = rows
    if any(len(row.results) < 2 for row in rows):
        sentences = [
            f"{board.accuracy_name.capitalize()} runs from {_accuracy(rows[-1]):.1%} to "
            f"{_accuracy(best):.1%}. "
            "One seed cannot tell a difference from noise, so no winner is named: add seeds."
        ]
    elif tied := [row for row in others if not differ(best, row)]:
        rest = "; the rest are behind by more" * (len(tied) < len(others))
        sentences = [
            f"{best.label} has the highest mean {board.accuracy_name}, {_accuracy(best):.1%}.",
            f"Its lead over {_named(tied)} is within the noise (Welch's t-test, 5%){rest}.",
        ]
    else:
        sentences = [
            f"{best.label} is the most accurate, with {_accuracy(best):.1%} {board.accuracy_name}.",
            "Its lead over every other is beyond the noise (Welch's t-test, 5%).",
        ]
    costed = sorted(
        ((flops, row) for row in rows if (flops := row.mean("flops")) and row.record.rule != "no policy"),
        key=lambda pair: pair[0],
    )
    if len(costed) > 1:
        (least, cheapest), (most, dearest) = costed[0], costed[-1]
        sentences.append(
            f"{cheapest.label} is the cheapest, at {compact(least)} FLOPs an image; "
            f"{dearest.label} takes {most / least:.1f} times that."
        )
    return sentences


def cautions(board: Board) -> list[str]:
    notes = []
    budgets: dict[str, list[Row]] = {}
    for row in board.rows:
        budgets.setdefault(row.config.budget, []).append(row)
    if len(budgets) > 1:
        notes.append(
            "Unequal budgets: "
            + "; ".join(f"{_named(rows)}: {budget}" for budget, rows in budgets.items())
            + "."
        )
    timed = {
        (r.config.hardware, r.config.train.threads)
        for row in board.rows
        for r in row.results
        if r.config.minutes
    }
    if len(timed) > 1:
        notes.append("Unequal budgets: these timed runs had different hardware or threads.")
    if shown := [row for row in board.rows if not row.contends]:
        notes.append(f"* Given the answer's place, so a yardstick and not a rival: {_named(shown)}.")
    return notes + [f"{row.label}: {row.record.overfitting}" for row in board.rows if row.record.overfitting]
