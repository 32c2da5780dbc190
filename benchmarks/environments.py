"""Glimpses per second through a vector environment, against ap-gym where that is installed."""

from collections.abc import Callable

import numpy as np
from blots import Blots
from pages import table
from timing import alternate, ratio, spread

from glimpsegym.attention import Sensor
from glimpsegym.envs import GlimpseVectorEnv
from glimpsegym.envs.task import FrozenScenes

ENVS, PATCH, GLIMPSES = 256, 12, 16  # 16 is ap-gym's own episode length


def ours(task: Blots) -> Callable[[], object]:
    """One call is one whole episode and its reset, in every environment."""
    env = GlimpseVectorEnv(task, ENVS, sensor=Sensor(PATCH, opening=(0, 0, 0.12, 0.12)), glimpses=GLIMPSES)
    env.reset(seed=0)
    fixed = {"size": np.full((ENVS, 2), 0.12, np.float32), "answer": np.full(ENVS, task.spec.end + 1)}
    moves = np.random.default_rng(0).uniform(-1, 1, (GLIMPSES + 1, ENVS, 2)).astype(np.float32)
    return lambda: [env.step(fixed | {"centre": move}) for move in moves]


def theirs(task: Blots) -> Callable[[], object]:
    """It gets the same kind of scenes ready made, while ours makes them as it goes."""
    from ap_gym.envs.image import ImageClassificationDataset, ImagePerceptionConfig
    from ap_gym.envs.image_classification import ImageClassificationVectorEnv

    images, labels, _ = FrozenScenes(task, "test").take(slice(2048))

    class Scenes(ImageClassificationDataset):
        def _get_length(self) -> int:
            return len(images)

        def _get_num_classes(self) -> int:
            return 10

        def _get_num_channels(self) -> int:
            return 1

        def _get_data_point_batch(self, idx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return images.numpy()[idx, 0], labels.numpy()[idx, 0]

    # Its prefetching thread would run during our turns.
    config = ImagePerceptionConfig(Scenes(), sensor_size=(PATCH, PATCH), step_limit=GLIMPSES, prefetch=False)
    env = ImageClassificationVectorEnv(ENVS, config)
    env.reset(seed=0)
    moves = np.random.default_rng(0).uniform(-1, 1, (GLIMPSES + 1, ENVS, 2)).astype(np.float32)
    return lambda: [
        env.step({"action": move, "prediction": np.zeros((ENVS, 10), np.float32)}) for move in moves
    ]


def measure() -> str:
    task, note = Blots(), ""
    rivals = {"glimpsegym": ours(task)}
    try:
        rivals["ap-gym"] = theirs(task)
    except ImportError as error:
        note = f"\nap-gym was not timed ({error}): pip install ap-gym aiohttp\n"
    times = alternate(rivals, rounds=7)
    rows = [
        [
            name,
            spread([ENVS * GLIMPSES / t for t in own], ",.0f"),
            ratio(times["ap-gym"], own) if "ap-gym" in times else "-",
        ]
        for name, own in times.items()
    ]
    return table([f"{ENVS} environments", "glimpses a second", "× ap-gym"], rows) + note
