"""Runs jobs as Ray tasks. No disk is shared: code and the user's images go out, run folders come back."""

import contextlib
import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ...envs.storage import cached, data_folder
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..plugins import pack
from ..store.folder import CHECKPOINT, LOCK, METRICS, RunFolder, write_whole
from ..training.progress import Rows
from .jobs import Job
from .pool import unsent
from .sharing import room, runs_per_gpu

Files = dict[str, bytes]
_RETRIES = 3


def _files_of(folder: Path) -> Files:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != LOCK)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _put_files(files: Files, folder: Path) -> None:
    for name in sorted(files, key=lambda name: name == METRICS):  # last, as it marks the run finished
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise UsageError(f"a worker sent {name}, which lies outside its run folder")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_whole(folder / name, files[name])


def _receive(parcel: bytes, data: Files | None) -> Job:
    job: Job = pickle.loads(parcel)
    job.code.install()
    if data and job.task.cache:
        cached(job.task.cache, lambda folder: _put_files(data, folder))
    return job


def _room(parcel: bytes, data: Files | None) -> int:
    return room([_receive(parcel, data)], [torch.device("cuda", 0)])


def _work(
    parcel: bytes, row: int, so_far: Files, data: Files | None, device: str, sharing: int, news: Any
) -> tuple[Files, str | None]:
    job = _receive(parcel, data)
    with tempfile.TemporaryDirectory() as scratch:
        _put_files(so_far, Path(scratch))
        failure = job._replace(path=Path(scratch)).carry_out(
            device, lambda status: news.put_nowait_batch([(row, status)]), sharing
        )
        return _files_of(Path(scratch)), failure


def run_on_ray(
    jobs: Sequence[Job], address: str, device: str, limit: int | None, rows: Rows
) -> list[str | None]:
    """Why each job failed, or None. A job whose worker is lost starts again on another."""
    try:
        import ray
        from ray.exceptions import RayError
        from ray.util.queue import Queue
    except ImportError:
        raise UsageError('--ray needs the ray extra: pip install ".[ray]" in the checkout') from None
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(address, logging_level="ERROR", log_to_driver=False))  # type: ignore
            except (ConnectionError, ValueError, RuntimeError, RayError) as error:
                raise _not_joined(address, error) from None
        gpus = 0 if device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        if device.startswith("cuda") and not gpus:
            raise UsageError("the Ray cluster has no GPU: use --device cpu")
        news = Queue(actor_options={"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1})
        caches = {job.task.cache for job in jobs} - {""}
        data = {name: ray.put(_files_of(data_folder() / "cache" / name)) for name in caches}

        def fitting() -> int:
            probe: Any = ray.remote(num_gpus=1, max_calls=1)(_room)
            with contextlib.suppress(Exception):  # the job itself will say why it fails
                variants = {job.config.identity: job for job in jobs}.values()
                asked = [probe.remote(pack(job), data.get(job.task.cache)) for job in variants]
                return min(ray.get(asked))
            return 1

        sharing = runs_per_gpu(jobs, gpus, limit, fitting) if gpus else 1
        # Rounded down to Ray's unit, so that the shares of one GPU add up to no more than it.
        share = 10_000 // sharing / 10_000 if gpus else 0
        notice(f"Training on the Ray cluster's {'GPUs' if gpus else 'CPUs'}.")
        work: Any = ray.remote(num_gpus=share, max_retries=_RETRIES, max_calls=1)(_work)
        waiting, running = list(enumerate(jobs)), {}
        failures: list[str | None] = [None] * len(jobs)
        while waiting or running:
            while waiting and len(running) < (limit or len(jobs)):
                row, job = waiting.pop(0)
                try:
                    parcel = (pack(job), row, _files_of(job.path), data.get(job.task.cache))
                    sized = work.options(num_cpus=job.config.train.threads)
                    running[sized.remote(*parcel, "cuda" if gpus else "cpu", sharing, news)] = row
                except Exception as error:  # pickling runs the user's code
                    failures[row] = unsent(error)
                    rows.end(row, "failed")
            done, _ = ray.wait(list(running), timeout=0.5)
            for row, status in news.get_nowait_batch(news.size()):
                rows.update(row, status)
            for reference in done:
                row = running.pop(reference)
                try:
                    failure = _bring_back(jobs[row].path, *ray.get(reference))
                except (RayError, UsageError) as error:
                    failure = str(error)
                failures[row] = failure
                rows.end(row, "failed" if failure else "done")
        return failures


def _not_joined(address: str, error: Exception) -> UsageError:
    cause = " ".join(str(error).split())
    cure = "\nInstall the cluster's versions of Ray and Python here." * ("mismatch" in cause.lower())
    return UsageError(f"cannot join a Ray cluster at {address}: {cause}{cure}")


def _bring_back(path: Path, files: Files, failure: str | None) -> str | None:
    folder = RunFolder(path)
    with folder.locked():
        if not folder.finished:
            _put_files(files, path)
            if folder.finished:
                (path / CHECKPOINT).unlink(missing_ok=True)
    return failure
