"""What agents are built from: readers, cores, policies and backbones. All these names are public."""

from .backbones import Backbone, BackboneSettings
from .cores import Classifier, CoreSettings, Memory, TwoLayers
from .features import CachedStore, PhotoFeatures
from .lines import View, ViewSettings, view_of
from .norms import HeldNorm
from .placement import Placer
from .pointer import Cells, Pointer
from .policies import CellChoice, Gaussian, Move, Normal, NormalCentre, Policy, Resized
from .readers import (
    Context,
    Patch,
    Reader,
    ReaderSettings,
    convolutions,
    flat,
    in_one_line,
    reader_for,
    shrunk,
)
from .search import SearchMap, moved_inside, surprise, whitened
from .tones import Tone, toned
