"""What a GPU changes, on simulated ones. test_cuda.py needs a real one."""

import contextlib
import os
import sys
import threading
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.agents.checks import random_scenes
from glimpsegym.agents.cnn import Cnn
from glimpsegym.agents.scout import Scout
from glimpsegym.attention import Photos, pixels
from glimpsegym.attention.areas import shrunk_in_place
from glimpsegym.envs import TaskSpec, UsageError, make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import compare, machine, report
from glimpsegym.runners.scoring.cost import flops
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.studies import cluster, pool, sharing
from glimpsegym.runners.studies.planning import plan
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
    assert slots("auto", None, jobs(2)) == ["cuda:1", "cuda:2"]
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


def test_jobs_puts_several_runs_on_each_gpu(gpus):
    assert slots("cuda", 5, jobs(), ["0", "2"]) == ["cuda:0", "cuda:2", "cuda:0", "cuda:2", "cuda:0"]
    assert slots("cuda", 2, jobs()) == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("runs", "threads", "limit", "each"),
    [(4, 1, None, 4), (6, 1, None, 3), (7, 1, None, 1), (4, 8, None, 2), (4, 8, 4, 2), (6, 1, 6, 6)],
)
def test_timed_runs_share_a_gpu_equally_and_have_cores_of_their_own(
    runs, threads, limit, each, gpus, monkeypatch
):
    monkeypatch.setattr(sharing, "room", lambda *_: 9)
    assert slots("cuda:0", limit, jobs(runs, None, threads)) == ["cuda:0"] * each


def test_a_timed_run_records_that_it_shared_its_gpu(marks, tmp_path):
    few = {"train.batch_size": 2, "train.test_scenes": 2}
    _, (job,) = plan(
        marks, "cnn", seeds=1, steps=None, minutes=1e-4, out=tmp_path, preset="small", settings=few
    )
    assert job.carry_out("cpu", lambda _: None, sharing=4) is None
    assert "shared equally by 4 runs" in report(tmp_path).page.read_text(encoding="utf-8")


@pytest.mark.parametrize("admitted", [1, 2])
def test_runs_go_to_the_workers_that_a_gpu_admits(admitted, monkeypatch):
    answers, shared = iter([True] * admitted + [False] * 3), []
    monkeypatch.setattr(pool.Worker, "call", lambda *_: next(answers))
    monkeypatch.setattr(pool.Worker, "run", lambda _, errand, watch: errand(watch))
    job = MagicMock(config=jobs()[0].config, carry_out=lambda *_, sharing: shared.append(sharing))
    assert pool.run_locally([job] * 4, ["cuda:0"] * 3, MagicMock()) == [None] * 4 and shared == [admitted] * 4


