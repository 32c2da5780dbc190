"""Reads JSON: Hugging Face's `metadata.jsonl`, an array of such records, or names with labels."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...usage.errors import UsageError
from ..examples import LabelSettings
from .coco import read_coco
from .columns import key, label_columns, read_rows
from .sheets import BLANK, NoLabels, Sheet, is_image, read_text

# Numbers stay as they are written, so that the label 1.50 keeps its zero.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_SPACE = re.compile(r"\s*")


def read_json(file: Path, settings: LabelSettings) -> Sheet:
    records = list(_values(file, read_text(file, settings)))
    if len(records) == 1 and (file.suffix.lower() == ".json" or isinstance(records[0][1], list)):
        whole = records[0][1]
        if isinstance(whole, dict) and "images" in whole and {"annotations", "categories"} & {*whole}:
            return read_coco(file, whole, settings)
        if isinstance(whole, dict):
            if any(map(is_image, whole)) or all(isinstance(value, str) for value in whole.values()):
                whole = [_record(*pair) for pair in whole.items()]
            else:  # a wrapper round one array
                lists = [value for value in whole.values() if isinstance(value, list)]
                whole = lists[0] if len(lists) == 1 else []
        records = list(enumerate(whole, 1)) if isinstance(whole, list) else records
    if not records or not all(isinstance(record, dict) for _, record in records):
        raise NoLabels(f'{file} is neither COCO nor records such as {{"file_name": "1.png", "label": "cat"}}')
    records = [(line, one) for line, record in records for one in _objects(file, line, record)]
    header = list(dict.fromkeys(name for _, record in records for name in record))
    keys = [key(name) for name in header]
    labels = [header[keys.index(name)] for name in label_columns(keys, settings)]
    lines = [
        (line, [_cell(one.get(name)) for name in header])
        for line, record in records
        for one in (_per_label(file, line, record, labels[0]) if labels else [record])
    ]
    sheet = read_rows(file, header, lines, settings)
    absent = {line for line, record in records if labels and record.get(labels[0]) is None}  # unlike ""
    for number, row in enumerate(sheet.rows):
        if row.fault == BLANK and row.line in absent:
            sheet.rows[number] = row._replace(fault="there is no label")
    return sheet


def _values(file: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The JSON values in `text`, each with the line on which it starts."""
    line, start, end = 1, 0, 0
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{file}, line {error.lineno} is not JSON: {error.msg}") from None
        except RecursionError:
            raise UsageError(f"{file}, line {line} is nested too deeply") from None
        yield line, value


def _record(name: str, value: Any) -> dict[str, Any]:
    return {"image": name, **value} if isinstance(value, dict) else {"image": name, "label": value}


def _objects(file: Path, line: int, record: dict[str, Any]) -> list[dict[str, Any]]:
    """A record for each of `"objects": {"bbox": [...], "category": [...]}`, or for each of a list of them."""
    objects = record.get("objects")
    if not isinstance(objects, dict | list):
        return [record]
    if isinstance(objects, dict):
        fields = {name: values for name, values in objects.items() if isinstance(values, list)}
        if len({len(values) for values in fields.values()}) > 1:
            raise UsageError(f"{file}, line {line}: the lists in `objects` differ in length")
        objects = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
    if not all(isinstance(one, dict) for one in objects):
        return [record]
    rest = {name: value for name, value in record.items() if name != "objects"}
    renamed = ({name.replace("categories", "category"): one[name] for name in one} for one in objects)
    return [one | rest for one in renamed] or [rest]


def _per_label(file: Path, line: int, record: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """A list of labels counts as a row for each."""
    labels = record.get(name)
    if not isinstance(labels, list | dict):
        return [record]
    if isinstance(labels, dict) or not all(isinstance(label, str) for label in labels):
        raise UsageError(f"{file}, line {line}: `{name}` must be a text or a number")
    return [record | {name: label} for label in labels or [None]]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]" if value else ""
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)
