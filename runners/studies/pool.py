"""Runs jobs on this machine, in a process for each place."""

import contextlib
import json
import pickle
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from ...envs.usage.errors import UsageError
from ..machine import opens
from ..plugins import pack
from ..training.progress import Rows, Status, Watcher
from .jobs import Job
from .processes import start


def unsent(error: Exception) -> str:
    """Why a job never reached a worker, or never came back."""
    if isinstance(error, UsageError):
        return str(error)
    return f"it could not be handed to a worker ({type(error).__name__}: {error})"


class Worker:
    """A process that starts with its first errand, and again after `close`. Importing torch takes seconds, so
    one process serves many errands."""

    def __init__(self, threads: int = 1, stopping: threading.Event | None = None) -> None:
        self._threads, self._stopping = threads, stopping or threading.Event()
        self._process: subprocess.Popen | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.run(lambda _: function(*arguments), lambda _: None)

    def run(self, errand: Callable[[Watcher], Any], watch: Watcher) -> Any:
        """The errand's result, by way of JSON. If it fails, this raises a `UsageError`."""
        parcel = pickle.dumps(pack(errand))
        process = self._process = self._process or start(self._threads)
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError):  # if it has died, its exit code says so below
            process.stdin.write(parcel)
            process.stdin.flush()
        for line in process.stdout:  # it sends a pulse several times a second, and stops once nobody reads it
            message = json.loads(line) if line.startswith(b"{") else {}  # Python's start-up may print too
            if "result" in message:
                return message["result"]
            if "failure" in message or self._stopping.is_set():
                raise UsageError(message.get("failure", "it was stopped"))
            if "status" in message:
                watch(Status(*message["status"]))
        raise UsageError(
            f"its process ended early, with code {process.wait()}; run the command again to resume it"
        )

    def close(self) -> None:
        """It returns once the process has saved its work and ended."""
        if self._process:
            with contextlib.suppress(OSError), self._process:
                self._process = None


def run_locally(
    jobs: Sequence[Job],
    places: Sequence[str],
    rows: Rows,
    forecast: Callable[[Worker, str, int], Sequence[int]] | None = None,
) -> list[str | None]:
    """Why each job failed, or None. If this is interrupted, the workers save and end first. Before its jobs,
    one worker is lent to `forecast`, with its place and the number of workers. That gives the order for the
    jobs that are still waiting."""
    waiting, taking = list(range(len(jobs))), threading.Lock()
    stopping, threads = threading.Event(), max(job.config.train.threads for job in jobs)
    workers = [(Worker(threads, stopping), place) for place in places[: len(jobs)]]
    failures: list[str | None] = [None] * len(jobs)

    def serve(worker: Worker, place: str, sharing: int) -> None:
        with contextlib.closing(worker):
            if forecast and worker is workers[0][0]:
                order = forecast(worker, place, len(workers))
                with taking:
                    waiting.sort(key=order.index)
            while not stopping.is_set():
                with taking:
                    if not waiting:
                        return
                    job = jobs[row := waiting.pop(0)]
                try:
                    errand = partial(job.carry_out, place, sharing=sharing)
                    failures[row] = worker.run(errand, partial(rows.update, row))
                except Exception as error:  # pickling runs the user's code; the system may refuse a process
                    failures[row] = unsent(error)
                if failures[row] or job.leaves_state:
                    worker.close()
                rows.end(row, "done" if not failures[row] else "stopped" if stopping.is_set() else "failed")

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            admitted = list(pool.map(_admitted, *zip(*workers, strict=True)))
            # If there is none, each job says why it fails.
            workers = [one for one, fine in zip(workers, admitted, strict=True) if fine] or workers[:1]
            sharing = [sum(place == other != "cpu" for _, other in workers) or 1 for _, place in workers]
            list(pool.map(serve, *zip(*workers, strict=True), sharing))
        finally:
            stopping.set()
            pool.shutdown()
            for worker, _ in workers:
                worker.close()
    return failures


def _admitted(worker: Worker, place: str) -> bool:
    """A GPU in exclusive mode admits only the first process that asks."""
    with contextlib.suppress(UsageError, OSError):
        if place == "cpu" or worker.call(opens, torch.device(place)):
            return True
    worker.close()
    return False
