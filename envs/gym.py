"""Gymnasium's `Env` and `VectorEnv`: thin NumPy views of the batched episode."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from ..attention import Photos, Sensor, pixels, to_boxes
from .drawing import draw_path
from .draws import Draws, mix
from .episode import Episode
from .registry import make_task
from .scenes import Scenes, SplitName, TaskSpec
from .task import Task
from .usage.errors import UsageError, unknown

Arrays = dict[str, Any]


def default_sensor(spec: TaskSpec) -> Sensor:
    """RAM's retina: 12×12 patches, each scale twice the last, up to about the image's size. On large photos
    the patches are 32×32, from twice a symbol's size up to the whole photo."""
    side = max(spec.width, spec.height)
    if spec.native:
        patch, scales, finest = 32, 4, min(2 * max(spec.symbol), side / 8)
        zoom = (side / finest) ** (1 / (scales - 1))
    else:
        patch, scales, zoom = 12, min(4, max(1, round(math.log2(side / 12)) + 1)), 2.0
        finest = max(12, side / 2**scales * 1.92)
    size = min(1, finest / spec.width), min(1, finest / spec.height)
    return Sensor(patch, scales, (zoom, zoom), (*_first_centre(spec), *size))


def _first_centre(spec: TaskSpec) -> tuple[float, float]:
    """The middle, or the edge at which text begins, but within a symbol of where it usually does."""
    if not spec.sequence:
        return 0.0, 0.0
    x, y = {"ltr": (-1.0, 0.0), "rtl": (1.0, 0.0), "ttb": (0.0, -1.0)}[spec.direction]
    if spec.start:
        sides = np.array([spec.width, spec.height])
        start, reach = 2 * np.array(spec.start) / sides - 1, 2 * np.array(spec.symbol) / sides
        x, y = np.clip([x, y], start - reach, start + reach).tolist()
    return x, y


class _Arena:
    """The scenes and the episode behind any number of environments."""

    def __init__(
        self,
        task: str | Task,
        count: int,
        rendered: bool,
        /,
        split: SplitName = "train",
        sensor: Sensor | None = None,
        glimpses: int | None = None,
        glimpse_cost: float = 0.0,
        **settings: Any,
    ) -> None:
        self.task = make_task(task, **settings)
        spec = self.task.spec
        self.sensor = sensor or default_sensor(spec)
        self.budget = (1 + 2 * spec.slots if spec.sequence else 8) if glimpses is None else glimpses
        if split not in ("train", "val", "test"):
            raise unknown("split", split, ("train", "val", "test"))
        if self.sensor.glance or self.budget < 1:
            raise UsageError("an environment needs at least one glimpse, and a sensor without `glance`")
        self.items, self.training, self.cost = self.task.load(split), split == "train", glimpse_cost
        window: Arrays = {
            "centre": spaces.Box(-1, 1, (2,), np.float32),
            "size": spaces.Box(0, 1, (2,), np.float32),
        }
        shape = (self.sensor.scales * spec.channels, self.sensor.patch, self.sensor.patch)
        self.observation_space = spaces.Dict({**window, "glimpse": spaces.Box(0, 1, shape, np.float32)})
        self.action_space = spaces.Dict({**window, "answer": spaces.Discrete(spec.end + 2)})
        self.keys, self.steps = torch.zeros(count, dtype=torch.long), torch.zeros(count, dtype=torch.long)
        self.most_steps: int | None = None
        self.paths: list[list[Tensor]] | None = [[] for _ in range(count)] if rendered else None
        self._episode: Episode | None = None

    @property
    def episode(self) -> Episode:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("call reset() first, for every environment")
        return self._episode

    def reset(
        self, seeds: Sequence[int | None], random: np.random.Generator, mask: Tensor, scenes: Scenes | None
    ) -> None:
        """Opens the rows of `mask`. One with no seed goes on with its own stream of scenes."""
        rows = mask.nonzero()[:, 0]
        if self._episode is None:
            seeds = [int(random.integers(2**62)) if seed is None else seed for seed in seeds]
        if seeded := {row: seed % 2**62 for row in rows.tolist() if (seed := seeds[row]) is not None}:
            self.keys[list(seeded)] = mix(torch.tensor(list(seeded.values()))) << 28
        scenes = scenes or self._next_scenes(rows)
        if len(scenes.labels) != len(rows):
            raise UsageError(f"give {len(rows)} scenes, one for each environment that is reset")
        if mask.all():
            images, spec = scenes.images, self.task.spec
            self.images = images.clone() if isinstance(images, Tensor) else images
            self._episode = Episode(images, spec, self.sensor, self.budget, scenes.labels, self.cost)
        else:
            self._restart(rows, scenes)
            self.episode.reopen(mask)
        self.steps[rows] = 0
        self._keep_paths()

    def step(self, actions: Arrays) -> np.ndarray:
        episode, count = self.episode, len(self.keys)
        window = torch.tensor(
            np.hstack([np.reshape(actions[k], (count, 2)) for k in ("centre", "size")])
        ).float()
        answer = torch.tensor(np.reshape(actions["answer"], count), dtype=torch.long)
        if not window.isfinite().all() or answer.min() < 0 or answer.max() > episode.spec.end + 1:
            raise UsageError(
                f"an action needs finite numbers, and an answer from 0 to {episode.spec.end + 1}"
            )
        if len(rows := episode.done.nonzero()[:, 0]):
            self._restart(rows, self._next_scenes(rows))
        reward = episode.step(window[:, :2], window[:, 2:], answer)
        if self.most_steps:
            self.steps = (self.steps + 1).index_fill_(0, rows, 0)
            episode.truncated = episode.truncated | (self.steps >= self.most_steps)
        self._keep_paths()
        return reward.double().numpy()

    def _next_scenes(self, rows: Tensor) -> Scenes:
        self.keys[rows] += 1
        draws = Draws(self.keys[rows])
        return self.task.compose(
            self.items, draws.integers(len(self.items.labels))[:, 0], draws, self.training
        )

    def _restart(self, rows: Tensor, scenes: Scenes) -> None:
        self.episode.restart(rows, scenes.images, scenes.labels)
        if isinstance(self.episode.source, Photos):
            self.images = self.episode.source
        else:
            pixels(self.images).index_copy_(0, rows, pixels(scenes.images))

    def _keep_paths(self) -> None:
        if self.paths is not None:
            latest = zip(self.paths, self.episode.used.tolist(), self.episode.observation.window, strict=True)
            self.paths = [[*path[: used - 1], window] for path, used, window in latest]

    def observation(self) -> Arrays:
        # The glimpse is new at each step and never read again; the window is, so it is copied.
        glimpse, centre, size = self.episode.observation
        return {"glimpse": glimpse.numpy(), "centre": centre.numpy().copy(), "size": size.numpy().copy()}

    def render(self, row: int) -> np.ndarray:
        assert self.paths is not None
        spec, windows = self.task.spec, torch.stack(self.paths[row])
        return np.array(draw_path(self.images[row], to_boxes(windows, spec.width, spec.height)))


