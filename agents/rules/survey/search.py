"""The survey of an image with one label. The teacher is `mil`, and the peaks of its attention stand in for
the true boxes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ....envs.scenes import Scenes
from ...mil import Mil, Reading
from ..boxes import Boxes
from ..rule import Figures

_PEAKS = 3
_LESSER = 0.3  # of the best peak's attention. A peak with less is no target.
_HIDDEN = 0.1  # the share of places that `decisiveness` hides
_ANYWAY = 0.02  # the chance that a peak is taught though it decides nothing. A large object adds its share.
_ALONE = 0.12  # the share of training in which a teacher of large photos learns by itself


class SearchSurvey(Boxes):
    needs_boxes = False

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        backbone = getattr(self.settings, "backbone", None)
        # Nothing that shapes its weights may follow the task's sizes, or a run could not be carried over.
        values = {"backbone": backbone, "depth": 16, "heads": 2, "recipe": self.settings.recipe}
        agent.teacher = Mil(agent.spec, Mil.configure(agent.spec, "small", values)[0])

    def loss(self, scenes: Scenes) -> Figures:
        reading = self.agent.teacher.read(scenes.images)
        taught = reading.loss(scenes.labels)
        figures = {"teacher": taught["loss"], "teacher_accuracy": taught["accuracy"]}
        # Large photos are read on the host, so this branch makes no device wait.
        if self.agent.spec.native and self.agent.progress < _ALONE:
            return {"loss": figures["teacher"], **figures}
        with torch.no_grad():
            trust = decisiveness(reading, scenes.labels)
            shown = torch.rand_like(trust) < trust + _ANYWAY + self.agent.teacher.symbol.prod()
            shown = shown.scatter(0, trust.argmax(0, keepdim=True), True)  # so that every step teaches
            boxes = self.peaks(scenes.images, reading) * shown[:, None, None]
        total = super().loss(scenes._replace(boxes=boxes))
        return total | figures | {"loss": total["loss"] + figures["teacher"], "decisive": trust.mean()}

    def peaks(self, images: Tensor, reading: Reading) -> Tensor:
        """Boxes `(batch, peaks, 4)` of a symbol's size on the attention's peaks, the best first."""
        teacher = self.agent.teacher
        attention, (rows, columns) = reading.attention().unflatten(1, teacher.grid), teacher.grid
        x, y = (torch.arange(count, device=attention.device) for count in (columns, rows))
        moments = torch.stack([attention, attention * x, attention * y[:, None]], 1)
        near, moments = F.avg_pool2d(moments, 3, 1, 1).flatten(2).split([1, 2], 1)
        highest = (attention == F.max_pool2d(attention[:, None], 3, 1, 1)[:, 0]).flatten(1)
        held, cells = (near[:, 0] * highest).topk(min(_PEAKS, rows * columns))
        places = (moments / near).take_along_dim(cells[:, None], 2).mT  # centres of mass, finer than a cell
        return teacher.boxes_at(images, places) * (held >= _LESSER * held[:, :1])[..., None]


def decisiveness(reading: Reading, labels: Tensor) -> Tensor:
    """`(batch,)`: the probability that the true class loses when the best places are hidden. On a photo with
    nothing to find, the attention rests anywhere, and that place must not be taught."""
    best = reading.scores.topk(int(_HIDDEN * reading.scores.shape[2])).indices
    blind = reading._replace(scores=reading.scores.scatter(2, best, -1e4))
    seeing, without = (one.logits().mean(1).softmax(1).gather(1, labels)[:, 0] for one in (reading, blind))
    return (seeing - without).clamp(min=0)
