"""The source of a built-in agent as a plug-in, with public imports only."""

import ast
import importlib
import inspect
import re
import sys
from collections import defaultdict

from ..envs.usage.errors import UsageError
from .registry import AGENTS

_ROOT = __name__.rsplit(".", 2)[0]
_PUBLIC = [f"{_ROOT}.{name}" for name in ("agents", "agents.parts", "attention", "envs")]


def copy_source(name: str, like: str) -> str:
    """A file that registers a copy of the agent `like` as `name`."""
    original = AGENTS.find(like)
    if not AGENTS.built_in(like):
        raise UsageError(f"{like} is not a built-in agent: copy its file instead")
    source = inspect.getsource(sys.modules[original.__module__])
    lines, homes = source.splitlines(keepends=True), defaultdict(list)
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom) and node.level]
    for wanted in ["register_agent", *(alias.name for node in imports for alias in node.names)]:
        homes[next(p for p in _PUBLIC if wanted in importlib.import_module(p).__all__)].append(wanted)
    public = "".join(_import_line(package, sorted(homes[package])) for package in sorted(homes))
    source = "".join([*lines[: imports[0].lineno - 1], public, *lines[imports[-1].end_lineno :]])
    heading = f'@register_agent("{name}")\n\\g<0>    """a copy of {like}"""\n\n'
    return re.sub(rf"^class {original.__name__}\(.*\n", heading, source, count=1, flags=re.M)


def _import_line(package: str, names: list[str]) -> str:
    if len(line := f"from {package} import {', '.join(names)}\n") < 100:
        return line
    return f"from {package} import (\n" + "".join(f"    {name},\n" for name in names) + ")\n"
