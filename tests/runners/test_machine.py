"""What a GPU changes, on simulated ones. test_cuda.py needs a real one."""

import contextlib
import os
import sys
import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from glimpsegym.agents.cnn import Cnn
from glimpsegym.envs import UsageError
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import machine
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.studies import cluster, sharing
from glimpsegym.runners.training import feed
from glimpsegym.runners.training.step import Stepper

CPU, GB = torch.device("cpu"), 1 << 30


@pytest.fixture
def gpus(monkeypatch):
    """Three GPUs. Add an index to the result, and torch has no kernels for that one."""
    broken, ones = set(), torch.ones

    def simulated(*shape, device=None, **rest):
        if getattr(device, "type", None) == "cuda":
            if device.index in broken:
                raise RuntimeError("CUDA error: no kernel image is available\nand pages of advice")
            device = None
        return ones(*shape, device=device, **rest)

    monkeypatch.setattr(torch, "ones", simulated)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    machine._works.cache_clear()
    yield broken
    machine._works.cache_clear()


def jobs(count=20, steps=100, threads=1):
    config = SimpleNamespace(steps=steps, train=SimpleNamespace(threads=threads), identity="")
    return [SimpleNamespace(config=config, task=SimpleNamespace(cache=""), path=None)] * count


def slots(device, limit, jobs, devices=None):
    return sharing.slots(sharing.devices_of(device, devices, limit), limit, jobs)


def small_cnn(spec):
    return Cnn.build(spec, Cnn.configure(spec, "small", {})[0])


def test_auto_passes_over_a_gpu_that_does_not_work(gpus, capsys):
    gpus.add(0)
    assert machine.choose_device("auto") == machine.choose_device("cuda") == torch.device("cuda:1")
    assert slots("auto", None, jobs(steps=None)) == ["cuda:1", "cuda:2"]
    (said,) = capsys.readouterr().err.splitlines()
    assert "cuda:0" in said and "no kernel image" in said
    with pytest.raises(UsageError, match="--device cpu"):
        machine.choose_device("cuda:0")


def test_auto_is_the_cpu_when_no_gpu_works(gpus):
    gpus.update(range(3))
    assert machine.choose_device("auto") == CPU
    with pytest.raises(UsageError, match="--device cpu"):
        machine.choose_device("cuda")


def test_workers_fill_the_cores_and_no_more(gpus):
    cases = ((None, 1), (None, 3), (2, 1), (99, 1))
    assert [len(slots("cpu", limit, jobs(threads=threads))) for limit, threads in cases] == [16, 5, 2, 16]


def test_jobs_puts_several_runs_on_each_gpu_unless_they_are_timed(gpus, capsys):
    assert slots("cuda", 5, jobs(), ["0", "2"]) == ["cuda:0", "cuda:2", "cuda:0", "cuda:2", "cuda:0"]
    assert slots("cuda", 2, jobs()) == ["cuda:0", "cuda:1"]
    assert slots("cuda", 6, jobs(steps=None)) == ["cuda:0", "cuda:1", "cuda:2"]
    assert "--steps" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("peak", "threads", "each"), [(GB, 1, 4), (4 * GB, 1, 2), (30 * GB, 1, 1), (GB, 2, 2)]
)
def test_step_budgets_share_a_gpu_within_its_memory_and_the_cores(peak, threads, each, gpus, monkeypatch):
    monkeypatch.setattr(sharing, "_peak_bytes", lambda *_: peak)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (16 * GB, 24 * GB))
    assert slots("auto", None, jobs(threads=threads)) == ["cuda:0", "cuda:1", "cuda:2"] * each


