import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from glimpsegym.agents.ram import Ram
from glimpsegym.attention import to_windows
from glimpsegym.envs import FlatGlimpseEnv, GlimpseEnv, GlimpseVectorEnv, UsageError, make_task
from glimpsegym.envs.drawing import COLOURS, draw_path, zoom_for
from glimpsegym.envs.task import FrozenScenes

IDS = [name for name in gymnasium.registry if name.startswith("glimpsegym/")]


@pytest.mark.parametrize("name", IDS)
def test_every_id_passes_the_checker_without_a_warning(name, real_data):
    task = gymnasium.spec(name).kwargs["task"]
    real_data(task)
    env = gymnasium.make(
        name, split="test", render_mode="rgb_array", **({"scenes": 24} if "captcha" in task else {})
    )
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
    assert env.unwrapped.render().dtype == np.uint8


@pytest.mark.parametrize("words", [False, True])
def test_single_and_vector_environments_agree_through_autoresets(marks, words):
    task = make_task("captcha", scenes=24) if words else marks
    keywords = {"glimpses": 4, "glimpse_cost": 0.125, "render_mode": "rgb_array"}
    native, singles = (
        GlimpseVectorEnv(task, 3, **keywords),
        SyncVectorEnv([lambda: GlimpseEnv(task, **keywords)] * 3),
    )
    assert native.metadata["autoreset_mode"] == singles.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    np.testing.assert_equal(native.reset(seed=5), singles.reset(seed=5))
    native.action_space.seed(0)
    endings = 0
    for turn in range(30):
        action = native.action_space.sample()
        action["answer"][turn % 3] = task.spec.end + turn % 2
        ours = native.step(action)
        np.testing.assert_equal(ours, singles.step(action))
        np.testing.assert_equal(native.render(), singles.render())
        endings += (ours[2] | ours[3]).sum()
    assert endings > 10


def test_the_environment_replays_an_agents_rollout():
    task = make_task("captcha", scenes=24)
    spec, scene = task.spec, FrozenScenes(task, "test").take(slice(1))
    agent = Ram.build(spec, Ram.configure(spec, "small", {})[0])
    trace = agent.trace(scene)
    env = GlimpseEnv(task, sensor=agent.sensor, glimpses=agent.budget)
    seen, _ = env.reset(options={"scenes": scene})
    windows, total = to_windows(trace.windows[0], spec.width, spec.height).numpy(), 0
    answers = [spec.end + 1, *scene.labels[0].tolist()]
    for turn in range(min(int(trace.used), 5)):
        np.testing.assert_allclose(seen["glimpse"], trace.glimpses[turn][0], atol=1e-4)
        window = windows[min(turn + 1, len(windows) - 1)]
        seen, reward, *_ = env.step({"centre": window[:2], "size": window[2:], "answer": answers[turn]})
        total += reward
    assert total == turn


def test_make_vec_is_native_and_observations_are_not_reused():
    env = gymnasium.make_vec("glimpsegym/Captcha-v0", 2, scenes=24)
    assert isinstance(env, GlimpseVectorEnv)
    first, _ = env.reset(seed=0)
    kept = {name: value.copy() for name, value in first.items()}
    env.step(env.action_space.sample())
    np.testing.assert_equal(first, kept)


def test_an_impossible_action_is_refused(marks):
    env = GlimpseEnv(marks)
    env.reset(seed=0)
    with pytest.raises(UsageError, match="finite"):
        env.step({"centre": [np.nan, 0], "size": [1, 1], "answer": 0})


def test_the_drawn_rectangle_is_the_window():
    image = torch.zeros(1, 20, 60, dtype=torch.uint8)
    drawn = np.array(draw_path(image, torch.tensor([[30.0, 4, 20, 10]])))
    rows, columns = (drawn == list(bytes.fromhex(COLOURS[0][1:]))).all(2).nonzero()
    assert [v / zoom_for(image) for v in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)] == [
        30,
        4,
        50,
        14,
    ]


def test_the_flat_adapter_passes_the_checker_of_stable_baselines(marks):
    checker = pytest.importorskip("stable_baselines3.common.env_checker", reason="needs the sb3 extra")
    env = FlatGlimpseEnv(GlimpseEnv(marks))
    with warnings.catch_warnings(action="error"):
        checker.check_env(env)
    assert len(env.observation_space.shape) == 1
