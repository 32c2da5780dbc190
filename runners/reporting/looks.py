"""Each row's colour and marker. An agent has the same in every report, and its variants get others."""

import colorsys
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D


class Look(NamedTuple):
    colour: str
    marker: str
    """As matplotlib names it."""

    @property
    def outline(self) -> str:
        """The marker as an SVG path, two units across, for the page's legend."""
        style = MarkerStyle(self.marker)
        corners, *_ = style.get_path().to_polygons(style.get_transform() + Affine2D().scale(100, -100))
        return "M" + " ".join(f"{x / 50:.2f},{y / 50:.2f}" for x, y in np.asarray(corners)) + "Z"


# From the colour-blind-safe sets of Okabe and Ito, and of Tol.
LOOKS = {
    "soft": Look("#0072B2", "o"),
    "ram": Look("#E69F00", "s"),
    "cram": Look("#009E73", "D"),
    "scout": Look("#D55E00", "^"),
    "cnn": Look("#CC79A7", "v"),
    "ctc": Look("#8877DD", "h"),
    "dram": Look("#56B4E9", "P"),
    "draw": Look("#999933", "X"),
    "crop": Look("#AA4499", "p"),
    "ram-random": Look("#888888", "<"),
    "ram-oracle": Look("#44AA99", ">"),
}
_SPARE = ("#EE3377", "#33BBEE", "#228833", "#A0714F", "#B266FF", "#99BB22", "#CC3311", "#5577AA")
_SPARE_MARKERS = "*XP<>dph^vDso"
_GOLDEN = 0.381966  # of a turn: each new hue falls in the widest gap


def _spare_colours() -> Iterator[str]:
    yield from _SPARE
    for turn in itertools.count():
        parts = colorsys.hls_to_rgb(turn * _GOLDEN % 1, (0.42, 0.6)[turn % 2], 0.65)
        yield "#" + "".join(f"{round(255 * part):02X}" for part in parts)


def looks(agents: Sequence[str]) -> list[Look]:
    """For the rows of one board, given their agents. No two have one colour, nor one marker while there are
    enough."""
    taken = {LOOKS[agent].marker for agent in agents if agent in LOOKS}
    markers = itertools.cycle(sorted(_SPARE_MARKERS, key=lambda marker: marker in taken))
    colours = _spare_colours()
    return [
        LOOKS[agent] if agent in LOOKS and agent not in agents[:place] else Look(next(colours), next(markers))
        for place, agent in enumerate(agents)
    ]
