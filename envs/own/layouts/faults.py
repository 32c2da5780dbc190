"""Rows that cannot be used: they stop the run, or with `task.bad_rows=skip` are left out and counted."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

from ...usage.errors import UsageError
from ..examples import MAX_LENGTH, Example, LabelSettings
from .sheets import BLANK, Row, Sheet


class Faults:
    def __init__(self, root: Path, settings: LabelSettings) -> None:
        self._root, self._skip = root, settings.bad_rows == "skip"
        self.reasons: dict[str, list[str]] = {}
        """For each image that is left out, its bad rows, each with its place and its fault."""

    def sift(self, sheets: Sequence[Sheet]) -> tuple[list[Sheet], dict[str, str]]:
        """The sheets without the images that have a bad row, and the complaint about each empty label."""
        blanks = {}
        for sheet in sheets:
            for row in sheet.rows:
                if row.fault == BLANK and not (sheet.boxed or sheet.objects):
                    blanks[row.image] = self._complaint(sheet, row, row.fault)
                elif row.fault:
                    self.reasons.setdefault(row.image, []).append(self._complaint(sheet, row, row.fault))
        self.refuse({})
        if self.reasons:
            sheets = [s._replace(rows=[r for r in s.rows if r.image not in self.reasons]) for s in sheets]
        return list(sheets), blanks

    def usable(
        self, images: Mapping[str, Example], blanks: Mapping[str, str], sheets: Sequence[Sheet], text: bool
    ) -> list[Example]:
        """An empty text is a label, except in a split that has no other: that one was never labelled."""
        splits = {example.split for example in images.values() if example.label and text}
        blanks = {i: why for i, why in blanks.items() if i in images and not images[i].label}
        self.refuse({image: why for image, why in blanks.items() if images[image].split not in splits})
        if faults := {image: fault for image, e in images.items() if text and (fault := _fault_of_text(e))}:
            rows = ((sheet, row) for sheet in sheets for row in sheet.rows if row.image in faults)
            self.refuse({row.image: self._complaint(sheet, row, faults[row.image]) for sheet, row in rows})
        return [e for i, e in images.items() if (e.label or i in blanks) and i not in self.reasons]

    def refuse(self, more: Mapping[str, str]) -> None:
        """Adds `more` images to the bad ones, and stops at the first unless they are to be skipped."""
        self.reasons |= {image: [why] for image, why in more.items()}
        if (rows := self._rows()) and not self._skip:
            which = f"these {len(rows):,} bad rows, or leave them" if len(rows) > 1 else "it, or leave it"
            raise UsageError(f"{next(iter(rows))}\nMend {which} out with --set task.bad_rows=skip")

    def notes(self) -> list[str]:
        rows = [why.removeprefix(os.path.join(self._root, "")) for why in self._rows()]
        return [f"{len(rows):,} rows cannot be used, and are left out, such as {rows[0]}."] if rows else []

    def _rows(self) -> Collection[str]:
        return dict.fromkeys(why for reasons in self.reasons.values() for why in reasons)

    def _complaint(self, sheet: Sheet, row: Row, fault: str) -> str:
        file = sheet.files.get(row.image, row.image) if sheet.files else self._root / sheet.name
        if row.line:
            return f"{file}, line {row.line}: {fault}"
        return f"{file}: {fault}" if sheet.files else f"{file}, at {os.path.basename(row.image)}: {fault}"


def _fault_of_text(example: Example) -> str:
    length = len(normalize("NFC", example.label))
    if length > MAX_LENGTH:
        return f"the label has {length:,} characters; the limit is {MAX_LENGTH}"
    if length and example.boxes is not None and len(example.boxes) != length:
        return (
            f"{example.source.name} has {len(example.boxes)} boxes for {length} symbols: give one each, or "
            "--set task.box_format=ignore"
        )
    return ""
