"""What one image costs an agent at inference."""

import copy
import statistics
import time

import numpy as np
import scipy
import torch
from torch import Tensor

from ...agents.base import Agent
from ...attention import pixels
from ...envs.scenes import Scenes
from ...envs.task import FrozenScenes, batch_size
from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..machine import threads
from ..store.folder import RunFolder
from ..store.graph import keep_graph, kept_graph
from .metrics import Metrics, Scoreboard
from .sessions import as_input, open_session

TIMED_SCENES = 32
_TIMED_SECONDS, _FEW_KINDS = 0.1, 6


def flops(agent: Agent, scene: Scenes) -> float:
    """Of a batch of one, on the CPU. The counter cannot see inside cuDNN's or mkldnn's recurrent layers, nor
    the sensor's sums."""
    from torch.utils.flop_counter import FlopCounterMode  # it imports torch's compiler

    frozen = copy.deepcopy(agent).cpu().requires_grad_(False)  # the counter trips on views of live parameters
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),  # type: ignore
        FlopCounterMode(display=False) as counter,
    ):  # type: ignore
        trace = frozen.trace(scene)
    return counter.get_total_flops() + agent.sensor_flops(trace)


def mean_flops(agent: Agent, scenes: FrozenScenes, board: Scoreboard) -> float:
    """Over all scored scenes. Those that read as many values and gave as many answers cost alike, so one of
    each kind is counted. Among many kinds, as lines of text make, the cost is taken to be linear in each of
    the two numbers. Four scenes or fewer then give it."""
    work = torch.stack([c for name in ("values_read", "answers") if (c := board.column(name)) is not None], 1)
    amounts, kinds, counts = work.unique(dim=0, return_inverse=True, return_counts=True)
    terms = np.eye(len(counts))
    if len(counts) > _FEW_KINDS:
        values, answers = (amounts / amounts.amax(0).clamp(min=1)).numpy().T
        terms = np.stack([np.ones_like(values), values, answers, values * answers])
    spanning = scipy.linalg.qr(terms, mode="r", pivoting=True)[-1][: np.linalg.matrix_rank(terms)]
    shares = np.linalg.lstsq(terms[:, spanning], terms @ counts.numpy() / len(kinds), rcond=None)[0]
    return float(shares @ [flops(agent, scenes.take((kinds == kind).nonzero()[0])) for kind in spanning])


def latency_ms(agent: Agent, scenes: Scenes) -> float:
    """Batch of one, one thread, sensor set-up included: the mean over scenes of the median of three."""

    def once(scene: Scenes) -> float:
        start = time.perf_counter()
        agent.trace(scene).symbols.cpu()  # the copy waits for a GPU
        return time.perf_counter() - start

    singles = [scenes.take(slice(row, row + 1)) for row in range(min(len(scenes.labels), TIMED_SCENES))]
    with threads(1):
        once(singles[0])
        return 1000 * statistics.fmean(statistics.median(once(scene) for _ in range(3)) for scene in singles)


def graph_of(agent: Agent, images: Tensor, folder: RunFolder | None = None) -> bytes:
    """A run's `folder` keeps it, so that it is traced once."""
    if folder and (graph := kept_graph(folder, agent)):
        return graph
    from .export import checked_model  # its libraries take seconds to import

    graph = checked_model(agent, images).SerializeToString()
    if folder:
        keep_graph(folder, agent, graph)
    return graph


def onnx_ms(agent: Agent, images: Tensor, folder: RunFolder | None = None) -> float | None:
    """The exported graph in ONNX Runtime, on a batch of one and one thread: the mean over images of each
    one's median time. It is None for an agent that cannot be exported."""
    if agent.given_boxes:
        return None
    try:
        session = open_session(graph_of(agent, images, folder))
    except UsageError as error:
        notice(f"No onnx_ms, as {str(error).splitlines()[0]}")
        return None

    def once(given: dict[str, object]) -> float:
        start = time.perf_counter()
        session.run(None, given)
        return time.perf_counter() - start

    inputs, rounds = list(map(as_input, images.split(1))), []
    deadline = time.perf_counter() + _TIMED_SECONDS
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append(list(map(once, inputs)))
    return 1000 * statistics.fmean(map(statistics.median, zip(*rounds, strict=True)))


def timed_scenes(scenes: FrozenScenes) -> Scenes:
    """Fewer of them as images grow. Photos come decoded, with none of the sensor's set-up done."""
    some = scenes.take(slice(min(TIMED_SCENES, batch_size(scenes.task.spec))))
    return some._replace(images=pixels(some.images))


def parameters(agent: Agent) -> int:
    """A sub-module named `teacher` serves in training only, and is left out."""
    named = agent.named_parameters(remove_duplicate=False)  # a reader that it shares still counts
    return sum(weights.numel() for weights in {w for name, w in named if "teacher" not in name.split(".")})


def costs(
    agent: Agent, scenes: FrozenScenes, board: Scoreboard, timed: bool, folder: RunFolder | None = None
) -> Metrics:
    some = timed_scenes(scenes)
    return {
        "flops": mean_flops(agent, scenes, board),
        "parameters": parameters(agent),
        "latency_ms": latency_ms(agent, some) if timed else None,
        "onnx_ms": onnx_ms(agent, some.images, folder) if timed else None,
    }
