"""The run folder: its files, each written whole or not at all, and what is wrong when one cannot be read."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ...envs.usage.errors import UsageError
from .config import FORMAT_VERSION, RunConfig
from .records import Record

CONFIG, METRICS, EVENTS, LOCK = "run.json", "metrics.json", "events", ".lock"
WEIGHTS, CHECKPOINT, REPLAY = "weights.safetensors", "checkpoint.safetensors", "replay.safetensors"
_PARTIAL = ".partial"


def slug(text: str) -> str:
    """Text as part of a folder's name, on any system."""
    return re.sub(r"[^\w=.-]+", "_", text)[:60].strip("._") or "run"


def write_whole(file: Path, content: bytes | str) -> None:
    """Writes beside `file`, then renames, so that a kill or a full disk leaves the old one as it was."""
    partial = file.with_name(file.name + _PARTIAL)
    try:
        with partial.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UsageError(
            f"could not write {file}: {error.strerror}. What was saved before is whole."
        ) from None


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    @property
    def finished(self) -> bool:
        return self.has(METRICS)

    def check_unused(self) -> None:
        if self.finished:
            raise UsageError(f"{self.path} holds a finished run: choose another --out")
        if self.has(CONFIG):
            raise UsageError(
                f"{self.path} holds an unfinished run: `glimpsegym resume` it, or choose another --out"
            )
        ours = {LOCK, CONFIG + _PARTIAL}  # all that a run killed at its very start leaves
        if self.path.is_file() or (self.path.exists() and {file.name for file in self.path.iterdir()} - ours):
            raise UsageError(f"{self.path} is not a run and is not empty: choose another --out")

    @contextmanager
    def locked(self, wait: float = 0) -> Iterator[None]:
        """The system frees the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK).acquire(timeout=wait)
        except Timeout:
            raise UsageError(f"another process is training {self.path}: wait for it, or stop it") from None
        with held:
            yield

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Turns whatever goes wrong with the file's contents into a message that names it."""
        file = self.path / name
        if not file.exists():
            raise UsageError(f"{file} is missing: {self.path} is not a whole run folder")
        try:
            yield file
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            cause = " ".join(str(error).split())[:120]
            raise UsageError(f"{file} is damaged ({cause}): restore it from a copy, or train again") from None

    def config(self) -> RunConfig:
        with self.reading(CONFIG) as file:
            values = json.loads(file.read_bytes())
            if values["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{file} has format {values['format_version']}, and this glimpsegym reads up to "
                    f"{FORMAT_VERSION}: upgrade glimpsegym"
                )
            return RunConfig.model_validate(values)

    def record(self) -> Record:
        with self.reading(METRICS) as file:
            return Record.model_validate_json(file.read_bytes())

    def write(self, name: str, model: BaseModel) -> None:
        write_whole(self.path / name, model.model_dump_json(indent=1))

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
        """Saved on the CPU and in plain order, whatever device and layout they had."""
        plain = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
        write_whole(self.path / name, safetensors.torch.save(plain, {"notes": json.dumps(notes)}))

    def tensors(self, name: str) -> tuple[dict[str, Tensor], Any]:
        with self.reading(name) as file, safe_open(file, "pt") as stored:
            names = stored.keys()
            return {key: stored.get_tensor(key).clone() for key in names}, json.loads(
                stored.metadata()["notes"]
            )


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix/`, without it."""
    return {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{prefix}/")}
