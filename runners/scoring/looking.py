"""Whether an agent looked at the right place: its boxes and windows against the true boxes."""

import torch
from torch import Tensor

from ...agents.base import Trace
from ...attention.geometry import holds, iou
from ...envs.scenes import TaskSpec


def sees_all(windows: Tensor, spec: TaskSpec) -> Tensor:
    """Which of the pixel boxes `(..., 4)` span the whole image, as an opening glance does."""
    return (windows[..., 2] > spec.width - 1) & (windows[..., 3] > spec.height - 1)


def looking(spec: TaskSpec, labels: Tensor, true: Tensor, trace: Trace) -> dict[str, Tensor]:
    """Scores for each scene that has a box. A sequence's are the mean over its symbols, each with its
    own box. A class label's are those of whichever of its boxes was met best."""
    real = spec.spoken(labels) if spec.sequence else (true[..., 2:] > 0).all(-1)

    def per_scene(scores: Tensor) -> Tensor:
        scores = scores * real
        return scores.sum(1) / real.sum(1) if spec.sequence else scores.amax(1)

    columns = {}
    if trace.boxes is not None:
        boxes, given = trace.boxes.cpu(), spec.spoken(trace.symbols).cpu()
        overlap = iou(boxes, true) * given
        columns["iou"], columns["on_target"] = per_scene(overlap), per_scene(holds(boxes, true) & given)
        met = torch.zeros(len(true), dtype=torch.long) if spec.sequence else (overlap + real).argmax(1)
        sides = torch.stack([boxes[:, 0, 2:], true[torch.arange(len(true)), met, 2:]], 1)
        columns["sizes"] = sides.prod(2).sqrt()
    if trace.windows is not None and trace.used is not None:
        windows = trace.windows.cpu()
        taken = (torch.arange(windows.shape[1]) < trace.used.cpu()[:, None]) & ~sees_all(windows, spec)
        columns["found"] = per_scene((holds(windows[:, :, None], true[:, None]) & taken[..., None]).any(1))
    return {name: column[real.any(1)] for name, column in columns.items()}
