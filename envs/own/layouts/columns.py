"""Finds what each column of a table holds by its header, and reads the rows."""

import re
import unicodedata
from pathlib import Path

from ...usage.console import notice
from ...usage.errors import UsageError
from ..examples import LabelSettings, listed
from .conventions import are_shares, boxes_in, convention, to_box
from .groups import group_column, group_in
from .kinds import Kind
from .sheets import BLANK, NoLabels, OnlyNames, Row, Sheet
from .split_names import NAMED

Lines = list[tuple[int, list[str]]]
"""The rows of a table, each with the number of its line."""

_IMAGE = ["image", "filename", "filepath", "imagepath", "path", "file"]
_IMAGE += [
    f"{word}{kind}{plural}"
    for kind in ("path", "filename", "file", "name", "", "id")
    for word in ("image", "img", "file", "photo", "picture")
    for plural in ("", "s")
]
_IMAGE += ["paths", "fname", "idcode", "name", "id"]
_TEXT = ["text", "transcription", "transcript", "words", "word", "sentence", "plate", "captcha", "solution"]
_CLASSES = ["classname", "class", "classes", "category", "categoryname", "species", "breed", "diagnosis"]
_IDS = ["classid", "classindex", "categoryid", "labelid"]
_LABEL = [["label"], ["labels"], ["labelname"], [*_TEXT[:2], *_CLASSES[:2]], _TEXT + _CLASSES, _IDS]
_LABEL += [["target", "gt", "groundtruth", "answer"]]
_OTHERS = {
    "boxes": ["boxes", "bboxes", "bbox", "box"],
    "split": ["split", "subset", "set", "dataset", "partition", "usage", "phase"],
}
_BOXES = {
    "xyxy": "xmin ymin xmax ymax|minx miny maxx maxy|left top right bottom|"
    "x0 y0 x1 y1|x1 y1 x2 y2|xtl ytl xbr ybr",
    "cxcywh": "xcenter ycenter w h|centerx centery w h|cx cy w h|xc yc w h",
    "xywh": "x y w h|left top w h|xmin ymin w h|x1 y1 w h",
}
_NO_LABEL = re.compile(r"(image|img|file)?(width|height|bytes|format|url|licen[cs]e|md5|sha\d+)|unnamed\d+")
_NO_NUMBER = ("", "nan", "na", "none", "null")
_MANGLED = re.compile(r"[+-]?\d([.,]\d+)?E[+-]\d{2,}")  # what a spreadsheet makes of a long number


