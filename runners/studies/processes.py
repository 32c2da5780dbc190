"""Starts the workers' processes. It does not import torch, so the first can start before its parent has.

They are plain `python -m` children, not `multiprocessing`'s, which would import the user's script again and
need a main guard.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

_EARLY: dict[tuple[str, int], subprocess.Popen] = {}
"""By its import path and threads."""


def start(threads: int) -> subprocess.Popen:
    """A process that runs `worker.py`, and has had no errand yet."""
    path = _import_path()
    early = _EARLY.pop((path, threads), None)
    _stop_unused()
    return early or _new(path, threads)


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """One worker imports torch while this process does. If nothing has asked for it by the end, it stops."""
    key = _import_path(), 1
    with contextlib.suppress(OSError):  # the system may refuse a process, which the first job then says
        _EARLY[key] = _new(*key)
    try:
        yield
    finally:
        _stop_unused()


def _stop_unused() -> None:
    with contextlib.suppress(KeyError), _EARLY.popitem()[1] as unused:
        unused.kill()


def _import_path() -> str:
    return os.pathsep.join(filter(None, sys.path))


def _new(path: str, threads: int) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": str(threads)},
        start_new_session=True,
    )
