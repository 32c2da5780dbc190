"""Runs that commit 22cd992 wrote, with the answers that it gave. Never regenerate them."""

import csv
import json
import runpy
import shutil
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import UsageError
from glimpsegym.runners import load, report, resume, train
from glimpsegym.runners.reopening import own_task
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.training.step import Stepper

HOME = Path(__file__).parent / "format1"
ANSWERS = json.loads((HOME / "answers.json").read_text())
IMAGES = runpy.run_path(HOME / "images.py")
UNFINISHED = [name for name in ANSWERS if name.endswith("unfinished")]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    IMAGES["write"](folder := tmp_path_factory.mktemp("images"))
    return folder


@pytest.fixture
def copied(images, tmp_path):
    """A copy of a run that names its images' present place, and the name of those images."""

    def copy(name):
        folder = shutil.copytree(HOME / "own" / name, tmp_path / name)
        config = json.loads((folder / "run.json").read_text())
        task = Path(config["task"]).name
        (folder / "run.json").write_text(json.dumps(config | {"task": str(images / task)}))
        return folder, task

    return copy


@pytest.mark.parametrize("name", [name for name in ANSWERS if "labels" in ANSWERS[name]])
def test_it_predicts_what_it_did(name, images, copied):
    (folder, task), recorded = copied(name), ANSWERS[name]
    predictions = load(folder, "cpu").predict(IMAGES["asked"](images, task))
    assert [p.label for p in predictions] == recorded["labels"] and len(set(recorded["labels"])) > 2
    assert [p.confidence for p in predictions] == pytest.approx(recorded["confidences"], abs=2e-3)
    if recorded["boxes"] is not None:
        np.testing.assert_allclose(predictions[-1].boxes, recorded["boxes"], atol=0.11)


@pytest.mark.parametrize("name", [name for name in ANSWERS if name not in UNFINISHED])
def test_it_scores_what_it_did_on_its_own_split(name, copied):
    run = load(copied(name)[0], "cpu")
    scored, recorded = run.evaluate(), json.loads((run.path / "metrics.json").read_text())["test"]
    for key in ("scenes", "character_accuracy", "iou", "values_read", "flops", "parameters"):
        if recorded[key] is not None:
            assert scored[key] == pytest.approx(recorded[key], rel=1e-3), key
    assert scored["character_accuracy"] > 0.2 and run.show().width > 100


@pytest.mark.parametrize("name", UNFINISHED)
def test_it_resumes_as_it_would_have(name, copied):
    folder, recorded = copied(name)[0], ANSWERS[name]["resumed"]
    before = dict(load(folder, "cpu").agent.named_parameters())
    run = resume(folder, device="cpu")
    moved = sum((after - before[key]).abs().sum().item() for key, after in run.agent.named_parameters())
    assert moved == pytest.approx(recorded["moved"], rel=0.03)  # so each moment met its own parameter
    assert run.metrics["character_accuracy"] == pytest.approx(recorded["character_accuracy"], abs=0.05)


