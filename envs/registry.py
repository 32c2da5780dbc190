"""The tasks by name. Listing them imports neither them nor torch."""

import os
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import gymnasium

from .errors import UsageError, unknown

if TYPE_CHECKING:
    from .task import Task

T = TypeVar("T")


class Entry(NamedTuple):
    target: Any
    """The class, or `module:Class` for a built-in one."""
    summary: str


class Registry(dict[str, Entry], Generic[T]):
    """Names to classes, for tasks and for agents."""

    def __init__(self, kind: str, package: str, built_in: Mapping[str, tuple[str, str]]) -> None:
        super().__init__({name: Entry(f"{package}.{at}", text) for name, (at, text) in built_in.items()})
        self.kind = kind

    def find(self, name: str) -> type[T]:
        if name not in self:
            raise unknown(self.kind, name, self)
        target = self[name].target
        return pkgutil.resolve_name(target) if isinstance(target, str) else target

    def built_in(self, name: str) -> bool:
        return name in self and isinstance(self[name].target, str)

    def register(self, name: str) -> Callable[[type[T]], type[T]]:
        """A class decorator that makes the class available under `name`."""
        if self.built_in(name):
            raise UsageError(f"{name!r} is a built-in {self.kind}: give yours another name")
        if not name.replace("-", "").replace("_", "").isalnum():
            raise UsageError(f"{name!r} cannot be a name: use letters, digits, '-' and '_'")

        def add(cls: type[T]) -> type[T]:
            self[name] = Entry(cls, (cls.__doc__ or "").strip().split("\n")[0])
            return cls

        return add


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
