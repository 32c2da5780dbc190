"""Names that users type, and the classes behind them."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from .errors import UsageError, unknown

T = TypeVar("T")


class Entry(NamedTuple):
    target: Any
    """The class, or `module:Class` for a built-in one."""
    summary: str


class Registry(dict[str, Entry], Generic[T]):
    """Names to classes, for tasks, agents and rules."""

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

    def check_name(self, name: str) -> None:
        if self.built_in(name):
            raise UsageError(f"{name!r} is a built-in {self.kind}: give yours another name")
        if not name.replace("-", "").replace("_", "").isalnum():
            raise UsageError(f"{name!r} cannot be a name: use letters, digits, '-' and '_'")

    def register(self, name: str) -> Callable[[type[T]], type[T]]:
        """A class decorator that makes the class available under `name`."""
        self.check_name(name)

        def add(cls: type[T]) -> type[T]:
            self[name] = Entry(cls, (cls.__doc__ or "").strip().split("\n")[0])
            return cls

        return add
