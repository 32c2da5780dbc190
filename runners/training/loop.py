"""The loop round the training step: budget, validation, logs and checkpoints. Then the choice of weights."""

import math
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ...envs.task import Task
from ...envs.usage.errors import UsageError
from ..machine import hardware, keep_freed_memory, no_denormals, threads
from ..scoring.metrics import score
from ..scoring.pictures import contact_sheet
from ..store.config import RunConfig
from ..store.folder import CHECKPOINT, EVENTS, WEIGHTS, RunFolder
from ..store.records import Point
from ..store.replay import replay_of
from ..store.verdicts import effective_scenes, merit
from . import checkpoint
from .checkpoint import Tally
from .feed import open_stream
from .finish import QUICK, TALLY, finish, scenes_of, validation_of
from .progress import Status, Watcher
from .step import Stepper

_TICK = 0.5  # seconds between looks at the loss
_LOGGED = ("sequence_accuracy", "character_accuracy", "cer", "balanced_accuracy", "auc", "iou", "on_target")


def complete(
    folder: RunFolder,
    config: RunConfig,
    task: Task,
    device: torch.device,
    watch: Watcher,
    timed: bool,
    sharing: int = 1,
) -> None:
    """Trains the run in a locked `folder` from wherever it stands, and scores it. Weights that were
    once written are final. torch's threads and generators are as they were afterwards. `sharing` is
    the number of runs on its GPU."""
    keep_freed_memory()
    gpus = [device] if device.type == "cuda" else []
    with (
        threads(config.train.threads),
        torch.random.fork_rng(gpus),
        torch.cuda.device(device if gpus else -1),
    ):
        torch.manual_seed(config.seed)
        if not folder.has(WEIGHTS):
            trainer = Trainer(folder, config, task, device, sharing)
            with no_denormals():
                trainer.fit(watch)
            watch(trainer.status()._replace(doing="scoring"))
            trainer.keep_best()
            del trainer  # with its optimiser, and its data on the GPU
        finish(folder, config, task, device, timed)


class Trainer:
    def __init__(
        self, folder: RunFolder, config: RunConfig, task: Task, device: torch.device, sharing: int = 1
    ) -> None:
        self.folder, self.config, self.task = folder, config, task
        self.agent, resumed = config.build_agent(), folder.has(CHECKPOINT)
        if not resumed:
            if inherited := folder.start_weights():
                self.agent.load_state_dict(inherited)
            else:
                self.agent.initialise()
        stream = open_stream(task, config.seed, device, config.train.balance)
        self.stepper = Stepper(self.agent.to(device), stream, config.train)
        self.quick = scenes_of(task, config, "val", QUICK)
        self.tally, self.best = checkpoint.restore(folder, self.stepper) if resumed else (Tally(), {})
        if self.tally.step and not self.tally.machines:
            self.tally.machines = [config.hardware]
        self.hardware = hardware(device)
        if sharing > 1 and not config.steps:  # its minutes then buy fewer steps
            self.hardware += f", shared equally by {sharing} runs"

    def status(self) -> Status:
        tally, share = self.tally, min(self.share, 1)
        left = int(tally.seconds * (1 / share - 1)) if share else None
        status = Status(
            share, tally.step, "starting" if left is None else f"{left // 60}:{left % 60:02} left"
        )
        if not tally.history:
            return status
        last = tally.history[-1]
        characters = last.character_accuracy if self.config.spec.sequence else None
        return status._replace(labels=last.sequence_accuracy, characters=characters)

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
            if self.share < 1 and self.hardware not in tally.machines:
                tally.machines.append(self.hardware)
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
                    watch(self.status())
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
        for name in _LOGGED:
            if metrics[name] is not None:
                board.add_scalar(f"validation/{name}", metrics[name], tally.step)
        picture = contact_sheet(replay_of(self.agent, self.quick.take(slice(6))))
        board.add_image("glimpses", np.array(picture), tally.step, dataformats="HWC")
        point = Point.model_validate(metrics | {"step": tally.step, "seconds": tally.seconds})
        if self.share < 1 and all(merit(metrics) > merit(dict(old)) for old in tally.history):
            self.best = self._weights()
        tally.history.append(point)

    def keep_best(self) -> None:
        """The last weights, unless the curve's best are clearly better on the validation scenes."""
        agent, curve = self.agent, [merit(dict(point)) for point in self.tally.history]
        validation = validation_of(self.task, self.config)
        agent.progress.fill_(1)
        agent.calibrate(validation)
        chosen = self._weights()
        if self.best and max(curve) > curve[-1]:
            last = score(agent, validation)
            agent.load_state_dict(self.best)
            agent.calibrate(validation)
            best, scenes = score(agent, validation), effective_scenes(last.labels, len(validation))
            if clearly_above(merit(best.metrics()), merit(last.metrics()), scenes):
                chosen = self._weights()
        self.folder.write(TALLY, self.tally)
        self.folder.write_tensors(WEIGHTS, chosen)


def clearly_above(accuracy: float, other: float, scenes: float) -> bool:
    """By two standard errors. On a few scenes, the highest point of a level curve is only the luckiest."""
    mean = (accuracy + other) / 2
    return accuracy - other > 2 * math.sqrt(mean * (1 - mean) / scenes)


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
