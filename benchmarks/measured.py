"""`measured.json`: every figure in the manual's tables of runs, with its steps, commit and hardware."""

import json
import statistics
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from experiments import Key, settings_of
from filelock import FileLock
from pages import ROOT
from pydantic import BaseModel

from glimpsegym.runners.reporting.results import margin
from glimpsegym.runners.store.folder import CONFIG, RunFolder, write_whole

FILE = ROOT / "benchmarks/measured.json"
_CODE = "attention", "envs", "agents", "runners"
LOCK = ROOT / "runs/measured.lock"


class Entry(BaseModel):
    """One run."""

    key: Key
    seed: int
    commit: str
    hardware: str
    identity: str
    """The run's own hash of its settings and data."""
    settings: str
    """From `settings_of`."""
    supervision: str
    rule: str
    figures: dict[str, float | int]


@dataclass
class Measured:
    """A row of a table: the seeds of one key, under the label that its experiment gives it."""

    key: Key
    label: str
    entries: list[Entry]

    def values(self, name: str) -> list[float]:
        return [entry.figures[name] for entry in self.entries if name in entry.figures]

    def mean(self, name: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(name)) else None

    def margin(self, name: str) -> float | None:
        return margin(self.values(name))


def read() -> list[Entry]:
    return [Entry.model_validate(entry) for entry in json.loads(FILE.read_bytes())]


def write(entries: list[Entry]) -> None:
    """A line each, so that a change shows as the rows that it touched."""
    ordered = sorted(entries, key=lambda entry: (entry.key, entry.seed))
    lines = ",\n".join(entry.model_dump_json() for entry in ordered)
    write_whole(FILE, f"[\n{lines}\n]\n".encode())


def add(new: Entry) -> None:
    """A run joins its row's other seeds. Those of other settings or data make way for it."""
    with FileLock(LOCK):
        stays = (
            old
            for old in read()
            if old.key != new.key or (old.identity == new.identity and old.seed != new.seed)
        )
        write([*stays, new])


def _commit_at(moment: float) -> str:
    words = ["git", "log", "-1", "--format=%h", f"--before=@{moment:.0f}", "--", *_CODE]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


def entry_of(folder: RunFolder, scores: Mapping[str, Any], key: Key, commit: str | None) -> Entry:
    """Without a `commit`, it is the last one that changed the product's code before the run started."""
    config, record = folder.config(), folder.record()
    figures = {**scores, "steps": record.steps, "seconds": record.seconds}
    figures["validation"] = record.validation.get("character_accuracy")
    figures["early"] = record.history[0].character_accuracy if record.history else None
    return Entry(
        key=key,
        seed=config.seed,
        commit=commit or _commit_at((folder.path / CONFIG).stat().st_mtime),
        hardware=", then ".join(record.machines or [config.hardware]),
        identity=config.identity,
        settings=settings_of(config),
        supervision=record.supervision,
        rule=record.rule,
        figures={name: round(value, 6) for name, value in figures.items() if isinstance(value, int | float)},
    )
