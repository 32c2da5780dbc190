"""What a finished run says of itself: the contents of `metrics.json`."""

import base64
import zlib
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, TypeAdapter, model_validator

from .chance import clearly_above
from .verdicts import Classes, against_commonest, too_few

MOST_SCENES = 10**8
_FITTED, _WIDE_GAP = 0.9, 0.15  # a training accuracy, and its distance from the held-out ones


def pack_counts(counts: np.ndarray) -> str:
    """A whole number for each scene, up to 255, as short text."""
    return base64.b64encode(zlib.compress(counts.clip(0, 255).astype(np.uint8).tobytes())).decode()


def pack_outcomes(shares: np.ndarray) -> str:
    """Each scene's character accuracy, to a 255th."""
    return pack_counts(np.round(255 * shares))


class Point(BaseModel):
    """One point of the learning curve, on validation scenes."""

    step: int
    seconds: float
    sequence_accuracy: float
    character_accuracy: float
    balanced_accuracy: float | None = None
    cer: float | None = None
    scenes: int | None = None


class _CurvePoint(BaseModel):
    settings: dict[str, int | str]
    ratio: float | None = None
    glimpses: float
    values_read: float
    flops: float
    sequence_accuracy: float
    character_accuracy: float
    cer: float | None


_TABLES = {
    "curve": TypeAdapter(list[_CurvePoint] | None),
    "coverage": TypeAdapter(list[dict[str, float]]),
    "per_class": TypeAdapter(dict[str, dict[str, float | None]] | None),
}
_NUMBER = TypeAdapter(float | None)


class Record(BaseModel):
    """The contents of `metrics.json`, which is written last and marks the run as finished."""

    test: dict[str, Any]
    """Numbers, but for `curve`, `coverage` and `per_class`."""
    validation: dict[str, float | int | None]
    train_accuracy: float | None
    train_balanced_accuracy: float | None = None
    test_fingerprint: str
    steps: int
    seconds: float
    machines: list[str] = []
    """Every kind of hardware that trained it."""
    supervision: str
    rule: str
    history: list[Point]
    by_glimpse: list[float]
    """Character accuracy if the agent had to answer after 1, 2, ... glimpses."""
    confusions: list[tuple[str, str, int]]
    """True symbol, answer and count, commonest first. Format 1 kept the first ten, and no `classes`."""
    classes: dict[str, tuple[int, int]] = {}
    """For each symbol in the test scenes: how often it was read rightly, and how often it stands there."""
    outcomes: str | None = None
    """From `pack_outcomes`, for paired tests."""
    edits: str | None = None
    """From `pack_counts`: the edit distance of each text from its label."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, value in self.test.items():
            _TABLES.get(name, _NUMBER).validate_python(value)
        shares = [self.test.get(name) for name in ("character_accuracy", "sequence_accuracy")]
        if not 1 <= self.scenes <= MOST_SCENES or not all(s is not None and 0 <= s <= 1 for s in shares):
            raise ValueError("its test scores are missing or out of range")
        if any(len(self._unpacked(one)) != self.scenes for one in (self.outcomes, self.edits) if one):
            raise ValueError("its outcomes are not one for each test scene")
        return self

    @property
    def scenes(self) -> int:
        return int(self.test.get("scenes") or 0)

    @property
    def labels(self) -> Classes:
        """`classes`, if they are whole labels and not the symbols of texts."""
        one_each = sum(total for _, total in self.classes.values()) == self.scenes
        return self.classes if one_each and self.test.get("cer") is None else {}

    def _unpacked(self, packed: str) -> np.ndarray:
        try:
            unpacked = zlib.decompressobj().decompress(base64.b64decode(packed), self.scenes + 1)
        except zlib.error as error:
            raise ValueError(error) from None
        return np.frombuffer(unpacked, np.uint8)

    def by_scene(self, metric: str = "character_accuracy") -> np.ndarray | None:
        """A score for each test scene, whose mean is the character accuracy, or 1 − `cer`."""
        if metric != "cer":
            return self._unpacked(self.outcomes) / 255 if self.outcomes else None
        length = max(1, sum(total for _, total in self.classes.values())) / self.scenes
        return 1 - self._unpacked(self.edits) / length if self.edits else None

    @property
    def overfitting(self) -> str | None:
        """Only a gap beyond chance counts, and only an agent that knows nearly all its training images,
        of every class, has memorised them."""
        trained, validated = self.train_accuracy, self.validation.get("character_accuracy")
        if trained is None or validated is None:
            return None
        unseen, scenes = max(validated, self.test["character_accuracy"] or 0), self.validation.get("scenes")
        if trained - unseen < _WIDE_GAP or not clearly_above(1 - validated, 1 - trained, int(scenes or 1)):
            return None
        gap = f"Training accuracy ({trained:.0%}) is far above validation ({validated:.0%})"
        if min(trained, self.train_balanced_accuracy or trained) < _FITTED:
            return f"{gap}: more images would help."
        return f"{gap}: the agent has memorised its images, and needs more of them."

    def cautions(self) -> list[str]:
        """What a user should know before trusting the scores."""
        notes = against_commonest(self.test, self.labels), too_few(self.labels, self.scenes), self.overfitting
        return [note for note in notes if note]
