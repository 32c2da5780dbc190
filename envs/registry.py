"""The tasks by name. Listing them imports neither them nor torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from .usage.errors import UsageError, unknown
from .usage.names import Registry

if TYPE_CHECKING:
    from .task import Task

_BUILT_IN = {  # name: Gymnasium name, class, summary
    "mnist": ("MNIST", "mnist:Mnist", "a 28x28 digit"),
    "translated-mnist": ("TranslatedMNIST", "mnist:TranslatedMnist", "a digit anywhere on 60x60"),
    "cluttered-mnist-60": (
        "ClutteredMNIST60",
        "mnist:ClutteredMnist60",
        "the same, with 4 pieces of clutter",
    ),
    "cluttered-mnist": ("ClutteredMNIST", "mnist:ClutteredMnist", "a digit and 8 pieces on 100x100"),
    "scaled-mnist": ("ScaledMNIST", "mnist:ScaledMnist", "the same, the digit 14 to 84 pixels wide"),
    "cluttered-gtsrb": ("ClutteredGTSRB", "gtsrb:ClutteredGtsrb", "a 15x15 traffic sign in clutter"),
    "megapixel-mnist": ("MegapixelMNIST", "megapixel:MegapixelMnist", "5 digits in noise on 1500x1500"),
    "road-signs": ("RoadSigns", "gtsdb:RoadSigns", "the kind of sign in a large road photo, with boxes"),
    "svhn": ("SVHN", "svhn:Svhn", "house numbers of 1 to 5 digits, with boxes"),
    "captcha": ("Captcha", "captcha:Captcha", "4 to 6 of 62 characters, with boxes; no download"),
    "captcha-stock": ("CaptchaStock", "captcha_stock:StockCaptcha", "the captcha library's own; no boxes"),
}

TASKS: "Registry[Task]" = Registry("task", f"{__package__}.tasks", {n: e[1:] for n, e in _BUILT_IN.items()})
register_task = TASKS.register


def make_task(task: "str | os.PathLike[str] | Task", /, **settings: Any) -> "Task":
    """The task of that name, or the user's images at that path."""
    if not isinstance(task, str | os.PathLike):
        if settings:
            raise UsageError(f"task.{next(iter(settings))} cannot be set on a task that is already made")
        return task
    if isinstance(task, str) and task in TASKS:
        cls = TASKS.find(task)
        made = cls(cls.Settings.parse("task", settings))
        made.name = task
        return made
    path = Path(task).expanduser()
    if path.exists():
        from .own.task import OwnSettings, open_path

        return open_path(path.resolve(), OwnSettings.parse("task", settings))
    if path.suffix or len(path.parts) > 1 or not isinstance(task, str):
        raise UsageError(f"{task} does not exist: give a folder of images, a table, or a task's name")
    raise unknown("task", task, TASKS)


def register_environments() -> None:
    for name, (title, _, _) in _BUILT_IN.items():
        gymnasium.register(
            f"glimpsegym/{title}-v0",
            entry_point=f"{__package__}.gym:GlimpseEnv",
            vector_entry_point=f"{__package__}.gym:GlimpseVectorEnv",
            kwargs={"task": name},
        )
