"""Decides whether labels are class names or text."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from ...usage.errors import UsageError
from ..examples import Example, LabelSettings, listed

Kind = Literal["classes", "text"]
_FEW, _MANY = 10, 100  # different labels
_OFTEN = 10  # images with one label
_WORD = re.compile(r"^[A-Z]?[^\W\dA-Z]+(?![^\W_])|[^\W\dA-Z]{4}")
_SAY_WHICH = "--set task.labels=classes or --set task.labels=text"


def is_text(examples: Sequence[Example], settings: LabelSettings, hint: Kind | None = None) -> bool:
    """`hint` is what a column's name suggests. Labels that may well be either are refused."""
    if settings.labels != "auto":
        return settings.labels == "text"
    counts = Counter(example.label for example in examples if example.label)
    if examples[0].boxes is not None:
        spelt = [len(e.label) == len(e.boxes) for e in examples if e.boxes is not None and len(e.label) > 1]
        if spelt and sum(spelt) >= len(spelt) * (1 if len(counts) <= _FEW else 0.9):
            return True  # a box for each character
        if len(counts) <= _FEW:
            return False
    kind = _kind(counts, hint) if counts else "text"
    if not kind:
        raise UsageError(
            f"the {len(counts):,} labels of these {len(examples):,} images ({listed([*counts], 4)}) "
            f"may be class names or text: say which, with {_SAY_WHICH}"
        )
    return kind == "text"


def _kind(counts: Counter[str], hint: Kind | None) -> Kind | None:
    """Class names repeat; texts hardly do."""
    repeats = counts.total() / len(counts)
    lone = sum(count == 1 for count in counts.values()) / len(counts)
    if repeats <= 1.1:
        return "text"
    if hint == "classes":
        return "classes"
    if all(len(label) == 1 for label in counts):
        return "text" if repeats < 2 else "classes"
    if len(counts) <= _FEW and repeats >= 2:
        return "classes"
    if repeats >= _OFTEN and len(counts) <= _MANY:
        return "classes"
    if hint == "text":
        return "text"
    if _are_names(counts, repeats):
        # A few rows show most classes only once. The words of a language have a long tail, too.
        if repeats < 2 and lone > 0.5 and len(counts) > 5 * _MANY:
            return "text"
        return "classes" if lone <= 1 / 3 else None
    return "text" if repeats < 2 and len(counts) > 3 * _FEW else None


def _are_names(labels: Collection[str], repeats: float) -> bool:
    """Whether they are words, `class_07` or a short run of numbers, and so not plates or CAPTCHAs."""
    if all(label.isdecimal() and len(label) < 20 for label in labels):
        numbers = [int(label) for label in labels]
        return max(numbers) - min(numbers) < min(_MANY, 1.25 * len(numbers))
    if len({label.rstrip("0123456789") for label in labels}) == 1:
        return True
    if len({len(label) for label in labels}) == 1:
        return False
    # In capitals, a word cannot be told from a code, unless it repeats often.
    spelt = labels if repeats < _OFTEN else [label.lower() for label in labels]
    return sum(bool(_WORD.search(label)) for label in spelt) > 0.8 * len(labels)


def refuse_tags(counts: Counter[str], source: str) -> None:
    """Refuses cells such as `clear forest road`, which mix a few tags in many ways."""
    cells = [re.split(r"\s*[\s,;|]\s*", label.strip("[]")) for label in counts]
    several = [tags for tags in cells if len(tags) > 1]
    if len(several) == len(cells) and all(tag.isdecimal() for tags in several for tag in tags):
        raise UsageError(
            f"{source} gives each image several numbers, such as {next(iter(counts))[:60]!r}: name them in "
            f"order, as in --set task.columns=image,class,other. If they are one label, {_SAY_WHICH}"
        )
    if not several or any(len(set(tags)) < len(tags) for tags in several):
        return
    alone = {tags[0] for tags in cells if len(tags) == 1}
    mixed = {tag for tags in several for tag in tags}
    # In `red apple` and `green pear`, each word keeps its place.
    move = len({(place, tag) for tags in several for place, tag in enumerate(tags)}) > len(mixed)
    added = all(alone.intersection(tags) for tags in several)
    if mixed <= alone or ((move or added) and len(cells) > len(mixed | alone)):
        such = max(counts, key=lambda label: len(re.findall(r"[\s,;|]+", label)))
        raise UsageError(
            f"{source} gives some images several tags, such as {such[:60]!r}: give each one label. If a "
            f"whole cell is one class or one text, {_SAY_WHICH}"
        )
