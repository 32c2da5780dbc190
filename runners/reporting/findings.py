"""A board in plain sentences, and the cautions that go with it."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator

from scipy import special

from ..store.chance import LEVEL, clearly_ahead
from ..store.folder import CONFIG
from ..store.verdicts import too_few
from .curves import cheapest_match
from .published import published
from .results import ACCURACY, Board, Row
from .tables import compact, milliseconds

_SPELT_OUT = 5
_FAR_BEHIND = 0.2
_TESTS = "the spread of seeds (Welch's t-test) and the chance of {:,} test scenes (a paired test), at 5%"


def _beyond_seeds(a: Row, b: Row) -> bool:
    samples = a.accuracies, b.accuracies
    if all(len(set(sample)) == 1 for sample in samples):
        return samples[0][0] != samples[1][0]
    # Welch's test. `scipy.stats` has it too, but takes as long to import as the report takes to draw.
    errors = [statistics.variance(sample) / len(sample) for sample in samples]
    freedom = sum(errors) ** 2 / sum(e**2 / (len(s) - 1) for e, s in zip(errors, samples, strict=True))
    gap = abs(statistics.fmean(a.accuracies) - statistics.fmean(b.accuracies))
    return 2 * special.stdtr(freedom, -gap / sum(errors) ** 0.5) < LEVEL


def leads(a: Row, b: Row) -> bool:
    """Whether `a` is ahead by more than both its seeds and its test scenes could give by chance."""
    if min(len(a.results), len(b.results)) < 2:
        return False
    gaps = None if a.by_scene is None or b.by_scene is None else a.by_scene - b.by_scene
    return _beyond_seeds(a, b) and clearly_ahead(a.accuracy, b.accuracy, a.record.scenes, gaps)


def _named(rows: list[Row]) -> str:
    names = [row.label for row in rows[:4]]
    if len(rows) > 4:
        names.append(f"{len(rows) - 4} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _accuracy(board: Board, rows: list[Row]) -> list[str]:
    (best, *others), errors = rows, board.ranked_by == "cer"
    name, top = ("CER", "lowest") if errors else (board.accuracy_name, "highest")
    first, last = (1 - row.accuracy if errors else row.accuracy for row in (best, rows[-1]))
    if not others:
        return [f"{best.label} has {first:.1%} {name}, with no rival here."]
    if any(len(row.results) < 2 for row in rows):
        return [
            f"The {name} runs from {min(first, last):.1%} to {max(first, last):.1%}.",
            "One seed cannot tell a difference from noise, so no winner is named: add seeds.",
        ]
    tests = _TESTS.format(board.scenes)
    if tied := [row for row in others if not leads(best, row)]:
        rest = "; the rest are behind by more" if len(tied) < len(others) else ""
        return [
            f"{best.label} has the {top} mean {name}, {first:.1%}.",
            f"Its lead over {_named(tied)} is within the noise{rest}. A lead must pass both {tests}.",
        ]
    return [
        f"{best.label} is the most accurate, with {first:.1%} {name}.",
        f"Its lead over every other is beyond the noise: both {tests}.",
    ]


def _least(rows: list[Row], metric: str, claim: Callable[[float], str]) -> list[str]:
    costed = sorted(((cost, row) for row in rows if (cost := row.mean(metric))), key=lambda pair: pair[0])
    if len(costed) < 2:
        return []
    (least, lowest), (most, highest) = costed[0], costed[-1]
    if most < 1.05 * least:
        return []
    return [
        f"{lowest.label} is {claim(least)} an image; {highest.label} takes {most / least:.1f} times that."
    ]


def _saving(board: Board, rows: list[Row]) -> list[str]:
    """What glimpses save against the most accurate agent that sees the whole image. `rows` are best first."""
    whole = [row for row in rows if row.mean("flops") and row.mean("glimpses") is None]
    looking = [row for row in rows if row.mean("flops") and row.mean("glimpses") is not None]
    if not whole or not looking:
        return []
    rival, spent = whole[0], whole[0].mean("flops") or 0.0
    target = f"{rival.label}'s " + (
        f"CER of {1 - rival.accuracy:.1%}" if board.ranked_by == "cer" else f"{rival.accuracy:.1%}"
    )
    matches = [(cost, row) for row in looking if (cost := cheapest_match(row, rival.accuracy))]
    if not matches:
        return [f"No glimpse agent reaches {target} at any point of its curve."]
    cost, row = min(matches, key=lambda match: match[0])
    saving = f"{spent / cost:.1f} times fewer" if cost < spent else "no fewer"
    return [
        f"At equal accuracy, {row.label} needs {saving} FLOPs: its curve reaches {target} "
        f"at {compact(cost)}, against {compact(spent)}."
    ]


def findings(board: Board) -> list[str]:
    """Yardsticks, and rows that may be no better than the commonest answer, win nothing."""
    rows = sorted((row for row in board.rows if row.contends), key=lambda row: row.accuracy, reverse=True)
    if not rows:
        return []
    able = [row for row in rows if not board.no_better(row)]
    if not able:
        return ["No agent here is clearly better than always giving the commonest answer, so none wins."]
    able = [row for row in able if row.record.rule != "no policy"]
    return [
        *_accuracy(board, rows),
        *_saving(board, able),
        *_least(able, "flops", lambda flops: f"the cheapest, at {compact(flops)} FLOPs"),
        *_least(able, "onnx_ms", lambda ms: f"the fastest under ONNX Runtime, at {milliseconds(ms)} ms"),
    ]


def _unequal(board: Board, what: str, key: Callable[[Row], str]) -> Iterator[str]:
    groups = defaultdict(list)
    for row in board.rows:
        groups[key(row)].append(row)
    if len(groups) > 1:
        yield (
            f"Unequal {what}: " + "; ".join(f"{_named(rows)}: {kind}" for kind, rows in groups.items()) + "."
        )


def _hardware(board: Board) -> Iterator[str]:
    used = [
        (machine, config)
        for row in board.rows
        for _, config, record in row.results
        for machine in record.machines or [config.hardware]
    ]
    if len({(machine, config.train.threads) for machine, config in used if config.minutes}) > 1:
        yield "Unequal budgets: these timed runs had different hardware or threads."
    elif len({machine for machine, _ in used}) > 1:
        yield "These runs had different hardware, so their times do not compare."


def _versions(board: Board) -> Iterator[str]:
    for agent in dict.fromkeys(row.config.agent for row in board.rows):
        rows = [row for row in board.rows if row.config.agent == agent]
        if len({row.config.code for row in rows}) > 1:
            newest = max(
                rows, key=lambda row: max((r.folder.path / CONFIG).stat().st_mtime for r in row.results)
            )
            yield f"The code behind {agent} changed between its rows. The latest run is of {newest.label}."


def _overfitting(row: Row) -> str | None:
    return next(filter(None, (result.record.overfitting for result in row.results)), None)


def _failed_seeds(board: Board, row: Row) -> str | None:
    """A seed has failed if it made less than half of the best seed's gain over chance, and is far behind."""
    measures = [
        (
            ACCURACY,
            board.shared("majority_characters") or 0.0,
            "of characters right" if board.sequence else "accuracy",
        ),
        ("balanced_accuracy", 1 / len(board.labels) if board.labels else 0.0, "balanced accuracy"),
        ("on_target", 0.0, "on target"),
    ]
    failed = {}
    for metric, chance, name in measures:
        seeds = {
            c.seed: value for _, c, record in row.results if (value := record.test.get(metric)) is not None
        }
        best = max(seeds.values(), default=0.0)
        for seed, value in seeds.items():
            if best - value > max(_FAR_BEHIND, (best - chance) / 2):
                failed.setdefault(
                    seed, f"seed {seed} failed, with {value:.0%} {name} against the best seed's {best:.0%}"
                )
    return "; ".join(failed.values()) + ". The row's means hide this." if failed else None


