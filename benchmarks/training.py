"""Training images per second of RAM, against the loop baseline and the floor."""

import shutil
from collections.abc import Callable
from typing import Any

import torch
from blots import Blots
from loop_baseline import LoopRam, loop_step
from pages import table
from timing import alternate, ratio, spread
from torch.utils._python_dispatch import TorchDispatchMode

from glimpsegym.agents.ram import Ram
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper

BATCH = 128
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


class Products(TorchDispatchMode):
    """Records a step's matrix products with their operands. Calling it runs those alone: the floor."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, list]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in _PRODUCTS:
            self.calls.append((func, [a.detach() if isinstance(a, torch.Tensor) else a for a in args]))
        return func(*args, **(kwargs or {}))

    def __call__(self) -> None:
        for func, args in self.calls:
            func(*args)


def measure(device: str, compiled: bool) -> str:
    task = Blots()
    # The paper's networks and retina: 4 scales of 12×12, 256 hidden, the opening glimpse and 5 more.
    settings, _ = Ram.configure(task.spec, "paper", {})

    def ours(**choices: Any) -> Callable[[], object]:
        agent = Ram.build(task.spec, settings).to(device)
        stepper = Stepper(
            agent, SceneStream(task, 0, device), TrainSettings(batch_size=BATCH, rate=3e-4, **choices)
        )
        return lambda: float(stepper(0.5)["loss"])

    rivals = {"default": ours()}
    if device == "cpu":
        with Products() as floor:
            rivals["default"]()
        rivals = {
            "loop baseline": loop_step(LoopRam.build(task.spec, settings), SceneStream(task, 0), BATCH),
            **rivals,
            "floor": floor,
        }
    else:
        rivals |= {
            "captured": ours(capture=True),
            "captured, bfloat16": ours(capture=True, precision="bfloat16"),
        }
    if device == "cpu" and any(
        torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")
    ):
        rivals["bfloat16"] = ours(precision="bfloat16")
    if compiled and shutil.which("c++"):
        rivals["compiled"] = ours(compile=True)
    times = alternate(rivals)
    against = [name for name in ("loop baseline", "floor") if name in times] or ["default"]
    rows = [
        [name, spread([BATCH / t for t in own], ",.0f"), *(ratio(times[other], own) for other in against)]
        for name, own in times.items()
    ]
    return table(["RAM training step", "images a second", *(f"× {name}" for name in against)], rows)
