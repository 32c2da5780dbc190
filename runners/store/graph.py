"""The ONNX graph that a run was timed with. It stays in the run folder, so that `export` need not trace the
agent again. It is only a saving of time: a graph that is missing, damaged or out of date is passed over."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from ...agents.base import Agent
from ...envs.usage.errors import UsageError
from .folder import GRAPH, RunFolder, checksum

_PACKAGES = "attention", "envs", "agents", "runners"


def keep_graph(folder: RunFolder, agent: Agent, graph: bytes) -> None:
    content = torch.frombuffer(bytearray(graph), dtype=torch.uint8)
    folder.write_tensors(GRAPH, {"graph": content}, _origin(agent))


def kept_graph(folder: RunFolder, agent: Agent) -> bytes | None:
    """The folder's graph, if it was traced from just this agent, by this very code."""
    with suppress(UsageError, KeyError):
        tensors, origin = folder.tensors(GRAPH)
        if origin == _origin(agent):
            return tensors["graph"].numpy().tobytes()
    return None


def _origin(agent: Agent) -> str:
    weights = checksum({name: value.cpu() for name, value in agent.state_dict().items()})
    answering = agent.spec, agent.settings, agent.calibration, agent.recall_threshold
    return hashlib.sha256(repr((weights, answering, _our_code())).encode()).hexdigest()


@cache
def _our_code() -> str:
    home = Path(__file__).parents[2]
    files = sorted(file for package in _PACKAGES for file in (home / package).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
