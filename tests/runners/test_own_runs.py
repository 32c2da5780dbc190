"""A trained run and the user's files: evaluate, predict, show, and train --from."""

import csv
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from glimpsegym.envs import UsageError, make_task
from glimpsegym.runners import load, report, resume, train
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.training import loop

SHAPES = {"disc": "ellipse", "=box": "rectangle", "bar": "line"}


def write(folder, kinds, count, seed):
    """Distinct images: a shape on coarse noise."""
    random = np.random.default_rng(seed)
    for kind in kinds:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image = Image.fromarray(random.integers(0, 150, (6, 6), np.uint8)).resize((24, 24))
            x, y = random.integers(0, 12, 2)
            getattr(ImageDraw.Draw(image), SHAPES[kind])((x, y, x + 11, y + 11), fill=255)
            image.save(folder / kind / f"{seed}-{number}.png")
    return folder


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write(tmp_path_factory.mktemp("images"), ["disc", "=box"], 40, 0)


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    settings = {"train.test_scenes": 6, "train.batch_size": 8, "agent.widths": "8-8", "task.test_share": 0.2}
    return train("cnn", images, steps=3, out=tmp_path_factory.mktemp("run"), settings=settings)


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr("glimpsegym.runners.run.costs", lambda *_, **__: {})


@pytest.fixture
def first_weights(monkeypatch):
    """The weights with which each run begins its first step."""
    seen, fit = [], loop.Trainer.fit

    def spy(trainer, *rest):
        seen.append({name: value.clone() for name, value in trainer.agent.state_dict().items()})
        fit(trainer, *rest)

    monkeypatch.setattr(loop.Trainer, "fit", spy)
    return seen


def test_another_folder_is_scored_whole_but_for_what_the_run_trained_on(run, images, tmp_path, capsys):
    other = write(tmp_path / "other", ["disc", "=box"], 15, 1)
    assert run.evaluate(other)["scenes"] == 30
    for file in images.glob("*/*.png"):
        Image.open(file).save(other / file.parent.name / f"copy{file.stem}.jpg", quality=92)
    assert run.evaluate(other)["scenes"] == 30 + 15 and "65" in capsys.readouterr().err


def test_a_named_test_split_is_scored_alone_unless_all_is_asked_for(run, tmp_path):
    write(tmp_path / "other/train", ["disc", "=box"], 7, 1)
    write(tmp_path / "other/test", ["disc", "=box"], 5, 2)
    assert run.evaluate(tmp_path / "other")["scenes"] == 10
    assert run.evaluate(tmp_path / "other", {"task.test_share": 1})["scenes"] == 24


def test_another_folder_is_read_with_the_runs_class_map_where_that_fits(tmp_path):
    settings = {"task.class_map": json.dumps({"round": ["disc"], "straight": ["=box", "bar"]})}
    run = train(
        "cnn", write(tmp_path / "own", SHAPES, 8, 0), steps=1, out=tmp_path / "run", settings=settings
    )
    other = write(tmp_path / "other", ["disc", "bar"], 3, 1)
    assert run.evaluate(other)["scenes"] == 6
    (other / "disc").rename(other / "round"), (other / "bar").rename(other / "straight")
    assert run.evaluate(other)["scenes"] == 6


def test_evaluate_says_when_the_data_has_changed_or_gone(run, images, tmp_path, capsys):
    assert run.evaluate()["sequence_accuracy"] == run.metrics["sequence_accuracy"]
    assert "changed" not in capsys.readouterr().err
    copy = shutil.copytree(run.path, tmp_path / "run")
    config = json.loads((copy / "run.json").read_text()) | {"task": str(tmp_path / "images")}
    (copy / "run.json").write_text(json.dumps(config))
    with pytest.raises(UsageError, match=r"no longer at .* --task"):
        load(copy).evaluate()
    write(shutil.copytree(images, tmp_path / "images"), ["disc"], 5, 3)
    load(copy).evaluate()
    assert "has changed since" in capsys.readouterr().err


def test_the_agent_keeps_its_geometry_on_another_task(captcha_run):
    agent, scenes = captcha_run._on("captcha-stock", {"scenes": 4})
    trained, theirs = captcha_run.agent.spec, scenes.task.spec
    assert (
        (agent.spec.symbol, agent.spec.pitch)
        == (trained.symbol, trained.pitch)
        != (theirs.symbol, theirs.pitch)
    )
    assert agent.spec.width == theirs.width


def test_a_bad_file_is_named_and_the_rest_are_read(run, cli, tmp_path):
    folder = write(tmp_path / "new", ["disc"], 3, 1) / "disc"
    (folder / "1-1.png").write_text("text")
    for name in ("a.txt", "b.txt", "c.xcf"):
        (folder / name).touch()
    code, out, err = cli("predict", run.path, folder, "gone.png")
    assert (code, len(out.splitlines())) == (1, 2)
    assert "1-1.png: not an image" in err and "gone.png: missing" in err and "2 .txt" in err and ".xcf" in err
    predictions = run.predict(folder)
    assert len(predictions) == 2 and predictions.failures == {str(folder / "1-1.png"): "not an image"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_that_are_not_utf8_stop_nothing(tmp_path, monkeypatch):
    name = os.fsdecode(b"caf\xe9")
    folder = write(tmp_path / name, ["disc", "bar"], 8, 0)
    for file in list(folder.glob("*/*.png")):
        file.rename(file.with_name(name + file.name))
    (folder / "disc").rename(folder / name)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.Trainer, "keep_best", lambda *_: 1 / 0)
        train("cnn", folder, steps=1, out=tmp_path / "study/run", settings={"agent.widths": "4"})
    run = resume(tmp_path / "study/run")
    assert run.agent.spec.alphabet == ("bar", name) and run.evaluate()["scenes"] == run.metrics["scenes"]
    assert r"caf\udce9" in (run.path / "test.csv").read_text("utf-8")
    assert report(tmp_path / "study").results[0]["recalls"].keys() == {"bar", name}