def test_it_resumes_after_another_interruption(copied, tmp_path, monkeypatch):
    folder = copied("cram-kinds-unfinished")[0]
    unbroken = resume(shutil.copytree(folder, tmp_path / "unbroken"), device="cpu")
    real, steps = Stepper.__call__, count()

    def step(stepper, progress):
        if next(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return real(stepper, progress)

    monkeypatch.setattr(Stepper, "__call__", step)
    with pytest.raises(KeyboardInterrupt):
        resume(folder, device="cpu")
    assert json.loads((folder / "run.json").read_text())["format_version"] == 1
    torch.testing.assert_close(resume(folder, device="cpu").agent.state_dict(), unbroken.agent.state_dict())


def test_a_plug_in_gets_the_old_values_of_the_agent_that_it_subclasses(copied):
    folder = copied("scout-boxed")[0]
    built_in, old = RunFolder(folder).config(), json.loads((folder / "run.json").read_text())
    del old["agent_settings"]["place"]
    (folder / "run.json").write_text(json.dumps(old | {"agent": "mine", "agent_plugin": "mine.py"}))
    config = RunFolder(folder).config()
    assert config.agent_settings == built_in.agent_settings and config.plugin_flags == ["--plugin", "mine.py"]


def test_a_new_run_starts_from_one_that_set_a_setting_since_dropped(copied, images, tmp_path):
    folder, task = copied("scout-boxed")
    assert "agent.hidden" in json.loads((folder / "run.json").read_text())["overrides"]
    child = train("scout", images / task, steps=1, out=tmp_path / "child", start_from=folder, device="cpu")
    assert RunFolder(child.path).config().fingerprint == RunFolder(folder).config().fingerprint
    assert child.evaluate()["character_accuracy"] == child.metrics["character_accuracy"] > 0.5


def test_its_training_images_are_left_out_of_another_folder(copied, images, tmp_path):
    folder, task = copied("cnn-kinds")
    scored = load(folder, "cpu").evaluate(shutil.copytree(images / task, tmp_path / "copy"))["scenes"]
    assert 0 < scored < len(list((images / task).rglob("*.*"))) / 4


def saved_again(folder, target):
    """The 8-bit images as JPEG, in place of the originals."""
    for file in list(shutil.copytree(folder, target).rglob("*.pgm")):
        if (image := Image.open(file)).mode == "L":
            image.save(file.with_suffix(".jpg"), quality=95)
        file.unlink()
    return target


def pointed_at(folder, images):
    config = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(config | {"task": str(images)}))
    return load(folder, "cpu")


def test_its_training_images_are_never_scored_once_saved_again(copied, images, tmp_path):
    folder, task = copied("cnn-kinds")
    again = saved_again(images / task, tmp_path / "again")
    assert load(folder, "cpu").evaluate(again)["scenes"] < len(list(again.rglob("*.jpg"))) / 4
    for originals, source in ((again, None), (tmp_path / "gone", again)):
        with pytest.raises(UsageError, match="restore the originals"):
            pointed_at(folder, originals).evaluate(source)
        with pytest.raises(UsageError, match="restore the originals"):
            train("cnn", again, steps=1, out=tmp_path / "child", start_from=folder)


def test_its_training_images_are_known_in_a_set_that_has_moved_and_gained_a_class(copied, images, tmp_path):
    folder, task = copied("cnn-kinds")
    tested = set(own_task(RunFolder(folder)).files("test"))
    grown = shutil.copytree(images / task, tmp_path / "grown")
    (grown / "new").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (9, 28, 32), np.uint8)):
        Image.fromarray(pixels).save(grown / f"new/{number}.png")
    pointed_at(folder, tmp_path / "gone")
    options = {"steps": 1, "out": tmp_path / "child", "settings": {"train.test_scenes": None}}
    child = train("cnn", grown, start_from=folder, **options)
    with (child.path / "test.csv").open(encoding="utf-8-sig") as file:
        scored = {row["file"] for row in csv.DictReader(file) if row["label"] != "new"}
    assert scored and scored <= tested


def test_a_study_of_own_images_still_reports(tmp_path):
    study = report(shutil.copytree(HOME / "own", tmp_path / "study"))
    assert len(study.results) == len(ANSWERS) - len(UNFINISHED)


def test_runs_on_a_built_in_task_open_whole(tmp_path):
    study = shutil.copytree(HOME / "captcha", tmp_path / "study")
    for name in ("soft", "cram"):
        run = load(study / name)
        scored = run.evaluate()
        assert [scored["iou"], scored["flops"]] == pytest.approx(
            [run.metrics["iou"], run.metrics["flops"]], rel=1e-3
        )
        assert run.show().width > 200
    resume(study / "unfinished")
    assert len(report(study).results) == 3
