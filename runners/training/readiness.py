"""What is checked before a run gets a folder, so that no training is lost to it."""

import os
from pathlib import Path

import torch
from torch import Tensor

from ...agents.base import Agent
from ...envs.registry import TASKS
from ...envs.stream import SceneStream
from ...envs.task import Task
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..store.config import RunConfig

_SPLITS = {"train": "training", "val": "validation", "test": "test"}
_ORDINARY_BATCH = 512


def introduce(task: Task) -> str:
    """Tells the user what was understood of the data, refuses an empty split, and returns the fingerprint."""
    for line in task.describe():
        notice(line)
    for split, word in _SPLITS.items() if not TASKS.built_in(task.name) else ():
        if not len(task.load(split).labels):  # type: ignore
            raise UsageError(f"{task.name} has no {word} scenes: `load({split!r})` must give at least one")
    return task.fingerprint()


def check_size(config: RunConfig, task: Task, device: torch.device) -> None:
    """Refuses a network past the limit, and a batch that this machine cannot hold. The system would grant
    that memory piece by piece, and then kill the process without a word."""
    with torch.random.fork_rng(devices=[]), config.within_memory():
        agent, batch = config.build_agent(), config.train.batch_size
        if device.type == "cpu" and batch > _ORDINARY_BATCH and (memory := _memory()):
            stream = SceneStream(task, 0)
            each = (_kept_bytes(agent, stream, 8) - _kept_bytes(agent, stream, 4)) / 4
            if each * batch > memory:
                raise UsageError(
                    f"a step of {config.agent} on {batch:,} scenes needs over {each * batch / 2**30:,.0f} GB "
                    f"of memory, and this machine has {memory / 2**30:,.0f}.\n"
                    f"Lower train.batch_size={batch} to below {int(memory / each):,}."
                )


def _kept_bytes(agent: Agent, stream: SceneStream, count: int) -> int:
    """What the first update on `count` scenes keeps for its backward pass."""
    kept, totals = {}, []

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    optimiser = torch.optim.SGD(agent.train().parameters(), 0)
    optimiser.register_step_pre_hook(lambda *_: totals.append(sum(kept.values())))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        agent.update(agent.receive(stream.next(count)), optimiser)
    return totals[0] if totals else 0


def _memory() -> int | None:
    """This machine's, or its container's. Windows refuses what it cannot give, and needs no such check."""
    if not hasattr(os, "sysconf"):
        return None
    memory, cap = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), Path("/sys/fs/cgroup/memory.max")
    text = cap.read_text().strip() if cap.exists() else ""
    return min(memory, int(text)) if text.isdigit() else memory
