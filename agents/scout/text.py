"""Scout on a text. Where boxes or a survey teach it, it walks along the line. Under the rules that reward it,
it reads one slot of the label after another."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...attention import cell_offsets, to_windows
from ...envs.episode import Observation
from ...envs.scenes import Scenes, TaskSpec
from ...envs.usage.errors import UsageError
from ..base import reading_loss
from ..heads import Aim
from ..recipes import Preset
from .object import Averaging

TEACHERS = "survey", "boxes"  # the rules that can train a walk
WALKING_READER = 24, 48, 64, 96  # larger than the recipe's, since it also finds the next symbol
_CERTAIN = 1e3  # a logit
_ROW, _NOWHERE = 8.0, 1e3  # as places along a walk: from one row to the next, and that of no symbol
# In the walk's units: how far from a symbol a look must read it, and must read nothing.
_JITTER, _CLEAR = 0.3, 0.42
# Looks at each training line: at symbols, and at the clearest places tried.
_MOST_SYMBOLS, _BLANKS, _TRIED = 12, 2, 12
_MARGIN_EVERY = 4


def walking_preset(spec: TaskSpec) -> Preset:
    """A window that shows the next symbol too, with more room the more the lines vary, and that is tall
    enough for wherever the line may run."""
    varied = spec.variety[0] if spec.variety else 0.0
    width = (2.5 + 1.1 * varied) * spec.spacing
    height = min(
        (1.4 + 0.2 * varied) * spec.symbol[1] + 2.5 * spec.drift[1], 1.3 * spec.leading or spec.height
    )
    sensor = {"window": (width, height), "cell": max(0.5, spec.spacing / 2)}
    return Preset({"rule": "survey", "head": "walk", "place": False} | sensor)


class Place(nn.Sequential):
    """For reading slot by slot: features of how far along a window is, and how far it just moved. Scout has
    no memory, so these alone tell END from a second look at the last symbol."""

    def __init__(self, spec: TaskSpec, features: int) -> None:
        super().__init__(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, features))
        self.symbols = spec.width / 2 / spec.symbol[0]  # in one unit of a centre's x

    def forward(self, centre: Tensor, last: Tensor) -> Tensor:  # type: ignore
        moved = (centre[:, :1] - last[:, :1]) * self.symbols
        return super().forward(2 * torch.cat([centre[:, :1], moved - 1], 1))


class LineClassifier(nn.Linear):
    """Logits of the symbols, END and nothing. The walk itself says when a look is END, or opens a row."""

    def __init__(self, features: int, symbols: int) -> None:
        super().__init__(features, symbols + 1)
        flags = torch.zeros(symbols + 2, 3)
        flags[-1, 0], flags[-2, 1] = _CERTAIN, 4 * _CERTAIN
        self.flags = nn.Buffer(flags, persistent=False)

    def forward(self, evidence: Tensor) -> Tensor:  # type: ignore
        """The flags have fixed weights beside the learned ones, so an exported look takes one product."""
        weight = torch.cat([self.weight[:-1], torch.zeros_like(self.weight[:1]), self.weight[-1:]])
        bias = torch.cat([self.bias[:-1], torch.full_like(self.bias[:1], -_CERTAIN), self.bias[-1:]])
        return F.linear(evidence, torch.cat([weight, self.flags], 1), bias).float()


class Walking(Averaging):
    """Each look stands alone, and reads one symbol or nothing. So margins, gaps and labels of any length need
    no slots. The evidence is the reader's features, and three flags: whether the look must read nothing,
    whether the walk has ended, and whether it read a symbol."""

    @staticmethod
    def width(spec: TaskSpec, settings: Any) -> int:
        return settings.features + 3

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        spec, settings = agent.spec, agent.settings
        if not spec.sequence or settings.glimpses > 1 or settings.rule not in TEACHERS:
            raise UsageError(
                "agent.head=walk is for a text, with agent.glimpses=1 and the rule survey or boxes"
            )
        agent.classifier = LineClassifier(settings.features, spec.end)
        agent.budget, agent.imitate = 1 + agent.map.most_looks, self.imitate
        self.box = spec.symbol[0] / spec.width, spec.symbol[1] / spec.height

    def read(self, seen: Observation) -> Tensor:
        return self.agent.reader(_centred(seen)[0])

    def add(self, reading: Tensor, evidence: Tensor, before: int, aim: Aim) -> Tensor:
        opens, past = self.agent.map.stages(aim)
        evidence = torch.cat([reading, opens | past, past & self.agent.map.on_last_row(aim), past], 1)
        wrote = self.agent.classifier(evidence).argmax(1, keepdim=True) < self.agent.spec.end
        return torch.cat([evidence[:, :-1], wrote], 1)

    def imitate(self, scenes: Scenes) -> dict[str, Tensor]:
        """Learns from the symbols' boxes. A look needs no earlier one, so all are cut and read in one
        batch."""
        agent, spec, walk = self.agent, self.agent.spec, self.agent.map
        scenes = spec.trimmed(scenes)
        assert scenes.boxes is not None
        episode = agent.open(scenes.images)
        x, y = to_windows(scenes.boxes, spec.width, spec.height)[..., :2].unbind(2)
        row = ((y - walk.level) / walk.leading).round().clamp(0, walk.rows - 1)
        places = (x + _ROW * row).where(spec.spoken(scenes.labels), _NOWHERE)  # the rows, end to end

        chosen, written = _some_symbols(places)
        aimed = places.gather(1, chosen)
        on = aimed + _JITTER * walk.unit * (torch.rand_like(aimed) - torch.rand_like(aimed))
        off = _between_symbols(places, walk, walk.begin(episode.observation).cells)
        # Every other line gives the look after its last symbol, as if the image went on.
        off[1::2, 0] = _after_the_text(places, walk).where(written[:, 0], off[:, 0])[1::2]
        at = torch.cat([on.where(written, off[:, :1]), off], 1)
        row = ((at + _ROW / 2) / _ROW).floor()
        centres = torch.stack([at - _ROW * row, walk.level + walk.leading * row], 2)
        seen = episode.look(centres, walk.size.expand_as(centres))
        patches, inside = (
            part.unflatten(0, at.shape)
            for part in _centred(Observation(*(one.flatten(0, 1) for one in seen)))
        )
        # Some lines' last look shows a wide margin, which the training lines may never have.
        wide = slice(None, None, _MARGIN_EVERY)
        patches[wide, -1], at[wide, -1] = _margin(patches[wide, -2], inside[wide, -2]), _NOWHERE / 2
        after = slice(1, None, 2), on.shape[1]
        patches[after] = _continued(patches[after], inside[after])
        readings = agent.reader(patches.flatten(0, 1)).unflatten(0, at.shape)

        # Here END is nothing.
        symbols = F.pad(scenes.labels.gather(1, chosen), (0, off.shape[1]), value=spec.end)
        logits = F.linear(readings, agent.classifier.weight, agent.classifier.bias)
        counted = (symbols != spec.end) | (
            (places[:, None] - at[..., None]).abs().amin(2) > _CLEAR * walk.unit
        )
        figures = reading_loss(logits, symbols, counted)
        steps, wrote = logits.new_zeros(()), (symbols != spec.end)[..., None]
        passed = F.pad(aimed, (0, off.shape[1])).where(wrote[..., 0], at + 0.1 * walk.unit)
        # Each look also learns the step that it would take had it read nothing.
        for read, behind in ((wrote, passed), (torch.zeros_like(wrote), at + 0.1 * walk.unit)):
            following = places[:, None].where(places[:, None] > behind[..., None], _NOWHERE).amin(2)
            steps = (
                steps + walk.step_loss(readings, read, (following - at).clamp(max=1 + 2 * walk.unit)).mean()
            )
        return figures | {"loss": figures["loss"] + 0.35 * steps, "reading": figures["loss"], "policy": steps}


def _centred(seen: Observation) -> tuple[Tensor, Tensor]:
    """The glimpse less its mean colour, and the share of each cell that lies inside the image. What lies
    outside takes that colour, so that it does not set the contrast."""
    glimpse, centre, size = seen.glimpse, seen.centre[..., None], seen.size[..., None]
    offsets = cell_offsets(glimpse.shape[3], centre)
    shares = ((1 - (centre + size * offsets).abs()) / size * (len(offsets) / 2) + 0.5).clamp(0, 1)
    inside = shares[:, 1:, :, None] * shares[:, :1, None]
    return glimpse - inside * (glimpse.sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True)), inside


def _plainest(patches: Tensor, inside: Tensor) -> Tensor:
    """Each patch's three plainest columns within the image."""
    contrast = patches.var(2).sum(1).where(inside.amax((1, 2)) > 0.99, torch.inf)
    return patches.take_along_dim(contrast.topk(3, largest=False).indices[:, None, None], 3)


