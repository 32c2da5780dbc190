"""`train --from`: the settings and weights that a new run takes from its parent."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...envs.registry import make_task
from ...envs.scenes import TaskSpec
from ...envs.task import Task
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..reopening import Source, names_its_task, own_task, trained_on
from ..store.config import Parent, RunConfig, split_overrides
from ..store.folder import CHECKPOINT, RunFolder, checksum
from .checkpoint import Tally

_OF_THE_DATA = ("window", "reach", "cell", "pitch", "symbol", "size", "positions", "boxes")
_CHOICES = ("recipe", "head", "rule")  # they go together, so all are kept or all renewed
_READER_INPUT = ("tone", "backbone")  # they change what weights mean, and not always their shapes


class Inheritance:
    """What the run in `folder` hands on."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.config = folder, folder.config()
        self.weights = folder.weights()[0]

    def overrides(self, agent: str, task: Source, given: Mapping[str, Any]) -> dict[str, Any]:
        """The parent's own settings that still apply, under those that are `given` now."""
        same_task = names_its_task(self.config, task)

        def applies(key: str) -> bool:
            if key.startswith("agent."):
                return agent == self.config.agent and (
                    same_task or key.removeprefix("agent.") not in _OF_THE_DATA
                )
            return same_task or key.startswith("train.")

        return {key: value for key, value in self.config.overrides.items() if applies(key)} | dict(given)

    def task(self, task: Source, overrides: Mapping[str, Any]) -> Task:
        """On its own unchanged data, a run keeps its split and geometry."""
        values = split_overrides(overrides)["task"]
        if names_its_task(self.config, task) and values == split_overrides(self.config.overrides)["task"]:
            with contextlib.suppress(UsageError):  # the data may have gained a class
                if (own := own_task(self.folder)).fingerprint() == self.config.fingerprint:
                    return own
        return make_task(task, **values)

    def adopt(self, config: RunConfig, given: Mapping[str, Any]) -> tuple[RunConfig, dict[str, Tensor]]:
        """The child's config and first weights. `given` are the settings that were set for it alone."""
        cls, values = config.agent_class(), split_overrides(given)["agent"]
        with torch.random.fork_rng(devices=[]):
            settings = cls.continued(cls.Settings.parse("agent", self._settings(config, values)))
            settings = cls.Settings.parse("agent", settings.model_dump() | values).model_dump(mode="json")
            config = config.model_copy(update={"agent_settings": settings, "parent": self._record()})
            torch.manual_seed(config.seed)
            agent, (carried, _) = config.build_agent(), self._carried(config)
            sizes = {name: weights.numel() for name, weights in agent.named_parameters()}
            share = sum(sizes.get(name, 0) for name in carried) / sum(sizes.values())
            if not share or (share < 0.5 and config.agent != self.config.agent):
                raise UsageError(
                    f"the weights of {self.folder.path}, a run of {self.config.agent}, do not fit this "
                    f"{config.agent}: train {self.config.agent} with the run's sizes, or leave out --from"
                )
            if settings.get("backbone") != self.config.agent_settings.get("backbone"):
                agent.initialise()
        fresh = sorted({name.rpartition(".")[0] or name for name in sizes if name not in carried})
        notice(
            f"Starting from {self.folder.path}"
            + (f"; these start anew: {', '.join(fresh)}." if fresh else ".")
        )
        return config, agent.state_dict() | carried

    def seen(self, config: RunConfig, task: Task) -> dict[str, Tensor]:
        """The signatures of images that the child must not be tested on, beyond its own training images."""
        same_data = config.fingerprint == self.config.fingerprint
        return self.folder.signatures(inherited=True) if same_data else trained_on(self.folder, task)

    def _record(self) -> Parent:
        folder, config = self.folder, self.config
        if folder.finished:
            steps, seconds = (record := folder.record()).steps, record.seconds
        elif folder.has(CHECKPOINT):
            steps, seconds = (
                (tally := Tally.model_validate(folder.tensors(CHECKPOINT)[1])).step,
                tally.seconds,
            )
            notice(f"{folder.path} is unfinished: its last checkpoint is taken, at step {steps:,}.")
            config = config.model_copy(update={"steps": steps, "minutes": None})
        else:
            raise UsageError(f"{folder.path} is not scored yet: `glimpsegym resume` it first")
        if config.parent:
            steps, seconds = steps + config.parent.steps, seconds + config.parent.seconds
        weights = checksum(self.weights)
        return Parent(
            path=str(folder.path), budget=config.budget, steps=steps, seconds=seconds, weights=weights
        )

    def _settings(self, config: RunConfig, given: Mapping[str, Any]) -> dict[str, Any]:
        """The parent's settings. For other data or another agent, each takes the value that a run with no
        parent would have, unless the parent's weights then no longer fit."""
        usual, parent = config.agent_settings, self.config
        cls, stored = config.agent_class(), parent.agent_settings
        # An older run has the class's default for each setting that it lacks.
        if config.agent == parent.agent:
            stored = cls.Settings.parse("agent", stored).model_dump(mode="json")
            stored["recipe"] = stored.get("recipe") or usual.get("recipe")
        same_recipe = stored.get("recipe") == usual.get("recipe")
        kept = {
            key: value for key, value in stored.items() if key in cls.Settings.names() and key not in given
        }
        if all(getattr(config, name) == getattr(parent, name) for name in ("agent", "fingerprint", "preset")):
            return usual | kept
        renewed = {*_OF_THE_DATA, *(() if same_recipe else _CHOICES)} & usual.keys()
        settings = usual | {key: value for key, value in kept.items() if key not in renewed}

        def misfits(settings: dict[str, Any]) -> float:
            try:
                carried, shared = self._carried(config.model_copy(update={"agent_settings": settings}))
            except UsageError:
                return math.inf
            return shared - len(carried)

        fewest = misfits(settings)
        for key in [
            key for key in usual if usual[key] != settings[key] and key not in _READER_INPUT + _CHOICES
        ]:
            if (count := misfits(settings | {key: usual[key]})) <= fewest:
                fewest, settings = count, settings | {key: usual[key]}
        return settings

    def _carried(self, config: RunConfig) -> tuple[dict[str, Tensor], int]:
        """The child's weights that the parent's fill, wholly or in part, and how many have a name in both."""
        before, after = self.config.spec, config.spec
        agent = config.build_agent()
        fresh = grown = agent.state_dict()
        calibrated = {
            name for name, value in agent.named_buffers() if value.is_floating_point() and not value.ndim
        }
        if before.alphabet != after.alphabet or before.sequence != after.sequence:
            # The weights that belong to classes are those that grow with one more.
            grown = config.build_agent(replace(after, alphabet=(*after.alphabet, "\0"))).state_dict()
        carried, shared = {}, (fresh.keys() & self.weights.keys()) - calibrated
        for name in shared:
            old, new = self.weights[name], fresh[name]
            if grown[name].shape != new.shape:
                old = _by_class(old, new, grown[name].shape, before, after)
            elif new.ndim == 4 and old.shape != new.shape:
                old = _by_colour(old, new, before.channels, after.channels)
            if old is not None and old.shape == new.shape:
                carried[name] = old
        return carried, len(shared)


