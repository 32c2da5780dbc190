"""What a set of scores allows one to say: which weights are better, whether a run has learned anything, and
whether its test scenes are enough."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ...envs.usage.console import printable
from .chance import clearly_above

Scores = Mapping[str, Any]
Classes = Mapping[str, tuple[int, int]]
"""For each class: how often it was answered rightly, and how often it stands in the scenes. Text has none."""

_ENOUGH = 200  # scenes; on fewer, an accuracy may be off by more than 7 points


def merit(scores: Scores) -> float:
    """What checkpoints are chosen by: 1 − `cer` for text, and for classes the balanced accuracy, in which a
    rare class counts as much as a common one. Learning curves of formats 1 and 2 have neither."""
    if scores.get("cer") is not None:
        return max(0.0, 1 - scores["cer"])
    balanced = scores.get("balanced_accuracy")
    return scores["character_accuracy"] if balanced is None else balanced


def effective_scenes(classes: Classes, scenes: int) -> float:
    """How many scenes, shared evenly among the classes, would give as sure a balanced accuracy."""
    if not classes:
        return scenes
    return len(classes) ** 2 / sum(1 / total for _, total in classes.values())


def per_class(classes: Classes, confusions: Iterable[tuple[str, str, int]]) -> dict[str, dict[str, Any]]:
    """Each class's misses and false alarms, with its recall and precision. The worst recall comes first."""
    alarms: Counter[str] = Counter()
    for _, answer, count in confusions:
        alarms[answer] += count
    rows = {
        name: {
            "scenes": total,
            "misses": total - hits,
            "false_alarms": alarms[name],
            "recall": hits / total if total else None,
            "precision": hits / (hits + alarms[name]) if hits + alarms[name] else None,
        }
        for name, (hits, total) in (dict.fromkeys(alarms, (0, 0)) | dict(classes)).items()
    }
    return dict(sorted(rows.items(), key=lambda row: (row[1]["recall"] is None, row[1]["recall"], row[0])))


def against_commonest(scores: Scores, classes: Classes) -> str | None:
    """Says so if `scores` are not clearly above those of one answer for every scene. An agent that finds a
    rare class is above it, even where false alarms cost it more accuracy than it gains."""
    scenes, rival = int(scores["scenes"] or 0), "no better than always giving the commonest answer"
    if scores.get("cer") is not None and scores.get("majority_cer") is not None:
        accuracy, floor = merit(scores), 1 - scores["majority_cer"]
        ours, theirs = f"A CER of {scores['cer']:.1%}", f"{scores['majority_cer']:.1%}"
    elif (floor := scores.get("majority_characters")) is not None:
        accuracy = scores["character_accuracy"]
        unit = "" if math.isclose(floor, scores.get("majority_accuracy") or 0) else " of characters"
        ours, theirs = f"{accuracy:.1%}{unit}", f"{floor:.1%}"
    else:
        return None
    if clearly_above(accuracy, floor, scenes):
        return None
    balanced, effective = scores.get("balanced_accuracy") or 0.0, effective_scenes(classes, scenes)
    if classes and clearly_above(balanced, 1 / len(classes), effective):
        return None
    if accuracy <= floor + 1e-9 and not (classes and balanced > 1 / len(classes) + 1e-9):
        said = f"{ours} is {rival}, which scores {theirs}."
    else:
        said = (
            f"{ours} may be {rival}, which scores {theirs}: on {scenes:,} test scenes, that could be chance."
        )
    if clearly_above(scores.get("auc") or 0.0, 0.5, effective):
        said += f" Yet its AUC is {scores['auc']:.2f}, so a threshold may help: see --recall."
    return said


def too_few(classes: Classes, scenes: int) -> str | None:
    """Says so if the test scenes, or those of a rare class, are too few for a sure result."""
    if effective_scenes(classes, scenes) >= _ENOUGH:
        return None
    start = "The test set is too small for a sure result"
    if len(classes) < 2:
        return f"{start}: one of its {scenes:,} scenes is {100 / scenes:.3g} points of accuracy."
    count, name = min((total, name) for name, (_, total) in classes.items())
    return f"{start}: it has {count:,} of '{printable(name)}', so one is {100 / count:.0f} points of recall."
