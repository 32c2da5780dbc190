"""How a glimpse agent's next centre is chosen: a head in each file, with its own settings."""

from .gaussian import GaussianHead
from .head import Aim, Head
from .map import MapHead, MapPrior
from .pointer import PointerHead, PointerPrior
from .walk import WalkHead

HEADS: dict[str, type[Head]] = {
    "pointer": PointerHead,
    "map": MapHead,
    "gaussian": GaussianHead,
    "walk": WalkHead,
}
