"""A hash of the user's code behind a class, so that a result never outlives the code that made it.

It is taken of the objects in memory, which are what will run: the class, and each function, class and
value that its methods reach. So a notebook's classes count, and comments and the rest of a script do not.
"""

import contextlib
import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import util
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from pydantic import BaseModel

_PLAIN = (type(None), bool, int, float, complex, str, type(...))
_STATE: dict[int, Any] = {}
"""Containers that were empty when first met. They are caches and logs, which fill as the code runs."""


@cache
def _installed(file: str) -> bool:
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(file).resolve()
    return "site-packages" in path.parts or any(path.is_relative_to(Path(home).resolve()) for home in homes)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "glimpsegym"


def is_local(module: str) -> bool:
    """Whether the module of this name is the user's own: a script, a notebook, or not installed."""
    if module == "__main__" or module not in sys.modules:
        return not is_ours(module)
    known = vars(sys.modules[module])
    file = known.get("__file__") or next(iter(known.get("__path__") or ()), None)
    return isinstance(file, str) and not is_ours(module) and Path(file).is_absolute() and not _installed(file)


class Reach:
    """All that a class reaches of the user's code."""

    def __init__(self, cls: type) -> None:
        self.imported: dict[str, ModuleType] = {}
        """The user's modules that are imported inside functions, and so only as those run."""
        self._package = cls.__module__.partition(".")[0]  # the user's, even if it is installed
        self._modules: list[ModuleType] = []
        self._words: set[str] = set()
        self.digest = self._hash(cls)

    def _hash(self, cls: type) -> str:
        digest, met, waiting = hashlib.sha256(), {}, [cls]
        followed: set[tuple[int, str]] = set()
        while waiting or (waiting := list(self._attributes(followed))):
            value = waiting.pop()
            if isinstance(value, bytes | bytearray | memoryview):
                digest.update(value)
            elif type(value) in _PLAIN:
                digest.update(f"{value!r},".encode(errors="backslashreplace"))
            elif id(value) in met:
                digest.update(f"#{met[id(value)][0]},".encode())
            else:
                if not isinstance(value, tuple | frozenset):  # equal constants may or may not be one object
                    met[id(value)] = len(met), value
                parts = self._parts(value)
                waiting += [*parts, len(parts)]
        return digest.hexdigest()[:12]

    def _attributes(self, followed: set[tuple[int, str]]) -> Iterator[Any]:
        """What the code may take from the user's modules: whatever it names, and all that can be called."""
        for module in self._modules:
            for name, value in sorted(vars(module).items()):
                wanted = name in self._words or (callable(value) and self._own(_home(value)))
                if wanted and not name.startswith("__") and (id(module), name) not in followed:
                    followed.add((id(module), name))
                    yield name, value

    def _own(self, module: str) -> bool:
        return module.partition(".")[0] == self._package or is_local(module)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, ModuleType):
            self._modules += [value] * self._own(value.__name__)
            return [value.__name__]
        if isinstance(value, type):
            return _class_parts(value) if self._own(value.__module__) else [value.__qualname__]
        if isinstance(value, FunctionType) and self._own(value.__globals__.get("__name__", "")):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            steps = [(step.opname, step.argval) for step in dis.get_instructions(value)]
            return [value.co_varnames, value.co_exceptiontable, *(s for s in steps if s[0] != "NOP")]
        return _value_parts(value)

    def _function_parts(self, function: FunctionType) -> list[Any]:
        steps, scope = list(_instructions(function.__code__)), function.__globals__
        self._words |= {step.argval for step in steps if isinstance(step.argval, str)}
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        written = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
        names = sorted(name for name in (read - written) & scope.keys() if not name.startswith("__"))
        parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                parts.append(cell.cell_contents)
        for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                parts += self._import(step.argval, scope, taken.argval, level.argval)
        return parts + [scope[name] for name in names]

    def _import(self, name: str, scope: dict[str, Any], taken: Any, level: int) -> list[ModuleType]:
        """Carries out an `import` inside a function now, if it is of the user's own module."""
        top = (scope.get("__package__") or "" if level else name).partition(".")[0]
        try:
            found = None if top in sys.modules else util.find_spec(top)
            file = found and (found.origin or next(iter(found.submodule_search_locations or ()), None))
            if not (Path(file).is_absolute() and not _installed(file) if file else self._own(top)):
                return []
            module = __import__(name, scope, None, taken, level)
        except (ImportError, TypeError, ValueError):  # the function may be ready for that
            return []
        self.imported |= {key: m for key, m in sys.modules.copy().items() if key.partition(".")[0] == top}
        return [module]


def _home(value: Any) -> str:
    return getattr(value, "__module__", None) or "builtins"


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _class_parts(cls: type) -> list[Any]:
    if issubclass(cls, BaseModel):  # its other attributes are pydantic's workings
        defaults = [(name, field.default) for name, field in cls.model_fields.items()]
        kinds = (FunctionType, property, cached_property, classmethod, staticmethod)
        return [cls.__bases__, *defaults, *(item for item in vars(cls).items() if isinstance(item[1], kinds))]
    members = [
        (name, member)
        for name, member in sorted(vars(cls).items())
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    ]
    return [cls.__bases__, *members]


def _value_parts(value: Any) -> list[Any]:
    if type(value) in (dict, list, set) and (not value or id(value) in _STATE):
        _STATE[id(value)] = value
        return []
    if type(value) in (tuple, list):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().to_dense().contiguous().flatten()
        return [str(value.dtype), *value.shape, flat.view(torch.uint8).numpy().data]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, torch.jit.ScriptFunction):
        return [value.code]
    with contextlib.suppress(Exception):  # an object may answer anything to being asked about itself
        if wrapped := getattr(value, "__func__", None) or getattr(value, "__wrapped__", None):
            return [wrapped, getattr(value, "__self__", None)]
        if isinstance(value, FunctionType):
            return [value.__qualname__]
        state = value.__reduce_ex__(4)
        if isinstance(state, str):
            return [state]
        return [*state[:3], *(tuple(items or ()) for items in state[3:5])]
    return [type(value)]
