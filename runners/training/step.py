"""One training step: scenes, rollout, loss and optimiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...agents.base import Agent
from ...envs.stream import SceneStream
from ...envs.usage.console import notice
from ..store.config import TrainSettings
from . import muon

_WARM_UP, _DECAY = 0.03, 0.5  # shares of the budget
_EAGER_STEPS = 3  # before a CUDA graph is captured


def make_optimiser(agent: Agent, settings: TrainSettings, capturable: bool = False) -> torch.optim.Optimizer:
    """Each group holds a `share` of the rate. Weight decay spares biases, norms and slow-learning heads."""
    shares = {weights: share for module, share in agent.rates().items() for weights in module.parameters()}
    spared = {weights for module in agent.adam_only() for weights in module.parameters()}
    groups: dict[tuple[float, bool, bool], list[Tensor]] = {}
    everything = [weights for weights in agent.parameters() if weights.requires_grad]
    for weights in everything:
        decays = weights.ndim > 1 and weights not in shares
        by_muon = settings.optimiser == "muon" and decays and weights not in spared and muon.suits(weights)
        groups.setdefault((shares.get(weights, 1.0), decays, by_muon), []).append(weights)
    device = agent.progress.device
    described = [
        {
            "params": params,
            "share": share,
            "muon": by_muon,
            "weight_decay": settings.weight_decay * decays,
            "lr": torch.zeros((), device=device),
        }
        for (share, decays, by_muon), params in groups.items()
    ]
    if settings.optimiser == "sgd":
        optimiser = torch.optim.SGD(described, momentum=0.9, fused=True)
    else:
        optimiser = torch.optim.AdamW(described, betas=(0.9, 0.99), fused=True, capturable=capturable)

    def clip(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(everything, settings.clip, foreach=True)

    if settings.clip:
        optimiser.register_step_pre_hook(clip)
    optimiser.register_step_pre_hook(muon.step_matrices)
    # A rule may step several times in one update, and autocast would go on using the weights as they were.
    optimiser.register_step_post_hook(lambda *_: torch.clear_autocast_cache())
    return optimiser


class Stepper:
    """Calling it with the share of the budget spent takes one step, and returns the figures as tensors."""

    def __init__(self, agent: Agent, stream: SceneStream, settings: TrainSettings) -> None:
        self.agent, self.stream, self.settings = agent, stream, settings
        self.device = agent.progress.device
        agent.prior_shift.copy_(-stream.repeats.log())
        if settings.compile:  # methods alone, so that the module and its saved keys stay as they are
            for name in agent.passes:
                setattr(agent, name, torch.compile(getattr(agent, name), dynamic=False))
        # The host chooses between a teacher's steps and its pupil's, and a graph would repeat the first kind.
        fixed = stream.resident and not hasattr(agent, "teacher")
        self._capturing = settings.capture and self.device.type == "cuda" and fixed
        if settings.capture and not self._capturing:
            notice("train.capture is off: it needs a GPU that holds all the training data, and no teacher.")
        self.optimiser = make_optimiser(agent, settings, capturable=self._capturing)
        # torch's own stream for capturing belongs to whichever GPU captured first.
        self._side = torch.cuda.Stream(self.device) if self._capturing else None
        self._replay: Callable[[], dict[str, Tensor]] | None = None
        self._steps = 0

    def __call__(self, progress: float) -> dict[str, Tensor]:
        rate = self.settings.rate * min(1, 0.05 + progress / _WARM_UP, (1 - progress) / _DECAY)
        self.agent.progress.fill_(progress)
        for group in self.optimiser.param_groups:
            group["lr"].fill_(rate * group["share"])
        if not self.agent.training:
            self.agent.train()
        return self._captured(self._side) if self._side else self._step()

    def _step(self) -> dict[str, Tensor]:
        scenes = self.agent.receive(self.stream.next(self.settings.batch_size))
        mixed = self.settings.precision == "bfloat16"
        with torch.autocast(
            self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=not self._capturing
        ):
            figures = self.agent.update(scenes, self.optimiser)
        return {name: value.detach() for name, value in figures.items()}

    def _captured(self, side: torch.cuda.Stream) -> dict[str, Tensor]:
        self._steps += 1
        if self._steps <= _EAGER_STEPS:  # capture wants its warm-up on a side stream
            side.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.stream(side):
                figures = self._step()
            torch.cuda.current_stream(self.device).wait_stream(side)
            return figures
        if self._replay is None:
            graph = torch.cuda.CUDAGraph()
            self.optimiser.zero_grad()
            with torch.cuda.graph(graph, stream=side):
                captured = self._step()  # recorded, not run

            def replay() -> dict[str, Tensor]:
                graph.replay()
                return captured

            self._replay = replay
        return self._replay()
