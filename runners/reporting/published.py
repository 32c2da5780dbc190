"""The papers' figures, for the runs that can stand beside them."""

from typing import NamedTuple

from .results import Row

_CRAM, _THESIS, _RAM = "Edel and Lausch 2016", "Baeenh 2020", "Mnih et al. 2014, as others quote it"
ERRORS = {  # Edel and Lausch's table 1, in per cent
    "cluttered-mnist": {"ram": 10.35, "draw": 5.13, "cnn": 13.31, "cram": 4.90},
    "cluttered-gtsrb": {"ram": 15.85, "draw": 8.35, "cnn": 18.20, "cram": 8.10},
    "svhn": {"draw": 20.10, "cnn": 40.55, "cram": 18.90},
}
RAM_ERRORS = {"mnist": {"ram": 1.07}, "translated-mnist": {"ram": 1.2}, "cluttered-mnist-60": {"ram": 4.04}}
CHARACTERS = {"captcha": {"soft": 86.0, "crop": 99.8}, "svhn": {"soft": 91.0, "crop": 94.3}}  # table 5.2
IOUS = {"captcha": {"soft": 0.90}, "svhn": {"soft": 0.81}}  # the thesis's table 5.3
_SVHN_TEST = 13_068
_LEAST_SEEN = 100_000  # training scenes; a shorter run is a trial, and no attempt at the paper's figure


class Published(NamedTuple):
    accuracy: float
    note: str
    """What it measures, whose it is, and how our run differs."""


def _comparable(row: Row) -> bool:
    """The paper's networks, trained in earnest, and scored on the whole test set of the task as it comes."""
    config = row.config
    changed = {key for key in config.overrides if not key.startswith("train.")}
    if config.task == "svhn":
        changed.discard("task.size")  # each paper has its own
    return (
        config.preset == "paper"
        and not changed
        and config.train.test_scenes is None
        and (config.task != "svhn" or row.record.scenes == _SVHN_TEST)
        and min(result.record.steps for result in row.results) * config.train.batch_size >= _LEAST_SEEN
    )


def published(row: Row) -> Published | None:
    if not _comparable(row):
        return None
    task, agent = row.config.task, row.config.agent
    side = row.config.task_settings.get("size") if task == "svhn" else None
    if side in (None, 64) and (share := CHARACTERS.get(task, {}).get(agent)):
        accuracy, source = share / 100, f"characters, {_THESIS}"
    elif side in (None, 32) and (error := ERRORS.get(task, {}).get(agent)):
        accuracy, source = 1 - error / 100, f"whole label, {_CRAM}"
    elif error := RAM_ERRORS.get(task, {}).get(agent):
        accuracy, source = 1 - error / 100, _RAM
    else:
        return None
    scenes = "" if task in ("mnist", "svhn") else " Our scenes are a reconstruction of theirs."
    return Published(
        accuracy, f"Published ({source}), at the authors' own budget: not measured here.{scenes}"
    )
