"""Python's garbage collector walks all of torch's objects, many times, while torch is imported or traces."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS = 200_000  # between collections. Python's own default is 700.


@contextmanager
def seldom_collecting() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
