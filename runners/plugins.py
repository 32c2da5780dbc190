"""Users' own agents, tasks and rules: loaded from files that the user names, and sent whole to workers."""

import contextlib
import importlib
import io
import os
import pickle
import sys
import threading
from collections.abc import Mapping
from functools import cached_property, lru_cache
from importlib import util
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from ..agents.registry import AGENTS, RULES
from ..envs.registry import TASKS
from ..envs.usage.errors import UsageError, writing
from .copying import copy_source, registry_of
from .identity import Reach, is_local

REGISTRIES = {"agent": AGENTS, "rule": RULES, "task": TASKS}
_CACHED = type(lru_cache(print))
_UNSENDABLE = (pickle.PicklingError, TypeError, RuntimeError, ValueError)
_PACKING = threading.Lock()  # cloudpickle has one list, for all threads, of the modules that go as code


def load_plugin(file: str | os.PathLike[str]) -> None:
    """Runs a Python file, so that the agents, tasks and rules that it registers can be named."""
    path = Path(file).resolve()
    found = util.spec_from_file_location(f"glimpsegym_plugin_{path.stem.replace('.', '_')}", path)
    if not path.is_file() or not found:
        raise UsageError(f"the plug-in {file} is not a Python file that exists")
    module = sys.modules[found.name] = util.module_from_spec(found)
    sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # cached bytecode can miss a quick edit
    cloudpickle.register_pickle_by_value(module)  # workers get the code itself, and need no file


def new_agent(name: str, like: str, folder: str | os.PathLike[str] = ".") -> Path:
    """Writes `NAME.py`, a working copy of the built-in agent or rule `like`, for `--plugin`."""
    name = name.removesuffix(".py")
    registry_of(like).check_name(name)
    source, file = copy_source(name, like), Path(folder, f"{name}.py")
    with writing(file):
        try:
            file.touch(exist_ok=False)
        except FileExistsError:
            raise UsageError(f"{file} exists, and is left as it is: choose another name") from None
        try:
            file.write_text(source, encoding="utf-8")
        except BaseException:
            file.unlink()  # or it would block the next try
            raise
    return file


def source_of(cls: type) -> str:
    """The file that defines a class, for messages: from the working folder if it is below that."""
    file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "FILE.py").resolve()
    return (file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else Path(file.name)).as_posix()


class UserCode(NamedTuple):
    """What a worker must have before it can build a run."""

    classes: dict[tuple[str, str], type]
    """By kind and name."""
    modules: dict[str, ModuleType]

    @classmethod
    def of(cls, classes: Mapping[tuple[str, str], type]) -> "UserCode":
        modules = {name: module for one in classes.values() for name, module in Reach(one).imported.items()}
        return cls(dict(classes), modules)

    def install(self) -> None:
        for name, module in self.modules.items():
            sys.modules.setdefault(name, module)
        for (kind, name), one in self.classes.items():
            if kind != "task":  # which travels as an object
                REGISTRIES[kind].register(name)(one)


def _cache(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


class _Packer(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, whole: bool) -> None:
        super().__init__(stream)
        self.whole, self.added = whole, []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ModuleType) and type(obj) is not ModuleType:  # such as `torch.classes`
            return importlib.import_module, (obj.__name__,)
        if isinstance(obj, cached_property):
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, _CACHED) and is_local(obj.__module__):
            return _cache, (obj.__wrapped__, obj.cache_parameters())
        if self.whole and isinstance(obj, type | FunctionType | ModuleType):
            name = obj.__name__ if isinstance(obj, ModuleType) else obj.__module__
            known = cloudpickle.list_registry_pickle_by_value()
            if name in sys.modules and name not in known and is_local(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.added.append(sys.modules[name])
        return super().reducer_override(obj)


def _pack(parcel: Any, whole: bool) -> bytes:
    packer = _Packer(stream := io.BytesIO(), whole)
    with _PACKING:
        try:
            packer.dump(parcel)
        finally:
            for module in packer.added:
                cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def pack(parcel: Any) -> bytes:
    """`parcel` for `pickle.loads`, with all the user's code that it reaches, as that is in memory now.

    If one of their modules holds what cannot be sent, such as a lock, the worker imports those itself.
    """
    with contextlib.suppress(*_UNSENDABLE):
        return _pack(parcel, whole=True)
    try:
        return _pack(parcel, whole=False)
    except _UNSENDABLE as error:
        raise UsageError(
            f"your code cannot be sent to a worker ({error}): make that object inside the function that "
            "uses it, or in a module that you import"
        ) from None
