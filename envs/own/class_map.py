"""Reads `task.class_map`, which says what label each of a data set's classes gets."""

import json
import re

EXAMPLE = "0-5,7:round,11,18-31:triangle"
_LONGEST_RANGE = 100_000


def parse_class_map(text: str) -> dict[str, str]:
    """Each class's label, from JSON or from `class,class:label` groups. A class with no label keeps its name.

    JSON gives a class's label, or a label's list of classes.
    """
    labels: dict[str, str] = {}
    for names, label in _json_groups(text) if text.lstrip().startswith("{") else _groups(text):
        for name in names:
            # `18-31` is a range, or else a class's own name.
            for one in [name, *_span(name)]:
                if labels.setdefault(one, label or one) != (label or one):
                    raise ValueError(f"the class {one} is given two labels")
    return labels


def _groups(text: str) -> list[tuple[list[str], str]]:
    groups = []
    for part in text.split(";"):
        for names, label in re.findall(r"([^:=]*)(?:[:=]([^,]*))?", part):
            classes = [name.strip() for name in names.split(",") if name.strip()]
            if label and (not classes or re.search("[:=]", label)):
                raise ValueError(f"write classes, a colon and their label, as in {EXAMPLE}")
            groups.append((classes, label.strip()))
    return groups


def _json_groups(text: str) -> list[tuple[list[str], str]]:
    return [
        ([str(name) for name in value], key) if isinstance(value, list) else ([key], str(value))
        for key, value in json.loads(text).items()
    ]


def _span(name: str) -> list[str]:
    ends = re.fullmatch(r"(\d+) *[-–] *(\d+)", name)
    if not ends or int(ends[2]) - int(ends[1]) > _LONGEST_RANGE:
        return []
    return [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)]
