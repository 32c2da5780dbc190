"""`compare`: many runs on equal terms, and their report."""

import contextlib
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..machine import announce
from ..reporting.study import Study, report
from ..store.folder import RunFolder
from ..training.features import featured
from ..training.progress import Rows
from . import DEFAULT_AGENTS
from .cluster import run_on_ray
from .forecast import in_turn, lengths, span, without_data
from .jobs import Job
from .planning import Agents, Tasks, plan
from .pool import Worker, run_locally
from .sharing import devices_of, slots
from .timing import time_runs, with_tracing


def compare(
    tasks: Tasks = "captcha",
    agents: Agents = DEFAULT_AGENTS,
    *,
    seeds: int = 1,
    steps: int | None = None,
    minutes: float | None = None,
    out: str | os.PathLike[str] | None = None,
    preset: str = "small",
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    devices: Sequence[str] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
) -> Study:
    """Trains every agent on every task for each seed, and reports on all the runs in `out`.

    Finished runs are skipped, and unfinished ones resumed. A run that fails is named in the study's
    `failures`, and does not stop the rest.
    """
    on_gpu = not ray and torch.cuda.device_count() > 0 and list(devices or [device]) != ["cpu"]
    with _aside(on_gpu) as call:  # a wrong device is refused before any work
        here = call(_usable, "cpu" if ray else device, devices, jobs)
        folder, planned = plan(
            tasks,
            agents,
            seeds=seeds,
            steps=steps,
            minutes=minutes,
            out=out,
            preset=preset,
            settings=settings,
        )
        planned = with_tracing(planned)
        pending = [job for job in planned if not RunFolder(job.path).finished]
        if skipped := len(planned) - len(pending):
            notice(f"{skipped} of {len(planned)} runs are finished already.")
        places = call(_prepare, pending, here, jobs) if pending and not ray else []
    failures = {}
    try:
        if pending:
            with Rows([job.title for job in pending]) as rows:
                if ray:
                    outcomes = run_on_ray(pending, ray, device, jobs, rows)
                else:
                    outcomes = run_locally(pending, places, rows, partial(_forecast, pending))
            failures = {job.title: outcome for job, outcome in zip(pending, outcomes, strict=True) if outcome}
        with _aside(on_gpu) as call:
            failures |= call(time_runs, planned, "auto" if ray else here[0])
    except KeyboardInterrupt:
        notice("Stopped. The same command goes on from here.")
        raise
    for title, failure in failures.items():
        notice(f"{title} failed: {failure}")
    if len(failures) == len(planned):
        raise UsageError("every run failed")
    return report(folder, failures)


@contextlib.contextmanager
def _aside(on_gpu: bool) -> Iterator[Callable[..., Any]]:
    """Gives a way to call functions that may use a GPU, in a process that then ends. This one would hold the
    GPU for as long as it lives, and one in exclusive mode would admit no worker."""
    with contextlib.closing(Worker()) as worker:
        yield worker.call if on_gpu else operator.call


def _usable(device: str, devices: Sequence[str] | None, limit: int | None) -> list[str]:
    return list(map(str, devices_of(device, devices, limit)))


def _prepare(jobs: Sequence[Job], names: Sequence[str], limit: int | None) -> list[str]:
    """Fills the caches and fetches the backbones here, with their progress in view, before the workers
    would queue for them. Returns each worker's device."""
    devices = list(map(torch.device, names))
    for job in jobs:
        job.code.install()
    for task in {id(job.task): job.task for job in jobs}.values():
        for split in ("val", "test"):
            task.load(split)
    for backbone, job in {job.config.agent_settings.get("backbone"): job for job in jobs}.items():
        if backbone:
            with torch.random.fork_rng(devices=[]):
                job.config.build_agent().initialise()
    for job in {job.config.identity: job for job in jobs}.values():
        featured(job.config, job.task, devices[0])
    announce(devices)
    return slots(devices, limit, jobs)


def _forecast(jobs: Sequence[Job], worker: Worker, place: str, workers: int) -> Sequence[int]:
    """Says how long the jobs will take, and gives the order in which to take them."""
    try:
        seconds = worker.call(lengths, jobs, place) if jobs[0].config.steps else lengths(jobs, place)
    except (UsageError, OSError):  # the job itself will say why it fails
        worker.close()
        return range(len(jobs))
    notice(
        f"Expect about {span(jobs, seconds, workers) / 60:.1f} min of training, {workers} at a time, "
        "and scoring on top."
    )
    if any(job.leaves_state for job in jobs):
        worker.close()
    return in_turn(jobs, seconds)


class DryRun(NamedTuple):
    runs: list[tuple[str, float]]
    """Each run's title and seconds of training; 0 if it is finished."""
    seconds: float
    """For all of them on this machine's workers, scoring aside."""


def dry_run(
    tasks: Tasks = "captcha",
    agents: Agents = DEFAULT_AGENTS,
    *,
    seeds: int = 1,
    steps: int | None = None,
    minutes: float | None = None,
    out: str | os.PathLike[str] | None = None,
    preset: str = "small",
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    devices: Sequence[str] | None = None,
    jobs: int | None = None,
) -> DryRun:
    """What `compare` would train. With `steps`, it times a few steps of each variant. A built-in task's
    data is neither fetched nor cached."""
    budget = {"seeds": seeds, "steps": steps, "minutes": minutes}
    _, planned = plan(tasks, agents, **budget, out=out, preset=preset, settings=settings, dry=True)
    pending = [without_data(job) for job in planned if not RunFolder(job.path).finished]
    places = slots(devices_of(device, devices, jobs), jobs, pending or planned[:1])
    seconds = dict(zip((job.path for job in pending), lengths(pending, places[0]), strict=True))
    runs = [(job.title, seconds.get(job.path, 0.0)) for job in planned]
    return DryRun(runs, span(pending, list(seconds.values()), len(places)))