def _by_class(
    old: Tensor, new: Tensor, grown: torch.Size, before: TaskSpec, after: TaskSpec
) -> Tensor | None:
    """`new` with the old row of each class that has the same name. Along the axis of the classes lies one
    block, or one for each position; a block has the classes, then others such as END."""
    axis = next(axis for axis, size in enumerate(grown) if size != new.shape[axis])
    blocks = grown[axis] - new.shape[axis]
    if old.ndim != new.ndim or old.shape[axis] % blocks or new.shape[axis] % blocks:
        return None
    result = new.clone(memory_format=torch.contiguous_format)
    source, target = (w.movedim(axis, 0).unflatten(0, (blocks, -1)) for w in (old, result))
    others = source.shape[1] - before.end
    if source.shape[2:] != target.shape[2:] or not 0 <= others <= 2:
        return None
    places = {symbol: row for row, symbol in enumerate(before.alphabet)}
    rows = [(row, places[symbol]) for row, symbol in enumerate(after.alphabet) if symbol in places]
    if others == target.shape[1] - after.end:
        rows += [(after.end + other, before.end + other) for other in range(others)]
    if not rows:
        return None
    to, taken = map(list, zip(*rows, strict=True))
    target[:, to] = source[:, taken]
    return result


def _by_colour(old: Tensor, new: Tensor, before: int, after: int) -> Tensor | None:
    """A first convolution between grey and colour, such that a grey image gives what it gave."""
    if (
        old.ndim != 4
        or before == after
        or old.shape[1] * after != new.shape[1] * before
        or old.shape[1] % before
    ):
        return None
    return old.unflatten(1, (-1, before)).sum(2).repeat_interleave(after, 1) / after
