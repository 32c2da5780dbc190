"""The checks that every built-in agent passes, for users' own."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch

from ..envs.scenes import Scenes, TaskSpec
from .base import Agent, Trace

SPECS = (  # grey and tall with one symbol; colour and wide with several
    TaskSpec(36, 44, 1, tuple("abc"), (14, 14), boxes=True),
    TaskSpec(72, 24, 3, tuple("abcd"), (14, 16), max_length=3, pitch=16, boxes=True),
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
    """Raises an `AssertionError` that says what is wrong, unless the agent has the right shapes, a gradient
    for every parameter within three updates, deterministic evaluation, and weights that save and load."""
    for spec in SPECS:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            chosen, _ = agent.configure(spec, "small", settings or {})
            built, scenes = agent.build(spec, chosen), random_scenes(spec, _BATCH)
            _check_gradients(built)
            trace = built.trace(scenes)
            _check_shapes(spec, trace)
            _require(
                _same(trace, built.trace(scenes)), "two evaluations differ: sample only if self.training"
            )
            alone = built.trace(scenes.take(slice(1, 2)))
            counted = spec.scored(alone.symbols)[0]
            _require(
                torch.allclose(alone.confidences[0, counted], trace.confidences[1, counted], atol=1e-3),
                "a scene's answer depends on the others in its batch",
            )
            copy = agent.build(spec, chosen)
            saved = safetensors.torch.save(
                {name: value.contiguous().clone() for name, value in built.state_dict().items()}
            )
            copy.load_state_dict(safetensors.torch.load(saved))
            _require(
                _same(trace, copy.trace(scenes)), "a loaded copy differs: keep state in parameters or buffers"
            )


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _check_gradients(agent: Agent) -> None:
    # Only some rules train the baseline.
    idle = {n: w for n, w in agent.named_parameters() if w.requires_grad and not n.startswith("baseline.")}
    optimiser = torch.optim.Adam(agent.train().parameters(), 1e-3)
    for _ in range(3):
        figures = agent.update(agent.receive(random_scenes(agent.task_spec, _BATCH)), optimiser)
        _require("loss" in figures, "the figures of `loss` and `update` must include 'loss'")
        _require(
            all(f.ndim == 0 and f.isfinite() for f in figures.values()),
            f"a figure is not a finite scalar: {figures}",
        )
        idle = {
            name: weights for name, weights in idle.items() if weights.grad is None or not weights.grad.any()
        }
    _require(
        not idle, f"no gradient reaches {', '.join(idle)}: is the log-probability taken of a detached sample?"
    )


def _check_shapes(spec: TaskSpec, trace: Trace) -> None:
    per_slot = (_BATCH, spec.slots)
    shapes = {"symbols": per_slot, "confidences": per_slot, "values_read": (_BATCH,), "boxes": (*per_slot, 4)}
    for name, shape in shapes.items():
        value = getattr(trace, name)
        _require(value is None or value.shape == shape, f"the trace's {name} should have the shape {shape}")
    _require(
        ((trace.symbols >= 0) & (trace.symbols < spec.classes)).all(), "a symbol is outside the alphabet"
    )
    if trace.windows is not None:
        _require(
            trace.used is not None and len(trace.glimpses) == trace.windows.shape[1],
            "windows need `used` and one glimpse each",
        )


def _same(a: Trace, b: Trace) -> bool:
    return all(
        torch.equal(value, getattr(b, name))
        for name, value in vars(a).items()
        if isinstance(value, torch.Tensor)
    )
