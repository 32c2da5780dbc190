"""`measured.json`: every figure in the manual's tables of runs, with its steps, commit and hardware."""

import json
import statistics
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from experiments import Key
from pages import ROOT
from pydantic import BaseModel

from glimpsegym.runners.reporting.reading import Result
from glimpsegym.runners.reporting.results import margin
from glimpsegym.runners.store.folder import CONFIG

FILE = ROOT / "benchmarks/measured.json"


class Entry(BaseModel):
    """One run; or, with `margins`, the means of several of which no more was kept."""

    key: Key
    seeds: list[int]
    commit: str
    hardware: str
    recipe: str = ""
    sequence: bool = False
    figures: dict[str, float | int]
    margins: dict[str, float] = {}


@dataclass
class Measured:
    """A row of a table: the entries of one key, under the label that its experiment gives it."""

    key: Key
    label: str
    entries: list[Entry]

    @property
    def seeds(self) -> int:
        return sum(len(entry.seeds) for entry in self.entries)

    @property
    def commit(self) -> str:
        """That of the first seed. The line under a table names every seed's."""
        return min(self.entries, key=lambda entry: entry.seeds).commit

    def values(self, name: str) -> list[float]:
        return [entry.figures[name] for entry in self.entries if name in entry.figures]

    def mean(self, name: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(name)) else None

    def margin(self, name: str) -> float | None:
        return self.entries[0].margins.get(name) or margin(self.values(name))


def read(file: Path = FILE) -> list[Entry]:
    return [Entry.model_validate(entry) for entry in json.loads(file.read_bytes())]


def write(entries: list[Entry], file: Path = FILE) -> None:
    """A line each, so that a change shows as the rows that it touched."""
    ordered = sorted(entries, key=lambda entry: (entry.key, entry.seeds))
    lines = (entry.model_dump_json(exclude_defaults=True) for entry in ordered)
    file.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def _commit_at(moment: float) -> str:
    words = ["git", "log", "-1", "--format=%h", f"--before=@{moment:.0f}"]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


def entry_of(result: Result, scores: Mapping[str, float | int | None], key: Key, commit: str | None) -> Entry:
    """Without a `commit`, it is the last one from before the run started."""
    folder, config, record = result
    figures = {**scores, "steps": record.steps, "seconds": record.seconds, "side": config.spec.width}
    figures["validation"] = record.validation.get("character_accuracy")
    figures["early"] = record.history[0].character_accuracy if record.history else None
    return Entry(
        key=key,
        seeds=[config.seed],
        commit=commit or _commit_at((folder.path / CONFIG).stat().st_mtime),
        hardware=", then ".join(record.machines or [config.hardware]),
        recipe=config.identity,
        sequence=config.spec.sequence,
        figures={name: round(value, 6) for name, value in figures.items() if isinstance(value, int | float)},
    )


def with_entry(entries: list[Entry], new: Entry) -> list[Entry]:
    """A run joins its row's other seeds. Those of other settings or data make way for it."""
    stays = (
        old for old in entries if old.key != new.key or (old.recipe == new.recipe and old.seeds != new.seeds)
    )
    return [*stays, new]
