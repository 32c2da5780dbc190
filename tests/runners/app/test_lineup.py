import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import make_task
from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.tasks.captcha import new_captcha
from glimpsegym.envs.usage.errors import UsageError
from glimpsegym.runners import load
from glimpsegym.runners.app import serving
from glimpsegym.runners.app.captchas import typed_captcha
from glimpsegym.runners.app.lineup import Lineup


def edited(run, to, **changes):
    file = shutil.copytree(run, to) / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return to


def test_a_file_gets_the_answers_that_predict_gives(class_study, tmp_path):
    lineup = Lineup([class_study])
    to_picture(lineup.scene(1).images[0]).save(tmp_path / "one.png")
    *cards, crop = lineup.on_image(tmp_path / "one.png")
    assert [card["name"] for card in cards] == ["soft", "ram", "cnn"] and "true boxes" in crop["problem"]
    for card in cards:
        (expected,) = load(class_study / card["name"]).predict(tmp_path / "one.png")
        assert card["answer"] == expected.label
        assert card["steps"][-1]["certainty"] == pytest.approx(expected.confidence, abs=1e-3)
    dense = cards[-1]
    assert dense["flops"] == pytest.approx(load(class_study / "cnn").metrics["flops"])


def test_an_unreadable_file_gets_its_cause_and_not_its_place(text_study, tmp_path):
    (tmp_path / "notes.png").write_text("no picture")
    assert [card["problem"] for card in Lineup([text_study]).on_image(tmp_path / "notes.png")] == [
        "not an image"
    ] * 2


def test_the_scenes_need_no_data(text_study, tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    lineup = Lineup([text_study])
    soft, ram = lineup.on_scene(lineup.scene(0))
    assert "map" in soft["steps"][0] and "saw" in ram["steps"][0] and not (tmp_path / "data").exists()


@pytest.mark.slow
def test_large_photos_are_shown_from_the_data_and_its_loss_is_named(photo_run, tmp_path):
    run, photos = photo_run
    lineup = Lineup([run])
    assert lineup.scene(0).images.shape[2:] == (lineup.spec.height, lineup.spec.width)
    lineup = Lineup([edited(run, tmp_path / "moved", task=str(tmp_path / "gone"))])
    with pytest.raises(UsageError, match=r"no test scenes to show.*no longer at .*gone\.$"):
        lineup.scene(0)
    assert lineup.on_image(photos / "spot/1.png")[0]["answer"] in ("good", "spot")


def test_runs_of_other_data_are_refused(class_study, text_study, tmp_path):
    with pytest.raises(UsageError, match=r"do not belong together.*and on captcha"):
        Lineup([class_study / "ram", text_study / "ram"])
    with pytest.raises(UsageError, match="other images or `task"):
        Lineup([text_study, edited(text_study / "ram", tmp_path / "other", fingerprint="other")])


def test_a_path_with_no_runs_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no finished run"):
        Lineup([tmp_path])
    with pytest.raises(UsageError, match="does not exist"):
        Lineup([tmp_path / "nowhere"])


def test_runs_of_one_agent_are_told_apart(text_study, tmp_path):
    ram = text_study / "ram"
    runs = [ram, ram, edited(ram, tmp_path / "next", seed=1), edited(ram, tmp_path / "copy")]
    players = Lineup(runs).players
    assert [player.name for player in players] == [
        f"ram, seed 0 ({ram})",
        "ram, seed 1",
        f"ram, seed 0 ({tmp_path / 'copy'})",
    ]
    assert len({player.colour for player in players}) == 3


def test_without_gradio_it_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setattr(serving, "find_spec", lambda name: None)
    code, _, message = cli("serve")
    assert code == 1 and '[app]"' in message and len(message.splitlines()) == 1


def test_a_typed_text_is_drawn_as_the_task_draws_it():
    spec = make_task("captcha").spec
    scene = new_captcha(6, 6, seed=3)
    text, image = spec.text(scene.labels[0]), scene.images[0].permute(1, 2, 0).numpy()
    assert np.array_equal(typed_captcha(text, spec.width, seed=3), image)
    assert not np.array_equal(typed_captcha(text[::-1], spec.width, seed=3), image)
    assert torch.equal(scene.boxes[0].any(1), spec.spoken(scene.labels)[0])


def test_a_text_longer_than_those_of_training_is_read_in_a_wider_scene(text_study):
    image = typed_captcha("abcdefghij", 200)
    assert all(
        card["width"] >= Image.fromarray(image).width > 200 for card in Lineup([text_study]).on_image(image)
    )


@pytest.mark.parametrize(("text", "cause"), [("", "from 1 to"), ("a" * 17, "from 1 to"), ("a b", "hold ' '")])
def test_a_text_that_cannot_be_drawn_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        typed_captcha(text, 200)
