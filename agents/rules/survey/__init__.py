"""A reader that sees everything teaches one that looks. It learns first, from the labels alone and within the
budget, and where it finds its evidence teaches the policy. It is unused at test time."""

from typing import Any

from ....envs.scenes import Scenes
from ....envs.usage.errors import UsageError
from ..rule import Figures, Unrewarded
from .text import TextSurvey


class Survey(Unrewarded):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        if not agent.spec.sequence:
            raise UsageError("agent.rule=survey is for text")
        self.course = TextSurvey(agent)

    def loss(self, scenes: Scenes) -> Figures:
        return self.course.loss(scenes)
