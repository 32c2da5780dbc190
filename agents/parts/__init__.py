"""What agents are built from: readers, cores, policies, and the values of the presets. All are public."""

from .backbones import Backbone, BackboneSettings
from .cores import Classifier, Memory, TwoLayers
from .locator import Locator, LocatorSettings, slow_heads
from .norms import HeldNorm
from .placement import Placer
from .pointer import Cells, Pointer
from .policies import CellChoice, Gaussian, Move, Normal, NormalCentre, Policy, Resized
from .presets import (
    backbone_values,
    cell_for,
    deep_paper_values,
    power_of_two,
    pretrained_training,
    pretrained_values,
    searching,
    shrink_for,
    shrunken,
    small_objects,
    small_training,
    small_values,
    strides_for,
    tight_crop,
    tiny_objects,
    tone_for,
    wanders,
    window_for,
)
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
from .retina import RetinaSettings, glance_sensor, retina_sensor, text_opening
from .search import SearchMap, surprise, whitened
from .tally import Tally, doubted_errors
from .tones import Tone, toned

__all__ = [
    "Backbone",
    "BackboneSettings",
    "CellChoice",
    "Cells",
    "Classifier",
    "Context",
    "Gaussian",
    "HeldNorm",
    "Locator",
    "LocatorSettings",
    "Memory",
    "Move",
    "Normal",
    "NormalCentre",
    "Patch",
    "Placer",
    "Pointer",
    "Policy",
    "Reader",
    "ReaderSettings",
    "Resized",
    "RetinaSettings",
    "SearchMap",
    "Tally",
    "Tone",
    "TwoLayers",
    "backbone_values",
    "cell_for",
    "convolutions",
    "deep_paper_values",
    "doubted_errors",
    "flat",
    "glance_sensor",
    "in_one_line",
    "power_of_two",
    "pretrained_training",
    "pretrained_values",
    "reader_for",
    "retina_sensor",
    "searching",
    "shrink_for",
    "shrunk",
    "shrunken",
    "slow_heads",
    "small_objects",
    "small_training",
    "small_values",
    "strides_for",
    "surprise",
    "text_opening",
    "tight_crop",
    "tiny_objects",
    "tone_for",
    "toned",
    "wanders",
    "whitened",
    "window_for",
]
