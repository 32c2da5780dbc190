"""The source of a built-in agent or rule as one plug-in file, with public imports only."""

import ast
import importlib
import re
from collections import defaultdict
from pathlib import Path

from ..agents.registry import AGENTS, RULES
from ..envs.usage.errors import UsageError, unknown
from ..envs.usage.names import Registry

_ROOT = __name__.rsplit(".", 2)[0]
_PUBLIC = [f"{_ROOT}.{name}" for name in ("agents", "agents.parts", "attention", "envs")]


def registry_of(like: str) -> Registry:
    for registry in (AGENTS, RULES):
        if registry.built_in(like):
            return registry
    if like in AGENTS or like in RULES:
        raise UsageError(f"{like} is not built in: copy its file instead")
    raise unknown("agent or rule", like, [*AGENTS, *RULES])


def copy_source(name: str, like: str) -> str:
    """A file that registers a copy of `like` as `name`. The files of an agent that has several are joined."""
    registry = registry_of(like)
    original, register = registry.find(like), f"register_{registry.kind}"
    main = Path(importlib.import_module(original.__module__).__file__ or "")
    beside = sorted(main.parent.glob("[a-z]*.py")) if main.stem == "__init__" else []
    plain, wanted, bodies = set(), defaultdict(set, {_PUBLIC[0]: {register}}), []
    for file in [*beside, main]:
        source = file.read_text(encoding="utf-8")
        imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(node) + "\n")
            elif not (beside and node.level == 1):
                for alias in node.names:
                    wanted[_home(alias.name) if node.level else node.module or ""].add(ast.unparse(alias))
        bodies.append("".join(source.splitlines(keepends=True)[imports[-1].end_lineno :]))
    summary = f'"""{ast.get_docstring(ast.parse(main.read_text(encoding="utf-8")))}"""\n\n'
    packages = sorted(wanted, key=lambda package: (package.startswith(_ROOT), package))
    lines = [*sorted(plain), *(_import_line(package, sorted(wanted[package])) for package in packages)]
    heading = f'@{register}("{name}")\n\\g<0>    """a copy of {like}"""\n\n'
    body = re.sub(rf"^class {original.__name__}\(.*\n", heading, "".join(bodies), count=1, flags=re.M)
    return "".join([summary, *lines, body])


def _home(name: str) -> str:
    return next(package for package in _PUBLIC if hasattr(importlib.import_module(package), name))


def _import_line(package: str, names: list[str]) -> str:
    if len(line := f"from {package} import {', '.join(names)}\n") < 100:
        return line
    return f"from {package} import (\n" + "".join(f"    {name},\n" for name in names) + ")\n"
