"""A training step of `scout` on small and on large photos, with equal glimpses and glance cells."""

import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from pages import table
from timing import alternate, ratio, spread
from torch import Tensor

from glimpsegym.agents.scout import Scout
from glimpsegym.envs import Draws, Scenes, Task, TaskSpec
from glimpsegym.envs.augment import augment
from glimpsegym.envs.photos import read_photos, write_photos
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.machine import keep_freed_memory
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper

SIZES, PHOTOS, GLANCE_COLUMNS = ((640, 480), (4000, 3000)), 48, 160


class NoisePhotos(Task):
    """Mapped from a file and changed in training, as `road-signs` is."""

    def __init__(self, width: int, height: int, folder: Path) -> None:
        self.spec = TaskSpec(width, height, 3, tuple("abcd"), (36, 36), native=True)
        self.folder, random = Path(tempfile.mkdtemp(dir=folder)), np.random.default_rng(0)
        photos = (random.integers(256, size=(height, width, 3), dtype=np.uint8) for _ in range(PHOTOS))
        write_photos(self.folder, self.spec, photos)

    def load(self, split: str) -> Scenes:
        return Scenes(read_photos(self.folder, self.spec, PHOTOS), torch.arange(PHOTOS)[:, None] % 4)

    def compose(self, items: Scenes, rows: Tensor, draws: Draws, training: bool) -> Scenes:
        return augment(items.take(rows), draws, shift=0.02, flip=True, zoom=0.1)


def measure(rounds: int = 9) -> str:
    """In a process of its own, so that the memory is that of these steps alone."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measure, Path(folder), rounds).result()


def _measure(folder: Path, rounds: int) -> str:
    torch.set_num_threads(1)
    keep_freed_memory()  # so what is held at the end is about the most that was
    tasks = {f"{width}×{height}": NoisePhotos(width, height, folder) for width, height in SIZES}
    settings, training = Scout.configure(next(iter(tasks.values())).spec, "small", {})

    def step(task: Task) -> Callable[[], object]:
        agent = Scout.build(task.spec, settings.model_copy(update={"cell": task.spec.width / GLANCE_COLUMNS}))
        assert agent.sensor.glance == (GLANCE_COLUMNS, GLANCE_COLUMNS * 3 // 4)
        stepper = Stepper(agent, SceneStream(task, 0), TrainSettings(**training))
        return lambda: stepper(0.5)

    small, large = alternate({name: step(task) for name, task in tasks.items()}, rounds, seconds=1).values()
    times = [spread([1000 * seconds for seconds in each], ".0f") for each in (small, large)]
    return table(
        ["one thread", *tasks, "ratio", "memory, mapped files aside"],
        [["ms per `scout` step", *times, ratio(large, small), _memory()]],
    )


def _memory() -> str:
    status = Path("/proc/self/status")
    held = status.exists() and re.search(r"RssAnon:\s*(\d+)", status.read_text())
    return f"{int(held[1]) * 1024 / 1e9:.2f} GB" if held else "measured on Linux only"


if __name__ == "__main__":
    print(measure())
