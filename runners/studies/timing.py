"""A study's times, which are measured last: on one machine, with no training running, and once for all the
seeds of a row. The slow part, tracing for ONNX, is done by the workers beforehand."""

import contextlib
from collections.abc import Sequence

from ...envs.usage.console import progress
from ...envs.usage.errors import UsageError
from ..scoring import cost
from ..store.folder import METRICS, RunFolder
from ..store.records import Record
from .jobs import Job

Times = dict[str, float | None]


def _records(jobs: Sequence[Job]) -> list[tuple[Job, Record]]:
    records = []
    for job in jobs:
        with contextlib.suppress(UsageError):  # it is unfinished, or the report will name it as damaged
            records.append((job, RunFolder(job.path).record()))
    return records


def _known(records: Sequence[tuple[Job, Record]]) -> dict[str, Times]:
    return {
        job.config.identity: {name: record.test.get(name) for name in ("latency_ms", "onnx_ms")}
        for job, record in records
        if record.test["latency_ms"] is not None
    }


def with_tracing(planned: Sequence[Job]) -> list[Job]:
    """The jobs, of which the first in each row that has no times yet leaves its graph."""
    timed, firsts = _known(_records(planned)), {job.config.identity: job for job in reversed(planned)}
    return [
        job._replace(traces=firsts[job.config.identity] is job and job.config.identity not in timed)
        for job in planned
    ]


def time_runs(jobs: Sequence[Job], device: str) -> dict[str, str]:
    """Adds the times to the finished runs that lack them. Returns why any could not be timed."""
    records, failures = _records(jobs), {}
    known = _known(records)
    untimed = [(job, record) for job, record in records if record.test["latency_ms"] is None]
    for job, record in progress(untimed, len(untimed), "Timing the agents") if untimed else ():
        try:
            if job.config.identity not in known:
                known[job.config.identity] = _times(job, device)
            record.test.update(known[job.config.identity])
            RunFolder(job.path).write(METRICS, record)
        except Exception as error:  # it runs the user's code
            failures[job.title] = f"it could not be timed: {error}"
    return failures


def _times(job: Job, device: str) -> Times:
    agent, scenes = job.timed(device)
    return {
        "latency_ms": cost.latency_ms(agent, scenes),
        "onnx_ms": cost.onnx_ms(agent, scenes.images, RunFolder(job.path)),
    }
