"""Writes a study's files beside its runs, and overwrites only what an earlier report wrote there."""

import hashlib
import itertools
import os
import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ..store.folder import write_whole

PAGE, LEDGER = "report.html", ".report"
"""The ledger has a hash of each file that we wrote, so that a user's edit makes the file the user's."""
_ENTRY = re.compile(r"[0-9a-f]{64} ((?:figures/)?\w[\w=.-]*)")
_FORMAT_1 = {  # It kept no ledger, so its files are known by their form.
    ".html": r"<!doctype html>\n.* · glimpsegym</title>\n.*</html>",
    ".json": r'\[\n \{\n  "agent": .*"test_fingerprint".*\]',
    ".csv": r"\ufeffagent,task,seed,run,sequence_accuracy,.*",
    ".md": r"(## [^\n]*\n\n\| agent (?:[^\n]*\|\n)+\n[^\n]*\n\n?)+",
    ".tex": r"\\begin\{table\}\n\\centering\n.*\nagent & .*\\end\{table\}\n",
    ".svg": r"<\?xml .*Matplotlib.*accuracy.*",
    ".png": r".PNG.*",
    ".gif": r"GIF.*",
}


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()} {name}"


def _has_our_form(file: Path) -> bool:
    form = _FORMAT_1[file.suffix]
    return file.is_file() and bool(re.fullmatch(form, file.read_bytes().decode(errors="replace"), re.S))


def _ours(folder: Path, wanted: list[str]) -> dict[str, str]:
    """The files that are as a report left them, by name, each with its entry in the ledger."""

    def entries(names: Iterable[str]) -> dict[str, str]:
        return {
            name: _entry(name, (folder / name).read_bytes()) for name in names if (folder / name).is_file()
        }

    if (folder / LEDGER).is_file():
        lines = (folder / LEDGER).read_text("utf-8", "replace").splitlines()
        names = {match[1] for line in lines if (match := _ENTRY.fullmatch(line))}
        return {name: entry for name, entry in entries(names).items() if entry in lines}
    if _has_our_form(folder / PAGE):
        return entries(name for name in wanted if _has_our_form(folder / name))
    return {}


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
        ours = _ours(folder, list(contents))
        places = {name: _free_name(folder, name, ours) for name in contents}
        files = {
            places[name]: data.encode() if isinstance(data, str) else data for name, data in contents.items()
        }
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
