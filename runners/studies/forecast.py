"""How long a study's training will take, and in what order it ends soonest."""

import heapq
import timeit
from collections.abc import Sequence

import torch

from ...agents.checks import random_scenes
from ...attention import Photos
from ...envs.registry import TASKS
from ...envs.scenes import Scenes, SplitName, TaskSpec
from ...envs.task import Task
from ..machine import keep_freed_memory, threads
from ..training.readiness import check_size
from .jobs import Job
from .sharing import trial_stepper

_TIMED_STEPS, _NOISE_SCENES = 3, 8


class _Noise(Task):
    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    def load(self, split: SplitName) -> Scenes:
        scenes = random_scenes(self.spec, _NOISE_SCENES)
        return scenes._replace(images=Photos.of(scenes.images)) if self.spec.native else scenes


def without_data(job: Job) -> Job:
    """The job on noise, if its task would have to download or cache its scenes."""
    return job._replace(task=_Noise(job.task.spec)) if TASKS.built_in(job.task.name) else job


def lengths(jobs: Sequence[Job], device: str) -> list[float]:
    """Each job's seconds of training. Where the budget is in steps, a few of each variant are timed."""
    variants = {job.config.identity: job for job in jobs}
    seconds = {identity: _seconds(job, torch.device(device)) for identity, job in variants.items()}
    return [seconds[job.config.identity] for job in jobs]


def _seconds(job: Job, device: torch.device) -> float:
    config = job.config
    if not config.steps:
        return 60 * (config.minutes or 0)
    job.code.install()
    keep_freed_memory()  # as in training
    with threads(config.train.threads), torch.random.fork_rng(devices=[]):
        check_size(config, job.task, device)
        stepper = trial_stepper(job, device)
        # The first steps also load kernels and claim memory, so the quickest stands for the rest.
        seconds = timeit.repeat(lambda: float(stepper(0.5)["loss"]), number=1, repeat=_TIMED_STEPS)
    return config.steps * min(seconds)


def in_turn(jobs: Sequence[Job], seconds: Sequence[float]) -> list[int]:
    """The jobs' numbers, seed by seed, so that a study that is stopped has whole tables. Within a seed the
    longest go first, so that no worker is left with a long one at the end."""
    return sorted(range(len(jobs)), key=lambda number: (jobs[number].config.seed, -seconds[number]))


def span(jobs: Sequence[Job], seconds: Sequence[float], workers: int) -> float:
    """The time until so many workers have done them all, each taking the next as it comes free."""
    ends = [0.0] * workers
    for number in in_turn(jobs, seconds):
        heapq.heapreplace(ends, ends[0] + seconds[number])
    return max(ends)
