"""All that a run needs to go on exactly where it stopped, in one file."""

import torch
from pydantic import BaseModel
from torch import Tensor

from ..store.folder import CHECKPOINT, RunFolder, under
from ..store.records import Point
from .step import Stepper


class Tally(BaseModel):
    """How far training has come."""

    step: int = 0
    seconds: float = 0.0
    history: list[Point] = []
    machines: list[str] = []
    """All the hardware that took a step."""


def save(folder: RunFolder, stepper: Stepper, tally: Tally, best: dict[str, Tensor]) -> None:
    random = {"cpu": torch.get_rng_state()}
    if stepper.device.type == "cuda":
        random["cuda"] = torch.cuda.get_rng_state(stepper.device)
    groups = {"agent": stepper.agent.state_dict(), "best": best, "random": random}
    for name, weights in stepper.agent.named_parameters():
        groups[f"optimiser/{name}"] = stepper.optimiser.state.get(weights, {})
    tensors = {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}
    folder.write_tensors(CHECKPOINT, tensors | {"position": stepper.stream.position}, tally.model_dump())


def restore(folder: RunFolder, stepper: Stepper) -> tuple[Tally, dict[str, Tensor]]:
    """Puts `stepper` where the checkpoint left it, and returns the tally and the best weights so far."""
    tensors, notes = folder.tensors(CHECKPOINT)
    with folder.reading(CHECKPOINT):
        stepper.agent.load_state_dict(under("agent", tensors))
        stepper.stream.position.copy_(tensors["position"])
        parameters = dict(stepper.agent.named_parameters())
        for key, value in under("optimiser", tensors).items():
            name, _, moment = key.rpartition("/")
            weights = parameters[name]
            # Fused optimisers walk raw memory, so each moment must take its parameter's layout again.
            stepper.optimiser.state[weights][moment] = (
                value.to(weights.device) if moment == "step" else torch.empty_like(weights).copy_(value)
            )
        torch.set_rng_state(tensors["random/cpu"])
        if stepper.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"], stepper.device)
        return Tally.model_validate(notes), under("best", tensors)
