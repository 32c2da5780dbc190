"""Whether a difference in accuracy is more than the luck of one test set."""

import numpy as np
from scipy import special

LEVEL = 0.05


def clearly_above(accuracy: float, floor: float, scenes: float) -> bool:
    """A one-sided binomial test. Scores between 0 and 1, such as a scene's share of right characters,
    vary less than a coin does, so for them it is cautious."""
    hits = accuracy * scenes
    return accuracy > floor and bool(special.betainc(hits, scenes - hits + 1, floor) < LEVEL)


def clearly_ahead(first: float, second: float, scenes: int, gaps: np.ndarray | None) -> bool:
    """A paired test of two accuracies on the same scenes: McNemar's, with its continuity correction, and
    in the form that takes any score. `gaps` are the differences scene by scene. Without them, the two
    are taken to disagree on as many scenes as their accuracies allow."""
    if gaps is None:
        squares, largest = scenes * min(first + second, 2 - first - second), 1.0
    else:
        squares, largest = np.square(gaps).sum(), np.abs(gaps).max()
    return bool(scenes * (first - second) - largest > special.ndtri(1 - LEVEL / 2) * np.sqrt(squares))
