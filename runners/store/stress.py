"""A run's scores on disturbed test scenes: the contents of `stress.json`."""

from pydantic import BaseModel

from .folder import STRESS, RunFolder

UNITS = {
    "noise": "standard deviation, as a share of white",
    "blur": "standard deviation, in symbol sizes",
    "occlusion": "share of the image that is hidden",
    "shift": "distance, in symbol sizes",
    "clutter": "pieces",
}


class Trial(BaseModel):
    disturbance: str
    strength: float
    sequence_accuracy: float
    character_accuracy: float
    balanced_accuracy: float | None
    cer: float | None
    calibration_error: float
    on_target: float | None


class StressRecord(BaseModel):
    scenes: int
    side: float
    """The symbol's side in pixels, which sets the size of a blur, an occlusion and a shift."""
    test_fingerprint: str
    """Of the scenes before they were disturbed."""
    trials: list[Trial]
    """Each disturbance has one for the undisturbed scenes too."""


def read_stress(folder: RunFolder) -> StressRecord | None:
    if not folder.has(STRESS):
        return None
    with folder.reading(STRESS) as file:
        return StressRecord.model_validate_json(file.read_bytes())
