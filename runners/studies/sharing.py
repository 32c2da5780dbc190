"""How many runs train at once, and on which devices."""

import contextlib
import gc
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest

import torch

from ...envs.stream import SceneStream
from ...envs.task import FrozenScenes
from ...envs.usage.errors import UsageError
from ..machine import choose_device, cores, working_gpus
from ..training.features import with_features
from ..training.step import Stepper
from .jobs import Job

_MOST_PER_GPU = 4
_CONTEXT = 1 << 30  # bytes allowed for a process's own hold on a GPU
_HEADROOM = 1.5


def devices_of(device: str, devices: Sequence[str] | None, limit: int | None) -> list[torch.device]:
    """`auto` and `cuda` stand for every GPU that works."""
    if limit is not None and limit < 1:
        raise UsageError("--jobs must be at least 1")
    found = []
    for name in devices or [device]:
        one = choose_device(f"cuda:{name}" if name.isdigit() else name)
        found += working_gpus() if one.type == "cuda" and name.isalpha() else [one]
    return list(dict.fromkeys(found))


def slots(devices: Sequence[torch.device], limit: int | None, jobs: Sequence[Job]) -> list[str]:
    """The device of each worker. Every GPU gets one before any gets two."""
    workers = max(1, cores() // max(job.config.train.threads for job in jobs))
    gpus = [one for one in devices if one.type == "cuda"]
    each = 0
    if gpus:
        if limit and not all(job.config.steps for job in jobs):
            limit = min(limit, max(workers, len(gpus)))  # a timed run has cores of its own
        each = runs_per_gpu(jobs, len(gpus), limit, lambda: min(workers // len(gpus), room(jobs, gpus)))
    places = [[str(one)] * (each if one in gpus else workers) for one in devices]
    return list(filter(None, chain(*zip_longest(*places))))[:limit]


def runs_per_gpu(jobs: Sequence[Job], gpus: int, limit: int | None, fitting: Callable[[], int]) -> int:
    """`limit` is `--jobs`. Without it, `fitting` is asked how many a GPU has room for. Small steps are bound
    by the launching of kernels, so a GPU serves several runs at once."""
    if len(jobs) <= gpus:
        return 1
    most = -(-limit // gpus) if limit else max(1, min(_MOST_PER_GPU, fitting()))
    if all(job.config.steps for job in jobs):
        return most
    # Minutes are equal only if every run has as many beside it, to the end of the study.
    most = max(1, limit // gpus) if limit else most
    return max(each for each in range(1, most + 1) if each == 1 or len(jobs) % (each * gpus) == 0)


def room(jobs: Sequence[Job], gpus: Sequence[torch.device]) -> int:
    """How many of the hungriest job fit in the fullest GPU's free memory."""
    peak = max(_peak_bytes(job, gpus[0]) for job in {job.config.identity: job for job in jobs}.values())
    return int(min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus) / (_HEADROOM * peak + _CONTEXT))


def _peak_bytes(job: Job, gpu: torch.device) -> int:
    torch.cuda.reset_peak_memory_stats(gpu)
    with contextlib.suppress(Exception), torch.random.fork_rng([gpu]):  # its worker will say why it fails
        _rehearse(job, gpu)
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.max_memory_reserved(gpu)


def _rehearse(job: Job, gpu: torch.device) -> None:
    stepper = trial_stepper(job, gpu)
    stepper(0.5)
    stepper.agent.trace(next(iter(FrozenScenes(job.task, "val"))))


def trial_stepper(job: Job, device: torch.device) -> Stepper:
    """For a few steps of the job that nothing is kept of."""
    eager = job.config.train.model_copy(update={"compile": False, "capture": False})
    agent = job.config.build_agent().to(device)
    task, _ = with_features(job.task, agent, device, blank=True)
    return Stepper(agent, SceneStream(task, 0, device), eager)