def key(header: str) -> str:
    """`File Name`, `file_name` and `fileName` are one header."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", header)).casefold() or header


def image_column(keys: list[str], settings: LabelSettings) -> int | None:
    names = _IMAGE if settings.image_column == "image" else [key(settings.image_column)]
    return next((keys.index(name) for name in names if name in keys), None)


def label_columns(keys: list[str], settings: LabelSettings) -> list[str]:
    """The headers with the best claim to hold the labels."""
    ranks = _LABEL if settings.label_column == "label" else [[key(settings.label_column)]]
    found = next(filter(None, ([name for name in rank if name in keys] for rank in ranks)), [])
    return found[:1] if found == ["classname", "class"] else found


def _box_columns(keys: list[str]) -> tuple[str, list[int]] | None:
    """The convention that four of the headers spell, and their places."""
    places: dict[str, int] = {}
    for place, name in sorted(
        enumerate(keys), key=lambda item: (not re.match("b?box|roi", item[1]), len(item[1]))
    ):
        name = re.sub("^(b?box|roi)", "", name).replace("centre", "center")
        places.setdefault({"width": "w", "height": "h"}.get(name, name), place)  # `w` wins over `width`
    for order, spellings in _BOXES.items():
        for names in map(str.split, spellings.split("|")):
            if all(name in places for name in names):
                return order, [places[name] for name in names]
    return None


def _columns(file: Path, header: list[str], lines: Lines, settings: LabelSettings) -> dict[str, int]:
    keys = [key(name) for name in header]
    image, labels = image_column(keys, settings), label_columns(keys, settings)
    if image is None:
        raise NoLabels(f"{file} has {listed(header)}: name the images' with --set task.image_column=NAME")
    if len(labels) > 1:
        choices = (f"--set task.label_column={header[keys.index(name)]}" for name in labels)
        raise UsageError(f"{file} has several columns that may hold the labels: {' or '.join(choices)}")
    columns = {"image": image} | ({"label": keys.index(labels[0])} if labels else {})
    for role, usual in _OTHERS.items():
        given = getattr(settings, f"{role}_column")
        if name := next((name for name in (usual if given == role else [key(given)]) if name in keys), None):
            columns[role] = keys.index(name)
        elif given != role:
            raise UsageError(f"{file} has no column {given!r}, which task.{role}_column names")
    if "split" in columns and keys[columns["split"]] != key(settings.split_column):  # `set` may mean anything
        values = {cell.casefold() for _, row in lines for cell in row[columns["split"] :][:1]}
        if not values <= {"", *NAMED}:
            del columns["split"]
    if settings.group_column and key(settings.group_column) in keys:
        columns["group"] = keys.index(key(settings.group_column))
    elif settings.group_column not in ("", "group"):
        raise UsageError(f"{file} has no column {settings.group_column!r}, which task.group_column names")
    for place in columns.values():
        if keys.count(keys[place]) > 1:
            raise UsageError(f"{file} has two columns named {header[place]!r}: rename one")
    return columns


def read_rows(file: Path, header: list[str], lines: Lines, settings: LabelSettings) -> Sheet:
    columns = _columns(file, header, lines, settings)
    keys = [key(name) for name in header]
    spelt = None if "boxes" in columns else _box_columns(keys)
    declared, corners = spelt or ("xywh", [])
    overfull = _with_extra_cells(header, lines, columns.get("label"))
    # Absent columns read the empty cell at the end.
    lines = [(line, row[: len(header)] + [""] * max(1, len(header) - len(row) + 1)) for line, row in lines]
    if not settings.group_column:
        free = {place: name for place, name in enumerate(keys) if place not in columns.values()}
        if (place := group_column(free, [row for _, row in lines], "label" in columns)) is not None:
            columns["group"] = place
    grouped = "group" in columns and (settings.group_column or settings.groups == "auto")
    sheet = Sheet(file.name, [], header=header, grouped_by=header[columns["group"]] if grouped else "")
    image, boxes, split = (columns.get(role, -1) for role in ("image", *_OTHERS))
    group = columns["group"] if grouped else -1

    def unlabelled(line: int, row: list[str]) -> Row:
        name = row[group] if settings.group_column else group_in(row[group])
        return Row(row[image], "", (), NAMED.get(row[split].casefold()), name or None, None, line)

    hint: Kind | None = "classes"
    if "label" in columns:
        label = columns["label"]
        hint = "text" if keys[label] in _TEXT else "classes" if keys[label] in _CLASSES + _IDS else None
    else:
        others = [p for p, name in enumerate(header) if name and p not in {*columns.values(), *corners}]
        places = corners or [boxes] * ("boxes" in columns)
        labelled = settings.label_column == "label" and _with_labels(header, lines, others, places)
        if not labelled:
            cells = {header[place]: [row[place] for _, row in lines] for place in others}
            raise _no_labels(
                file, sheet._replace(rows=[unlabelled(*each) for each in lines]), cells, settings
            )
        lines, label = labelled, -2
    if not any(row[label] for _, row in lines):
        message = f"{file}, line {lines[0][0]}: {BLANK}" if lines else f"{file} lists no images"
        raise OnlyNames(message, sheet._replace(rows=[unlabelled(*each) for each in lines]))
    given = any(row[place] for _, row in lines for place in corners or [boxes])
    boxed, order, rows = given and settings.box_format != "ignore", convention(settings, declared), sheet.rows
    for line, row in lines:
        found, fault = (), ""
        try:
            if line in overfull:
                raise ValueError("more cells than headers; quote a cell that holds the separator")
            if boxed and corners and any(row[place].casefold() not in _NO_NUMBER for place in corners):
                found = to_box([row[place] for place in corners], order)
            elif boxed and row[boxes].casefold() not in _NO_NUMBER:
                found = boxes_in(row[boxes], order)
            _check_cells(row[image], row[label], row[split], empty_is_none=given and not found)
        except ValueError as error:
            fault = str(error)
        rows.append(Row(row[image], row[label], found, *unlabelled(line, row)[3:-1], fault))
    if mangled := [row.label for row in rows if _MANGLED.fullmatch(row.label)]:
        notice(
            f"Warning: a spreadsheet seems to have turned labels into numbers: {listed(mangled)}. They are "
            "read as text. Format the column as text, and enter them again."
        )
    # Bare `x y w h` below 1 may be corners or centres, so only the user can vouch for those.
    shares = boxed and (declared, settings.box_format) != ("xywh", "auto") and are_shares(rows)
    return sheet._replace(hint=hint, boxed=boxed, objects=boxed and bool(corners), shares=shares)


def _with_extra_cells(header: list[str], lines: Lines, label: int | None) -> set[int]:
    """Empty ones are harmless if every row has them, or if they cannot end a label such as `AC,`."""
    width = max(len(header), min((len(row) for _, row in lines), default=0))
    return {
        line
        for line, row in lines
        if any(row[len(header) :]) or (len(row) > width and label is not None and not row[label + 1])
    }


def _with_labels(header: list[str], lines: Lines, others: list[int], boxes: list[int]) -> Lines | None:
    """Appends the label of a table that has a column of 0 and 1 for each class, or nothing but boxes."""
    if boxes and all(key(header[place]) in ("", "width", "height") for place in others):
        return [(n, [*row, "object" if row[boxes[0]].strip("[] ") else "", ""]) for n, row in lines]
    if len(others) > 1 and all(row[p] in ("0", "1", "0.0", "1.0") for _, row in lines for p in others):
        marked = [(n, row, [header[p] for p in others if row[p][0] == "1"]) for n, row in lines]
        return [(n, [*row, name, ""]) for n, row, names in marked for name in names or ["none"]]
    return None


def _no_labels(file: Path, sheet: Sheet, cells: dict[str, list[str]], settings: LabelSettings) -> NoLabels:
    """`cells` are those of the columns that were not understood."""
    unknown = {name: column for name, column in cells.items() if not _NO_LABEL.fullmatch(key(name))}
    if not unknown:
        return OnlyNames(f"{file} names images, but gives no labels: add a `label` column", sheet)
    such = next(iter(unknown)) if len(unknown) == 1 else "NAME"
    return NoLabels(
        f"{file} has no column {settings.label_column!r} (it has {listed([*filter(None, sheet.header)])}): "
        f"name the one with the labels, as in --set task.label_column={such}",
        sheet,
        unknown,
    )


def _check_cells(image: str, label: str, split: str, empty_is_none: bool) -> None:
    if not image:
        raise ValueError("the image is empty")
    if len((image + label).splitlines()) > 1:
        raise ValueError("a cell runs over several lines: look for a stray quote")
    if split and split.casefold() not in NAMED:
        raise ValueError(f"the split {split!r} is not train, val or test")
    if not label and not empty_is_none:
        raise ValueError(BLANK)
