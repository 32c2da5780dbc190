"""Reads YOLO's text files, one for each image, with a line `class x y w h` for each object."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ...usage.errors import UsageError
from ..examples import LabelSettings
from .conventions import number, to_box
from .sheets import Box, Row, Sheet, read_text

_LINE = re.compile(r"\d+(\.0+)?(\s+-?\d*[.,]?\d+([eE][-+]?\d+)?){4,}")
_NAMES = re.compile(r"(?i)classes\.txt|labels\.txt|.*\.names|_darknet\.labels")
_MARGIN = 0.1  # by which a share may pass the image's edge
Names = dict[str, dict[str, str]]
"""For each file that names the classes, each number's name."""


def is_yolo(text: str) -> bool:
    """Whether it begins as YOLO's files do. A transcript of five whole numbers does not."""
    first = text.partition("\n")[0].strip()
    return bool(_LINE.fullmatch(first) and re.search(r"[.,]", first))


def read_config(file: str | Path, settings: LabelSettings) -> dict[str, Any]:
    """A `data.yaml`, all as text, so that the classes `no` and `007` keep their names. Else empty."""
    try:
        config = yaml.load(read_text(file, settings), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{file} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        return {}
    nameless = settings.other_files == "check" and not config.keys().isdisjoint({"nc", "train"})
    return config if nameless or isinstance(config.get("names"), list | dict) else {}


def read_names(configs: dict[str, dict[str, Any]], files: Sequence[str], settings: LabelSettings) -> Names:
    """From the configs, or else from those of `files` that list a class a line, or else `nc` numbers."""
    lists = {file: c["names"] for file, c in configs.items() if isinstance(c.get("names"), list | dict)}
    lists = lists or {
        file: read_text(file, settings).strip().splitlines()
        for file in files
        if _NAMES.fullmatch(os.path.basename(file))
    }
    counts = {file: str(config.get("nc")) for file, config in configs.items()}
    lists = lists or {file: [""] * int(nc) for file, nc in counts.items() if re.fullmatch(r"\d{1,5}", nc)}
    names = {}
    for file, given in lists.items():
        numbered = enumerate(given) if isinstance(given, list) else given.items()
        names[file] = {str(id): str(name).strip() or str(id) for id, name in numbered}
    return names


def read_yolo(pairs: dict[str, str], texts: dict[str, str], names: Names, keypoints: bool) -> Sheet:
    """`pairs` gives each image's file, and `texts` its lines. With `keypoints`, those follow each box."""

    @cache
    def nearest(folder: str) -> str | None:
        """Each folder may have a list of its own, in another order."""
        depths = {file: len(os.path.commonpath([folder, file])) for file in names}
        best = [file for file in names if depths[file] == max(depths.values())]
        if other := next((file for file in best if names[file] != names[best[0]]), None):
            raise UsageError(f"{best[0]} and {other} name the classes differently: keep one")
        return best[0] if best else None

    rows = []
    for image, text in texts.items():
        source = nearest(os.path.dirname(pairs[image]))
        rows.append(Row(image, ""))
        for line, values in enumerate(map(str.split, text.splitlines()), 1):
            if not values:
                continue
            try:
                id = values[0].partition(".")[0]
                if not id.isdecimal() or (source and id not in names[source]):
                    raise ValueError(
                        f"the class {values[0]} is not {f'in {source}' if source else 'a number'}"
                    )
                box = _box(values[1:5] if keypoints else values[1:])
                rows.append(Row(image, names[source][id] if source else id, box))
            except ValueError as error:
                rows.append(Row(image, "", line=line, fault=str(error)))
    ids = {name: id for listed in names.values() for id, name in listed.items()}
    return Sheet(f"{len(pairs):,} YOLO files", rows, "classes", True, True, True, ids, files=pairs)


def _box(values: list[str]) -> tuple[Box, ...]:
    """From a centre and a size, which a confidence may follow, or from the corners of a polygon."""
    numbers = [number(value) for value in (values[:4] if len(values) == 5 else values)]
    if len(numbers) < 4 or len(numbers) % 2 or not -_MARGIN <= min(numbers) <= max(numbers) <= 1 + _MARGIN:
        raise ValueError("YOLO's lines are `class x y w h`, in shares of the image from 0 to 1")
    if len(numbers) == 4:
        return to_box(numbers, "cxcywh", flat=True)
    across, down = numbers[::2], numbers[1::2]
    return to_box([min(across), min(down), max(across), max(down)], "xyxy", flat=True)
