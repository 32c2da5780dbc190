import json
import shutil

import pytest
import torch

from glimpsegym.attention import Photos
from glimpsegym.envs import Scenes, TaskSpec, UsageError
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.envs.tasks.clutter import ClutteredTask
from glimpsegym.runners import Study, stress, train
from glimpsegym.runners.printing import print_trials
from glimpsegym.runners.scoring.disturbances import DISTURBANCES, disturbed
from glimpsegym.runners.stressing import Trials


class Squares(ClutteredTask):
    name = "squares"
    spec = TaskSpec(40, 40, 1, ("dim", "bright"), (10, 10), boxes=True)

    def load(self, split):
        labels = torch.arange(60)[:, None] % 2
        return Scenes((40 + 80 * labels).byte()[..., None, None].repeat(1, 1, 10, 10), labels)


@pytest.mark.parametrize("name", DISTURBANCES)
def test_a_scene_is_disturbed_alike_in_any_batch_and_more_at_each_strength(name, marks):
    scenes, numbers, gaps = FrozenScenes(marks, "test").take(slice(20)), torch.arange(20), []
    for strength in DISTURBANCES[name][1]:
        together = disturbed(scenes, numbers, name, strength, 12).images
        one = Scenes(Photos.of(scenes.images[7:8]), scenes.labels[7:8])
        assert torch.equal(disturbed(one, numbers[7:8], name, strength, 12).images, together[7:8])
        gaps.append((together.float() - scenes.images).abs().mean())
    assert 0 < gaps[0] < gaps[1] < gaps[2]


def test_boxes_follow_a_shift():
    images = torch.zeros(8, 1, 30, 50, dtype=torch.uint8)
    images[:, :, 12, 31] = 255
    boxes = torch.tensor([[31.0, 12, 1, 1], [0, 0, 0, 0]]).repeat(8, 1, 1)
    moved = disturbed(Scenes(images, torch.zeros(8, 1), boxes), torch.arange(8), "shift", 0.5, 12)
    assert moved.images.nonzero()[:, [3, 2]].tolist() == moved.boxes[:, 0, :2].tolist()
    assert not moved.boxes[:, 1].any() and not torch.equal(moved.boxes, boxes)


def test_clutter_sets_the_number_of_pieces_and_moves_no_object():
    bare, three = (FrozenScenes(Squares(Squares.Settings(clutter=n)), "test").take(slice(30)) for n in (0, 3))
    assert torch.equal(bare.boxes, three.boxes) and (bare.images > 0).sum() == 30 * 100
    assert (three.images.long() - bare.images).ne(0).sum((1, 2, 3)).max() == 3 * 64


def test_a_study_keeps_its_trials_beside_its_runs_and_draws_them(tmp_path):
    task = Squares(Squares.Settings(clutter=2))
    runs = [train(agent, task, steps=2, out=tmp_path / agent) for agent in ("ram", "cnn")]
    trials = stress(tmp_path, task=task)
    for run in runs:
        own = {(t["disturbance"], t["strength"]): t for t in trials if t["run"] == run.path.name}
        assert [pieces for name, pieces in own if name == "clutter"] == [0, 2, 4, 8, 16]
        for clean in (own["noise", 0], own["clutter", 2]):
            assert clean["calibration_error"] == pytest.approx(run.metrics["calibration_error"])
    assert (tmp_path / "figures/stress-clutter.svg").exists() and len(
        Study(tmp_path).results[0]["stress"]
    ) == 21
    assert stress(runs[1].path, task=task) == [trial for trial in trials if trial["run"] == "cnn"]

    stress(runs[1].path, scenes=10, task=task)
    assert "met different disturbed scenes" in " ".join(repr(Study(tmp_path)).split())
    (runs[1].path / "stress.json").write_text("{")
    assert "stress.json is damaged" in Study(tmp_path).problems[0] and len(Study(tmp_path).results) == 2
    assert not stress(tmp_path, scenes=10, task=task).problems
    with pytest.raises(UsageError, match="made in Python"):
        stress(tmp_path)


def test_the_tables_show_that_a_rare_class_is_lost(capsys):
    about = {"task": "parts", "scenes": 100, "row": "mil", "disturbance": "noise", "strength": 0.2}
    print_trials(
        Trials([about | {"sequence_accuracy": 0.9, "balanced_accuracy": 0.5, "cer": None}], []), False
    )
    whole, balanced = capsys.readouterr().out.split("balanced accuracy")
    assert "90.0%" in whole and "50.0%" in balanced


def test_the_command_scores_one_run_of_text(captcha_run, cli, tmp_path):
    shutil.copytree(captcha_run.path, tmp_path / "run")
    code, out, _ = cli("stress", "run", "--scenes", 4, "--json")
    assert not code and len(json.loads(out)) == 16 and all(trial["cer"] for trial in json.loads(out))
    table = cli("stress", "run", "--scenes", 1)[1]
    assert table.count("occlusion 0.4") == 2 and "CER" in table
    assert cli("stress", "nowhere")[0] == cli("stress", "run", "--scenes", 0)[0] == 1
