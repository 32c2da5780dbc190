"""A run's agent on new images. `predict`, `show`, `evaluate` and `export` all read them this way."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from ...agents.base import Agent
from ...envs.own.bounds import Bounds
from ...envs.own.preparing import Prepared
from ...envs.own.settings import OwnSettings
from ...envs.registry import TASKS
from ...envs.scenes import Scenes, TaskSpec
from ..store.folder import SIGNATURES, RunFolder
from ..store.limits import MAX_LENGTH
from ..store.replay import Replay, replay_of

_LIKELY = 0.5
_AGENTS_KEPT = 16


class Reader:
    """An image's answer depends on that image alone: each is read in the scene that `bounds` gives it."""

    def __init__(self, folder: RunFolder, agent: Agent, build: Callable[[TaskSpec], Agent]) -> None:
        """`build` makes the agent for scenes of another size."""
        config, sizes, symbol = folder.config(), None, None
        if config.task not in TASKS and "task" not in config.plugins:
            symbol = OwnSettings.parse("task", {"symbol": config.task_settings.get("symbol")}).symbol
        if folder.has(SIGNATURES) and (kept := folder.tensors(SIGNATURES)[0].get("own/sizes")) is not None:
            sizes = kept.numpy()
        grows = not hasattr(agent.settings, "positions")  # a head for each place in the label
        self.bounds = Bounds(config.spec, config.preparation, sizes, symbol, grows)
        self._reads_on = grows and self.bounds.limits.longest is not None

        @lru_cache(_AGENTS_KEPT)
        def agent_for(spec: TaskSpec) -> Agent:
            return agent if spec == config.spec else build(spec)

        self.agent_for = agent_for

    def replays(self, images: Sequence[tuple[Prepared, TaskSpec]]) -> Iterator[tuple[list[int], Replay]]:
        """The images in groups that share a spec: their places among `images`, and the agent's reading."""
        groups = defaultdict(list)
        for place, (_, spec) in enumerate(images):
            groups[spec].append(place)
        for spec, places in groups.items():
            pixels = torch.from_numpy(np.stack([images[place][0].pixels for place in places]))
            replay = self.replay(pixels.permute(0, 3, 1, 2).contiguous(), spec)
            for rows, part in self._read_on(replay):
                yield [places[row] for row in rows.tolist()], part

    def replay(self, pixels: torch.Tensor, spec: TaskSpec) -> Replay:
        """Of scenes `(batch, channels, height, width)` that have the size of `spec`."""
        spec = replace(spec, max_length=min(spec.max_length, MAX_LENGTH))
        return replay_of(
            self.agent_for(spec), Scenes(pixels, torch.full((len(pixels), spec.slots), spec.end))
        )

    def _read_on(self, replay: Replay) -> Iterator[tuple[torch.Tensor, Replay]]:
        """An answer that fills all its slots may have been cut short. It is read again with twice as many,
        and the longer answer is taken if the agent finds the further symbols likely."""
        spec, rows = replay.spec, torch.arange(replay.size)
        full = rows[spec.spoken(replay.trace.symbols).sum(1) >= spec.max_length]
        if not self._reads_on or not len(full) or spec.max_length >= MAX_LENGTH:
            yield rows, replay
            return
        again = self.replay(replay.scenes.images[full], replace(spec, max_length=2 * spec.max_length))
        further = spec.spoken(again.trace.symbols)[:, spec.max_length :]
        sureness = (again.trace.own_confidences[:, spec.max_length :] * further).sum(1) / further.sum(
            1
        ).clamp(1)
        longer = (sureness > _LIKELY).nonzero()[:, 0]
        if len(kept := rows[~torch.isin(rows, full[longer])]):
            yield kept, replay.take(kept)
        if len(longer):
            for some, part in self._read_on(again.take(longer)):
                yield full[longer][some], part
