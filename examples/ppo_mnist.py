"""Trains Stable-Baselines3's PPO on `mnist`, and saves its test scores where `glimpsegym report` finds them.

pip install ".[sb3]"
python examples/ppo_mnist.py runs/compare-mnist
"""

import sys

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from glimpsegym.envs import FlatGlimpseEnv
from glimpsegym.runners import score_policy


def make_env() -> gymnasium.Env:
    return FlatGlimpseEnv(gymnasium.make("glimpsegym/MNIST-v0"))


def main(out: str | None = None) -> float:
    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        make_vec_env(make_env, 8, seed=0),
        n_steps=64,
        batch_size=128,
        n_epochs=4,
        learning_rate=2e-3,
        gamma=0.9,
        seed=0,
        device="cpu",
    )
    model.learn(20_000)
    metrics = score_policy(
        lambda seen: model.predict(seen, deterministic=True)[0], make_env(), name="ppo", out=out
    )
    print(f"test accuracy {metrics['sequence_accuracy']:.1%}")
    return metrics["sequence_accuracy"] or 0.0


if __name__ == "__main__":
    main(*sys.argv[1:])
