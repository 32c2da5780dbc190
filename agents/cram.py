"""CRAM, the capacity visual attention model (Edel and Lausch 2016, section 3): REINFORCE chooses each
window's centre, width and height."""

from typing import NamedTuple

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import to_shares
from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from .glimpse import GlimpseAgent
from .heads import Aim
from .parts import Classifier, Context, CoreSettings, Gaussian, Memory, Move, Resized, TwoLayers, reader_for
from .recipes import Preset, glimpse_backbone_recipe, glimpse_recipe, window_for
from .retina import RetinaSettings, glance_sensor
from .settings import Share

_CUE_CELLS = 4
_CUE_UNITS = _CUE_CELLS**2 + 2
_MOST_GROWTH = 1.2  # of the size head's mean, in log width and log height


class CramSettings(CoreSettings, RetinaSettings):
    resize: bool = True
    """Whether the policy chooses the size. If not, every window is `window`."""
    size_spread: PositiveFloat = 0.15
    """The standard deviation of log width and log height."""
    size_cue: bool = False
    """Ours: the size head also gets the last window's size, and its brightness on a 4×4 grid."""
    size_after: Share = 0.0
    """Ours: the share of training for which the size stays at `window`."""

    def idle(self) -> dict[str, str]:
        held = () if self.resize else ("size_spread", "size_cue", "size_after")
        return super().idle() | dict.fromkeys(held, "agent.resize=false")


class GlimpseNetwork(nn.Module):
    """Equations 1 to 3: convolutional features of the patch, times features of its place and size."""

    def __init__(self, channels: int, settings: CramSettings) -> None:
        super().__init__()
        self.what = reader_for(channels * settings.scales, settings)
        self.where = nn.Linear(4, settings.features)
        nn.init.ones_(self.where.bias)  # so that the product starts as the patch's features

    def forward(self, seen: Observation) -> tuple[Tensor, Tensor]:
        what = self.what(seen.glimpse)
        return what * self.where(seen.window), what


def size_cue(seen: Observation, usual: Tensor) -> Tensor:
    """Ours: where the last window was bright, and its size against the `usual` one, both about -1 to 1.
    The layers that are trained for reading have no reason to keep either."""
    brightness = F.adaptive_avg_pool2d(seen.glimpse.mean(1, keepdim=True), _CUE_CELLS).flatten(1)
    return torch.cat([4 * brightness.sqrt() - 1, 2 * (seen.size / usual).log()], 1).detach()


class State(NamedTuple):
    location: tuple[Memory, Memory]
    """The lower and upper layer."""
    capacity: tuple[Memory, Memory]
    aim: Aim


class Cram(GlimpseAgent):
    Settings = CramSettings
    settings: CramSettings
    tuned_as = "cram"

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:  # the sizes are DRAM's, which this paper builds on and does not restate
            sensor = {"patch": 20, "window": window_for(spec), "glimpses": 3 if spec.sequence else 4}
            readers = {"reader": (64, 64, 128), "norm": "none", "features": 1024, "context": (16, 16, 32)}
            core = {"hidden": 512, "upper": 512, "classifier": 1024, "shortcuts": False}
            policy = {"head": "gaussian", "reward": "final"}
            return Preset(sensor | readers | core | policy, {"rate": 1e-4, "batch_size": 128})
        sizing = {"size_after": 0.5}  # on a text or a search, a wrong size loses the symbol altogether
        if spec.recipe == "object":
            sizing = {"size_after": 0.1, "size_spread": 0.25, "size_cue": True}
        return glimpse_recipe(spec) | Preset({"hidden": 64, "upper": 32} | sizing)

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        return glimpse_backbone_recipe(spec)

    def __init__(self, spec: TaskSpec, settings: CramSettings) -> None:
        features, hidden, upper = settings.features, settings.hidden, settings.upper
        super().__init__(spec, settings, glance_sensor(spec, settings), 2 * hidden + features)
        # The opening glance looks unlike the close windows, so it has a glimpse network of its own.
        self.glance_network = Context(spec.channels, settings.context, features, settings.tone)
        self.glimpse_network = GlimpseNetwork(spec.channels, settings)  # equations 1 to 3
        shield = settings.shortcuts and self.learner.noisy  # even a teacher's sizes are rough
        self.location_network = TwoLayers(features, hidden, upper, shield)  # equation 4
        self.capacity_network = TwoLayers(features, hidden, upper, settings.shortcuts)  # equation 5
        # The emission network, equation 6: a head for the centre, and one for the size.
        self.centre_head = settings.head_class(spec, settings, self.sensor, upper)
        self.size_head = Gaussian(
            upper + (_CUE_UNITS if settings.size_cue else 0), settings.size_spread, _MOST_GROWTH
        )
        self.location_network.upper.requires_grad_(not self.centre_head.blind)  # a map takes no steering
        self.typical = nn.Buffer(to_shares(spec.symbol, spec.width, spec.height), persistent=False)
        # The classification network, equation 7.
        self.classifier = Classifier(
            2 * hidden, features, spec.classes, settings.classifier, settings.shortcuts
        )

    def rates(self) -> dict[nn.Module, float]:
        return super().rates() | {self.size_head: 0.3}

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            glimpse = self.glance_network(seen.glimpse)
            what = torch.zeros_like(glimpse)
            state = State((None, None), (None, None), self.centre_head.begin(seen))
        else:
            glimpse, what = self.glimpse_network(seen)
            state = state._replace(aim=self.centre_head.after(state.aim, seen))
        location = self.location_network(glimpse, state.location)
        capacity = self.capacity_network(glimpse, state.capacity)
        lower_layers = [location[0][0], capacity[0][0]]
        return torch.cat([*lower_layers, what], 1), state._replace(location=location, capacity=capacity)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        (_, location), (_, capacity) = state.location, state.capacity
        assert location and capacity
        policy = self.centre_head(state.aim, location[0], advance)
        if self.settings.resize:
            steering = capacity[0]
            if self.settings.size_cue:
                steering = torch.cat([steering, size_cue(seen, self.centre_head.size)], 1)
            free = self.progress >= self.settings.size_after
            policy = Resized(policy, self.size_head(steering), self.typical, free)
        return policy.move(self.training)
