import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glimpsegym.agents.ram import Ram
from glimpsegym.attention import Photos, to_windows
from glimpsegym.envs import (
    FlatGlimpseEnv,
    FlatGlimpseVectorEnv,
    GlimpseEnv,
    GlimpseVectorEnv,
    Scenes,
    Task,
    TaskSpec,
    UsageError,
    make_task,
)
from glimpsegym.envs.augment import augment
from glimpsegym.envs.drawing import COLOURS, draw_path, zoom_for
from glimpsegym.envs.gym import default_sensor
from glimpsegym.envs.registry import TASKS
from glimpsegym.envs.task import FrozenScenes

IDS = [name for name in gymnasium.registry if name.startswith("glimpsegym/")]


@pytest.mark.parametrize("name", IDS)
def test_every_id_passes_the_checker_without_a_warning(name, real_data):
    task = gymnasium.spec(name).kwargs["task"]
    real_data(task)
    env = gymnasium.make(
        name,
        split="test",
        render_mode="rgb_array",
        **({"scenes": 24} if "scenes" in TASKS.find(task).Settings.model_fields else {}),
    )
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
    assert env.unwrapped.render().dtype == np.uint8


class Large(Task):
    """Noise as photos, changed at random in training."""

    spec = TaskSpec(150, 70, 3, tuple("ab"), (6, 6), native=True)

    def load(self, split):
        self.pixels = torch.randint(256, (5, 3, 70, 150), generator=torch.Generator().manual_seed(0)).byte()
        return Scenes(Photos.of(self.pixels), torch.arange(5)[:, None] % 2)

    def compose(self, items, rows, draws, training):
        return augment(items.take(rows), draws, 0.05, flip=True) if training else items.take(rows)


SEED = st.integers(0, 2**64)
SEEDS = st.one_of(st.none(), SEED, st.lists(st.none() | SEED, min_size=3, max_size=3))
MASKS = st.none() | st.lists(st.booleans(), min_size=3, max_size=3).filter(any)
ANSWERS = st.lists(st.sampled_from([-2, 0, 1, 1, 1]), min_size=3, max_size=3)  # a symbol, END, or wait
PLAY = st.lists(st.tuples(st.none() | st.tuples(SEEDS, MASKS), st.lists(ANSWERS, max_size=5)), max_size=4)


@pytest.mark.parametrize("kind", ["marks", "words", "photos"])
@settings(max_examples=12)
@given(seed=SEED, limit=st.none() | st.integers(1, 5), play=PLAY)
@example(
    seed=5, limit=2, play=[(None, [[1, 0, 1]] * 2), (([3, None, 4], [True, True, False]), [[1, 1, 1]] * 5)]
)
def test_the_vector_environment_plays_as_gymnasiums_own_does(marks, kind, seed, limit, play):
    task = {"marks": marks, "photos": Large(None)}.get(kind) or make_task("captcha", scenes=24)
    keywords = {"glimpses": 4, "glimpse_cost": 0.125, "render_mode": "rgb_array"}
    ours = GlimpseVectorEnv(task, 3, max_episode_steps=limit, **keywords)
    theirs = SyncVectorEnv([lambda: TimeLimit(GlimpseEnv(task, **keywords), limit or 99)] * 3)
    assert ours.metadata["autoreset_mode"] == theirs.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    np.testing.assert_equal(ours.reset(seed=seed), theirs.reset(seed=seed))
    ours.action_space.seed(seed)
    for reset, steps in play:
        if reset:
            seeds, mask = reset
            seen = [
                env.reset(seed=seeds, options=mask and {"reset_mask": np.array(mask)})
                for env in (ours, theirs)
            ]
            np.testing.assert_equal(*seen)
        for answers in steps:
            action = ours.action_space.sample() | {"answer": task.spec.end + np.array(answers)}
            np.testing.assert_equal(ours.step(action), theirs.step(action))
    np.testing.assert_equal(ours.render(), theirs.render())


@pytest.mark.parametrize(
    "reset",
    [
        {"seed": [1, 2, 3]},
        {"seed": [1, -2]},
        {"options": {"reset_mask": np.array([True])}},
        {"options": {"reset_mask": np.array([1, 0])}},
        {"options": {"reset_mask": np.array([False, False])}},
    ],
)
def test_seeds_and_masks_that_do_not_fit_are_refused(marks, reset):
    with pytest.raises(UsageError, match="2"):
        GlimpseVectorEnv(marks, 2).reset(**reset)


def test_an_environment_reads_a_photos_own_pixels_and_goes_on_after_a_given_scene():
    env = GlimpseEnv(task := Large(None), split="test")
    env.reset(options={"scenes": Scenes(task.pixels[3:4], torch.tensor([[1]]))})
    x, y, w, h = to_windows(torch.tensor([100.0, 20, 32, 32]), 150, 70)
    seen, *_ = env.step({"centre": [x, y], "size": [w, h], "answer": 3})
    np.testing.assert_allclose(seen["glimpse"][:3], task.pixels[3, :, 20:52, 100:132] / 255, atol=1e-4)
    assert [env.step({"centre": [x, y], "size": [w, h], "answer": 1})[1] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("direction", "start", "centre"),
    [
        ("ltr", None, (-1, 0)),
        ("rtl", None, (1, 0)),
        ("ttb", None, (0, -1)),
        ("ltr", (8, 48), (-1, 0)),
        ("rtl", (140, 20), (0.5, -0.4)),
    ],
)
def test_text_opens_where_it_begins(direction, start, centre):
    spec = TaskSpec(200, 100, 1, tuple("ab"), (10, 10), 4, 10, direction=direction, start=start)
    assert default_sensor(spec).opening[:2] == pytest.approx(centre)


def test_the_environment_replays_an_agents_rollout():
    task = make_task("captcha", scenes=24)
    spec, scene = task.spec, FrozenScenes(task, "test").take(slice(1))
    agent = Ram.build(spec, Ram.configure(spec, "small", {"cell": None})[0])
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
    env = gymnasium.make_vec("glimpsegym/Captcha-v0", 2, scenes=24, max_episode_steps=3)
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


def test_the_flat_vector_form_plays_as_single_flat_environments_do(marks):
    batched = FlatGlimpseVectorEnv(GlimpseVectorEnv(marks, 3))
    singles = gymnasium.vector.SyncVectorEnv([lambda: FlatGlimpseEnv(GlimpseEnv(marks))] * 3)
    assert (batched.observation_space, batched.action_space) == (
        singles.observation_space,
        singles.action_space,
    )
    np.testing.assert_array_equal(batched.reset(seed=4)[0], singles.reset(seed=4)[0])
    batched.action_space.seed(0)
    for _ in range(12):
        actions = batched.action_space.sample()
        for ours, theirs in zip(batched.step(actions)[:4], singles.step(actions)[:4], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)
