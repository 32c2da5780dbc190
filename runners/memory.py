"""Keeps the C library from handing a step's buffers back to the system, only to fault them in again."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers


def keep_freed_memory() -> None:
    """With glibc's defaults, those faults cost more than building the sensor's table does."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that glibc allows
        library.mallopt(_TRIM_THRESHOLD, 512 << 20)
