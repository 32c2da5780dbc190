"""Writes a study's files beside its runs, and overwrites only what an earlier report wrote there."""

import hashlib
import itertools
import os
import re
from collections.abc import Container, Mapping
from pathlib import Path

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..store.folder import as_bytes, write_whole

PAGE, LEDGER = "report.html", ".report"
"""The ledger has a hash of each file that we wrote, so that a user's edit makes the file the user's."""
_ENTRY = re.compile(r"[0-9a-f]{64} ((?:figures/)?\w[\w=.-]*)")


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()} {name}"


def written_before(folder: Path) -> dict[str, str]:
    """The files that are as a report left them, by name, each with its entry in the ledger."""
    if not (folder / LEDGER).is_file():
        return {}
    lines = (folder / LEDGER).read_text("utf-8", "replace").splitlines()
    names = {match[1] for line in lines if (match := _ENTRY.fullmatch(line))}
    entries = {
        name: _entry(name, (folder / name).read_bytes()) for name in names if (folder / name).is_file()
    }
    return {name: entry for name, entry in entries.items() if entry in lines}


def _free_name(folder: Path, name: str, ours: Container[str]) -> str:
    stem, _, suffix = name.rpartition(".")
    names = itertools.chain([name], (f"{stem}-{number}.{suffix}" for number in itertools.count(2)))
    free = next(one for one in names if one in ours or not os.path.lexists(folder / one))
    if free != name:
        notice(f"{folder / name} is yours, or you have edited it, so the report's is {free}.")
    return free


def write_outputs(folder: Path, contents: Mapping[str, str | bytes]) -> dict[str, Path]:
    """Returns where each went. Our own files that no longer belong are removed."""
    try:
        ours = written_before(folder)
        places = {name: _free_name(folder, name, ours) for name in contents}
        files = {places[name]: as_bytes(data) for name, data in contents.items()}
        # Old and new entries both stand, so that a kill half way leaves every file known.
        entries = {*ours.values(), *itertools.starmap(_entry, files.items())}
        write_whole(folder / LEDGER, "".join(f"{entry}\n" for entry in sorted(entries)))
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_whole(folder / name, content)
        for name in ours.keys() - files.keys():
            (folder / name).unlink()
    except OSError as error:
        raise UsageError(f"could not write the report: {error.filename}: {error.strerror}") from None
    return {name: folder / place for name, place in places.items()}
