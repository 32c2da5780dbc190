"""Users' own agents and tasks, from files that the user names."""

import os
import sys
from importlib import util
from pathlib import Path

import cloudpickle

from ..envs.usage.errors import UsageError


def load_plugin(file: str | os.PathLike[str]) -> None:
    """Runs a Python file, so that its `register_agent` and `register_task` calls take effect."""
    path = Path(file).resolve()
    found = util.spec_from_file_location(f"glimpsegym_plugin_{path.stem.replace('.', '_')}", path)
    if not path.is_file() or not found or not found.loader:
        raise UsageError(f"the plug-in {file} is not a Python file that exists")
    module = sys.modules[found.name] = util.module_from_spec(found)
    sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
    found.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)  # workers get the code itself, and need no file


def source_of(cls: type) -> str:
    """The file that defines a class, for messages: from the working folder if it is below that."""
    file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "FILE.py").resolve()
    return (file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else Path(file.name)).as_posix()
