"""One run of a study as a parcel that any process can carry out."""

import traceback
from pathlib import Path
from typing import NamedTuple

from ...envs.task import Task
from ...envs.usage.errors import UsageError, writing
from ..machine import choose_device, describe_machine
from ..plugins import UserCode
from ..store.config import RunConfig
from ..store.folder import CONFIG, RunFolder
from ..training.features import featured
from ..training.loop import Watcher, complete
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

    def carry_out(self, device: str, watch: Watcher) -> str | None:
        """Starts or resumes the run. Returns why it failed, if it did."""
        try:
            folder, where = RunFolder(self.path), choose_device(device)
            self.code.install()
            check_size(self.config, self.task, where)
            with folder.locked(_LOCK_WAIT), self.config.within_memory(), writing(self.path):
                if not folder.has(CONFIG):
                    begin(folder, self.config.model_copy(update=describe_machine(where)), self.task)
                if not folder.finished:
                    task = featured(self.config, self.task, where, folder)
                    complete(folder, self.config, task, where, watch, timed=False)
        except UsageError as error:
            return str(error)
        except Exception:
            return traceback.format_exc(limit=-3).strip()
        return None
