"""`compare`: many runs on equal terms, and their report."""

import contextlib
import heapq
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ...envs.task import FrozenScenes
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..machine import announce, threads
from ..reporting.study import Study, report
from ..run import Run
from ..scoring import cost
from ..store.folder import METRICS, RunFolder
from ..training.features import featured
from ..training.progress import Rows
from . import DEFAULT_AGENTS
from .cluster import run_on_ray
from .jobs import Job
from .planning import Agents, Tasks, plan
from .pool import run_locally
from .sharing import devices_of, slots, trial_stepper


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
    here = devices_of("cpu" if ray else device, devices, jobs)  # refuses a wrong device before any work
    folder, planned = plan(
        tasks, agents, seeds=seeds, steps=steps, minutes=minutes, out=out, preset=preset, settings=settings
    )
    pending = [job for job in planned if not RunFolder(job.path).finished]
    if skipped := len(planned) - len(pending):
        notice(f"{skipped} of {len(planned)} runs are finished already.")
    failures = {}
    try:
        if pending:
            places = [] if ray else _prepare(pending, here, jobs)
            with Rows([job.title for job in pending]) as rows:
                if ray:
                    outcomes = run_on_ray(pending, ray, device, jobs, rows)
                else:
                    outcomes = run_locally(pending, places, rows)
            failures = {job.title: outcome for job, outcome in zip(pending, outcomes, strict=True) if outcome}
        failures |= _time(planned, "auto" if ray else str(here[0]))
    except KeyboardInterrupt:
        notice("Stopped. The same command goes on from here.")
        raise
    for title, failure in failures.items():
        notice(f"{title} failed: {failure}")
    if len(failures) == len(planned):
        raise UsageError("every run failed")
    return report(folder, failures)


def _prepare(jobs: Sequence[Job], devices: Sequence[torch.device], limit: int | None) -> list[str]:
    """Fills the caches and fetches the backbones here, with their progress in view, before the workers
    would queue for them. Returns each worker's device."""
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


def _time(jobs: Sequence[Job], device: str) -> dict[str, str]:
    """Latency is measured last, and here: on one machine, with no training running. The seeds of a row
    share one exported graph's time. Returns why any run could not be timed."""
    records, failures = [], {}
    for job in jobs:
        with contextlib.suppress(UsageError):  # it failed, or the report will name it as damaged
            records.append((job, RunFolder(job.path).record()))
    exported = {
        job.config.identity: record.test.get("onnx_ms")
        for job, record in records
        if record.test["latency_ms"] is not None
    }
    for job, record in records:
        if record.test["latency_ms"] is not None:
            continue
        try:
            agent = Run(job.path, device).agent
            scenes = cost.timed_scenes(FrozenScenes(job.task, "test", job.config.train.test_scenes))
            if job.config.identity not in exported:
                notice(f"Timing {job.title}...")
                exported[job.config.identity] = cost.onnx_ms(agent, scenes.images)
            times = {"latency_ms": cost.latency_ms(agent, scenes), "onnx_ms": exported[job.config.identity]}
            record.test.update(times)
            RunFolder(job.path).write(METRICS, record)
        except Exception as error:  # it runs the user's code
            failures[job.title] = f"it could not be timed: {error}"
    return failures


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
    places = slots(devices_of(device, devices, jobs), jobs, planned)
    variants = {job.config.identity: job for job in planned if not RunFolder(job.path).finished}
    seconds = {recipe: _seconds(job, torch.device(places[0])) for recipe, job in variants.items()}
    runs = [
        (job.title, 0.0 if RunFolder(job.path).finished else seconds[job.config.identity]) for job in planned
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
        stepper = trial_stepper(job, device)
        float(stepper(0.5)["loss"])
        start = time.perf_counter()
        for _ in range(3):
            float(stepper(0.5)["loss"])
    return config.steps * (time.perf_counter() - start) / 3
