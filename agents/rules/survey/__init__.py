"""A reader that sees everything teaches one that looks. It learns first, from the labels alone and within the
budget, and where it finds its evidence teaches the policy. It is unused at test time."""

from typing import Any

from ....envs.scenes import Scenes
from ..rule import Figures, Unrewarded
from .search import SearchSurvey
from .text import TextSurvey


class Survey(Unrewarded):
    noisy = False

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self.course = TextSurvey(agent) if agent.spec.sequence else SearchSurvey(agent)

    def loss(self, scenes: Scenes) -> Figures:
        return self.course.loss(scenes)
