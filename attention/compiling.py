"""Compiles inner loops with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`numba.njit`, kept on disk wherever Numba finds a folder that it may write to."""

    def build(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # a read-only install with no home: each process compiles for itself
            return numba.njit(nogil=True, **options)(function)

    return build
