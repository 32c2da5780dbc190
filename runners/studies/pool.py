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

import cloudpickle
import torch

from ...envs.usage.errors import UsageError
from ..machine import choose_device
from ..training.loop import Status
from ..training.progress import Rows
from .jobs import Job


def slots(device: str, devices: Sequence[str] | None, jobs: int | None, threads: int) -> list[str]:
    """The device of each worker: one per GPU, or as many as the cores hold."""
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be at least 1")
    chosen = [choose_device(f"cuda:{name}" if name.isdigit() else name) for name in devices or [device]]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    places = []
    for one in chosen:
        if one.type == "cpu":
            places += ["cpu"] * max(1, cores // threads)
        else:
            places += (
                [str(one)]
                if one.index is not None
                else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
            )
    return places[:jobs]


def run_locally(jobs: Sequence[Job], places: Sequence[str], rows: Rows) -> list[str | None]:
    """Why each job failed, or None. If this is interrupted, the workers save and end first."""
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for place in places:
        free.put(place)
    workers: list[subprocess.Popen] = []
    stopping = threading.Event()

    def run(row: int) -> str | None:
        job, place = jobs[row], free.get()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "OMP_NUM_THREADS": str(job.config.train.threads),
        }
        command = [sys.executable, "-m", f"{__package__}.worker"]
        try:
            parcel = cloudpickle.dumps((job, place))
            with subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            ) as worker:
                workers.append(worker)
                failure = _follow(worker, parcel, row, rows)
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
            for worker in workers:
                with contextlib.suppress(OSError):
                    worker.stdin.close()  # type: ignore


def _follow(worker: subprocess.Popen, parcel: bytes, row: int, rows: Rows) -> str | None:
    assert worker.stdin and worker.stdout
    with contextlib.suppress(OSError, ValueError):  # if it has died, its exit code says so below
        worker.stdin.write(parcel)
        worker.stdin.flush()
    for message in map(json.loads, worker.stdout):
        if "failure" in message:
            return message["failure"]
        rows.update(row, Status(*message["status"]))
    return f"its process ended early, with code {worker.wait()}; run the command again to resume it"
