"""Confidence that can be trusted: fitting it on validation scenes, and measuring it."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy
from torch import Tensor
from torch.nn import functional as F

from ...agents.confidence import Calibration

_BINS = 15
_SHARES = 10  # points of the curve of accuracy against the share answered
_TEMPERATURE_SPREAD, _TEXT_SPREADS = 0.7, (0.7, 0.7, 3.0)
"""Of Gaussian priors round "no change", so that a few validation scenes move the confidence only a little."""


def calibration_error(confidences: Tensor, right: Tensor) -> float:
    """The gap between confidence and accuracy, as the mean over equal bins, weighted by their scenes."""
    confidences = confidences.nan_to_num().clamp(0, 1)
    bins = (confidences * _BINS).long().clamp(max=_BINS - 1)
    return float(bins.bincount(confidences - right).abs().sum()) / len(right)


def coverage(confidences: Tensor, right: Tensor) -> list[dict[str, float]]:
    """The accuracy if only the surest tenth of the scenes is answered, the surest fifth, and so on, each
    with the lowest confidence that it takes in."""
    sorted_confidences, order = confidences.nan_to_num().sort(descending=True, stable=True)
    counts = sorted({math.ceil(len(right) * part / _SHARES) for part in range(1, _SHARES + 1)})
    return [
        {
            "answered": count / len(right),
            "confidence": float(sorted_confidences[count - 1]),
            "sequence_accuracy": float(right[order[:count]].mean()),
        }
        for count in counts
    ]


def _likeliest(loss: Callable[[np.ndarray], Tensor], spreads: Sequence[float]) -> list[float]:
    """The values that minimise a log-loss, under a Gaussian prior round zero."""

    def total(values: np.ndarray) -> float:
        return float(loss(values)) + float(np.square(values / spreads).sum()) / 2

    limits = [(-6 * spread, 6 * spread) for spread in spreads]
    return scipy.optimize.minimize(
        total, np.zeros(len(spreads)), bounds=limits, options={"eps": 1e-6}
    ).x.tolist()


def fit_classes(probabilities: Tensor, labels: Tensor) -> Calibration:
    logits = probabilities.double().nan_to_num().clamp(min=1e-30).log()
    (log_temperature,) = _likeliest(
        lambda values: F.cross_entropy(logits / math.exp(values[0]), labels, reduction="sum"),
        [_TEMPERATURE_SPREAD],
    )
    return Calibration(temperature=math.exp(log_temperature))


def fit_answers(confidences: Tensor, right: Tensor) -> Calibration:
    """For whole answers, from each one's probability and whether it was right."""
    confidences = confidences.nan_to_num()

    def with_values(values: Sequence[float] | np.ndarray) -> Calibration:
        return Calibration(text=(math.exp(values[0]), math.exp(values[1]), float(values[2])))

    def loss(values: np.ndarray) -> Tensor:
        logits = with_values(values).text_logit(confidences)
        return F.binary_cross_entropy_with_logits(logits, right, reduction="sum")

    return with_values(_likeliest(loss, _TEXT_SPREADS))


def recall_threshold(probabilities: Tensor, recall: float) -> tuple[float, float]:
    """From what a class's own validation scenes got for it: the highest threshold that a new scene of the
    class passes with a chance of `recall`, and that chance, which is lower if the scenes are too few.

    A new scene is as likely to fall in any of the n + 1 gaps among n scenes."""
    gaps = len(probabilities) + 1
    missed = min(max(1, math.floor((1 - recall) * gaps + 1e-9)), gaps - 1)
    return float(probabilities.kthvalue(missed).values), 1 - missed / gaps
