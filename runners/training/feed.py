"""Training scenes for a GPU that cannot hold the data."""

from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from ...envs.scenes import Scenes
from ...envs.stream import SceneStream
from ...envs.task import Task
from ...envs.usage.console import notice


def open_stream(task: Task, seed: int, device: torch.device, balance: float) -> SceneStream:
    stream = SceneStream(task, seed, device, balance)
    if stream.resident:
        return stream
    if not task.spec.native:  # of photos, only what is read ever goes to the device
        notice(f"The training data is too large to keep on {device}, so each batch is copied there.")
    return Prefetched(task, seed, device, balance)


class Prefetched(SceneStream):
    """The same scenes. A thread makes the next batch in pinned memory while the GPU works on this one.
    `position` counts only those handed out, so a checkpoint skips none."""

    def __init__(self, task: Task, seed: int, device: torch.device, balance: float = 0.0) -> None:
        super().__init__(task, seed, balance=balance)
        self.device, self.resident = device, False
        self._ahead, self._thread = SceneStream(task, seed, balance=balance), ThreadPoolExecutor(1)
        self._coming: dict[tuple[int, int], Future[list]] = {}

    def next(self, count: int) -> Scenes:
        start = int(self.position)
        ready = self._coming.get((start, count)) or self._thread.submit(self._pinned, start, count)
        self._coming = {(start + count, count): self._thread.submit(self._pinned, start + count, count)}
        self.position += count
        return Scenes._make(p if p is None else p.to(self.device, non_blocking=True) for p in ready.result())

    def _pinned(self, start: int, count: int) -> list:
        self._ahead.position.fill_(start)
        scenes = self._ahead.next(count)
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            return [part.pin_memory() if isinstance(part, Tensor) else part for part in scenes]
