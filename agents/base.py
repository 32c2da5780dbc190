"""What every agent is to the runners: a loss on scenes, and a trace of what it did on images."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..attention import pixels
from ..envs.scenes import Recipe, Scenes, TaskSpec
from ..envs.usage.errors import UsageError, unknown
from .confidence import Calibration, RecallThreshold
from .parts import Backbone, BackboneSettings
from .recipes import Preset, backbone_for, recipe_of
from .settings import AgentSettings

PRESETS = ("small", "paper", "pretrained")


@dataclass
class Trace:
    """What an agent answered and where it looked. Rectangles are boxes: left, top, w, h in pixels."""

    symbols: Tensor
    """`(batch, slots)`, END from the first END on."""
    confidences: Tensor
    """`(batch, slots)`: the probability given to each answer."""
    values_read: Tensor
    """`(batch,)`: input values handed to the network."""
    boxes: Tensor | None = None
    """`(batch, slots, 4)`: where each symbol was found."""
    maps: Tensor | None = None
    """`(batch, slots, rows, columns)`: soft attention's weights."""
    windows: Tensor | None = None
    """`(batch, glimpses, 4)`: each glimpse's finest scale. Only the first `used` count."""
    used: Tensor | None = None
    """`(batch,)`: glimpses taken."""
    glimpses: list[Tensor] = field(default_factory=list)
    """What the sensor saw at each glimpse: `(batch, scales * channels, rows, columns)`."""
    guesses: Tensor | None = None
    """`(batch, glimpses, slots)`: the label as the agent would have given it after each glimpse."""
    certainties: Tensor | None = None
    """`(batch, glimpses)`: the probability of the newest symbol in that guess."""
    probabilities: Tensor | None = None
    """`(batch, classes)`, where a label is one symbol."""
    uncalibrated: Tensor | None = None
    """`confidences` as the agent itself gave them, if they have been calibrated since."""

    @property
    def own_confidences(self) -> Tensor:
        """What an answer may depend on, since calibration changes none."""
        return self.confidences if self.uncalibrated is None else self.uncalibrated


class Progress(Protocol):
    """How far a pass of several turns has come."""

    @property
    def done(self) -> Tensor:
        """`(batch,)`: which images have their answer."""
        ...

    def carried(self) -> Any:
        """All that the next turn, and the answers, take from the turns so far, in nested tuples."""
        ...

    def trace(self) -> Trace: ...


