"""What a user may change in a run once it is trained: how much it looks, and the recall of one class."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ..agents.base import Agent
from ..agents.confidence import RecallThreshold
from ..envs.task import FrozenScenes
from ..envs.usage.console import notice, printable
from ..envs.usage.errors import UsageError, unknown
from .reopening import own_task
from .scoring.budgets import parse_thresholds, with_budget, with_thresholds
from .scoring.calibrating import recall_threshold
from .scoring.metrics import VALIDATION_SCENES, score
from .store.folder import VALIDATION, RunFolder

Adjust = Callable[[Agent], Agent]
Recall = Mapping[str, float]


def adjustment(folder: RunFolder, agent: Agent, values: Mapping[str, Any], recall: Recall | None) -> Adjust:
    """For the run's agent at any size of scene. `values` are the `agent.` settings that were given."""
    if other := values.keys() - {"glimpses", agent.budget_setting, "thresholds"}:
        raise UsageError(
            f"agent.{min(other)} is fixed in training: a run takes agent.glimpses and agent.thresholds"
        )

    def looking(agent: Agent) -> Agent:
        for name in sorted(values.keys() - {"thresholds"}):
            agent = with_budget(agent, name, values[name])
        if "thresholds" in values:
            agent = with_thresholds(agent, parse_thresholds(values["thresholds"]))
        return agent

    if not recall:
        return looking
    threshold = _threshold(folder, looking(agent), recall, as_trained=not values)

    def recalling(agent: Agent) -> Agent:
        agent = copy.deepcopy(looking(agent))
        agent.recall_threshold = threshold
        return agent

    return recalling


def _threshold(folder: RunFolder, agent: Agent, recall: Recall, as_trained: bool) -> RecallThreshold:
    spec = agent.spec
    if spec.sequence:
        raise UsageError("--recall is for classes, and this run reads text")
    (name, share), *more = ((str(name), share) for name, share in recall.items())
    if more or not 0 < share <= 1:
        raise UsageError("--recall takes one class, and a share above 0 and up to 1, as in crack=0.95")
    if name not in spec.alphabet:
        raise unknown("class", name, spec.alphabet)
    kept, symbol = _validation(folder, agent, as_trained), spec.alphabet.index(name)
    if not len(own := kept["probabilities"][kept["labels"] == symbol]):
        raise UsageError(f"no validation scene is of {name!r}, so no threshold can be set: train with more")
    threshold, expected = recall_threshold(own, share)
    notice(
        f"Answering '{printable(name)}' from a probability of {threshold:.3g}, "
        f"by its {len(own):,} validation scenes."
    )
    if expected < share - 1e-9:
        notice(f"So few cannot vouch for a recall of {share:.0%}: expect about {expected:.0%}.")
    return RecallThreshold(symbol, threshold)


def _validation(folder: RunFolder, agent: Agent, as_trained: bool) -> dict[str, Tensor]:
    """Each validation scene's label, and the probability that the agent gives it. A run keeps them, so that
    it needs its data only if it now looks differently, is unfinished, or is of format 1 or 2."""
    if as_trained and folder.finished and folder.has(VALIDATION):
        return folder.tensors(VALIDATION)[0]
    limit = min(VALIDATION_SCENES, folder.config().train.test_scenes or VALIDATION_SCENES)
    scenes = FrozenScenes(own_task(folder), "val", limit, agent.spec.alphabet)
    if not (kept := score(agent, scenes).label_probabilities()):
        raise UsageError("--recall needs every class's probability, and this agent's trace has none")
    return kept
