"""The limits of a run, which are checked before it is built, and the message when memory runs out."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ...agents.parts.backbones import whole_model
from ...envs.scenes import TaskSpec
from ...envs.usage.errors import UsageError, out_of_memory

MAX_SIDE, MAX_PHOTO_SIDE = 4096, 8192
MAX_LENGTH, MAX_SYMBOLS, MAX_OBJECTS = 256, 100_000, 1024
MAX_PARAMETERS = 500_000_000
MAX_CONFIG_BYTES = 16 << 20


def check_spec(spec: TaskSpec) -> TaskSpec:
    side = MAX_PHOTO_SIDE if spec.native else MAX_SIDE
    ranges = {
        "width": (spec.width, side),
        "height": (spec.height, side),
        "number of channels": (spec.channels, 64),
        "longest label": (spec.max_length, MAX_LENGTH),
        "number of symbols": (len(spec.alphabet), MAX_SYMBOLS),
        "number of rows": (spec.rows, MAX_LENGTH),
        "number of objects": (spec.objects, MAX_OBJECTS),
    }
    for name, (value, most) in ranges.items():
        if not 1 <= value <= most:
            raise UsageError(f"the task's {name} is {value:,}, and the limit is 1 to {most:,}")
    lengths = (*spec.symbol, spec.pitch, *spec.drift, *(spec.start or ()))
    if min(spec.symbol) <= 0 or not all(math.isfinite(n) and abs(n) <= 2 * side for n in lengths):
        raise UsageError(f"the task's symbol size and pitch must be within the limit of {2 * side:,} pixels")
    return spec


@contextmanager
def at_most(parameters: int, complaint: Exception) -> Iterator[None]:
    """Stops the building of a network that outgrows `parameters`. torch's layers declare their weights
    before they fill them, so the memory is never touched. Each backbone's whole model is counted apart."""
    counts: Counter[object] = Counter()

    def count(module: nn.Module, name: str, weights: Tensor) -> None:
        model = whole_model.get()
        counts[model] += 0 if nn.parameter.is_lazy(weights) else weights.numel()
        if counts[model] > (MAX_PARAMETERS if model else parameters):
            raise complaint

    with register_module_parameter_registration_hook(count):
        yield


def suspects(overrides: Mapping[str, str], otherwise: str) -> str:
    """The user's settings that can ask for memory, largest first."""
    sizes = {
        key: max(map(int, re.findall(r"(?<![\d.])\d+(?![\d.e])", value)), default=0)
        for key, value in overrides.items()
        if key not in ("train.validations", "train.test_scenes", "train.checkpoint_seconds")
    }
    named = sorted(filter(sizes.__getitem__, sizes), key=lambda key: -sizes[key])
    return " or ".join(f"{key}={overrides[key]}" for key in named[:3]) or otherwise


@contextmanager
def within_memory(doing: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        place = "GPU" if "CUDA" in str(error) else "machine"
        raise UsageError(f"this {place} ran out of memory while {doing}.\n{cure}") from None
