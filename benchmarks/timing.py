"""Times rivals in turn, so that a machine's drift touches all alike."""

import statistics
import time
from collections.abc import Callable, Sequence


def alternate(
    rivals: dict[str, Callable[[], object]], rounds: int = 9, seconds: float = 0.6
) -> dict[str, list[float]]:
    """Seconds per call of each rival, in each round."""
    for call in rivals.values():
        for _ in range(3):
            call()
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            calls, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < seconds:
                call()
                calls += 1
            times[name].append(spent / calls)
    return times


def spread(values: Sequence[float], form: str = ".2f") -> str:
    """The median, with the lowest and highest round."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """Taken round by round."""
    return spread([a / b for a, b in zip(above, below, strict=True)])
