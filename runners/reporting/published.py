"""The papers' figures, for the tasks on which ours can stand beside them."""

from .results import Row

_CRAM, _THESIS = "Edel and Lausch 2016", "Baeenh 2020"
ERRORS = {  # their table 1, in per cent
    "cluttered-mnist": {"ram": 10.35, "draw": 5.13, "cnn": 13.31, "cram": 4.90},
    "cluttered-gtsrb": {"ram": 15.85, "draw": 8.35, "cnn": 18.20, "cram": 8.10},
    "svhn": {"draw": 20.10, "cnn": 40.55, "cram": 18.90},
}
CHARACTERS = {"captcha": {"soft": 86.0, "crop": 99.8}, "svhn": {"soft": 91.0, "crop": 94.3}}  # its table 5.2
IOUS = {"captcha": {"soft": 0.90}, "svhn": {"soft": 0.81}}  # its table 5.3
_SVHN_TEST = 13_068


def published(row: Row) -> tuple[float, str] | None:
    """The published accuracy, and what it measures and where."""
    config, settings = row.config, row.config.task_settings
    if config.task == "svhn" and row.mean("scenes") != _SVHN_TEST:
        return None  # a subset
    svhn = config.task == "svhn"
    if settings.get("size") == (32 if svhn else 100) and (
        error := ERRORS.get(config.task, {}).get(config.agent)
    ):
        return 1 - error / 100, f"whole label, {_CRAM}"
    as_published = (
        settings.get("size") == 64
        if svhn
        else (settings.get("min_length"), settings.get("max_length")) == (4, 6)
    )
    figure = CHARACTERS.get(config.task, {}).get(config.agent)
    if figure and as_published and row.record.supervision != "labels":
        return figure / 100, f"characters, {_THESIS}" + "; our scenes are a reconstruction" * (not svhn)
    return None
