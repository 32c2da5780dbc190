"""Runs jobs on this machine, each in a process of its own.

The processes are plain `python -m` children, not `multiprocessing`'s, which would import the user's
script again and need a main guard.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ...envs.usage.errors import UsageError
from ..plugins import pack
from ..training.loop import Status, Watcher
from ..training.progress import Rows
from .jobs import Job


def unsent(error: Exception) -> str:
    """Why a job never reached a worker."""
    if isinstance(error, UsageError):
        return str(error)
    return f"it could not be handed to a worker ({type(error).__name__}: {error})"


def run_locally(jobs: Sequence[Job], places: Sequence[str], rows: Rows) -> list[str | None]:
    """Why each job failed, or None. If this is interrupted, the workers save and end first."""
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for place in places:
        free.put(place)
    stopping = threading.Event()

    def run(row: int) -> str | None:
        job, place = jobs[row], free.get()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "OMP_NUM_THREADS": str(job.config.train.threads),
        }
        command = [sys.executable, "-m", f"{__package__}.worker"]
        try:
            parcel = pack((job, place))
            with subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            ) as worker:
                failure = _follow(worker, parcel, partial(rows.update, row), stopping)
        except Exception as error:  # pickling runs the user's code, and the system may refuse a process
            failure = unsent(error)
        finally:
            free.put(place)
        rows.end(row, "done" if not failure else "stopped" if stopping.is_set() else "failed")
        return failure

    with ThreadPoolExecutor(len(places)) as pool:
        try:
            return list(pool.map(run, range(len(jobs))))
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)


def _follow(worker: subprocess.Popen, parcel: bytes, watch: Watcher, stopping: threading.Event) -> str | None:
    """The worker sends a pulse several times a second, and stops once nobody reads it."""
    assert worker.stdin and worker.stdout
    with contextlib.suppress(OSError), worker.stdin:  # if it has died, its exit code says so below
        worker.stdin.write(parcel)
    for line in worker.stdout:
        message = json.loads(line) if line.startswith(b"{") else {}  # Python's start-up may print too
        if "failure" in message:
            return message["failure"]
        if stopping.is_set():
            return "it was stopped"
        if "status" in message:
            watch(Status(*message["status"]))
    return f"its process ended early, with code {worker.wait()}; run the command again to resume it"
