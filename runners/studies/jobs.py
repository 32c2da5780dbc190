"""One run of a study as a parcel that any process can carry out."""

import contextlib
import traceback
from pathlib import Path
from typing import NamedTuple

from ...agents.base import Agent
from ...envs.scenes import Scenes
from ...envs.task import FrozenScenes, Task
from ...envs.usage.errors import UsageError, writing
from ..machine import choose_device, describe_machine
from ..plugins import UserCode
from ..scoring import cost
from ..store.config import RunConfig
from ..store.folder import CONFIG, RunFolder
from ..training.features import featured
from ..training.loop import complete
from ..training.progress import Status, Watcher
from ..training.readiness import check_size
from ..training.start import begin

_LOCK_WAIT = 15  # seconds for the worker of a killed study to let go


class Job(NamedTuple):
    """It is sent by `plugins.pack`, so classes from plug-ins, scripts and notebooks travel as code."""

    title: str
    path: Path
    config: RunConfig
    code: UserCode
    task: Task
    traces: bool = False
    """Whether it leaves its ONNX graph in the run folder, for the study to time."""

    @property
    def leaves_state(self) -> bool:
        """Whether it may leave something in its process that would change the next run there."""
        return bool(self.config.plugins) or self.config.train.compile

    def carry_out(self, device: str, watch: Watcher, sharing: int = 1) -> str | None:
        """Starts or resumes the run, as one of so many `sharing` a GPU. Returns why it failed, if it did."""
        try:
            folder, where = RunFolder(self.path), choose_device(device)
            self.code.install()
            check_size(self.config, self.task, where)
            with folder.locked(_LOCK_WAIT), self.config.within_memory(), writing(self.path):
                if not folder.has(CONFIG):
                    begin(folder, self.config.model_copy(update=describe_machine(where)), self.task)
                if not folder.finished:
                    task = featured(self.config, self.task, where, folder)
                    complete(folder, self.config, task, where, watch, timed=False, sharing=sharing)
                    if self.traces:
                        watch(Status(1, folder.record().steps, "tracing for ONNX"))
                        self._leave_graph()
        except UsageError as error:
            return str(error)
        except Exception:
            return traceback.format_exc(limit=-3).strip()
        return None

    def timed(self, device: str) -> tuple[Agent, Scenes]:
        """The finished run's agent, and the scenes that it is timed on."""
        self.code.install()
        folder, test = RunFolder(self.path), FrozenScenes(self.task, "test", self.config.train.test_scenes)
        return folder.agent_for(*folder.weights()).to(choose_device(device)).eval(), cost.timed_scenes(test)

    def _leave_graph(self) -> None:
        with contextlib.suppress(UsageError):  # the study tries again, and says why it cannot be exported
            agent, scenes = self.timed("cpu")
            cost.graph_of(agent, scenes.images, RunFolder(self.path))
