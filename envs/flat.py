"""Flat spaces, for libraries such as Stable-Baselines3 that refuse `Dict` actions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_GROWTH = (0.5, 1.0, 2.0)


class FlatGlimpseEnv(gymnasium.Wrapper):
    """The observation is one vector: centre, glimpse, size. The action is four choices: the column and
    row of the next centre on a `grid × grid` lattice, whether to halve, keep or double the size, and
    the answer."""

    def __init__(self, env: gymnasium.Env, grid: int = 7) -> None:
        super().__init__(env)
        self._grid, self._size = grid, np.ones(2, np.float32)
        self.observation_space = spaces.flatten_space(env.observation_space)
        answers = env.action_space["answer"].n  # type: ignore
        self.action_space = spaces.MultiDiscrete([grid, grid, len(_GROWTH), answers])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._flat(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        column, row, growth, answer = map(int, action)
        centre = (2 * np.array([column, row], np.float32) + 1) / self._grid - 1
        size = (self._size * _GROWTH[growth]).clip(max=1)
        observation, *rest = self.env.step({"centre": centre, "size": size, "answer": answer})
        return self._flat(observation), *rest  # type: ignore

    def _flat(self, observation: Any) -> Any:
        self._size = observation["size"]
        return spaces.flatten(self.env.observation_space, observation)
