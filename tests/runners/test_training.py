import errno
import multiprocessing
import os
import random
import shutil
import signal
import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from glimpsegym.agents.registry import AGENTS
from glimpsegym.agents.scout import Scout
from glimpsegym.envs import UsageError
from glimpsegym.envs.registry import TASKS
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import load, resume, train
from glimpsegym.runners.store.folder import CHECKPOINT, RunFolder
from glimpsegym.runners.training import loop
from glimpsegym.runners.training.loop import Trainer
from glimpsegym.runners.training.progress import Rows, Status
from glimpsegym.runners.training.step import Stepper

QUICK = {"train.batch_size": 4, "train.test_scenes": 4}


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


@contextmanager
def at_step(number, action):
    """Calls `action` with the stepper just before that step."""
    real, count = Stepper.__call__, iter(range(1, 10**6))

    def step(self, progress):
        if next(count) == number:
            action(self)
        return real(self, progress)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "__call__", step)
        yield


def crash(_):
    raise SystemError


# Each agent meets both kinds of label, in grey and in colour, and a large photo. Each task meets an agent
# of each family. All pairs would take minutes.
KINDS = ("captcha", "cluttered-gtsrb", "road-signs")
PAIRS = {*product(AGENTS, KINDS), *product(("soft", "cram"), TASKS)}


@pytest.mark.parametrize(("agent", "task"), sorted(PAIRS))
def test_an_agent_trains_saves_loads_and_is_drawn(agent, task, small_task, tmp_path, monkeypatch):
    monkeypatch.setattr("glimpsegym.runners.scoring.cost.TIMED_SCENES", 1)
    made = small_task(task)
    if AGENTS.find(agent).given_boxes and not made.spec.boxes:
        with pytest.raises(UsageError, match="needs the true boxes"):
            train(agent, made, steps=1, out=tmp_path)
        return
    if made.spec.sequence and "text" not in AGENTS.find(agent).recipes:
        with pytest.raises(UsageError, match="cannot take this task"):
            train(agent, made, steps=1, out=tmp_path)
        return
    monkeypatch.setattr(made, "fingerprint", lambda: "")
    run = train(agent, made, steps=1, out=tmp_path, settings={"train.batch_size": 2, "train.test_scenes": 2})
    assert (
        run.metrics["flops"] > 0
        and run.metrics["latency_ms"] > 0
        and 0 <= run.metrics["character_accuracy"] <= 1
    )
    assert run.show().width > 2 * min(made.spec.width, 300)


# Two threads wait long for each other while other tests hold the cores.
@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_seed_gives_the_same_weights_and_leaves_torch_alone(threads, marks, tmp_path):
    state = torch.get_rng_state()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(
            "cram",
            marks,
            steps=4,
            seed=seed,
            out=tmp_path / name,
            settings=QUICK | {"train.threads": threads},
            device="cpu",
        )
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")
    assert torch.equal(state, torch.get_rng_state()) and torch.get_num_threads() == 1


def test_test_scenes_are_made_only_once_the_weights_are_chosen(marks, tmp_path, monkeypatch):
    opened, real = [], FrozenScenes.__init__

    def spy(self, task, split, *rest):
        opened.append((split, (tmp_path / "weights.safetensors").exists()))
        real(self, task, split, *rest)

    monkeypatch.setattr(FrozenScenes, "__init__", spy)
    train("scout", marks, steps=3, out=tmp_path, settings=QUICK)
    assert {chosen for split, chosen in opened if split == "test"} == {True}


@pytest.mark.parametrize(("agent", "optimiser"), [("cram", "muon"), ("soft", "sgd"), ("ram-random", "adam")])
def test_a_crashed_run_resumes_to_the_same_weights(agent, optimiser, marks, tmp_path):
    settings = QUICK | {"train.checkpoint_seconds": 0, "train.optimiser": optimiser}
    train(agent, marks, steps=8, out=tmp_path / "whole", settings=settings, device="cpu")
    with at_step(5, crash), pytest.raises(SystemError):
        train(agent, marks, steps=8, out=tmp_path / "broken", settings=settings, device="cpu")
    resume(tmp_path / "broken", task=marks, device="cpu")
    assert weights(tmp_path / "whole") == weights(tmp_path / "broken")


