"""Pairs each image with a label file of its own, and reads those as YOLO's, VOC's or transcripts."""

import os
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from ..examples import SPLITS, LabelSettings
from .sheets import IMAGE_ENDING, Row, Sheet, is_image, read_text
from .split_names import split_in, words
from .transcripts import read_transcripts
from .voc import read_voc
from .yolo import is_yolo, read_config, read_names, read_yolo

if TYPE_CHECKING:
    from ...scenes import SplitName

_ENDING = re.compile(rf"(?i)({IMAGE_ENDING})?(\.gt)?\.(txt|xml|json)$")
_ROLE = re.compile(r"(jpeg|yolo|txts?|xmls?|gt|anns?|annots?|annotations?|photos?)?")


@lru_cache(4096)
def _twin(folder: str) -> tuple[str, ...]:
    """What `images/train` and `labels/train` have in common."""
    parts = (re.sub(r"(?i)images?|imgs?|labels?", "", part) for part in PurePath(folder).parts)
    return tuple(part for part in parts if not _ROLE.fullmatch(part.strip("-_ ").casefold()))


def pair_up(images: Sequence[str], files: Sequence[str]) -> dict[str, dict[str, str]]:
    """By extension, each image's namesake: the one beside it, the one in a twin folder, or the only one."""
    named: dict[str, dict[str, list[str]]] = {}
    for file in files:
        name = os.path.basename(file)
        if ending := _ENDING.search(name):
            stem = unicodedata.normalize("NFC", name[: ending.start()])
            named.setdefault(ending[3].lower(), {}).setdefault(stem, []).append(file)
    named = {kind: stems for kind, stems in named.items() if len(stems) > 1 or len(images) == 1}
    if not named:
        return {}
    by_stem: dict[str, list[str]] = {}
    for image in images:
        by_stem.setdefault(
            unicodedata.normalize("NFC", os.path.basename(image).rpartition(".")[0]), []
        ).append(image)
    pairs: dict[str, dict[str, str]] = {kind: {} for kind in named}
    for kind, stems in named.items():
        for stem in stems.keys() & by_stem.keys():
            alike, owners = stems[stem], by_stem[stem]
            if len(alike) == len(owners) == 1:
                pairs[kind][owners[0]] = alike[0]
                continue
            beside = {os.path.dirname(file): file for file in alike}
            twins = {_twin(folder): file for folder, file in beside.items()}
            for image in owners:
                if file := beside.get(home := os.path.dirname(image)) or twins.get(_twin(home)):
                    pairs[kind][image] = file
    return {kind: dict(sorted(found.items())) for kind, found in pairs.items() if found}


def read_sidecars(
    images: Sequence[str],
    pairs: dict[str, dict[str, str]],
    others: Sequence[str],
    captions: bool,
    settings: LabelSettings,
) -> tuple[Sheet, list[str]] | None:
    """What the pairs say, and the files that were read.

    `others` are the files that belong to no one image. With `captions`, a plain `.txt` is no label.
    """
    files = pairs.get("txt", {})
    texts = {image: read_text(file, settings).strip() for image, file in files.items()}
    configs, names = {}, {}
    if sum(map(is_yolo, texts.values())) > sum(map(bool, texts.values())) / 2:
        yamls = (file for file in others if file.lower().endswith((".yaml", ".yml")))
        configs = {file: config for file in yamls if (config := read_config(file, settings))}
        names = read_names(configs, others, settings)
        sheet = read_yolo(files, texts, names, any("kpt_shape" in config for config in configs.values()))
        if (
            settings.unlisted == "auto"
        ):  # YOLO's way to say that there is no object, but not of a whole folder
            homes = {os.path.dirname(image) for image in files}
            sheet.rows.extend(Row(i, "") for i in images if i not in files and os.path.dirname(i) in homes)
    elif sheet := "xml" in pairs and read_voc(pairs["xml"], settings):
        files = pairs["xml"]
    else:
        certain = any(file.lower().endswith(".gt.txt") for file in files.values())
        if not certain and (captions or len(files) < len(images) / 2):
            return None
        sheet = read_transcripts(files, texts, settings)
    if settings.path_splits:
        sheet = _with_splits(sheet, configs, others, settings)
    return sheet, [*files.values(), *names, *configs]


def _with_splits(
    sheet: Sheet, configs: dict[str, dict[str, Any]], others: Sequence[str], settings: LabelSettings
) -> Sheet:
    """The splits that `data.yaml` gives as folders or lists, or that lists such as `train.txt` give."""
    folders: dict[tuple[str, ...], SplitName] = {}
    lists: dict[str, SplitName] = {}
    for file in others:
        name = os.path.basename(file)
        if (
            name.endswith(".txt")
            and len(words(name)) == 2
            and "trainval" not in name
            and (split := split_in(name))
        ):
            lists[file] = split
    for file, config in configs.items():
        for split in ("train", "val", "test"):  # so that `val: images/train` does not empty the training set
            given = config.get(split) or []
            for entry in map(str, given if isinstance(given, list) else [given]):
                if os.path.isfile(path := Path(file).parent / entry):
                    lists.setdefault(str(path), SPLITS[split])
                elif parts := tuple(part for part in re.split(r"[/\\]", entry) if part.strip(".")):
                    folders.setdefault(parts, SPLITS[split])
    stems: dict[str, set[SplitName]] = {}
    for file, split in lists.items():
        for line in read_text(file, settings).splitlines():
            name = re.split(r"[/\\]", line.strip())[-1]
            stems.setdefault(name.rpartition(".")[0] if is_image(name) else name, set()).add(split)

    def split_of(image: str) -> "SplitName | None":
        *parts, name = image.split(os.sep)
        if len(named := stems.get(name.rpartition(".")[0], ())) == 1:
            return next(iter(named))
        return next((split for end, split in folders.items() if tuple(parts[-len(end) :]) == end), None)

    splits: dict[str, SplitName | None] = {
        image: split_of(image) for image in {row.image for row in sheet.rows}
    }
    if len(set(splits.values()) - {None}) < 2:
        return sheet
    return sheet._replace(rows=[row._replace(split=splits[row.image]) for row in sheet.rows])