class GlimpseEnv(gymnasium.Env):
    """One scene at a time.

    Keywords: `split`, `sensor`, `glimpses` (the budget, the opening one included), `glimpse_cost`, and
    the task's settings. `reset(options={"scenes": ...})` plays a given scene.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, task: str | Task, render_mode: str | None = None, **keywords: Any) -> None:
        self._arena, self.render_mode = _Arena(task, 1, True, **keywords), render_mode
        self.task, self.sensor, self.budget = self._arena.task, self._arena.sensor, self._arena.budget
        self.observation_space, self.action_space = self._arena.observation_space, self._arena.action_space
        self.actions: list[Arrays] = []
        """This episode's actions so far."""

    def reset(self, *, seed: int | None = None, options: Arrays | None = None) -> tuple[Arrays, Arrays]:
        super().reset(seed=seed)
        self._arena.reset([seed], self.np_random, torch.tensor([True]), (options or {}).get("scenes"))
        self.actions = []
        return self._observation(), {}

    def step(self, action: Arrays) -> tuple[Arrays, float, bool, bool, Arrays]:
        if self._arena.episode.done:
            self.actions = []
        reward, episode = self._arena.step(action), self._arena.episode
        self.actions.append({name: np.array(value) for name, value in action.items()})
        return self._observation(), float(reward[0]), bool(episode.terminated), bool(episode.truncated), {}

    def render(self) -> Any:
        return self._arena.render(0) if self.render_mode else None

    def _observation(self) -> Arrays:
        return {name: value[0] for name, value in self._arena.observation().items()}


class GlimpseVectorEnv(VectorEnv):
    """Many scenes in one batch, which play as a `SyncVectorEnv` of `GlimpseEnv`s would: with its seeds, its
    `reset_mask` option, and a `TimeLimit` of `max_episode_steps`."""

    metadata = GlimpseEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: str | Task,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **keywords: Any,
    ) -> None:
        limit = None if max_episode_steps == -1 else max_episode_steps  # as `gymnasium.make` has it
        if num_envs < 1 or (limit is not None and limit < 1):
            raise UsageError("num_envs and max_episode_steps must be at least 1")
        self._arena = _Arena(task, num_envs, bool(render_mode), **keywords)
        self._arena.most_steps, self.num_envs, self.render_mode = limit, num_envs, render_mode
        self.task, self.sensor, self.budget = self._arena.task, self._arena.sensor, self._arena.budget
        self.single_observation_space = self._arena.observation_space
        self.single_action_space = self._arena.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Arrays | None = None
    ) -> tuple[Arrays, Arrays]:
        count, options = self.num_envs, options or {}
        if seed is None:
            seed = [None] * count
        given = range(seed, seed + count) if isinstance(seed, int | np.integer) else seed
        seeds = [None if one is None else operator.index(one) for one in given]
        mask = np.asarray(options.get("reset_mask", [True] * count))
        if len(seeds) != count or any(one and one < 0 for one in seeds):
            raise UsageError(f"give one seed from 0 up, or a list of {count}, which may hold None")
        if mask.shape != (count,) or mask.dtype != bool or not mask.any():
            raise UsageError(f"reset_mask must be {count} booleans, at least one of them true")
        super().reset(seed=seeds[0] if mask[0] else None)
        self._arena.reset(seeds, self.np_random, torch.tensor(mask), options.get("scenes"))
        return self._arena.observation(), {}

    def step(self, actions: Arrays) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Arrays]:
        rewards, episode = self._arena.step(actions), self._arena.episode
        return (
            self._arena.observation(),
            rewards,
            episode.terminated.numpy().copy(),
            episode.truncated.numpy().copy(),
            {},
        )

    def render(self) -> Any:
        return tuple(map(self._arena.render, range(self.num_envs))) if self.render_mode else None
