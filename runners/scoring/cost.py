"""What one image costs an agent at inference."""

import copy
import statistics
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from ...agents.base import Agent
from ...envs.scenes import Scenes
from ...envs.task import FrozenScenes
from ..machine import threads
from .metrics import Metrics, Scoreboard

TIMED_SCENES = 32


def flops(agent: Agent, scene: Scenes) -> float:
    """Of a batch of one. The counter cannot see inside mkldnn's LSTM, nor the sensor's sums."""
    frozen = copy.deepcopy(agent).requires_grad_(False)  # the counter trips on views of live parameters
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),  # type: ignore
        FlopCounterMode(display=False) as counter,
    ):  # type: ignore
        trace = frozen.trace(scene)
    return counter.get_total_flops() + agent.sensor_flops(trace)


def mean_flops(agent: Agent, scenes: FrozenScenes, board: Scoreboard) -> float:
    """Over all scored scenes. Those that took as many glimpses and answers cost the same, so one of
    each kind is counted."""
    work = torch.stack([c for name in ("values_read", "answers") if (c := board.column(name)) is not None], 1)
    _, kinds, counts = work.unique(dim=0, return_inverse=True, return_counts=True)
    each = [flops(agent, scenes.take((kinds == kind).nonzero()[0])) for kind in range(len(counts))]
    return float(torch.tensor(each, dtype=torch.float64) @ counts.double()) / len(kinds)


def latency_ms(agent: Agent, scenes: Scenes) -> float:
    """Batch of one, one thread, sensor set-up included: the mean over scenes of the median of three."""

    def once(scene: Scenes) -> float:
        start = time.perf_counter()
        agent.trace(scene).symbols.cpu()  # the copy waits for a GPU
        return time.perf_counter() - start

    singles = [scenes.take(slice(row, row + 1)) for row in range(min(len(scenes.labels), TIMED_SCENES))]
    with threads(1):
        once(singles[0])
        return 1000 * statistics.fmean(statistics.median(once(scene) for _ in range(3)) for scene in singles)


def costs(agent: Agent, scenes: FrozenScenes, board: Scoreboard, timed: bool) -> Metrics:
    return {
        "flops": mean_flops(agent, scenes, board),
        "parameters": sum(weights.numel() for weights in agent.parameters()),
        "latency_ms": latency_ms(agent, scenes.take(slice(TIMED_SCENES))) if timed else None,
    }
