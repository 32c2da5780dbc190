"""From an episode to its trace, and what the sensor spent on it."""

import torch
from torch import Tensor

from ..attention import to_boxes
from ..envs.episode import Episode
from ..envs.scenes import TaskSpec
from .base import Trace


class TraceLog:
    """Passes an agent's answers to an episode, and keeps what its trace needs."""

    def __init__(self, episode: Episode) -> None:
        self.episode, self.seen, self.guesses, self.certainties = episode, [], [], []
        self.values_read = torch.zeros_like(episode.used)
        self.confidences = torch.ones_like(episode.answers, dtype=torch.float32)
        self.last_windows = self.confidences.new_zeros((*episode.answers.shape, 4))

    def answer(self, answer: Tensor, guess: Tensor | None = None, certainty: Tensor | None = None) -> None:
        """Call it once after each glimpse. Without a `guess`, the agent has no opinion beyond its answers."""
        episode, seen = self.episode, self.episode.observation
        pending = episode.pending
        self.values_read += seen.glimpse[0].numel() * ~episode.done
        self.last_windows = torch.where(pending[..., None], seen.window[:, None], self.last_windows)
        episode.answer(answer)
        if guess is None or certainty is None:
            self.guesses.append(episode.answers)
            self.certainties.append((answer <= episode.spec.end).float())
        else:
            self.guesses.append(torch.where(pending, guess[:, None], episode.answers))
            self.certainties.append(certainty)
            self.confidences = torch.where(pending, certainty[:, None], self.confidences)
        self.seen.append(seen)

    def trace(self) -> Trace:
        episode, size = self.episode, (self.episode.spec.width, self.episode.spec.height)
        return Trace(
            episode.answers,
            self.confidences,
            self.values_read,
            boxes=to_boxes(self.last_windows, *size),
            windows=to_boxes(torch.stack([seen.window for seen in self.seen], 1), *size),
            used=episode.used,
            glimpses=[seen.glimpse for seen in self.seen],
            guesses=torch.stack(self.guesses, 1),
            certainties=torch.stack(self.certainties, 1),
        )


def sensor_flops(spec: TaskSpec, trace: Trace) -> float:
    """Two additions per pixel for the running sums, and a dozen operations per value read."""
    return 2.0 * spec.width * spec.height * spec.channels + 12.0 * float(trace.values_read[0])
