"""What a finished run says of itself: the contents of `metrics.json`."""

from pydantic import BaseModel


class Point(BaseModel):
    """One point of the learning curve, on validation scenes."""

    step: int
    seconds: float
    sequence_accuracy: float
    character_accuracy: float


class Record(BaseModel):
    """The contents of `metrics.json`, which is written last and marks the run as finished."""

    test: dict[str, float | int | None]
    validation: dict[str, float | int | None]
    train_accuracy: float | None
    test_fingerprint: str
    steps: int
    seconds: float
    supervision: str
    rule: str
    history: list[Point]
    by_glimpse: list[float]
    """Character accuracy if the agent had to answer after 1, 2, ... glimpses."""
    confusions: list[tuple[str, str, int]]
    """True symbol, answer and count, commonest first."""

    @property
    def overfitting(self) -> str | None:
        trained, validated = self.train_accuracy or 0, self.validation.get("character_accuracy") or 0
        if trained - validated < 0.15:
            return None
        return (
            f"Training accuracy ({trained:.0%}) is far above validation ({validated:.0%}): the agent has "
            "memorised its images, and needs more of them."
        )
