"""Hides a library's warnings for a while."""

import threading
import warnings
from contextlib import AbstractContextManager, nullcontext


def quietly() -> AbstractContextManager[object]:
    """Only the main thread changes the filters. They belong to the whole process, so threads that each
    save and restore them would leave them changed for good."""
    if threading.current_thread() is threading.main_thread():
        return warnings.catch_warnings(action="ignore")
    return nullcontext()
