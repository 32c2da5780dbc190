"""`compare`: many runs on equal terms, and their report."""

import heapq
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ...envs.task import SceneStream
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..machine import threads
from ..reporting.study import Study, report
from ..run import Run
from ..scoring.cost import latency_ms
from ..store.folder import METRICS, RunFolder
from ..store.replay import load_replay
from ..training.progress import Rows
from ..training.step import Stepper
from .cluster import run_on_ray
from .jobs import Job
from .planning import Agents, Tasks, plan
from .pool import run_locally, slots

DEFAULT_AGENTS = "soft,ram,cram"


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
    here = slots("cpu" if ray else device, devices, jobs, 1)[0]  # refuses a wrong device before any work
    folder, planned = plan(
        tasks, agents, seeds=seeds, steps=steps, minutes=minutes, out=out, preset=preset, settings=settings
    )
    pending = [job for job in planned if not RunFolder(job.path).finished]
    if skipped := len(planned) - len(pending):
        notice(f"{skipped} of {len(planned)} runs are finished already.")
    failures = {}
    if pending:
        try:
            if not ray:
                _fill_caches(pending)
            with Rows([job.title for job in pending]) as rows:
                if ray:
                    outcomes = run_on_ray(pending, ray, device, jobs, rows)
                else:
                    places = slots(device, devices, jobs, max(job.config.train.threads for job in pending))
                    outcomes = run_locally(pending, places, rows)
        except KeyboardInterrupt:
            notice("Stopped. The same command goes on from here.")
            raise
        failures = {job.title: outcome for job, outcome in zip(pending, outcomes, strict=True) if outcome}
    for title, failure in failures.items():
        notice(f"{title} failed: {failure}")
    if len(failures) == len(planned):
        raise UsageError("every run failed")
    for job in planned:
        _time(job, "auto" if ray else here)
    return report(folder, failures)


def _fill_caches(jobs: Sequence[Job]) -> None:
    """Fills the caches here, with their progress in view, before the workers would queue for them."""
    for task in {id(job.task): job.task for job in jobs}.values():
        for split in ("val", "test"):
            task.load(split)


def _time(job: Job, device: str) -> None:
    """Latency is measured last, and here: on one machine, with no training running."""
    folder = RunFolder(job.path)
    if folder.finished and (record := folder.record()).test["latency_ms"] is None:
        agent = Run(job.path, device).agent
        record.test["latency_ms"] = latency_ms(agent, load_replay(folder, job.config.spec).scenes)
        folder.write(METRICS, record)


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
    """What `compare` would train. With `steps`, it times a few steps of each variant."""
    _, planned = plan(
        tasks, agents, seeds=seeds, steps=steps, minutes=minutes, out=out, preset=preset, settings=settings
    )
    places = slots(device, devices, jobs, max(job.config.train.threads for job in planned))
    variants = {job.config.recipe: job for job in planned if not RunFolder(job.path).finished}
    seconds = {recipe: _seconds(job, torch.device(places[0])) for recipe, job in variants.items()}
    runs = [
        (job.title, 0.0 if RunFolder(job.path).finished else seconds[job.config.recipe]) for job in planned
    ]
    workers = [0.0] * len(places)
    for _, length in runs:
        heapq.heapreplace(workers, workers[0] + length)
    return DryRun(runs, max(workers))


def _seconds(job: Job, device: torch.device) -> float:
    config = job.config
    if not config.steps:
        return 60 * (config.minutes or 0)
    with threads(config.train.threads), torch.random.fork_rng(devices=[]):
        eager = config.train.model_copy(update={"compile": False, "capture": False})
        stepper = Stepper(config.build_agent().to(device), SceneStream(job.task, 0, device), eager)
        float(stepper(0.5)["loss"])
        start = time.perf_counter()
        for _ in range(3):
            float(stepper(0.5)["loss"])
    return config.steps * (time.perf_counter() - start) / 3