@pytest.fixture
def ray(monkeypatch):
    """Stands in for a cluster of two GPUs, each with room for three runs."""
    mock = MagicMock()
    mock.exceptions.RayError = type("RayError", (Exception,), {})
    mock.cluster_resources.return_value = {"GPU": 2.0}
    mock.wait.side_effect = lambda running, timeout: (running, [])
    mock.get.side_effect = lambda asked: [3] if isinstance(asked, list) else ({}, None)
    for name, module in {"": mock, ".exceptions": mock.exceptions, ".util.queue": mock.util.queue}.items():
        monkeypatch.setitem(sys.modules, f"ray{name}", module)
    monkeypatch.setattr(cluster, "_files_of", lambda _: {})
    monkeypatch.setattr(cluster, "_bring_back", lambda *_: None)
    return mock


@pytest.mark.parametrize(
    ("steps", "limit", "share"), [(9, None, 0.3333), (9, 8, 0.25), (None, 8, 1), (9, 1, 1)]
)
def test_ray_shares_gpus_in_the_same_way(steps, limit, share, ray):
    assert cluster.run_on_ray(jobs(4, steps), "mock", "auto", limit, MagicMock()) == [None] * 4
    assert ray.remote.call_args.kwargs["num_gpus"] == share


def test_another_version_of_ray_is_named_in_two_lines(ray):
    ray.is_initialized.return_value = False
    ray.init.side_effect = RuntimeError("Version mismatch: The cluster was started with:\n    Ray: 2.40.0\n")
    with pytest.raises(UsageError, match=r"^.*Ray: 2\.40\.0\nInstall.*$"):
        cluster.run_on_ray(jobs(), "mock", "cpu", None, MagicMock())


def test_scoring_turns_tf32_off_and_back_on(marks):
    agent, allowed = small_cnn(marks.spec), []
    agent.register_forward_pre_hook(lambda *_: allowed.append(torch.backends.cudnn.allow_tf32))
    agent.trace(FrozenScenes(marks, "val").take(slice(1)))
    assert allowed == [False] and torch.backends.cudnn.allow_tf32


def test_capture_that_cannot_run_is_said_and_leaves_the_optimiser_plain(marks, capsys):
    stepper = Stepper(small_cnn(marks.spec), SceneStream(marks, 0), TrainSettings(capture=True))
    assert "train.capture is off" in capsys.readouterr().err and not stepper.optimiser.defaults["capturable"]


def test_each_run_captures_on_a_stream_of_its_own_gpu(marks, monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: MagicMock(device=device))
    for name in ("current_stream", "stream", "CUDAGraph", "graph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr("glimpsegym.runners.training.step.make_optimiser", made := MagicMock())
    monkeypatch.setattr(Stepper, "_step", lambda _: {})
    for index, capture in ((0, True), (1, True), (1, False)):
        agent = MagicMock(progress=MagicMock(device=torch.device("cuda", index)))
        del agent.teacher
        stepper = Stepper(agent, SceneStream(marks, 0), TrainSettings(capture=capture))
        for _ in range(6):
            stepper(0.5)
        assert made.call_args.kwargs == {"capturable": capture}
    assert [call.kwargs["stream"].device.index for call in torch.cuda.graph.call_args_list] == [0, 1]


def test_data_that_does_not_fit_is_pinned_ahead_and_resumes_in_place(marks, monkeypatch, capsys):
    pinned_by = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: pinned_by.append(threading.get_ident()) or t)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, GB))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    stream, plain = feed.open_stream(marks, 3, torch.device("cuda:0"), 0), SceneStream(marks, 3)
    assert "too large to keep on cuda:0" in capsys.readouterr().err
    stream.device = CPU
    for position in (0, 4, 8, 100):
        stream.position.fill_(position), plain.position.fill_(position)
        assert torch.equal(stream.next(4).images, plain.next(4).images) and stream.position == plain.position
    stream._thread.shutdown()
    assert len(pinned_by) == 3 * 6 and threading.get_ident() not in pinned_by  # two were made in vain


def test_the_tests_own_task_makes_its_scenes_on_the_device(marks):
    assert SceneStream(marks, 0, "meta").next(2).images.is_meta
