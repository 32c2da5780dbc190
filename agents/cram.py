"""CRAM, the capacity visual attention model (Edel and Lausch 2016, section 3): REINFORCE chooses each
window's centre, width and height."""

from typing import NamedTuple

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from ..envs.episode import Observation
from ..envs.scenes import TaskSpec
from .base import Preset
from .dram import DeepSettings, GlimpseNetwork, paper_values
from .glimpse import Share
from .hard import HardAgent, Locator, glance_sensor
from .heads import Cells, Gaussian, Move
from .networks import Classifier, Context, Memory, TwoLayers
from .presets import cell_for, small_objects, small_training, small_values


class State(NamedTuple):
    location: tuple[Memory, Memory]
    """The lower and upper layer."""
    capacity: tuple[Memory, Memory]
    cells: Cells | None
    """The opening glance, as places to point at."""
    last: Tensor
    """The centre that the next move starts from."""


class Cram(HardAgent):
    class Settings(DeepSettings):
        resize: bool = True
        """Whether the policy chooses the size. If not, every window is `window`."""
        size_spread: PositiveFloat = 0.15
        """The standard deviation of log width and log height."""
        size_cue: bool = False
        """Ours: the size head also gets the last window's size, and its brightness on a 4×4 grid."""
        size_after: Share = 0.0
        """The share of training for which the size stays at `window`."""

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        if paper:
            values = paper_values(spec) | {"glimpses": 3 if spec.sequence else 4, "reward": "final"}
            return Preset(values, {"rate": 1e-4, "batch_size": 128})
        values = small_values(spec) | {"cell": cell_for(spec), "hidden": 64, "upper": 32}
        if spec.sequence or small_objects(spec):  # here a wrong size loses the symbol altogether
            values |= {"size_after": 0.5}
        else:
            values |= {"size_spread": 0.25, "size_after": 0.1, "size_cue": True}
        return Preset(values, small_training(spec))

    def __init__(self, spec: TaskSpec, settings: Settings) -> None:
        features, hidden, upper = settings.features, settings.hidden, settings.upper
        super().__init__(spec, settings, glance_sensor(spec, settings), 2 * hidden + features)
        # The opening glance looks unlike the close windows, so it has a glimpse network of its own.
        self.glance_network = Context(spec.channels, settings.context, features, settings.tone)
        self.glimpse_network = GlimpseNetwork(spec.channels, settings, sized=True)  # equations 1 to 3
        self.location_network = TwoLayers(features, hidden, upper, settings.shortcuts)  # equation 4
        self.capacity_network = TwoLayers(features, hidden, upper, settings.shortcuts)  # equation 5
        # The emission network, equation 6: a head for the centre, and one for the size.
        self.centre_head = Locator(spec, settings, upper, settings.cell or spec.width / settings.patch)
        self.size_head = Gaussian(upper + 18 * settings.size_cue, settings.size_spread, bound=1.2)
        # The classification network, equation 7.
        self.classifier = Classifier(
            2 * hidden, features, spec.classes, settings.classifier, settings.shortcuts
        )

    def step(self, seen: Observation, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            glimpse = self.glance_network(seen.glimpse)
            what, last = torch.zeros_like(glimpse), self.centre_head.start(seen)
            state = State((None, None), (None, None), self.centre_head.cells(*seen), last)
        else:
            (glimpse, what), last = self.glimpse_network(seen), seen.centre
        location = self.location_network(glimpse, state.location)
        capacity = self.capacity_network(glimpse, state.capacity)
        lower_layers = [location[0][0], capacity[0][0]]
        return torch.cat([*lower_layers, what], 1), State(location, capacity, state.cells, last)

    def move(self, seen: Observation, state: State, advance: bool) -> Move:
        (_, location), (_, capacity) = state.location, state.capacity
        assert location and capacity
        move = self.centre_head(state.cells, location[0], state.last, advance)
        if not self.settings.resize:
            return move
        inputs = [capacity[0]]
        if self.settings.size_cue:
            ink = F.adaptive_avg_pool2d(seen.glimpse.mean(1), 4).flatten(1)
            inputs += [ink.sqrt() * 4 - 1, 2 * (seen.size / move.size).log()]
        growth, log_prob = self.size_head(torch.cat(inputs, 1))  # in log width and log height
        free = self.progress >= self.settings.size_after
        return move._replace(size=move.size * (growth * free).exp(), log_prob=move.log_prob + log_prob * free)
