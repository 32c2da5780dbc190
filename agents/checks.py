"""The checks that every built-in agent passes, for users' own."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch

from ..envs.scenes import Scenes, TaskSpec
from ..envs.usage.errors import blamed_line
from .base import Agent, Trace
from .glimpse import GlimpseAgent

SPECS = (  # one for each recipe: grey and tall, then colour and wide
    TaskSpec(36, 44, 1, tuple("abc"), (14, 14), boxes=True, recipe="object"),
    TaskSpec(72, 24, 3, tuple("abcd"), (14, 16), max_length=3, pitch=16, boxes=True, recipe="text"),
    TaskSpec(96, 64, 3, tuple("abc"), (12, 10), boxes=True, native=True, recipe="search"),
)
_BATCH = 6


def random_scenes(spec: TaskSpec, count: int) -> Scenes:
    """Noise with labels of every length, and boxes in a row."""
    images = torch.randint(256, (count, spec.channels, spec.height, spec.width), dtype=torch.uint8)
    slots = torch.arange(spec.slots)
    spoken = slots <= torch.arange(count)[:, None] % spec.max_length
    labels = torch.randint(spec.end, (count, spec.slots)).where(spoken, spec.end)
    corners = torch.randint(6, (count, spec.slots, 2)) + slots[:, None] * torch.tensor([spec.pitch, 0])
    boxes = torch.cat([corners, torch.tensor(spec.symbol) - torch.randint(4, corners.shape)], -1)
    return Scenes(images, labels, (boxes * spoken[..., None]).float())


def check_agent(agent: type[Agent], settings: Mapping[str, Any] | None = None) -> None:
    """Raises an `AssertionError` that says what is wrong, unless on each of its `recipes` the agent has the
    right shapes, a gradient for every parameter, deterministic evaluation, and weights that save and load."""
    for spec in (spec for spec in SPECS if spec.recipe in agent.recipes):
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                _check(agent, spec, settings or {})
        except (AssertionError, RuntimeError, LookupError, TypeError) as error:
            cause = error if isinstance(error, AssertionError) else f"{blamed_line(error)} fails: {error}"
            scenes = f"{spec.width}x{spec.height} pixels, {spec.channels} channels, {spec.slots} slots"
            hint = f"If {agent.__name__} is not meant for such tasks, leave that out of its `recipes`."
            raise AssertionError(f"on the {spec.recipe} recipe ({scenes}), {cause}\n{hint}") from error


def _check(agent: type[Agent], spec: TaskSpec, settings: Mapping[str, Any]) -> None:
    chosen, _ = agent.configure(spec, "small", settings)
    built, scenes = agent.build(spec, chosen), random_scenes(spec, _BATCH)
    if isinstance(built, GlimpseAgent):
        _check_first_move(built, scenes)
    _check_gradients(built)
    _check_shapes(spec, trace := built.trace(scenes))
    _require(_same(trace, built.trace(scenes)), "two evaluations differ: sample only if self.training")
    alone = built.trace(scenes.take(slice(1, 2)))
    gap = (alone.confidences - trace.confidences[1:2])[spec.scored(alone.symbols)]
    _require(gap.abs().max() < 1e-3, "a scene's answer depends on the others in its batch")
    copy, weights = (
        agent.build(spec, chosen),
        {n: w.contiguous().clone() for n, w in built.state_dict().items()},
    )
    copy.load_state_dict(safetensors.torch.load(safetensors.torch.save(weights)))
    _require(_same(trace, copy.trace(scenes)), "a loaded copy differs: keep state in parameters or buffers")


def _check_first_move(agent: GlimpseAgent, scenes: Scenes) -> None:
    seen, wanted = agent.open(scenes.images).observation, (_BATCH, agent.feature_length)
    features, state = agent.step(seen, None)
    _require(features.shape == wanted, f"`step` gives features of {tuple(features.shape)}, and not {wanted}")
    shapes = [tuple(part.shape) for part in agent.move(seen, state, True)[:3]]
    _require(
        shapes[0] == shapes[1] and (shapes[0][0], shapes[0][-1]) == (_BATCH, 2) and shapes[2] == (_BATCH,),
        f"a move's centre, size and log_prob should be (batch, 2), (batch, 2) and (batch,), and are {shapes}",
    )


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _check_gradients(agent: Agent) -> None:
    idle = {name: weights for name, weights in agent.named_parameters() if weights.requires_grad}
    optimiser = torch.optim.Adam(agent.train().parameters(), 1e-3)
    for progress in (0, 1, 1, 1):  # a teacher learns first
        agent.progress.fill_(progress)
        figures = agent.update(agent.receive(random_scenes(agent.task_spec, _BATCH)), optimiser)
        _require("loss" in figures, "the figures of `loss` and `update` must include 'loss'")
        _require(
            all(f.ndim == 0 and f.isfinite() for f in figures.values()), f"not finite scalars: {figures}"
        )
        idle = {name: w for name, w in idle.items() if w.grad is None or not w.grad.any()}
    names = ", ".join(name for name in idle if not name.startswith("baseline."))  # some rewards need none
    _require(not names, f"no gradient reaches {names}: is the log-probability taken of a detached sample?")


def _check_shapes(spec: TaskSpec, trace: Trace) -> None:
    per_slot = (_BATCH, spec.slots)
    shapes = {"symbols": per_slot, "confidences": per_slot, "values_read": (_BATCH,), "boxes": (*per_slot, 4)}
    for name, shape in shapes.items():
        value = getattr(trace, name)
        _require(value is None or value.shape == shape, f"the trace's {name} should have the shape {shape}")
    _require(
        0 <= trace.symbols.min() <= trace.symbols.max() < spec.classes, "a symbol is not in the alphabet"
    )
    whole = trace.windows is None or (
        trace.used is not None and len(trace.glimpses) == trace.windows.shape[1]
    )
    _require(whole, "windows need `used` and one glimpse each")


def _same(a: Trace, b: Trace) -> bool:
    return all(torch.equal(v, getattr(b, name)) for name, v in vars(a).items() if isinstance(v, torch.Tensor))
