"""The run folder: its files, each written whole or not at all, and what is wrong when one cannot be read."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ...agents.base import Agent
from ...agents.confidence import Calibration
from ...envs.scenes import TaskSpec
from ...envs.usage.errors import UsageError, out_of_memory
from .config import FORMAT_VERSION, RunConfig
from .limits import MAX_CONFIG_BYTES, at_most
from .migration import upgrade_config, upgrade_tensors, upgrade_weights
from .records import Record

CONFIG, METRICS, EVENTS, LOCK = "run.json", "metrics.json", "events", ".lock"
WEIGHTS, CHECKPOINT, REPLAY = "weights.safetensors", "checkpoint.safetensors", "replay.safetensors"
START, SIGNATURES = "start.safetensors", "signatures.safetensors"
ANSWERS, MISTAKES = "test.csv", "mistakes.safetensors"
VALIDATION, STRESS, GRAPH = "validation.safetensors", "stress.json", "graph.safetensors"
_SPARE_PARAMETERS = 25_000_000
_PARTIAL = ".partial"


def slug(text: str) -> str:
    """Text as part of a folder's name, on any system."""
    return re.sub(r"[^\w=.-]+", "_", text)[:60].strip("._") or "run"


def as_bytes(content: bytes | str) -> bytes:
    """Text as UTF-8. A byte of a file's name that is not UTF-8 is spelt out, as JSON spells it."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_whole(file: Path, content: bytes | str) -> None:
    """Writes beside `file`, then renames, so that a kill or a full disk leaves the old one as it was."""
    partial = file.with_name(file.name + _PARTIAL)
    try:
        with partial.open("wb") as stream:
            stream.write(as_bytes(content))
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
        names = {file.name.removesuffix(_PARTIAL) for file in self.path.glob("*")}
        begun = {LOCK, CONFIG, START, SIGNATURES} if LOCK in names else set()  # what an early kill leaves
        if self.path.is_file() or names - begun:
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
        except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
            if out_of_memory(error):
                raise
            cause = _cause(error)
            raise UsageError(f"{file} is damaged ({cause}): restore it from a copy, or train again") from None

    def config(self) -> RunConfig:
        with self.reading(CONFIG) as file:
            if file.stat().st_size > MAX_CONFIG_BYTES:
                raise ValueError(f"past the limit of {MAX_CONFIG_BYTES >> 20} MB")
            values = json.loads(file.read_bytes())
            if values["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{file} has format {values['format_version']}, and this glimpsegym reads up to "
                    f"{FORMAT_VERSION}: upgrade glimpsegym"
                )
            return RunConfig.model_validate(upgrade_config(values))

    def record(self) -> Record:
        with self.reading(METRICS) as file:
            return Record.model_validate(json.loads(file.read_bytes()))

    def write(self, name: str, model: BaseModel) -> None:
        """Through `json`, as pydantic neither writes nor reads a name that is not UTF-8. NaN becomes null."""
        values = json.loads(json.dumps(model.model_dump()), parse_constant=lambda _: None)
        write_whole(self.path / name, json.dumps(values, indent=1, ensure_ascii=False))

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
        """Saved on the CPU and in plain order, whatever device and layout they had."""
        plain = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
        about = json.dumps({"checksum": checksum(plain), "notes": notes, "format": FORMAT_VERSION})
        # One key, as safetensors writes several in any order, and equal runs should be equal files.
        write_whole(self.path / name, safetensors.torch.save(plain, {"about": about}))

    def tensors(self, name: str) -> tuple[dict[str, Tensor], Any]:
        """A file's tensors and notes, if they are as they were written."""
        with self.reading(name) as file, safe_open(file, "pt") as stored:
            names, metadata = stored.keys(), stored.metadata()
            tensors = {key: stored.get_tensor(key).clone() for key in names}
            build = functools.cache(lambda: self._untrained(tensors, name))
            about = json.loads(metadata.get("about", "{}"))
            if not about:
                tensors, about["notes"] = upgrade_tensors(tensors, metadata, build)
            elif about["checksum"] != checksum(tensors):
                raise ValueError("its contents do not match their checksum")
            if "format" not in about and name in (WEIGHTS, CHECKPOINT, START):
                tensors = upgrade_weights(tensors, build)
            return tensors, about["notes"]

    def weights(self) -> tuple[dict[str, Tensor], str]:
        """The trained weights, or else the last checkpoint's, and the name of their file."""
        if self.finished or self.has(WEIGHTS):
            return self.tensors(WEIGHTS)[0], WEIGHTS
        if not self.has(CHECKPOINT):
            raise UsageError(f"{self.path} has no weights: `glimpsegym resume` it, if it was stopped early")
        return under("agent", self.tensors(CHECKPOINT)[0]), CHECKPOINT

    def agent_for(self, weights: Mapping[str, Tensor], name: str, spec: TaskSpec | None = None) -> Agent:
        """The run's agent with the `weights` of the file `name`. Settings that ask for a far larger network
        than those are refused before it is built."""
        agent = self._untrained(weights, name, spec)
        try:
            agent.load_state_dict(weights)
        except RuntimeError:
            raise self._unlike(name) from None
        if name == WEIGHTS:
            agent.calibration = self._calibration()
        return agent

    def _calibration(self) -> Calibration | None:
        """It is among the notes of the weights, so that the two cannot be parted."""
        with self.reading(WEIGHTS) as file, safe_open(file, "pt") as stored:
            notes = json.loads(stored.metadata().get("about", "{}")).get("notes") or {}
            return TypeAdapter(Calibration | None).validate_python(notes.get("calibration"))

    def _untrained(self, weights: Mapping[str, Tensor], name: str, spec: TaskSpec | None = None) -> Agent:
        # An agent may build a layer and then drop it, as a pretrained reader does with its classifier.
        room = 2 * sum(value.numel() for value in weights.values()) + _SPARE_PARAMETERS
        with torch.random.fork_rng(devices=[]), at_most(room, self._unlike(name)):
            return self.config().build_agent(spec)

    def _unlike(self, name: str) -> UsageError:
        yours = ", or your code is not the run's" * bool(self.config().plugins.keys() - {"task"})
        return UsageError(
            f"{self.path / name} does not fit the agent of {CONFIG}: one of them is damaged{yours}"
        )

    def signatures(self, inherited: bool = False) -> dict[str, Tensor]:
        """Of the user's images that the run and its parents were trained on, or of the parents' alone."""
        kept = self.tensors(SIGNATURES)[0] if self.has(SIGNATURES) else {}
        parts = [part for part in (under("parent", kept), {} if inherited else under("own", kept)) if part]
        return {name: torch.cat([part[name] for part in parts]) for name in (parts[0] if parts else ())}

    def split(self) -> dict[str, Tensor]:
        """The side of each of the user's images. Runs of formats 1 and 2 did not keep it."""
        return under("split", self.tensors(SIGNATURES)[0]) if self.has(SIGNATURES) else {}

    def write_signatures(
        self, own: Mapping[str, Tensor], parent: Mapping[str, Tensor], split: Mapping[str, Tensor]
    ) -> None:
        groups = {"own": own, "parent": parent, "split": split}
        if kept := {
            f"{whose}/{name}": part for whose, group in groups.items() for name, part in group.items()
        }:
            self.write_tensors(SIGNATURES, kept)

    def start_weights(self) -> dict[str, Tensor] | None:
        """All the weights that a run with a parent starts from."""
        return self.tensors(START)[0] if self.config().parent else None


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}".lstrip(
            ": "
        )
    return " ".join(str(error).split())[:120]


def checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
        if value.numel():
            digest.update(value.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix/`, without it."""
    return {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{prefix}/")}
