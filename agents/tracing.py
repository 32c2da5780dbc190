"""From an episode to its trace, and what the sensor spent on it."""

from typing import Any

import torch
from torch import Tensor

from ..attention import to_boxes
from ..envs.episode import Episode, Observation
from ..envs.scenes import TaskSpec
from .base import Trace


class TraceLog:
    """Passes an agent's answers to an episode, and keeps what its trace needs."""

    def __init__(self, episode: Episode, box: tuple[float, float] | None = None) -> None:
        self.box = box
        self.state: Any = None
        """The agent's, after the newest look."""
        self.episode, self.seen, self.guesses, self.certainties = episode, [], [], []
        self.used, self.values_read = torch.zeros_like(episode.used), torch.zeros_like(episode.used)
        self.confidences = torch.ones_like(episode.answers, dtype=torch.float32)
        self.deciding = self.confidences.new_zeros((*episode.answers.shape, 4))
        self.beliefs: Tensor | None = None
        self.supported: tuple[Tensor, Tensor] | None = None
        """For each class, the most support that a look has given it, and that look's window."""

    @property
    def done(self) -> Tensor:
        return self.episode.done

    def answer(self, answer: Tensor, beliefs: Tensor | None = None, support: Tensor | None = None) -> None:
        """Call it once after each move. Without `beliefs`, the classes' probabilities, the agent has no
        opinion beyond its answers. An answer's box is its last move's first window or, given each look's
        `support`, the look that had most."""
        certainty, guess = (None, None) if beliefs is None else beliefs.max(-1)
        episode, pending = self.episode, self.episode.pending
        seen = [episode.observation]
        if episode.observation.centre.ndim == 3:
            seen = list(map(Observation, *(part.unbind(1) for part in episode.observation)))
        self.used = self.used + len(seen) * ~episode.done
        self.values_read = self.values_read + episode.observation.glimpse[0].numel() * ~episode.done
        window = seen[0].window
        if support is not None and guess is not None and not episode.spec.sequence:
            most, windows = self.supported or (torch.full_like(support, -torch.inf), window[:, None])
            windows = torch.where((support > most)[..., None], window[:, None], windows)
            self.supported = support.maximum(most), windows
            window = windows.gather(1, guess[:, None, None].expand(-1, 1, 4))[:, 0]
        self.deciding = torch.where(pending[..., None], window[:, None], self.deciding)
        episode.answer(answer)
        guesses = episode.answers
        if guess is None or certainty is None:
            certainty = (answer <= episode.spec.end).float()
        else:
            guesses = torch.where(pending, guess[:, None].clamp(max=episode.spec.end), guesses)
            self.confidences = torch.where(pending, certainty[:, None], self.confidences)
        if beliefs is not None and not episode.spec.sequence:
            self.beliefs = beliefs if self.beliefs is None else beliefs.where(pending, self.beliefs)
        self.seen += seen
        self.guesses += [guesses] * len(seen)
        self.certainties += [certainty] * len(seen)

    def carried(self) -> Any:
        episode = self.episode
        ending = episode.said, episode.used, episode.answers, episode.terminated, episode.truncated
        answers = self.confidences, self.deciding, self.beliefs, self.supported
        return self.state, episode.observation, ending, answers

    def trace(self) -> Trace:
        size = self.episode.spec.width, self.episode.spec.height
        deciding = self.deciding
        if self.box:
            sides = [(deciding[..., 2:3] > 0) * side for side in self.box]
            deciding = torch.cat([deciding[..., :2], *sides], 2)
        return Trace(
            self.episode.answers,
            self.confidences,
            self.values_read,
            boxes=to_boxes(deciding, *size),
            windows=to_boxes(torch.stack([seen.window for seen in self.seen], 1), *size),
            used=self.used,
            glimpses=[seen.glimpse for seen in self.seen],
            guesses=torch.stack(self.guesses, 1),
            certainties=torch.stack(self.certainties, 1),
            probabilities=self.beliefs,
        )


def sensor_flops(spec: TaskSpec, trace: Trace) -> float:
    """Two additions per pixel for the running sums, and a dozen operations per value read."""
    return 2.0 * spec.width * spec.height * spec.channels + 12.0 * float(trace.values_read[0])
