"""Accuracy against cost, from one trained agent. Each point names the settings with which `evaluate` gives
it, and `predict` and `export` use it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...agents.base import Agent
from ...envs.task import FrozenScenes
from ...envs.usage.errors import UsageError
from .budgets import NEVER, stopping_places, with_budget, with_thresholds
from .cost import flops, mean_flops
from .metrics import Scoreboard, score

CurvePoint = dict[str, Any]
Thresholds = Mapping[float, list[float]]
"""For each ratio q, a threshold for every look but the last."""

_FEW = 4  # glimpses, up to which every budget gets a point
_RATIOS = (0.05, 0.15, 0.3, 0.5, 1.0, 2.0)
_SCORES = ("glimpses", "values_read", "sequence_accuracy", "character_accuracy", "cer")


def _unstopped(agent: Agent, scenes: FrozenScenes, board: Scoreboard) -> Scoreboard:
    """The scores if every look is taken. `board` has those of the agent as it is."""
    if getattr(agent, "stop_policy", None) is None:
        return board
    return score(with_thresholds(agent, [NEVER] * stopping_places(agent)), scenes)


def _stopping_at_each(agent: Agent) -> Iterator[Agent]:
    places = stopping_places(agent)
    for look in range(places + 1):
        yield with_thresholds(agent, [NEVER] * look + [0.0] * (places - look))


def _after_each_look(agent: Agent, board: Scoreboard) -> tuple[Tensor, Tensor]:
    """The certainty `(scenes, looks)`, and whether the guess was right. A look may hold several windows."""
    certainties, right = board.guesses()
    windows = (right.shape[1] - 1) // agent.settings.glimpses
    return certainties[:, windows::windows], right[:, windows::windows]


def fit_thresholds(agent: Agent, validation: FrozenScenes, board: Scoreboard) -> Thresholds:
    """After Wang et al. (2020): for each q, the share of the validation scenes that stop at look t is in
    proportion to q to the t, and the surest stop first."""
    if not (places := stopping_places(agent)):
        return {}
    certainties, _ = _after_each_look(agent, _unstopped(agent, validation, board))
    fitted = {}
    for ratio in _RATIOS:
        shares, waiting = ratio ** np.arange(places + 1), certainties.nan_to_num()
        fitted[ratio] = []
        for look, stopped in enumerate(np.cumsum(shares[:-1]) / shares.sum()):
            stay = min(round(len(certainties) * (1 - stopped)), len(waiting))
            lowest = float(waiting[:, look].kthvalue(stay + 1).values) if stay < len(waiting) else NEVER
            fitted[ratio].append(round(lowest, 6))
            waiting = waiting[waiting[:, look] < fitted[ratio][-1]]
    return fitted


def thresholds_of(curve: list[CurvePoint]) -> Thresholds:
    """Those that a recorded curve used."""
    points = (point for point in curve if "ratio" in point)
    return {p["ratio"]: list(map(float, p["settings"]["agent.thresholds"].split(","))) for p in points}


def _by_thresholds(
    agent: Agent, scenes: FrozenScenes, board: Scoreboard, thresholds: Thresholds
) -> Iterator[CurvePoint]:
    """One pass serves them all, since a look does not depend on whether there will be another."""
    certainties, right = _after_each_look(agent, _unstopped(agent, scenes, board))
    scene, costs = scenes.take(slice(1)), []
    for stopping in _stopping_at_each(agent):
        trace = stopping.trace(scene)
        assert trace.used is not None
        costs.append([int(trace.used), int(trace.values_read), flops(stopping, scene)])
    for ratio, bars in thresholds.items():
        stops = (certainties[:, :-1] < torch.tensor(bars)).cumprod(1).sum(1)
        accuracy = float(right.gather(1, stops[:, None]).double().mean())
        glimpses, values, arithmetic = torch.tensor(costs, dtype=torch.float64)[stops].mean(0).tolist()
        yield {
            "settings": {"agent.thresholds": ",".join(map(str, bars))},
            "ratio": ratio,
            **dict(zip(_SCORES, (glimpses, values, accuracy, accuracy, None), strict=True)),
            "flops": arithmetic,
        }


def _by_budget(agent: Agent, scenes: FrozenScenes, board: Scoreboard) -> Iterator[CurvePoint]:
    name, fewer = agent.budget_setting, []
    own = getattr(agent.settings, name)
    # Each budget takes a pass. Together they look about as much as one or two of the agent's own.
    budgets = range(1, own) if own <= _FEW else [2**power for power in range(own.bit_length() - 1)]
    with suppress(UsageError):  # weights that fit only their own budget give only its point
        fewer = [(with_budget(agent, name, n), Scoreboard(board.spec)) for n in budgets]
    for batch in scenes if fewer else ():
        for other, scores in fewer:
            scores.add(batch, other.trace(batch))
    for other, scores in [*fewer, (agent, board)]:
        metrics = scores.metrics()
        yield {
            "settings": {f"agent.{name}": getattr(other.settings, name)},
            **{one: metrics[one] for one in _SCORES},
            "flops": mean_flops(other, scenes, scores),
        }


def curve(
    agent: Agent, scenes: FrozenScenes, board: Scoreboard, thresholds: Thresholds
) -> list[CurvePoint] | None:
    """`board` has the agent's own scores on `scenes`. An agent that takes no glimpses has no curve."""
    if not hasattr(agent.settings, agent.budget_setting) or board.column("glimpses") is None:
        return None
    stopping = _by_thresholds(agent, scenes, board, thresholds) if thresholds else ()
    return [*_by_budget(agent, scenes, board), *stopping]
