"""What agents are built from: readers, cores, policies, and the values of the presets. All are public."""

from .cores import Classifier, Memory, TwoLayers
from .locator import Locator, LocatorSettings, slow_heads
from .norms import HeldNorm
from .pointer import Cells, Pointer
from .policies import CellChoice, Gaussian, Move, Normal, NormalCentre, Policy, Resized
from .presets import (
    cell_for,
    deep_paper_values,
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
from .tones import Tone, toned

__all__ = [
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
    "Pointer",
    "Policy",
    "Reader",
    "ReaderSettings",
    "Resized",
    "RetinaSettings",
    "Tone",
    "TwoLayers",
    "cell_for",
    "convolutions",
    "deep_paper_values",
    "flat",
    "glance_sensor",
    "in_one_line",
    "reader_for",
    "retina_sensor",
    "shrunk",
    "slow_heads",
    "small_objects",
    "small_training",
    "small_values",
    "strides_for",
    "text_opening",
    "tight_crop",
    "tiny_objects",
    "tone_for",
    "toned",
    "wanders",
    "window_for",
]