def test_csv_is_headed_and_holds_no_formula(run, images, cli, tmp_path):
    shutil.copy(next(images.glob("*/*.png")), tmp_path / "=1+1,.png")
    code, out, _ = cli("predict", run.path, "=1+1,.png", "--csv")
    (row,) = csv.DictReader(io.StringIO(out))
    assert code == 0 and row["image"] == "'=1+1,.png" and row["label"] in ("disc", "'=box")
    assert 0.5 <= float(row["confidence"]) <= 1


def test_an_unfinished_run_says_so_once(images, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loop.Trainer, "keep_best", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("cnn", images, steps=1, out=tmp_path / "run")
    run, _ = load(tmp_path / "run"), capsys.readouterr()
    run.predict(images / "disc"), run.show()
    assert capsys.readouterr().err.count("is unfinished") == 1


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.gif"])
def test_show_replaces_only_its_own_pictures(run, tmp_path, name):
    run.show(out=tmp_path / name), run.show(out=tmp_path / name)
    with pytest.raises(UsageError, match="one of the images"):
        run.show(tmp_path, tmp_path / name)
    Image.new("RGB", (9, 9)).save(tmp_path / name)
    with pytest.raises(UsageError, match="did not draw it"):
        run.show(out=tmp_path / name)
    assert Image.open(tmp_path / name).size == (9, 9)


def test_show_wrong_draws_the_mistakes_and_nothing_else(run, cli, tmp_path):
    other = write(tmp_path / "other", ["disc", "=box"], 6, 1)
    for source, metrics in ((None, run.metrics), (other, run.evaluate(other))):
        (replay,) = run._mistakes(source)
        assert replay.size == round(metrics["scenes"] * (1 - metrics["sequence_accuracy"]))
        assert all(replay.answer(row) != replay.label(row) for row in range(replay.size))
    code, out, err = cli("show", run.path, "--wrong")
    assert (code, out) == (0, "glimpses.png\n")
    with (run.path / "test.csv").open(encoding="utf-8-sig") as file:
        wrong = [row["file"].lstrip("'") for row in csv.DictReader(file) if row["label"] != row["answer"]]
    assert wrong and all(name in err for name in wrong)


def test_training_longer_starts_from_the_weights_and_counts_the_budget(
    run, images, first_weights, cli, tmp_path
):
    assert cli("train", "cnn", images, "--from", run.path, "--steps", 2, "--out", "child")[0] == 0
    torch.testing.assert_close(first_weights[0], run.agent.state_dict(), check_stride=False)
    child, parent = RunFolder(tmp_path / "child").config(), RunFolder(run.path).config()
    assert (child.budget, child.parent.path, child.parent.steps) == ("3 steps + 2 steps", str(run.path), 3)
    assert (child.fingerprint, child.train, child.spec) == (parent.fingerprint, parent.train, parent.spec)


def test_on_other_data_classes_keep_their_rows_and_the_parents_images_are_not_tested(
    run, images, first_weights, tmp_path
):
    other = write(tmp_path / "other/train", ["bar", "disc"], 12, 1).parent
    write(other / "test", ["bar", "disc"], 3, 2)
    shutil.copytree(images / "disc", other / "test/disc", dirs_exist_ok=True)
    child = train(
        "cnn", other, steps=1, out=tmp_path / "child", start_from=run, settings={"train.test_scenes": None}
    )
    before, (after,) = run.agent.state_dict(), first_weights
    by_class = [name for name in before if not torch.equal(before[name], after[name])]
    assert len(by_class) == 2 and child.agent.spec.alphabet == ("bar", "disc")
    for name in by_class:
        assert torch.equal(after[name][1], before[name][1]) and not torch.equal(
            after[name][0], before[name][0]
        )
    unseen = [name for name in make_task(images, test_share=0.2).files("test") if name.startswith("disc")]
    assert child.metrics["scenes"] == child.evaluate()["scenes"] == 6 + len(unseen) < 20


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_the_parents_images_are_not_tested_under_new_class_names(run, images, tmp_path, suffix):
    for old, new in (("disc", "circle"), ("=box", "square")):
        (tmp_path / "renamed" / new).mkdir(parents=True)
        for file in (images / old).iterdir():
            Image.open(file).save(tmp_path / "renamed" / new / f"{file.stem}{suffix}", quality=92)
    settings = {"train.test_scenes": None, "task.test_share": 0.6}
    child = train(
        "cnn", tmp_path / "renamed", steps=1, out=tmp_path / "child", start_from=run, settings=settings
    )
    with (child.path / "test.csv").open(encoding="utf-8-sig") as file:
        scored = {(row["label"] == "circle", Path(row["file"]).stem) for row in csv.DictReader(file)}
    unseen = make_task(images, test_share=0.2).files("test")
    assert scored and scored <= {(name.startswith("disc"), Path(name).stem) for name in unseen}
    assert child.evaluate()["scenes"] == len(scored)


def test_a_trained_policy_is_not_held_still_again(marks, tmp_path):
    settings = {"agent.policy_after": 0.5, "train.test_scenes": 4, "train.batch_size": 4}
    parent = train("ram", marks, steps=1, out=tmp_path / "parent", settings=settings)
    child = train("ram", marks, steps=1, out=tmp_path / "child", start_from=parent.path)
    assert child.agent.settings.policy_after == 0
    with pytest.raises(UsageError, match="a run of ram, do not fit"):
        train("cnn", marks, steps=1, out=tmp_path / "other", start_from=parent)
