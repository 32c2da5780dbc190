"""The end of a run: its final weights are calibrated and scored. Only here is the test split opened."""

from dataclasses import asdict

import torch

from ...envs.own.task import OwnImages
from ...envs.scenes import SplitName
from ...envs.task import FrozenScenes, Task
from ..scoring.cost import costs
from ..scoring.curves import curve, fit_thresholds
from ..scoring.metrics import VALIDATION_SCENES, Scoreboard, score
from ..store.cells import UTF8_MARK, csv_text
from ..store.config import RunConfig
from ..store.folder import ANSWERS, CHECKPOINT, METRICS, MISTAKES, VALIDATION, WEIGHTS, RunFolder, write_whole
from ..store.records import Record
from ..store.replay import mistakes, replay_of, sample, save_replay
from .checkpoint import Tally

TALLY = "training.json"
QUICK = 512  # validation scenes for the learning curve
_TEXTS = 2000  # for the final choice. Each has several symbols, so fewer do than of single labels.
_MISTAKES = 24


def scenes_of(task: Task, config: RunConfig, split: SplitName, limit: int) -> FrozenScenes:
    return FrozenScenes(task, split, min(limit, config.train.test_scenes or limit))


def validation_of(task: Task, config: RunConfig) -> FrozenScenes:
    """The scenes that choose the final weights, and calibrate them."""
    return scenes_of(task, config, "val", _TEXTS if config.spec.sequence else VALIDATION_SCENES)


def finish(folder: RunFolder, config: RunConfig, task: Task, device: torch.device, timed: bool) -> None:
    """It reads all that it needs from the folder, so it can be done again if it is cut short."""
    (weights, file), tally = folder.weights(), _tally(folder, config)
    agent, validation = folder.agent_for(weights, file).to(device), validation_of(task, config)
    saved, agent.calibration = agent.calibration, None  # an earlier try may have left one
    validated = score(agent, validation)
    thresholds, agent.calibration = fit_thresholds(agent, validation, validated), validated.calibrate()
    if agent.calibration != saved:
        folder.write_tensors(WEIGHTS, weights, {"calibration": asdict(agent.calibration)})
    if kept := validated.label_probabilities():
        folder.write_tensors(VALIDATION, kept)
    test = FrozenScenes(task, "test", config.train.test_scenes)
    board = score(agent, test)
    save_replay(folder, replay_of(agent, sample(test)))
    save_replay(folder, mistakes(agent, test, _MISTAKES, board.column("sequence_accuracy")), MISTAKES)
    if isinstance(task, OwnImages):
        _list_answers(folder, task.files("test"), test, board)
    trained = score(agent, scenes_of(task, config, "train", QUICK)).metrics()
    points = {"curve": curve(agent, test, board, thresholds)}
    record = Record(
        test=board.metrics() | costs(agent, test, board, timed, folder) | board.tables() | points,
        validation=validated.metrics(),
        train_accuracy=trained["character_accuracy"],
        train_balanced_accuracy=trained["balanced_accuracy"],
        supervision=agent.supervision,
        rule=agent.rule,
        steps=tally.step,
        seconds=tally.seconds,
        history=tally.history,
        machines=tally.machines or [config.hardware],
        **board.details(),
    )
    folder.write(METRICS, record)
    (folder.path / CHECKPOINT).unlink(missing_ok=True)


def _list_answers(folder: RunFolder, files: list[str], test: FrozenScenes, board: Scoreboard) -> None:
    rows = [
        (files[row], label, answer, round(confidence, 4))
        for row, (label, answer, confidence) in zip(test.rows.tolist(), board.answers(), strict=True)
    ]
    write_whole(folder.path / ANSWERS, UTF8_MARK + csv_text(("file", "label", "answer", "confidence"), rows))


def _tally(folder: RunFolder, config: RunConfig) -> Tally:
    """If the count of steps and seconds is lost, the budget stands in for it."""
    if folder.has(TALLY):
        with folder.reading(TALLY) as file:
            return Tally.model_validate_json(file.read_bytes())
    if folder.has(CHECKPOINT):
        with folder.reading(CHECKPOINT):
            return Tally.model_validate(folder.tensors(CHECKPOINT)[1])
    return Tally(step=config.steps or 0, seconds=60 * (config.minutes or 0))