def test_tensorboard_gets_each_step_once_after_a_resume(marks, tmp_path, monkeypatch):
    monkeypatch.setattr("glimpsegym.runners.training.loop._TICK", 0)
    with at_step(5, crash), pytest.raises(SystemError):
        train("ram", marks, steps=6, out=tmp_path, settings=QUICK)
    resume(tmp_path, task=marks)
    events = EventAccumulator(str(tmp_path / "events")).Reload()
    assert [event.step for event in events.Scalars("train/reward")] == [1, 2, 3, 4, 5, 6]
    assert len({file.name.split(".")[3] for file in (tmp_path / "events").iterdir()}) == 2  # their seconds
    assert {"train/loss", "validation/character_accuracy"} <= set(events.Tags()["scalars"])
    assert events.Tags()["images"] == ["glimpses"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_continues(number, marks, tmp_path, capsys):
    with at_step(3, lambda _: signal.raise_signal(number)), pytest.raises(KeyboardInterrupt):
        train("scout", marks, steps=9, out=tmp_path, settings=QUICK)
    assert f"glimpsegym resume {tmp_path}" in capsys.readouterr().err
    assert RunFolder(tmp_path).tensors("checkpoint.safetensors")[1]["step"] == 3


def test_nan_stops_the_run_and_keeps_the_last_good_weights(marks, tmp_path):
    def poison(stepper):
        stepper.agent.classifier.weight.data.fill_(torch.nan)

    with at_step(3, poison), pytest.raises(UsageError, match=r"(?s)NaN.*train\.rate"):
        train("scout", marks, steps=9, out=tmp_path, settings=QUICK | {"train.checkpoint_seconds": 0})
    assert all(value.isfinite().all() for value in load(tmp_path).agent.state_dict().values())


def test_a_full_disk_leaves_the_last_checkpoint_whole(marks, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        pytest.MonkeyPatch.context() as patch,
        at_step(3, lambda _: patch.setattr(os, "fsync", full)),
        pytest.raises(UsageError, match="No space left"),
    ):
        train("scout", marks, steps=9, out=tmp_path, settings=QUICK | {"train.checkpoint_seconds": 0})
    assert RunFolder(tmp_path).tensors("checkpoint.safetensors")[1]["step"] == 2
    assert not list(tmp_path.glob("*.partial"))


def test_nothing_is_overwritten_and_no_run_is_trained_twice_at_once(marks, tmp_path, captcha_run):
    (tmp_path / "notes.txt").write_text("mine")
    for out, message in (
        (tmp_path, "not a run"),
        (tmp_path / "notes.txt", "not a run"),
        (captcha_run.path, "finished run"),
    ):
        with pytest.raises(UsageError, match=message):
            train("scout", marks, steps=1, out=out)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]

    def intrude(_):
        with pytest.raises(UsageError, match="another process"):
            resume(tmp_path / "run", task=marks)

    with at_step(1, intrude):
        train("scout", marks, steps=1, out=tmp_path / "run", settings=QUICK)


def test_resuming_on_other_data_is_refused(marks, noise_task, tmp_path):
    with at_step(1, crash), pytest.raises(SystemError):
        train("scout", marks, steps=2, out=tmp_path)
    with pytest.raises(UsageError, match="has changed"):
        resume(tmp_path, task=noise_task(marks.spec))


def test_memorising_gets_a_notice(marks, noise_task, tmp_path, capsys):
    task, unseen = noise_task(marks.spec), noise_task(marks.spec)
    task.load = lambda split: (task if split == "train" else unseen).items
    train("crop", task, steps=40, out=tmp_path, settings={"train.batch_size": 16})
    assert "far above validation" in capsys.readouterr().err


def test_a_time_budget_counts_steps_alone_and_is_not_overrun(marks, tmp_path, monkeypatch):
    now, shares, step, validate = [0.0], [], Stepper.__call__, Trainer._validate

    def slow_step(self, progress):
        now[0] += 7 if shares else 1000  # the first one compiles
        shares.append(progress)
        return step(self, progress)

    def slow_validation(self, board):
        now[0] += 1000
        validate(self, board)

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(Stepper, "__call__", slow_step)
    monkeypatch.setattr(Trainer, "_validate", slow_validation)
    train("cnn", marks, minutes=1, out=tmp_path, settings=QUICK | {"train.validations": 2})
    record = RunFolder(tmp_path).record()
    assert (record.seconds, record.steps) == (63, 10) and shares[:3] == [0, 0, 7 / 60]


def test_a_class_needs_no_name(marks, tmp_path):
    class Nameless(Scout):
        pass

    try:
        train(Nameless, marks, steps=1, out=tmp_path, settings=QUICK)
    finally:
        del AGENTS["nameless"]
    with pytest.raises(UsageError, match=r"--plugin .*test_training\.py"):
        load(tmp_path)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_no_weight(shell, tmp_path):
    processes = multiprocessing.get_context("forkserver")  # imports take longer than the training
    processes.set_forkserver_preload(["glimpsegym.runners.training.start", "torch._dynamo"])
    settings = QUICK | {"task.scenes": 24, "train.checkpoint_seconds": 0.05}
    begin = partial(train, "cram", "captcha", steps=150, settings=settings, device="cpu")
    moments, run, kills = random.Random(0), tmp_path / "killed", 0
    whole = weights(begin(out=tmp_path / "whole").path)

    def begun():
        return (run / "run.json").exists()

    def saved():
        with suppress(FileNotFoundError):
            return (run / CHECKPOINT).stat().st_mtime_ns

    while kills < 20 or not begun():
        go_on = partial(resume, run, device="cpu") if begun() else partial(begin, out=run)
        process = processes.Process(target=go_on)
        process.start()
        for _ in range(moments.randrange(3)):  # so that on any machine, some kills come after new steps
            last = saved()
            while process.is_alive() and saved() == last:
                time.sleep(0.01)
        time.sleep(moments.uniform(0, 0.9))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        kills += process.exitcode != 0
        if (run / "metrics.json").exists():
            assert weights(run) == whole
            shutil.rmtree(run)
    assert shell("resume", "killed", "--device", "cpu").returncode == 0 and weights(run) == whole


