"""Scores a policy from outside, such as one trained by an RL library, and saves it into a comparison."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from ...agents.base import Agent, Trace
from ...agents.tracing import TraceLog
from ...envs.episode import Episode
from ...envs.gym import GlimpseEnv
from ...envs.scenes import Scenes
from ...envs.task import FrozenScenes
from ...envs.usage.errors import UsageError
from ..machine import describe_machine
from ..scoring.cost import latency_ms
from ..scoring.metrics import Metrics, score
from ..store.config import RunConfig, TrainSettings, describe_task
from ..store.folder import CONFIG, METRICS, RunFolder, slug
from ..store.records import Record
from ..store.replay import replay_of, sample, save_replay


class _Outsider(Agent):
    """Plays each scene through the user's wrappers, then replays the actions as one batch for the trace."""

    def __init__(self, policy: Callable[[Any], Any], env: gymnasium.Env) -> None:
        if not isinstance(env.unwrapped, GlimpseEnv):
            raise UsageError(
                "score_policy needs a glimpsegym environment from `gymnasium.make`, wrapped or not"
            )
        unturned = replace(env.unwrapped.task.spec, direction="ltr")
        super().__init__(unturned, None)
        self.policy, self.env, self.bare, self.sensor = policy, env, env.unwrapped, env.unwrapped.sensor

    def play(self, image: Tensor) -> Tensor:
        """The actions `(budget, 5)`. The scene has no label, so not even a reward can give it away."""
        blank = torch.full((1, self.spec.slots), self.spec.end)
        observation, _ = self.env.reset(options={"scenes": Scenes(image[None], blank)})
        done = False
        while not done:
            observation, _, terminated, truncated, _ = self.env.step(self.policy(observation))
            done = terminated or truncated
        actions = [
            np.hstack([action["centre"], action["size"], action["answer"]]) for action in self.bare.actions
        ]
        resting = np.array([0, 0, 1, 1, self.spec.end + 1])
        return torch.tensor(np.stack(actions + [resting] * (self.bare.budget - len(actions)))).float()

    def forward(self, images: Tensor, boxes: Tensor | None = None) -> Trace:
        episode = Episode(images, self.spec, self.sensor, self.bare.budget)
        log = TraceLog(episode)
        for action in torch.stack([self.play(image) for image in images], 1):
            log.answer(action[:, 4].long())
            if episode.done.all():
                break
            episode.look(action[:, :2], action[:, 2:4])
        return log.trace()


def score_policy(
    policy: Callable[[Any], Any],
    env: gymnasium.Env,
    *,
    name: str = "policy",
    out: str | os.PathLike[str] | None = None,
    test_scenes: int | None = None,
) -> Metrics:
    """Scores a function from `env`'s observation to its action on the task's frozen test scenes.

    With `out`, the folder of a comparison, the scores are saved there for `report` to include.
    """
    agent = _Outsider(policy, env)
    task, folder = agent.bare.task, None
    if out is not None:
        folder = RunFolder(Path(out, f"{slug(Path(task.name).name)}-{slug(name)}"))
        folder.check_unused()
    test = FrozenScenes(task, "test", test_scenes)
    board = score(agent, test)
    metrics = board.metrics() | {
        "calibration_error": None,  # a policy gives no probabilities
        "per_class": board.tables()["per_class"],
        "flops": None,
        "parameters": None,
        "latency_ms": latency_ms(agent, sample(test)),
    }
    if folder:
        config = RunConfig(
            agent=name,
            task=task.name,
            seed=0,
            preset="outside",
            steps=None,
            minutes=None,
            overrides={},
            agent_settings={"glimpses": agent.bare.budget, "sensor": vars(agent.sensor)},
            train=TrainSettings(test_scenes=test_scenes),
            fingerprint=task.fingerprint(),
            **describe_task(task),
            **describe_machine(torch.device("cpu")),
        )
        unknown = {"validation": {}, "train_accuracy": None, "steps": 0, "seconds": 0, "history": []}
        record = Record(test=metrics, supervision="unknown", rule="outside", **unknown, **board.details())
        with folder.locked():
            save_replay(folder, replay_of(agent, sample(test)))
            folder.write(CONFIG, config)
            folder.write(METRICS, record)
    return metrics