def _continued(patches: Tensor, inside: Tensor) -> Tensor:
    """As if the image went on past its edge, with more of its plainest columns."""
    columns = _plainest(patches, inside)[..., torch.randint(3, patches.shape[3:], device=patches.device)]
    filled, rows = patches + (1 - inside.amax(2, True)) * columns, inside.amax(3, True)
    return filled - rows * (filled.mean(3, True).sum(2, True) / rows.sum(2, True))


def _margin(patches: Tensor, inside: Tensor) -> Tensor:
    """Patches of background alone: each one's cells are drawn at random from its plainest columns."""
    cells = _plainest(patches, inside).flatten(2)
    drawn = cells[..., torch.randint(cells.shape[2], patches.shape[2:], device=cells.device)]
    return drawn - drawn.mean((2, 3), keepdim=True)


def _some_symbols(places: Tensor) -> tuple[Tensor, Tensor]:
    """The slots to read in each line, going round a short one again; and which lines have any."""
    count = (places < _NOWHERE).sum(1, keepdim=True)
    turns = torch.arange(min(_MOST_SYMBOLS, max(2, round(0.9 * (places.shape[1] - 1)))), device=places.device)
    return (turns + (torch.rand_like(places[:, :1]) * count).long()) % count.clamp(min=1), count > 0


def _after_the_text(places: Tensor, walk: Any) -> Tensor:
    """About where the walk looks once it has read a line's last symbol, within the image."""
    last = places.where(places < _NOWHERE, -1).amax(1)
    edge = _ROW * (last / _ROW).round() + 1
    return (last + walk.unit * (0.9 + 0.6 * torch.rand_like(last))).minimum(edge)


def _between_symbols(places: Tensor, walk: Any, end: Tensor) -> Tensor:
    """Places at which the walk may read nothing: some of those far from any symbol and, last but one,
    the start of a row."""
    shares = torch.rand((len(places), _TRIED), device=places.device)
    rows = _ROW * torch.randint_like(shares, walk.rows)
    tried = rows + walk.first + shares * (end - walk.first).clamp(min=walk.unit)
    clear = ((places[:, None] - tried[..., None]).abs().amin(2) / walk.unit).clamp(max=_CLEAR + 0.1)
    best = (clear + 0.05 * torch.rand_like(clear)).topk(_BLANKS, 1).indices
    clearest = tried.gather(1, best)
    return torch.cat([clearest[:, 1:], rows[:, :1] + walk.first, clearest[:, :1]], 1)
