"""What is done to a trained agent's probabilities after its pass. Validation scenes decide it."""

from dataclasses import dataclass

import torch
from torch import Tensor

_TINY = 1e-30
_NEAR_ONE = 1e-6  # single precision cannot tell a smaller doubt from none


@dataclass(frozen=True)
class Calibration:
    """Makes a confidence the chance of being right. It changes no answer, and no look."""

    temperature: float = 1.0
    """For classes: it divides the logits (Guo et al. 2017)."""
    text: tuple[float, float, float] = (1.0, 1.0, 0.0)
    """For a whole text of probability p, its logit becomes a·log(p) − b·log(1 − p) + c (Kull et al. 2017)."""

    def of_classes(self, probabilities: Tensor) -> Tensor:
        return (probabilities.clamp(min=_TINY).log() / self.temperature).softmax(-1)

    def text_logit(self, probability: Tensor) -> Tensor:
        a, b, c = self.text
        return a * probability.clamp(min=_TINY).log() - b * (1 - probability).clamp(min=_NEAR_ONE).log() + c

    def of_texts(self, probability: Tensor, possible: Tensor) -> Tensor:
        """An answer that is not `possible`, such as an empty one where no label is, has no chance."""
        # ONNX Runtime's own sigmoid is too coarse near 0, where a long or unsure text lies.
        return possible / (1 + (-self.text_logit(probability)).clamp(max=80).exp())

    def of_symbols(self, confidences: Tensor, scored: Tensor, possible: Tensor) -> Tensor:
        """Confidences `(batch, slots)` whose product is the whole text's. Each keeps its share of the
        doubt."""
        doubts = -confidences.clamp(min=_TINY).log() * scored
        whole = self.of_texts((-doubts.sum(1)).exp(), possible).clamp(min=_TINY)
        doubts = doubts + _NEAR_ONE * scored
        return (whole.log()[:, None] * doubts / doubts.sum(1, keepdim=True)).exp()


@dataclass(frozen=True)
class RecallThreshold:
    """Answers one class wherever its probability reaches `threshold`, and elsewhere the likeliest other."""

    symbol: int
    threshold: float

    def answers(self, probabilities: Tensor) -> Tensor:
        """`(batch, 1)`."""
        own = torch.arange(probabilities.shape[1], device=probabilities.device) == self.symbol
        others = probabilities.masked_fill(own, -1).argmax(1, keepdim=True)
        return others.masked_fill(probabilities[:, self.symbol, None] >= self.threshold, self.symbol)