def _stress(board: Board) -> Iterator[str]:
    records = [record for row in board.rows for record in row.stress]
    if records and len(records) < sum(
        len(row.results) for row in board.rows if row.config.preset != "outside"
    ):
        yield "Some runs have not been through `glimpsegym stress`: run it on this folder again."
    elif len({(record.test_fingerprint, record.side) for record in records}) > 1:
        yield "These runs met different disturbed scenes: run `glimpsegym stress` on this folder again."


def _of_rows(board: Board, say: Callable[[Row], str | None]) -> Iterator[str]:
    """Each row's note. Past the first few, the rows are only named."""
    said = [(row, note) for row in board.rows if (note := say(row))]
    yield from (f"{row.label}: {note}" for row, note in said[:_SPELT_OUT])
    if rest := said[_SPELT_OUT:]:
        yield f"The like holds for {', '.join(row.label for row, _ in rest)}."


def cautions(board: Board) -> list[str]:
    notes = [
        *_unequal(board, "budgets", lambda row: row.config.budget),
        *_hardware(board),
        *_unequal(board, "starts", lambda row: row.config.agent_settings.get("backbone") or "no backbone"),
        *_versions(board),
        *_stress(board),
    ]
    if few := too_few(board.labels, board.scenes):
        notes.append(few)
    if continued := [row for row in board.rows if row.config.parent]:
        notes.append(f"Started from another run's weights, whose training counts too: {_named(continued)}.")
    if shown := [row for row in board.rows if not row.contends]:
        notes.append(f"* Given the answer's place, so a yardstick and not a rival: {_named(shown)}.")
    notes += dict.fromkeys(f"† {figure.note}" for row in board.rows if (figure := published(row)))
    notes += _of_rows(board, lambda row: _failed_seeds(board, row))
    return [*notes, *_of_rows(board, board.no_better), *_of_rows(board, _overfitting)]
