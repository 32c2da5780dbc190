"""`survey` on a text. A CTC reader of whole lines learns first, from the labels. Where it then finds each of
a label's symbols stands in for that symbol's box."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ....envs.scenes import Scenes
from ...ctc import Ctc
from ..boxes import Boxes
from ..rule import Figures

_WIDTHS = 24, 48, 64, 64  # a cell sees under two symbols across, so it cannot read one from far beside it
# The teacher learns for this share of training, or until its loss is this low.
_MOST_BUDGET, _ENOUGH = 0.3, 0.12


class TextSurvey(Boxes):
    needs_boxes = False

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        settings, _ = Ctc.configure(
            agent.task_spec, "small", {"recipe": "text", "widths": _WIDTHS, "dropout": 0}
        )
        agent.teacher = Ctc.build(agent.task_spec, settings)
        agent.teacher.register_buffer("recent_loss", torch.tensor(4.0))

    def loss(self, scenes: Scenes) -> Figures:
        teacher = self.agent.teacher
        if self.agent.progress >= _MOST_BUDGET or teacher.recent_loss < _ENOUGH:
            return super().loss(scenes._replace(boxes=self.boxes(scenes)))
        figures = teacher.loss(scenes)
        teacher.recent_loss.lerp_(figures["reading"].detach(), 0.05)
        return {"loss": figures["loss"], "teacher": figures["reading"]}

    @torch.no_grad()
    def boxes(self, scenes: Scenes) -> Tensor:
        """Round each symbol's likeliest place, and as wide as the way to its neighbours."""
        teacher, spec = self.agent.teacher.eval(), self.agent.spec
        where, _ = teacher.placer(teacher.extract(scenes.images), scenes.labels)
        across, down = where.sum(2), where.sum(3)
        x, y = (
            torch.arange(p.shape[2], device=p.device) * s + 0.5
            for p, s in zip((across, down), teacher.stride, strict=True)
        )
        near = (x - x[across.argmax(2, keepdim=True)]).abs() <= spec.spacing / 2
        x, y = F.normalize(across * near, 1, 2) @ x, down @ y
        spoken = spec.spoken(scenes.labels)[:, : x.shape[1]]
        gaps = x.diff(dim=1).where(spoken[:, 1:] & (x.diff(dim=1) > 0), torch.nan)
        sides = torch.stack([F.pad(gaps, pad, value=torch.nan) for pad in ((1, 0), (0, 1))]).nanmean(0)
        width = spec.symbol[0] * (sides / spec.spacing).nan_to_num(1).clamp(0.6, 2)
        height = torch.full_like(width, spec.symbol[1])
        boxes = torch.stack([x - width / 2, y - height / 2, width, height], 2) * spoken[..., None]
        return F.pad(boxes, (0, 0, 0, scenes.labels.shape[1] - boxes.shape[1]))
