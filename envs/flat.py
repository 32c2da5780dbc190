"""Flat spaces, for libraries such as Stable-Baselines3 that refuse `Dict` actions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

_GROWTH = np.array([0.5, 1.0, 2.0], np.float32)


class _Flattener:
    """Translates for one environment or a batch of them, and remembers the size of the last window."""

    def __init__(self, observations: Any, actions: Any, grid: int) -> None:
        self._grid, self._size, self._names = grid, np.ones(2, np.float32), list(observations.spaces)
        self.observation_space = spaces.flatten_space(observations)
        self.action_space = spaces.MultiDiscrete([grid, grid, len(_GROWTH), actions["answer"].n])

    def observation(self, parts: Any) -> Any:
        self._size = parts["size"]
        return np.concatenate([parts[name].reshape(*self._size.shape[:-1], -1) for name in self._names], -1)

    def action(self, choices: Any) -> Any:
        choices = np.asarray(choices, np.int64)
        return {
            "centre": (2 * choices[..., :2].astype(np.float32) + 1) / self._grid - 1,
            "size": (self._size * _GROWTH[choices[..., 2:3]]).clip(max=1),
            "answer": choices[..., 3][()],
        }


class FlatGlimpseEnv(gymnasium.Wrapper):
    """The observation is one vector: centre, glimpse, size. The action is four choices: the column and
    row of the next centre on a `grid × grid` lattice, whether to halve, keep or double the size, and
    the answer."""

    def __init__(self, env: gymnasium.Env, grid: int = 7) -> None:
        super().__init__(env)
        self._flat = _Flattener(env.observation_space, env.action_space, grid)
        self.observation_space, self.action_space = self._flat.observation_space, self._flat.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._flat.observation(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, *rest = self.env.step(self._flat.action(action))
        return self._flat.observation(observation), *rest  # type: ignore


class FlatGlimpseVectorEnv(VectorWrapper):
    """`FlatGlimpseEnv` for a vector environment, whose one native batch it keeps."""

    def __init__(self, env: VectorEnv, grid: int = 7) -> None:
        super().__init__(env)
        self._flat = flat = _Flattener(env.single_observation_space, env.single_action_space, grid)
        self.single_observation_space, self.single_action_space = flat.observation_space, flat.action_space
        self.observation_space = batch_space(flat.observation_space, env.num_envs)
        self.action_space = batch_space(flat.action_space, env.num_envs)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        observations, info = self.env.reset(seed=seed, options=options)
        return self._flat.observation(observations), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        observations, *rest = self.env.step(self._flat.action(actions))
        return self._flat.observation(observations), *rest  # type: ignore
