"""Damaged runs, and runs that ask for more than there is."""

import errno
import json
import shutil
import sys

import pytest
import torch

from glimpsegym.envs import UsageError
from glimpsegym.envs.usage.console import command_line
from glimpsegym.runners import load, resume, train
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.training import loop, readiness

QUICK = {"train.test_scenes": 8, "train.batch_size": 4}


@pytest.fixture
def edited(captcha_run, tmp_path):
    def edit(part="spec", **values):
        copy = shutil.copytree(captcha_run.path, tmp_path / "run")
        config = json.loads((copy / "run.json").read_text())
        config[part] |= values
        (copy / "run.json").write_text(json.dumps(config))
        return copy

    return edit


@pytest.mark.parametrize(
    ("part", "values", "message"),
    [
        ("spec", {"width": 30_000, "height": 30_000}, "width is 30,000, and the limit"),
        ("spec", {"max_length": 10**7}, "longest label"),
        ("spec", {"symbol": [0, 1e9]}, "symbol size"),
        ("train", {"threads": 10**6}, "train.threads"),
        ("agent_settings", {"hidden": 8000}, "does not fit the agent of run.json"),
        ("agent_settings", {"hidden": 8}, "does not fit the agent of run.json"),
    ],
)
def test_a_strangers_run_is_checked_before_it_is_built(edited, part, values, message):
    with pytest.raises(UsageError, match=message):
        load(edited(part, **values))


@pytest.mark.parametrize("name", ["weights.safetensors", "replay.safetensors"])
def test_a_zeroed_block_is_detected(edited, name):
    file = edited() / name
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    file.write_bytes(content)
    with pytest.raises(UsageError, match=f"{name} is damaged.*checksum"):
        load(file.parent).show()


def test_finished_weights_are_scored_again_and_never_retrained(edited, captcha_run):
    folder = edited()
    (folder / "metrics.json").unlink()
    before = (folder / "weights.safetensors").read_bytes()
    assert resume(folder).metrics["character_accuracy"] == captcha_run.metrics["character_accuracy"]
    assert (folder / "weights.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (
            torch.OutOfMemoryError("CUDA out of memory."),
            r"GPU ran out of memory.*\nLower train.batch_size=4\.$",
        ),
        (MemoryError(), "machine ran out of memory"),
        (OSError(errno.ENOSPC, "No space left on device"), r"could not write \S+run: No space"),
    ],
)
def test_running_out_names_the_setting_or_the_path(error, message, marks, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(loop.Trainer, "fit", fail)
    with pytest.raises(UsageError, match=message):
        train("cnn", marks, steps=1, out=tmp_path / "run", settings=QUICK)


def test_a_full_gpu_is_not_a_damaged_file(captcha_run):
    with pytest.raises(torch.OutOfMemoryError), RunFolder(captcha_run.path).reading("weights.safetensors"):
        raise torch.OutOfMemoryError("CUDA out of memory.")


def test_a_batch_that_the_machine_cannot_hold_is_refused_first(marks, tmp_path, monkeypatch):
    monkeypatch.setattr(readiness, "_memory", lambda: 2**30)
    with pytest.raises(UsageError, match=r"needs over \d+ GB.*\nLower train.batch_size=65536"):
        train("cnn", marks, steps=1, out=tmp_path / "run", settings={"train.batch_size": 65536})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("empty", ["train", "val", "test"])
def test_an_empty_split_is_refused_before_training(empty, marks, tmp_path, monkeypatch):
    real = marks.load
    monkeypatch.setattr(marks, "load", lambda split: real(split).take(slice(0 if split == empty else None)))
    with pytest.raises(UsageError, match=f"has no {empty}"):
        train("cnn", marks, steps=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_printed_command_suits_cmd_exe():
    words = ["glimpsegym", "resume", r"runs\my run", r"runs\a", "a&b", "patch=8"]
    assert command_line(words, windows=True) == r'glimpsegym resume "runs\my run" runs\a "a&b" "patch=8"'


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on a process's memory")
@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("predict run x.png", "30,000"),
        ("train ram captcha --set task.scenes=8 --set agent.hidden=1000000", "agent.hidden=1000000"),
        ("train ram captcha --set task.scenes=8 --set agent.hidden=20000", "agent.hidden=20000"),
        ("train soft captcha --set task.scenes=8 --set train.batch_size=65536", "train.batch_size=65536"),
        ("train soft captcha --set task.scenes=8 --set train.batch_size=2000", "train.batch_size=2000"),
    ],
)
def test_under_a_cap_too_much_gets_two_lines(words, named, edited, shell):
    import resource

    edited(width=30_000, height=30_000)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    done = shell(*words.split(), "--device", "cpu", preexec_fn=cap, timeout=120)
    message = done.stderr.partition("error: ")[2]
    assert done.returncode == 1 and named in message and len(message.splitlines()) <= 2, done.stderr
