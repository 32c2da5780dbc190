"""The machine that a run is on: its device, threads and memory."""

import ctypes
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any

import torch

from ..envs.usage.console import notice
from ..envs.usage.errors import UsageError, unknown

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers


def choose_device(device: str) -> torch.device:
    """`auto` and `cuda` are the first GPU that works. With none, `auto` is the CPU."""
    name = device.lower()
    kind, _, index = name.partition(":")
    if name != "auto" and (kind not in ("cpu", "cuda") or (index and not index.isdigit())):
        raise unknown("device", device, ("auto", "cpu", "cuda", "cuda:0"))
    if kind == "cpu":
        return torch.device("cpu")
    if name == "auto":
        return next(working_gpus(), torch.device("cpu"))
    if int(index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device {name} is not there (torch sees {torch.cuda.device_count()} GPUs): use --device cpu"
            + _cuda_advice()
        )
    gpus = filter(_works, [torch.device(name)]) if index else working_gpus()
    if (gpu := next(gpus, None)) is None:
        raise UsageError(f"torch cannot use {name}: install a torch and a driver for it, or use --device cpu")
    return gpu


def working_gpus() -> Iterator[torch.device]:
    return filter(_works, (torch.device("cuda", index) for index in range(torch.cuda.device_count())))


def _fault(gpu: torch.device) -> str | None:
    """torch also counts a GPU that it has no kernels for, whose driver is too old, or that is full."""
    try:
        torch.ones(2, device=gpu).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def opens(gpu: torch.device) -> bool:
    """Whether this process can use the GPU, which it then holds until it ends."""
    return _fault(gpu) is None


@cache
def _works(gpu: torch.device) -> bool:
    if (cause := _fault(gpu)) is not None:
        notice(f"{gpu} failed a small test, and is not used: {cause}")
    return cause is None


def _cuda_advice() -> str:
    """PyPI's torch for Windows has no CUDA. NVIDIA's driver brings `nvidia-smi` on every system."""
    if torch.backends.cuda.is_built() or not shutil.which("nvidia-smi"):
        return ""
    return (
        "\nThis machine has an NVIDIA driver, but this torch was built without CUDA. "
        "To use the GPU, install torch again as https://pytorch.org/get-started/locally/ says."
    )


def announce(devices: Iterable[torch.device], doing: str = "Training") -> None:
    names = ", ".join(f"{one} ({_processor(one)})" for one in dict.fromkeys(devices))
    notice(f"{doing} on {names}.{_cuda_advice()}")


def _processor(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return torch.cpu.get_capabilities()["cpu_name"]


def hardware(device: torch.device) -> str:
    return f"{_processor(device)}, {platform.system()} {platform.machine()}"


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine(device: torch.device) -> dict[str, Any]:
    versions = {
        name: metadata.version(name) for name in ("glimpsegym", "torch", "gymnasium", "numpy", "pillow")
    }
    return {
        "device": device.type,
        "versions": {"python": platform.python_version(), **versions},
        "hardware": hardware(device),
    }


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def no_denormals() -> Iterator[None]:
    """This thread takes floats below the normal range as zero. The momentum of a unit that has stopped firing
    decays into that range and stays, and on Intel processors each step then takes several times as long."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


def keep_freed_memory() -> None:
    """Keeps glibc from handing a step's buffers back to the system, only to fault them in again: those
    faults cost more than building the sensor's table does."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that glibc allows
        library.mallopt(_TRIM_THRESHOLD, 512 << 20)
