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


def is_text(examples: Sequence[Example], settings: LabelSettings, hint: Kind | None = None) -> bool:
    """`hint` is what a column's name suggests. Labels that may well be either are refused."""
    if settings.labels != "auto":
        return settings.labels == "text"
    counts = Counter(example.label for example in examples)
    if examples[0].boxes is not None:
        spelt = [len(e.label) == len(e.boxes) for e in examples if e.boxes is not None and len(e.label) > 1]
        if spelt and sum(spelt) >= len(spelt) * (1 if len(counts) <= _FEW else 0.9):
            return True  # a box for each character
        if len(counts) <= _FEW:
            return False
    kind = _kind(counts, hint)
    if not kind:
        raise UsageError(
            f"the {len(counts):,} labels of these {len(examples):,} images ({listed([*counts], 4)}) "
            "may be class names or text: say which, with --set task.labels=classes or --set task.labels=text"
        )
    return kind == "text"


def _kind(counts: Counter[str], hint: Kind | None) -> Kind | None:
    """Class names repeat; texts hardly do."""
    repeats = counts.total() / len(counts)
    if hint == "classes" and repeats > 1.1:
        return "classes"
    if repeats < 2:
        return "text"
    if len(counts) <= _FEW or all(len(label) == 1 for label in counts):
        return "classes"
    if hint == "text":
        return "text" if repeats < _OFTEN or len(counts) > _MANY else "classes"
    if all(label.isdecimal() and len(label) < 20 for label in counts):
        return _kind_of_numbers(counts, repeats)
    if _are_codes(counts):
        return "classes" if repeats >= _OFTEN and len(counts) <= _MANY else None
    # The words of a language have a long tail, and so have some sets of classes.
    lone = sum(count == 1 for count in counts.values())
    return None if len(counts) > _MANY and lone > len(counts) / 3 else "classes"


def _kind_of_numbers(counts: Counter[str], repeats: float) -> Kind | None:
    numbers = [int(label) for label in counts]
    in_a_row = len(numbers) >= 0.8 * (max(numbers) - min(numbers) + 1)
    if len(counts) <= _MANY:
        return "classes" if in_a_row or repeats >= _OFTEN else None
    if in_a_row:
        widths = {len(label) for label in counts}
        every_code = len(widths) == 1 and max(numbers) > 0.95 * 10 ** widths.pop()  # 000 to 999
        return "text" if every_code else None
    return None if min(counts.values()) >= _OFTEN else "text"


def _are_codes(labels: Collection[str]) -> bool:
    """Whether they look like plates or CAPTCHAs, and not like words or `class_07`."""
    if len({label.rstrip("0123456789") for label in labels}) == 1:
        return False
    if len({len(label) for label in labels}) == 1 or len(set("".join(labels))) <= min(12, len(labels) / 5):
        return True
    mixed = [label for label in labels if re.search(r"\d", label) and not re.search(r"[a-z]{4}", label)]
    letters = re.sub("[^a-z]", "", "".join(labels).casefold())
    vowels = sum(map(letters.count, "aeiouy"))  # 23% of random letters, and about 40% of words
    return len(mixed) > len(labels) / 2 or vowels < 0.3 * len(letters)
