"""Tuned settings that the built-in text tasks share."""

from typing import Any

from ..scenes import TaskSpec


def evenly_set(spec: TaskSpec) -> dict[str, dict[str, Any]]:
    """For text that starts at about one place and keeps its pitch. Smaller networks read it as well, in more
    steps, and `ram` needs no opening glance."""
    retina = {"agent.reach": (3.2 * spec.pitch, min(2 * spec.symbol[1], 1.2 * spec.height))}
    reader = {"agent.patch": 16, "agent.reader": (16, 32, 64), "agent.strides": (), "agent.pools": (2, 2)}
    reader |= {"agent.features": 128, "agent.dropout": 0, "train.batch_size": 32}
    plain = {"agent.resize": 1, "agent.trim": False, "agent.kernels": (), "agent.strides": (2, 2, 2)}
    return {
        "ram cram dram": reader,
        "ram": retina | {"agent.cell": None, "train.rate": 8e-3, "train.batch_size": 48},
        "soft ctc": plain | {"train.optimiser": "adam", "train.batch_size": 16, "train.rate": 3e-3},
        "soft": {"agent.widths": (16, 32, 48, 48, 48), "agent.span": 1.25},
        "ctc": {"agent.widths": (16, 32, 64, 64, 96), "agent.dropout": 0},
    }