class Agent(nn.Module):
    """Parameter shapes may depend on the settings, channels and classes, but not on the image's size:
    a run is carried to wider images by building it again with the new spec.

    Every agent reads from left to right: its `spec`, and the images that `loss`, `update` and `forward`
    get, are turned so. `see` and `trace` take and give them as the task has them.
    """

    class Settings(AgentSettings):
        pass

    recipes: ClassVar[tuple[Recipe, ...]] = get_args(Recipe)
    """The kinds of task that it serves. It is refused on others, and `check_agent` runs each."""
    tuned_as: ClassVar[str] = ""
    """The name under which a task may list tuned settings for it. A copy or subclass keeps it."""
    given_boxes: ClassVar[bool] = False
    """Whether it is shown the true boxes at test time too. Tables mark such agents."""
    reads_photos: ClassVar[bool] = False
    """Whether it takes large photos as `Photos`. If not, it gets all their pixels as a tensor."""
    budget_setting: ClassVar[str] = "glimpses"
    """The setting, if it has one of this name, that its curve of accuracy against cost turns down."""
    progress: Tensor
    """The share of the training budget spent, for schedules."""
    prior_shift: Tensor
    """Added to the class logits at inference, to undo training's more even draw of the classes."""
    calibration: Calibration | None = None
    recall_threshold: RecallThreshold | None = None
    """The runners set these two on a trained agent, and `see` applies them."""

    def __init__(self, spec: TaskSpec, settings: Any) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.register_buffer("progress", torch.ones(()), persistent=False)
        self.register_buffer("prior_shift", torch.zeros(spec.classes))

    @classmethod
    def preset(cls, spec: TaskSpec, paper: bool) -> Preset:
        """The `small` preset's defaults, which follow from `spec` and its `recipe`, or the publication's."""
        return Preset()

    @classmethod
    def pretrained(cls, spec: TaskSpec) -> Preset:
        """What changes in the `small` preset when the reader starts from `agent.backbone`."""
        return Preset()

    @classmethod
    def configure(
        cls, spec: TaskSpec, preset: str, values: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        """The agent's full settings, and the preset's training settings."""
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        spec = replace(spec.turned(), recipe=values.get("recipe") or recipe_of(spec))
        if spec.recipe not in cls.recipes or (spec.recipe == "text" and not spec.sequence):
            served = [recipe for recipe in cls.recipes if recipe != "text" or spec.sequence]
            raise UsageError(
                f"{cls.__name__} cannot take this task by the recipe {spec.recipe}: choose another agent"
                + f", or agent.recipe={' or '.join(served)}" * bool(served)
            )
        chosen = Preset({"recipe": spec.recipe}) | cls.preset(spec, preset == "paper")
        if preset == "pretrained" and not issubclass(cls.Settings, BackboneSettings):
            raise UsageError(f"{cls.__name__} has no agent.backbone, and so no pretrained preset")
        if issubclass(cls.Settings, BackboneSettings) and values.get("backbone", preset == "pretrained"):
            chosen |= Preset({"backbone": backbone_for(spec)}) | cls.pretrained(spec)
        return cls.Settings.parse("agent", {**chosen.agent, **values}), chosen.train

    @classmethod
    def build(cls, spec: TaskSpec, settings: Any) -> Self:
        """The agent for a task's `spec`, with random weights. It never touches the network."""
        return cls(spec.turned(), settings).to(memory_format=torch.channels_last)  # type: ignore

    @classmethod
    def idle(cls, settings: Any) -> dict[str, str]:
        """The settings that do nothing beside the others, each with the reason. No sweep may vary them."""
        return settings.idle()

    @classmethod
    def continued(cls, settings: Any) -> Any:
        """The settings for a run that starts from trained weights: nothing is held still at first."""
        waits = [name for name in ("policy_after", "size_after", "bag") if hasattr(settings, name)]
        return settings.model_copy(update=dict.fromkeys(waits, 0.0))

    def initialise(self) -> None:
        """Loads the pretrained weights that the settings name, downloading them if need be. It is called
        once before a new run's first step, and never when a run is opened."""
        for part in self.modules():
            if isinstance(part, Backbone):
                part.load_pretrained()

    @property
    def task_spec(self) -> TaskSpec:
        """The spec as the task has it, unturned."""
        return self.spec.turned()

    @property
    def supervision(self) -> str:
        return "given the boxes" if self.given_boxes else "labels"

    @property
    def rule(self) -> str:
        """How it learns, in a few words."""
        return "backpropagation"

    @property
    def passes(self) -> tuple[str, ...]:
        """The methods in which a training step runs the networks, which `train.compile` compiles."""
        return ("loss",)

    def loss(self, scenes: Scenes) -> dict[str, Tensor]:
        """Scalars to log, among them `loss`, which is minimised. Shapes must not vary with the data."""
        raise NotImplementedError

    def update(self, scenes: Scenes, optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
        """One training step. Replace it for a rule that is not one gradient of one loss."""
        return descend(self.loss(scenes), optimiser)

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        """One deterministic pass over uint8 images. `boxes` come only if `given_boxes`."""
        progress = None
        for progress in self.exit_points(images, boxes):
            if all_done(progress.done):
                break
        assert progress
        return progress.trace()

    def exit_points(self, images: Tensor, boxes: Tensor | None = None) -> Iterator[Progress]:
        """In place of `forward`, for a pass of like turns that may end after any. It exports as a loop."""
        raise NotImplementedError(f"{type(self).__name__} needs a `forward`")

    def receive(self, scenes: Scenes) -> Scenes:
        """A task's scenes as `loss` and `update` take them."""
        return self.spec.turn_scenes(
            scenes if self.reads_photos else scenes._replace(images=pixels(scenes.images))
        )

    def see(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        """`forward` on images in the task's own direction, with a trace in that direction too."""
        spec, images = self.spec, images if self.reads_photos else pixels(images)
        return self.for_the_task(self(spec.turn(images), None if boxes is None else spec.turn_boxes(boxes)))

    def for_the_task(self, trace: Trace) -> Trace:
        """The trace of a pass, calibrated and turned back to the task's direction."""
        spec, trace = self.spec, self.calibrated(trace)
        if spec.direction == "ltr":
            return trace
        return replace(
            trace,
            boxes=None if trace.boxes is None else spec.turn_boxes(trace.boxes),
            windows=None if trace.windows is None else spec.turn_boxes(trace.windows),
            maps=None if trace.maps is None else spec.turn(trace.maps),
            glimpses=list(map(spec.turn, trace.glimpses)),
        )

    def calibrated(self, trace: Trace) -> Trace:
        """A pass's trace under the agent's `calibration` and `recall_threshold`."""
        if not (self.calibration or self.recall_threshold):
            return trace
        spec, symbols, probabilities = self.spec, trace.symbols, trace.probabilities
        if probabilities is None:
            possible = spec.spoken(symbols).sum(1) >= int(not spec.empty)
            calibration = self.calibration or Calibration()
            confidences = calibration.of_symbols(trace.confidences, spec.scored(symbols), possible)
        else:
            if self.calibration:
                probabilities = self.calibration.of_classes(probabilities)
            if self.recall_threshold:
                symbols = self.recall_threshold.answers(probabilities)
            confidences = probabilities.gather(1, symbols)
        changes = {"symbols": symbols, "confidences": confidences, "probabilities": probabilities}
        return replace(trace, **changes, uncalibrated=trace.confidences)

    def trace(self, scenes: Scenes) -> Trace:
        """The pass that is scored: the agent is kept from the labels, and from boxes that it may not see."""
        device = self.progress.device
        boxes = scenes.boxes.to(device) if self.given_boxes and scenes.boxes is not None else None
        with torch.no_grad(), _full_precision():
            return self.eval().see(scenes.images.to(device), boxes)

    def calibrate(self, validation: Iterable[Scenes]) -> None:
        """Called once after training, to set what gradients do not, such as a threshold."""

    def rates(self) -> dict[nn.Module, float]:
        """Sub-modules that learn at another rate, as a multiple of `train.rate`."""
        return {}

    def adam_only(self) -> list[nn.Module]:
        """Sub-modules that `train.optimiser=muon` leaves to AdamW, besides those in `rates`."""
        return []

    def sensor_flops(self, trace: Trace) -> float:
        """Arithmetic in one scene's `trace` that torch's counter misses."""
        return 0.0


class ImageAgent(Agent):
    """An agent that gets the whole image."""

    def shrunk_pixels(self, images: Tensor, shrink: int) -> Tensor:
        """Floats from 0 to 1, at a `shrink`th of the width and height."""
        return pixels(images, (max(1, self.spec.width // shrink), max(1, self.spec.height // shrink))) / 255

    def answer(self, images: Tensor, logits: Tensor, **where: Any) -> Trace:
        """The trace of `logits` `(batch, steps, classes)`. Missing slots are END. Past the first END,
        confidences are 1 and `boxes` 0, so a pass gives the same whether or not it stopped there."""
        beliefs = (logits.float() + self.prior_shift[: logits.shape[2]]).softmax(-1)
        confidences, symbols = beliefs.max(-1)
        where["probabilities"] = None if self.spec.sequence else beliefs[:, 0]
        missing = (0, self.spec.slots - logits.shape[1])
        symbols = F.pad(symbols, missing, value=self.spec.end)
        symbols = symbols.masked_fill(~self.spec.spoken(symbols), self.spec.end)
        where.setdefault("values_read", symbols.new_full((images.shape[0],), math.prod(images.shape[1:])))
        past = ~self.spec.scored(symbols)
        if (boxes := where.get("boxes")) is not None:
            where["boxes"] = F.pad(boxes, (0, 0, 0, self.spec.slots - boxes.shape[1])).masked_fill(
                past[..., None], 0
            )
        return Trace(symbols, F.pad(confidences, missing, value=1.0).masked_fill(past, 1), **where)


@contextmanager
def _full_precision() -> Iterator[None]:
    """No TF32 or bfloat16 in float32 operations. torch's older switches raise once a user has set these."""
    backends: Any = torch.backends
    kinds = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
    before = [kind.fp32_precision for kind in kinds]
    for kind in kinds:
        kind.fp32_precision = "ieee"
    try:
        yield
    finally:
        for kind, precision in zip(kinds, before, strict=True):
            kind.fp32_precision = precision


def descend(figures: dict[str, Tensor], optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    """One step down the gradient of `figures["loss"]`."""
    optimiser.zero_grad()
    with torch.autocast("cuda" if figures["loss"].is_cuda else "cpu", enabled=False):
        figures["loss"].backward()
        optimiser.step()
    return figures


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def reading_loss(logits: Tensor, labels: Tensor, counted: Tensor) -> dict[str, Tensor]:
    """Mean cross-entropy and accuracy of `logits` `(..., classes)` over the `counted` places."""
    errors = F.cross_entropy(logits.float().flatten(0, -2), (labels * counted).flatten(), reduction="none")
    right = logits.argmax(-1) == labels
    return {"loss": masked_mean(errors.view_as(counted), counted), "accuracy": masked_mean(right, counted)}


def all_done(done: Tensor) -> bool:
    """Whether a loop may end early. An exported graph runs the whole schedule, and masks the rest."""
    return not torch.compiler.is_exporting() and bool(done.all())
