import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from glimpsegym.runners.plugins import pack
from glimpsegym.runners.studies.pool import Worker, run_locally
from glimpsegym.runners.studies.processes import head_start
from glimpsegym.runners.training.progress import Rows


def errand(carry_out, leaves_state=False):
    """A job that trains nothing."""
    config = SimpleNamespace(train=SimpleNamespace(threads=1))
    return SimpleNamespace(carry_out=carry_out, config=config, leaves_state=leaves_state)


def test_a_process_serves_the_next_run_unless_it_has_run_a_users_code(tmp_path):
    def note(name):
        return lambda *_, **__: (tmp_path / name).write_text(str(os.getpid())) and None

    run_locally([errand(note("a")), errand(note("b"), True), errand(note("c"))], ["cpu"], Rows("abc"))
    first, users, last = ((tmp_path / name).read_text() for name in "abc")
    assert first == users != last


def test_a_job_that_cannot_be_sent_started_or_ended_fails_alone(monkeypatch):
    starts, start = iter([OSError("too many processes")]), subprocess.Popen

    def refused_once(*arguments, **keywords):
        for error in starts:
            raise error
        return start(*arguments, **keywords)

    monkeypatch.setattr(subprocess, "Popen", refused_once)
    jobs = [
        errand(partial(print, threading.Lock())),
        errand(print),
        errand(lambda *_, **__: os._exit(3)),
        errand(lambda *_, **__: None),
    ]
    unsent, unstarted, dead, fine = run_locally(jobs, ["cpu"], Rows("abcd"))
    assert (
        "cannot be sent" in unsent and "too many processes" in unstarted and "code 3" in dead and fine is None
    )


def test_a_worker_leaves_stdin_and_stops_once_its_parent_no_longer_listens(tmp_path):
    def wait(*_):
        try:
            print(repr(sys.stdin.read()), file=sys.stderr, flush=True)
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            (tmp_path / "saved").touch()

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "glimpsegym.runners.studies.worker"], **pipes) as worker:
        worker.stdin.write(pickle.dumps(pack(wait)))
        worker.stdin.flush()
        assert worker.stderr.readline().strip() == b"''"
        assert [worker.stdout.readline() for _ in range(2)] == [b"{}\n"] * 2 and worker.poll() is None
        worker.stdout.close()
        assert worker.wait(30) == 0 and (tmp_path / "saved").exists()


def test_waiting_jobs_go_in_the_order_of_the_forecast(monkeypatch):
    monkeypatch.setattr(Worker, "run", lambda _, errand, watch: errand(watch))
    taken = []
    jobs = [errand(lambda *_, name=name, **__: taken.append(name)) for name in "abc"]
    assert run_locally(jobs, ["cpu"], Rows("abc"), lambda *_: [2, 0, 1]) == [None] * 3
    assert taken == ["c", "a", "b"]


@pytest.fixture
def started(monkeypatch):
    processes, start = [], subprocess.Popen

    def noted(*arguments, **keywords):
        processes.append(start(*arguments, **keywords))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    return processes


@pytest.mark.parametrize(("threads", "processes"), [(1, 1), (2, 2)])
def test_a_worker_with_a_head_start_serves_only_if_its_threads_fit(threads, processes, started):
    with head_start(), closing(Worker(threads)) as worker:
        assert worker.call(os.getenv, "OMP_NUM_THREADS") == str(threads)
        assert len(started) == processes and [one.poll() for one in started].count(None) == 1


def test_a_worker_with_a_head_start_ends_if_nothing_needs_it(started):
    with pytest.raises(KeyboardInterrupt), head_start():
        raise KeyboardInterrupt
    (process,) = started
    assert process.poll() is not None
