"""The machine that a run is on: its device, threads and memory."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import torch

from ..envs.usage.errors import UsageError, unknown

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers


def choose_device(device: str) -> torch.device:
    name = device.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise unknown("device", device, ("auto", "cpu", "cuda", "cuda:0"))
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device {name} is not there (torch sees {torch.cuda.device_count()} GPUs): use --device cpu"
        )
    return torch.device(name)


def describe_machine(device: torch.device) -> dict[str, Any]:
    processor = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else torch.cpu.get_capabilities()["cpu_name"]
    )
    versions = {
        name: metadata.version(name) for name in ("glimpsegym", "torch", "gymnasium", "numpy", "pillow")
    }
    return {
        "device": device.type,
        "versions": {"python": platform.python_version(), **versions},
        "hardware": f"{processor}, {platform.system()} {platform.machine()}",
    }


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Keeps glibc from handing a step's buffers back to the system, only to fault them in again: those
    faults cost more than building the sensor's table does."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that glibc allows
        library.mallopt(_TRIM_THRESHOLD, 512 << 20)
