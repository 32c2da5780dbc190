"""The loop round the training step: budget, validation, logs and checkpoints. Then the final scores."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ...envs.scenes import SplitName
from ...envs.task import FrozenScenes, SceneStream, Task
from ...envs.usage.errors import UsageError
from ..machine import keep_freed_memory, threads
from ..scoring.cost import costs
from ..scoring.metrics import score
from ..scoring.pictures import contact_sheet
from ..store.config import RunConfig
from ..store.folder import CHECKPOINT, EVENTS, METRICS, WEIGHTS, RunFolder
from ..store.records import Point, Record
from ..store.replay import replay_of, sample, save_replay
from . import checkpoint
from .step import Stepper

_QUICK, _FULL = 512, 5000  # validation scenes for the curve, and for the final choice
_TICK = 0.5  # seconds between looks at the loss


class Status(NamedTuple):
    """What a progress bar shows."""

    share: float
    step: int
    accuracy: float | None
    seconds_left: float | None


Watcher = Callable[[Status], None]


def complete(
    folder: RunFolder, config: RunConfig, task: Task, device: torch.device, watch: Watcher, timed: bool
) -> None:
    """Trains the run in a locked `folder` from wherever it stands, and scores it. torch's threads and
    generators are as they were afterwards."""
    keep_freed_memory()
    gpus = [device] if device.type == "cuda" else []
    with (
        threads(config.train.threads),
        torch.random.fork_rng(gpus),
        torch.cuda.device(device if gpus else -1),
    ):
        torch.manual_seed(config.seed)
        trainer = Trainer(folder, config, task, device)
        trainer.fit(watch)
        watch(Status(1.0, trainer.tally.step, trainer.tally.history[-1].character_accuracy, None))
        trainer.finish(timed)


class Trainer:
    def __init__(self, folder: RunFolder, config: RunConfig, task: Task, device: torch.device) -> None:
        self.folder, self.config, self.task = folder, config, task
        self.agent = config.build_agent().to(device)
        self.stepper = Stepper(self.agent, SceneStream(task, config.seed, device), config.train)
        self.quick = self._scenes("val", _QUICK)
        self.tally, self.best = checkpoint.Tally(), {}
        if folder.has(CHECKPOINT):
            self.tally, self.best = checkpoint.restore(folder, self.stepper)

    def _scenes(self, split: SplitName, limit: int) -> FrozenScenes:
        return FrozenScenes(self.task, split, min(limit, self.config.train.test_scenes or limit))

    @property
    def share(self) -> float:
        """Of the budget spent. Minutes count training steps only, so validating costs no agent its turn."""
        config = self.config
        return (
            self.tally.step / config.steps
            if config.steps
            else self.tally.seconds / (60 * (config.minutes or 0))
        )

    def fit(self, watch: Watcher) -> None:
        config, tally = self.config, self.tally
        points = min(config.train.validations, math.ceil((config.steps or 1200 * (config.minutes or 0)) / 50))
        if (self.folder.path / EVENTS).exists():
            time.sleep(1 - time.time() % 1)  # TensorBoard orders its files by the second in their names
        with (
            SummaryWriter(self.folder.path / EVENTS, purge_step=tally.step + 1) as board,
            _deferred_stop() as stop,
        ):
            self._save(board)
            ticked = saved = time.monotonic()
            # The first step may compile for seconds. Counted, they would carry the rate past its warm-up.
            first = True
            while self.share < 1:
                start = time.monotonic()
                figures = self.stepper(self.share)
                tally.step += 1
                due = self.share * points >= len(tally.history) + 1 - 1e-9
                if tick := due or start - ticked >= _TICK:
                    self._log(board, figures)  # on a GPU, this is where the host waits
                    ticked = start
                tally.seconds += 0 if first else time.monotonic() - start
                first = False
                if due or self.share >= 1:
                    self._validate(board)
                if tick:
                    accuracy = tally.history[-1].character_accuracy if tally.history else None
                    left = tally.seconds * (1 / self.share - 1) if self.share else None
                    watch(Status(min(self.share, 1), tally.step, accuracy, left))
                if stop.is_set() or self.share >= 1 or start - saved >= config.train.checkpoint_seconds:
                    self._save(board)
                    saved = start
                if stop.is_set():
                    raise KeyboardInterrupt

    def _log(self, board: SummaryWriter, figures: dict[str, Tensor]) -> None:
        for name, value in figures.items():
            board.add_scalar(f"train/{name}", float(value), self.tally.step)
        self._check_finite(figures.values())

    def _check_finite(self, tensors: Iterable[Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise UsageError(
                f"the loss became NaN by step {self.tally.step}; {self.folder.path / CHECKPOINT} "
                "keeps the last good weights.\nTrain again with a lower train.rate."
            )

    def _save(self, board: SummaryWriter) -> None:
        self._check_finite(self.agent.state_dict().values())
        board.flush()
        checkpoint.save(self.folder, self.stepper, self.tally, self.best)

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.agent.state_dict().items()}

    def _validate(self, board: SummaryWriter) -> None:
        tally, metrics = self.tally, score(self.agent, self.quick).metrics()
        for name in ("sequence_accuracy", "character_accuracy", "iou", "on_target"):
            if metrics[name] is not None:
                board.add_scalar(f"validation/{name}", metrics[name], tally.step)
        picture = contact_sheet(replay_of(self.agent, self.quick.take(slice(6))))
        board.add_image("glimpses", np.array(picture), tally.step, dataformats="HWC")
        point = Point.model_validate(metrics | {"step": tally.step, "seconds": tally.seconds})
        if self.share < 1 and all(point.character_accuracy > old.character_accuracy for old in tally.history):
            self.best = self._weights()
        tally.history.append(point)

    def finish(self, timed: bool) -> None:
        """Validation scenes choose the weights. Only then is the test split opened."""
        agent, folder, tally = self.agent, self.folder, self.tally
        validation, last = self._scenes("val", _FULL), self._weights()
        agent.progress.fill_(1)
        candidates = [last]
        if (
            self.best
            and max(point.character_accuracy for point in tally.history)
            > tally.history[-1].character_accuracy
        ):
            candidates.append(self.best)
        results = []
        for weights in candidates:
            agent.load_state_dict(weights)
            agent.calibrate(validation)
            results.append((score(agent, validation).metrics(), self._weights()))
        validated, weights = max(results, key=lambda result: result[0]["character_accuracy"] or 0)
        agent.load_state_dict(weights)
        folder.write_tensors(WEIGHTS, weights)

        test = FrozenScenes(self.task, "test", self.config.train.test_scenes)
        board = score(agent, test)
        save_replay(folder, replay_of(agent, sample(test)))
        record = Record(
            test=board.metrics() | costs(agent, test, board, timed),
            validation=validated,
            train_accuracy=score(agent, self._scenes("train", _QUICK)).metrics()["character_accuracy"],
            supervision=agent.supervision,
            rule=agent.rule,
            steps=tally.step,
            seconds=tally.seconds,
            history=tally.history,
            **board.details(),
        )
        folder.write(METRICS, record)
        (folder.path / CHECKPOINT).unlink()


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into a flag, so that the step ends and a checkpoint is saved first."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