@pytest.mark.slow
def test_a_study_leaves_the_gpu_to_its_workers(marks, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # here, and not in the workers
    monkeypatch.setattr(machine, "_works", lambda _: pytest.fail("this process opened the GPU"))
    study = compare(marks, "cnn", steps=1, out=tmp_path, settings={"train.test_scenes": 2})
    assert study.results[0]["latency_ms"] > 0


@pytest.mark.parametrize(("built", "driver"), [(False, "nvidia-smi"), (False, None), (True, "nvidia-smi")])
def test_a_torch_without_cuda_beside_a_driver_is_told_where_to_get_it(built, driver, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(machine.shutil, "which", lambda _: driver)
    machine.announce([CPU])
    assert ("pytorch.org" in capsys.readouterr().err) == bool(driver and not built)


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
    ("steps", "limit", "share"), [(9, None, 0.3333), (9, 8, 0.25), (None, 8, 0.5), (9, 1, 1)]
)
def test_ray_shares_gpus_in_the_same_way(steps, limit, share, ray):
    assert cluster.run_on_ray(jobs(4, steps), "mock", "auto", limit, MagicMock()) == [None] * 4
    assert ray.remote.call_args.kwargs["num_gpus"] == share


def test_another_version_of_ray_is_named_in_two_lines(ray):
    ray.is_initialized.return_value = False
    ray.init.side_effect = RuntimeError("Version mismatch: The cluster was started with:\n    Ray: 2.40.0\n")
    with pytest.raises(UsageError, match=r"^.*Ray: 2\.40\.0\nInstall.*$"):
        cluster.run_on_ray(jobs(), "mock", "cpu", None, MagicMock())


@pytest.mark.parametrize("conv", ["tf32", "ieee"])
def test_scoring_turns_tf32_off_and_back_on_whatever_the_user_has_set(conv, marks, request):
    kinds = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    for kind, precision in zip(kinds, chosen := ["tf32", conv, "tf32"], strict=True):
        request.addfinalizer(partial(setattr, kind, "fp32_precision", kind.fp32_precision))
        kind.fp32_precision = precision
    agent, used = small_cnn(marks.spec), []
    agent.register_forward_pre_hook(lambda *_: used.extend(kind.fp32_precision for kind in kinds))
    agent.trace(FrozenScenes(marks, "val").take(slice(1)))
    assert used == ["ieee"] * 3 and [kind.fp32_precision for kind in kinds] == chosen


def test_labels_are_int64_where_numpy_defaults_to_int32(tmp_path, monkeypatch):
    for number, picture in enumerate(
        np.random.default_rng(0).integers(256, size=(40, 16, 16), dtype=np.uint8)
    ):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(picture).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    full = np.full

    def as_on_windows(shape, value, dtype=None, **rest):
        return full(shape, value, dtype or (np.int32 if type(value) is int else None), **rest)

    monkeypatch.setattr(np, "full", as_on_windows)
    assert make_task(tmp_path).load("train").labels.dtype == torch.int64


def test_flops_are_counted_on_the_cpu(marks, monkeypatch):
    agent, scene = small_cnn(marks.spec), FrozenScenes(marks, "val").take(slice(1))
    moved = MagicMock(side_effect=lambda: small_cnn(marks.spec))
    monkeypatch.setattr(Cnn, "cpu", moved)
    assert flops(agent, scene) > 0 and moved.called


@pytest.mark.parametrize("size", [(50, 32), (33, 21), (12, 7)])
def test_a_batch_is_shrunk_where_it_is_as_the_cpu_would(size):
    images = torch.randint(256, (2, 3, 65, 101), dtype=torch.uint8)
    assert pixels(images.to("meta"), size).shape == (2, 3, *size[::-1])  # these have no values to copy
    differences = (shrunk_in_place(images, *size).int() - pixels(images, size)).abs()
    assert differences.max() <= 1 and differences.float().mean() < 0.02


def test_a_search_reads_all_the_windows_of_a_step_at_once(monkeypatch):
    spec = TaskSpec(640, 400, 3, ("a", "b"), (24, 24), native=True)
    agent, scenes = Scout.build(spec, Scout.configure(spec, "small", {})[0]), random_scenes(spec, 2)
    reads, read = [], Photos.read
    monkeypatch.setattr(Photos, "read", lambda *given: reads.append(1) or read(*given))
    _, *looks = agent.rollout(scenes).observations
    assert len(reads) == 1 and len(looks) == agent.settings.glimpses > 1
    for seen in looks:
        torch.testing.assert_close(agent.open(scenes.images).look(seen.centre, seen.size), seen)


def test_a_survey_which_changes_phase_on_the_host_is_never_captured(capsys):
    spec = TaskSpec(96, 32, 1, tuple("ab"), (16, 20), max_length=4, pitch=18)
    agent = Scout.build(spec, Scout.configure(spec, "small", {"rule": "survey"})[0])
    vars(agent)["progress"] = MagicMock(device=torch.device("cuda"))
    with patch("glimpsegym.runners.training.step.make_optimiser") as made:
        Stepper(agent, MagicMock(resident=True, repeats=torch.ones(3)), TrainSettings(capture=True))
    assert made.call_args.kwargs == {"capturable": False} and "capture is off" in capsys.readouterr().err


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
