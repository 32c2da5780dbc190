"""Labels in the names of the files, and names that hold none."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

_COPY = re.compile(r"(?<=.)(_\d+)?( - Copy| copy( \d+)?)?( \(\d+\))?$")
_NUMBERED = re.compile(r"([^\W\d_](?:\D*[^\W\d_])?)([-. ]*)(\d+)")  # cat.12, cat-12, cat12
_MADE_UP = {
    "a camera's or a program's": re.compile(
        r"(?i)(img|image|dsc[nf]?|pxl|dji|gopr|mvimg|frame|screenshot|whatsapp image|train|val|test)[-_. ]*\d"
        r"|.*\.rf\.\w+$"
    ),
    "hashes": re.compile(r"(?i)(?=.*[a-f])[0-9a-f]{8}[-0-9a-f]{8}"),
    "times": re.compile(
        r"(19|20)\d\d(-?[01]\d)(-?[0-3]\d)[-_ T]?\d\d([-_.:]?[0-5]\d){2}|1[4-8]\d{8}(\d{3})?$"
    ),
}
_SAMPLE = 500


def text_in_name(stem: str) -> str:
    """`3fK9a`, `3fK9a_0012`, `3fK9a (2)` and `3fK9a - Copy` all name the text `3fK9a`."""
    return _COPY.sub("", stem, count=1)


def less_leading_serials(labels: list[str]) -> list[str]:
    """`1_3fK9a` and `2_xQ7` name the texts `3fK9a` and `xQ7`."""
    if not all("_" in label[1:-1] for label in labels):
        return labels
    parts = [label.split("_", 1) for label in labels]
    serial = are_serial({number for number, _ in parts}) and len({number for number, _ in parts}) > 10
    return [text for _, text in parts] if serial else labels


def numbered_words(labels: Sequence[str]) -> tuple[list[str], bool] | None:
    """The words of names such as `cat.12` and `dog-7`, if there are only a few, and whether they are surely
    no part of a text, as the `AB` of `AB-123` may be."""
    matches = []
    for label in labels:
        if not (match := _NUMBERED.fullmatch(label)):
            return None
        matches.append(match)
    words = [match[1] for match in matches]
    if len(set(words)) > len(words) / 2:
        return None
    if all(match[2] == "." for match in matches) or all(len(w) > 2 and not w.isupper() for w in set(words)):
        return words, True
    return (words, False) if len(set(words)) <= 30 and are_serial({match[3] for match in matches}) else None


def made_up(stems: Sequence[str]) -> str | None:
    """What these names are, if a machine gave them."""
    some = stems[:: max(1, len(stems) // _SAMPLE)]
    for what, pattern in _MADE_UP.items():
        if sum(bool(pattern.match(stem)) for stem in some) > len(some) / 2:
            return what
    return None


def shared_tag(labels: Sequence[str]) -> bool:
    """Whether all begin or end alike, as `captcha_3fK9a` and `3fK9a_crop` do."""
    if not all("_" in label for label in labels):
        return False
    return any(len({label.split("_")[end] for label in labels}) == 1 for end in (0, -1))


def are_serial(names: Collection[str]) -> bool:
    """Whether these different names mostly count up, as texts of random digits do not."""
    digits = [name for name in names if name.isdecimal()]
    if len(digits) < max(2, len(names) / 2):
        return False
    if len(digits) >= 10 and all(name.startswith("00") for name in digits):
        return True
    numbers = sorted(map(int, digits))
    step, times = Counter(b - a for a, b in pairwise(numbers)).most_common(1)[0]
    room = 10 ** len(digits[0])
    if len({len(name) for name in digits}) == 1 and len(numbers) < 0.98 * room < numbers[-1] and step == 1:
        return False  # many random codes have neighbours too, but they reach 9999
    return times > (len(numbers) - 1) / 2 and (step == 1 or times >= 5)
