"""Gymnasium's `Env` and `VectorEnv`: thin NumPy views of the batched episode."""

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from ..attention import Sensor, to_boxes
from .drawing import draw_path
from .draws import Draws, mix
from .episode import Episode
from .registry import make_task
from .scenes import Scenes, SplitName, TaskSpec
from .task import Task
from .usage.errors import UsageError, unknown

Arrays = dict[str, Any]


def default_sensor(spec: TaskSpec) -> Sensor:
    """RAM's retina: 12×12 patches, each scale twice the last, up to about the image's size."""
    side = max(spec.width, spec.height)
    scales = min(4, max(1, round(math.log2(side / 12)) + 1))
    finest = max(12, side / 2**scales * 1.92)
    start = -1.0 if spec.sequence else 0.0
    return Sensor(12, scales, opening=(start, 0.0, min(1, finest / spec.width), min(1, finest / spec.height)))


class _Arena:
    """The scenes and the episode behind any number of environments."""

    def __init__(
        self,
        task: str | Task,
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
        self.keys: Tensor | None = None

    def _next_scenes(self, rows: Tensor | slice) -> Scenes:
        assert self.keys is not None
        self.keys[rows] += 1
        draws = Draws(self.keys[rows])
        return self.task.compose(
            self.items, draws.integers(len(self.items.labels))[:, 0], draws, self.training
        )

    def reset(self, seeds: list[int] | None, random: np.random.Generator, count: int, options: Any) -> None:
        if seeds is not None or self.keys is None:
            chosen = random.integers(2**62, size=count) if seeds is None else [seed % 2**62 for seed in seeds]
            self.keys = mix(torch.tensor(chosen)) << 28
        scenes = (options or {}).get("scenes") or self._next_scenes(slice(None))
        self.images = scenes.images.clone()
        self.episode = Episode(
            self.images, self.task.spec, self.sensor, self.budget, scenes.labels, self.cost
        )
        self.path = [self.episode.observation.window]

    def step(self, actions: Arrays, keep_path: bool) -> np.ndarray:
        episode = self.episode
        count = len(episode.used)
        window = torch.tensor(
            np.hstack([np.reshape(actions[k], (count, 2)) for k in ("centre", "size")])
        ).float()
        answer = torch.tensor(np.reshape(actions["answer"], count), dtype=torch.long)
        if not window.isfinite().all() or answer.min() < 0 or answer.max() > episode.spec.end + 1:
            raise UsageError(
                f"an action needs finite numbers, and an answer from 0 to {episode.spec.end + 1}"
            )
        if len(rows := episode.done.nonzero()[:, 0]):
            scenes = self._next_scenes(rows)
            self.images.index_copy_(0, rows, scenes.images)
            episode.restart(rows, scenes.images, scenes.labels)
        reward = episode.step(window[:, :2], window[:, 2:], answer)
        if keep_path:
            self.path = [*self.path[-self.budget :], episode.observation.window]
        return reward.double().numpy()

    def observation(self) -> Arrays:
        # The glimpse is new at each step and never read again; the window is, so it is copied.
        glimpse, centre, size = self.episode.observation
        return {"glimpse": glimpse.numpy(), "centre": centre.numpy().copy(), "size": size.numpy().copy()}

    def render(self, row: int) -> np.ndarray:
        episode, spec = self.episode, self.task.spec
        stop = len(self.path) - int(episode.done[row])  # the step that ends an episode takes no glimpse
        windows = torch.stack(self.path[stop - int(episode.used[row]) : stop])[:, row]
        return np.array(draw_path(self.images[row], to_boxes(windows, spec.width, spec.height)))


class GlimpseEnv(gymnasium.Env):
    """One scene at a time.

    Keywords: `split`, `sensor`, `glimpses` (the budget, the opening one included), `glimpse_cost`, and
    the task's settings. `reset(options={"scenes": ...})` plays a given scene.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, task: str | Task, render_mode: str | None = None, **keywords: Any) -> None:
        self._arena, self.render_mode = _Arena(task, **keywords), render_mode
        self.task, self.sensor, self.budget = self._arena.task, self._arena.sensor, self._arena.budget
        self.observation_space, self.action_space = self._arena.observation_space, self._arena.action_space
        self.actions: list[Arrays] = []
        """This episode's actions so far."""

    def reset(self, *, seed: int | None = None, options: Arrays | None = None) -> tuple[Arrays, Arrays]:
        super().reset(seed=seed)
        self._arena.reset(None if seed is None else [seed], self.np_random, 1, options)
        self.actions = []
        return self._observation(), {}

    def step(self, action: Arrays) -> tuple[Arrays, float, bool, bool, Arrays]:
        if self._arena.episode.done:
            self.actions = []
        reward, episode = self._arena.step(action, keep_path=True), self._arena.episode
        self.actions.append({name: np.array(value) for name, value in action.items()})
        return self._observation(), float(reward[0]), bool(episode.terminated), bool(episode.truncated), {}

    def render(self) -> Any:
        return self._arena.render(0) if self.render_mode else None

    def _observation(self) -> Arrays:
        return {name: value[0] for name, value in self._arena.observation().items()}


class GlimpseVectorEnv(VectorEnv):
    """Many scenes in one batch. After `reset(seed=s)`, row `i` plays as a `GlimpseEnv` seeded `s + i`."""

    metadata = GlimpseEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self, task: str | Task, num_envs: int = 1, render_mode: str | None = None, **keywords: Any
    ) -> None:
        self._arena, self.num_envs, self.render_mode = _Arena(task, **keywords), num_envs, render_mode
        self.task, self.sensor, self.budget = self._arena.task, self._arena.sensor, self._arena.budget
        self.single_observation_space = self._arena.observation_space
        self.single_action_space = self._arena.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: Arrays | None = None
    ) -> tuple[Arrays, Arrays]:
        seeds = list(range(seed, seed + self.num_envs)) if isinstance(seed, int) else seed
        super().reset(seed=seeds[0] if seeds else None)
        self._arena.reset(seeds, self.np_random, self.num_envs, options)
        return self._arena.observation(), {}

    def step(self, actions: Arrays) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Arrays]:
        rewards, episode = self._arena.step(actions, keep_path=bool(self.render_mode)), self._arena.episode
        return (
            self._arena.observation(),
            rewards,
            episode.terminated.numpy().copy(),
            episode.truncated.numpy().copy(),
            {},
        )

    def render(self) -> Any:
        return tuple(map(self._arena.render, range(self.num_envs))) if self.render_mode else None
