"""Compiles inner loops with Numba, and keeps `torch.compile` out of the code that calls them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numba
import torch

P = ParamSpec("P")
T = TypeVar("T")


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`numba.njit`, kept on disk wherever Numba finds a folder that it may write to."""

    def build(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # a read-only install with no home: each process compiles for itself
            return numba.njit(nogil=True, **options)(function)

    return build


def on_host(function: Callable[P, T]) -> Callable[P, T]:
    """`torch.compiler.disable`, without the second that importing the compiler adds to every start."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        chosen: Any = torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function
        return chosen(*arguments, **keywords)

    return call