@pytest.mark.slow
def test_compiled_weights_load_without_a_compiler(marks, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    torch._dynamo.utils.counters.clear()
    settings = QUICK | {"train.compile": True, "agent.glimpses": 1}
    run = train("scout", marks, steps=3, out=tmp_path, settings=settings, device="cpu")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
    assert set(RunFolder(tmp_path).tensors("weights.safetensors")[0]) == set(run.agent.state_dict())
    assert run.evaluate(marks)["character_accuracy"] == run.metrics["character_accuracy"]


@pytest.mark.parametrize("lost", [["metrics.json"], ["metrics.json", "training.json"]])
def test_finished_weights_are_scored_and_never_trained_again(lost, marks, tmp_path):
    first = train("scout", marks, steps=3, out=tmp_path, settings=QUICK).metrics
    written = (tmp_path / "weights.safetensors").stat().st_mtime_ns
    for name in lost:
        (tmp_path / name).unlink()
    with at_step(1, crash):
        again = resume(tmp_path, task=marks).metrics
    assert (tmp_path / "weights.safetensors").stat().st_mtime_ns == written
    assert again | {"latency_ms": 0} == first | {"latency_ms": 0} and RunFolder(tmp_path).record().steps == 3


def test_a_resumed_run_names_all_its_machines_and_is_initialised_once(marks, tmp_path, monkeypatch, capsys):
    initialised, settings = [], QUICK | {"train.checkpoint_seconds": 0}
    monkeypatch.setattr(Scout, "initialise", lambda agent: initialised.append(agent))
    with at_step(3, crash), pytest.raises(SystemError):
        train("scout", marks, steps=4, out=tmp_path, settings=settings, device="cpu")
    monkeypatch.setattr(loop, "hardware", lambda _: "another")
    resume(tmp_path, task=marks, device="cpu")
    folder = RunFolder(tmp_path)
    assert folder.record().machines == [folder.config().hardware, "another"] and len(initialised) == 1
    assert capsys.readouterr().err.count("Training on cpu") == 2


def test_progress_says_what_its_accuracy_is_of(capsys):
    with Rows(["text", "classes"]) as rows:
        rows.update(0, Status(0.5, 7, "1:00 left", labels=0.25, characters=0.75))
        rows.update(1, Status(0.5, 7, "1:00 left", labels=0.25))
    text, classes = capsys.readouterr().err.splitlines()
    assert "75.0% of characters, 25.0% of whole labels" in text and "25.0% of labels" in classes


@pytest.mark.parametrize(
    ("scenes", "rare", "last", "kept"),
    [(64, 32, 0.8, "last"), (64, 32, 0.5, "best"), (2000, 1000, 0.8, "best"), (2000, 5, 0.8, "last")],
)
def test_earlier_weights_are_kept_only_if_clearly_better(
    scenes, rare, last, kept, small_task, tmp_path, monkeypatch
):
    labels = {"common": (0, scenes - rare), "rare": (0, rare)}

    def scripted(agent, _):
        accuracy = 0.85 if agent.classifier.bias[0] == 7 else last
        return SimpleNamespace(metrics=lambda: {"balanced_accuracy": accuracy}, labels=labels)

    def keep_best(trainer, real=Trainer.keep_best):
        trainer.best = trainer._weights()
        trainer.best["classifier.bias"][0] = 7
        trainer.tally.history.insert(0, trainer.tally.history[0].model_copy(update={"balanced_accuracy": 2}))
        with monkeypatch.context() as patch:
            patch.setattr(loop, "score", scripted)
            patch.setattr(loop, "scenes_of", lambda *_: range(scenes))
            real(trainer)

    monkeypatch.setattr(Trainer, "keep_best", keep_best)
    run = train("soft", small_task("mnist"), steps=1, out=tmp_path, settings=QUICK)
    assert ("best" if run.agent.classifier.bias[0] == 7 else "last") == kept


def test_momentum_that_fades_becomes_zero_and_not_denormal(marks, tmp_path):
    faded = []

    def fade(_=None):
        faded.append((torch.full((1,), torch.finfo().tiny) * 0.9).view(torch.int32).item())

    with at_step(2, fade):
        train("ram", marks, steps=2, settings=QUICK, out=tmp_path)
    fade()
    assert faded[0] == 0
    assert faded[1] > 0  # the caller's arithmetic is as it was
