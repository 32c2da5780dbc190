"""A trained run, opened from its folder: predict, evaluate, show, export."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from ..agents.base import Agent
from ..attention import pixels
from ..envs.own.images import READ_ERRORS
from ..envs.own.task import OwnImages
from ..envs.registry import TASKS
from ..envs.task import FrozenScenes, Task
from ..envs.usage.console import notice
from ..envs.usage.errors import UsageError, writing
from .machine import choose_device, threads
from .predicting import Predictions, Reading
from .reopening import Source, is_its_own, own_task, spec_on, task_to_score
from .scoring import pictures
from .scoring.cost import costs
from .scoring.export import export
from .scoring.metrics import Metrics, score
from .store.config import split_overrides
from .store.folder import CHECKPOINT, MISTAKES, REPLAY, RunFolder, write_whole
from .store.limits import check_spec, within_memory
from .store.records import against_commonest
from .store.replay import Replay, load_replay, mistakes, replay_of, sample

_SCENES, _MISTAKES, _IMAGES = 12, 24, 48  # in one picture, at most
_MARK = "glimpsegym"


class Run:
    """Get one from `load` or `train`."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto") -> None:
        self._folder, self.device = RunFolder(path), choose_device(device)
        self.path = self._folder.path
        self._config = config = self._folder.config()
        if config.preset == "outside":
            raise UsageError(f"{path} holds the scores of an outside policy, and no model: use `report`")
        with within_memory(f"opening {self.path}", "Use --device cpu, or a machine with more."):
            weights, file = self._folder.weights()
            self.agent = self._folder.agent_for(weights, file).to(self.device).eval()
        self._unsaid = []
        if file == CHECKPOINT:
            self._unsaid.append(
                f"{self.path} is unfinished, so this is its last checkpoint: `glimpsegym resume` it."
            )
        if changed := config.changed_code():
            self._unsaid.append(config.code_notice(changed))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> Metrics:
        """The test scores that training recorded."""
        return self._folder.record().test

    @contextmanager
    def _working(self, doing: str) -> Iterator[None]:
        """Says, once, what the user should know of the run before trusting what it gives."""
        while self._unsaid:
            notice(self._unsaid.pop(0))
        spec = self._config.spec
        cure = f"Use a device with more, or train with a task.size below {spec.width}x{spec.height}."
        with within_memory(doing, cure):
            yield

    def _reading(self, images: Any) -> Reading:
        if self.agent.given_boxes:
            raise UsageError(f"{self._config.agent} needs the true boxes, so it reads no new images")
        return Reading(images, self._config.spec, self._config.preparation)

    def predict(self, images: Any) -> Predictions:
        """Reads one image or many: files, folders, PIL images, arrays or tensors. A file that cannot be
        read is named on stderr and in the result's `failures`, and does not stop the rest."""
        reading = self._reading(images)
        with self._working("predicting"):
            return reading.predictions(self.agent)

    def evaluate(self, task: Source | None = None, settings: Mapping[str, Any] | None = None) -> Metrics:
        """Scores the test scenes of the run's task, or of another with its symbols. A path is scored whole,
        but for the images that the run was trained on."""
        config, groups = self._config, split_overrides(settings)
        if groups["agent"] or groups["train"]:
            raise UsageError("a trained run takes task. settings only")
        with self._working("scoring"), threads(config.train.threads):
            agent, scenes = self._on(task, groups["task"])
            board = score(agent, scenes)
            metrics = board.metrics() | costs(agent, scenes, board, timed=True)
        if caution := against_commonest(metrics):
            notice(caution)
        return metrics

    def _on(self, source: Source | None, values: Mapping[str, Any]) -> tuple[Agent, FrozenScenes]:
        """The agent for a task's images, and that task's test scenes."""
        config, task = self._config, task_to_score(self._folder, source, values)
        if self.agent.given_boxes and not task.spec.boxes:
            raise UsageError(f"{config.agent} needs the true boxes, and {task.name} has none")
        spec, agent = check_spec(spec_on(config, task)), self.agent
        if spec != config.spec:
            agent = self._folder.agent_for(*self._folder.weights(), spec).to(self.device).eval()
        if config.task not in TASKS and task.name == config.task and "task" in config.changed_code(task):
            notice(config.code_notice(["task"]))  # a registered task's was said on opening
        whole = isinstance(task, OwnImages) and not is_its_own(config, source)
        return agent, FrozenScenes(task, "test", None if whole else config.train.test_scenes, spec.alphabet)

    def show(
        self, images: Any = None, out: str | os.PathLike[str] | None = None, *, wrong: bool = False
    ) -> Image.Image:
        """Draws where the agent looks in `images`, or in test scenes. A `.gif` is animated.

        With `wrong` it draws mistakes: on the test scenes, or on `images`, which is then a labelled set.
        """
        file = Path(out) if out else None
        if file:
            _check_target(file)
        with self._working("drawing"):
            if wrong:
                replay, most = self._mistakes(images), _MISTAKES
            elif images is not None:
                replay, most = self._replay_on(images, file), _IMAGES
            else:
                replay, most = self._replay(), _SCENES
        count = min(replay.size, most)
        sheet = pictures.contact_sheet(replay, count)
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix.lower() == ".gif":
                pictures.save_animation({self._config.agent: replay}, range(count), file)
            else:
                write_whole(file, _marked(sheet, file.suffix.lower()))
        return sheet

    def _replay(self) -> Replay:
        """Test scenes; for an unfinished run, which has not met those, validation scenes."""
        if self._folder.has(REPLAY):
            return load_replay(self._folder, self._config.spec)
        return replay_of(self.agent, sample(FrozenScenes(own_task(self._folder), "val")))

    def _replay_on(self, images: Any, target: Path | None) -> Replay:
        reading = self._reading(images)
        sources = list(reading.sources)
        files = (source for source in sources if isinstance(source, Path) and source.exists())
        if target and target.exists() and any(map(target.samefile, files)):
            raise UsageError(f"{target} is one of the images: choose another --out")
        count = min(len(sources), _SCENES if self._config.spec.native else _IMAGES)
        spread = [sources[place * len(sources) // count] for place in range(count)]
        if not (prepared := [image for _, image in reading.prepared(spread)]):
            raise UsageError("there are no images to show")
        return reading.replay(self.agent, prepared)

    def _mistakes(self, source: Any) -> Replay:
        if isinstance(source, list | tuple) and len(source) == 1:
            (source,) = source
        if not isinstance(source, str | os.PathLike | Task | None):
            raise UsageError("--wrong needs labels: give one labelled folder or table, or nothing")
        if source is None and self._folder.has(MISTAKES):
            replay = load_replay(self._folder, self._config.spec, MISTAKES)
        else:
            replay = mistakes(*self._on(source, {}), _MISTAKES)
        if not replay.size:
            raise UsageError("there is no mistake to show: every test scene is answered rightly")
        return replay

    def export(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Writes the agent as one ONNX file, by default `model.onnx` in the run folder, and returns its
        path. The file is kept only if it answers as the run does."""
        file, spec = Path(out) if out else self.path / "model.onnx", self._config.spec
        if self.agent.given_boxes:
            raise UsageError(f"{self._config.agent} needs the true boxes, so it reads no new images")
        with self._working("exporting"), writing(file):
            images = pixels(self._replay().scenes.images, (spec.width, spec.height))
            export(self.agent, self._config.preparation, file, images)
        return file


def _marked(picture: Image.Image, suffix: str) -> bytes:
    content, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Software] = _MARK
    picture.save(content, Image.registered_extensions()[suffix], exif=exif)
    return content.getvalue()


def _check_target(file: Path) -> None:
    """A picture may replace only one that we drew."""
    pictures.check_picture_name(file)
    if not file.exists():
        return
    with contextlib.suppress(*READ_ERRORS), Image.open(file) as old:
        if old.info.get("comment") == _MARK.encode() or old.getexif().get(ExifTags.Base.Software) == _MARK:
            return
    raise UsageError(f"{file} exists, and `show` did not draw it: choose another --out")


def load(run: str | os.PathLike[str], device: str = "auto") -> Run:
    """Opens a run folder, and never the network. An unfinished run gives its last checkpoint's weights."""
    return Run(run, device)
