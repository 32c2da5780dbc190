import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import load, train


@pytest.fixture(scope="module")
def scenes():
    return FrozenScenes(make_task("captcha", scenes=40), "test").take(slice(40))


def test_predict_reads_saved_scenes_as_well_as_evaluate_says(captcha_run, scenes, tmp_path, cli):
    for row, image in enumerate(scenes.images):
        to_picture(image).save(tmp_path / f"{row:02}.png")
    predictions = json.loads(cli("predict", captcha_run.path, tmp_path, "--json")[1])
    metrics = json.loads(cli("evaluate", captcha_run.path, "--json")[1])
    pairs = [
        (p["label"], captcha_run.agent.spec.text(label))
        for p, label in zip(predictions, scenes.labels, strict=True)
    ]
    accuracy = np.mean(
        [sum(map(str.__eq__, given, true)) / max(len(given), len(true)) for given, true in pairs]
    )
    assert (
        accuracy == pytest.approx(metrics["character_accuracy"]) == captcha_run.metrics["character_accuracy"]
    )
    assert accuracy > 0.05 and set(predictions[0]) == {
        "image",
        "label",
        "confidence",
        "boxes",
        "probabilities",
    }
    assert {"sequence_accuracy", "iou", "values_read", "flops", "parameters", "latency_ms"} <= set(metrics)


def test_predict_takes_any_form_and_disturbs_nothing(captcha_run, scenes, capfd):
    image, state = scenes.images[0], torch.get_rng_state()
    picture, run = to_picture(image), load(captcha_run.path)
    forms = [picture, np.asarray(picture), image, image / 255, image[None], [picture]]
    first, *rest = (run.predict(form) for form in forms)
    assert all(other == first for other in rest) and len(first[0].boxes) == len(first[0].label)
    assert torch.equal(state, torch.get_rng_state()) and capfd.readouterr() == ("", "")


def test_boxes_are_in_the_given_images_pixels(captcha_run, scenes):
    picture = to_picture(scenes.images[0])
    larger = picture.resize((3 * picture.width, 2 * picture.height))
    seen = larger.resize(picture.size, Image.Resampling.BILINEAR)  # the very pixels that the agent gets
    large, small = (captcha_run.predict(image)[0].boxes for image in (larger, seen))
    assert small
    np.testing.assert_allclose(large, np.array(small) * [3, 2, 3, 2], atol=0.21)  # each is rounded to 0.1


def test_a_run_is_tried_on_longer_labels_and_other_tasks(captcha_run, tmp_path):
    longer = captcha_run.evaluate(settings={"task.min_length": 7, "task.max_length": 10})
    assert longer["values_read"] == 333 * 64 * 3
    assert captcha_run.evaluate("captcha-stock", {"task.scenes": 4})["iou"] is None
    with pytest.raises(UsageError, match="differ in colour"):
        captcha_run.evaluate("mnist")


def test_a_moved_run_of_own_images_predicts_without_its_data(marks, tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "cache"))
    own = FrozenScenes(marks, "train").take(slice(120))
    for row, (image, label, _) in enumerate(zip(*own, strict=True)):
        (tmp_path / f"images/kind{int(label)}").mkdir(parents=True, exist_ok=True)
        to_picture(image, 2).save(tmp_path / f"images/kind{int(label)}/{row}.png")
    run = train("cnn", tmp_path / "images", steps=60, out=tmp_path / "run", settings={"task.size": "40x32"})
    assert run.evaluate()["sequence_accuracy"] == run.metrics["sequence_accuracy"]
    for gone in ("images", "cache"):
        shutil.rmtree(tmp_path / gone)
    moved = load(shutil.move(tmp_path / "run", tmp_path / "moved"))
    labels = [p.label for p in moved.predict([to_picture(image, 2) for image in own.images[:8]])]
    assert labels == [f"kind{int(label)}" for label in own.labels[:8]]
    assert moved.show().width > 40


def test_show_writes_pictures_and_animations(captcha_run, tmp_path, cli):
    for name in ("a.png", "a.gif"):
        assert cli("show", captcha_run.path, "--out", name)[:2] == (0, f"{name}\n")
    assert Image.open(tmp_path / "a.gif").n_frames > 12
    assert cli("show", captcha_run.path, "a.png", "--out", "a.png")[0] == 1  # it would draw over its input


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "metrics.json", "replay.safetensors"])
def test_a_damaged_file_is_named(captcha_run, tmp_path, name):
    copy = shutil.copytree(captcha_run.path, tmp_path / "run")
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        run = load(copy)
        run.show(), run.metrics


def test_a_newer_format_is_named(captcha_run, tmp_path):
    copy = shutil.copytree(captcha_run.path, tmp_path / "run")
    (copy / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match=r"run\.json has format 99.*upgrade"):
        load(copy)
