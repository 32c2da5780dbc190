"""Frozen features of photos are computed once, and are those that a pass would give."""

import json
from dataclasses import replace

import pytest
import torch

from glimpsegym.agents.parts import Backbone, PhotoFeatures
from glimpsegym.agents.registry import AGENTS
from glimpsegym.attention import Photos, pixels
from glimpsegym.envs import Draws, Scenes, Task, TaskSpec
from glimpsegym.envs.augment import augment
from glimpsegym.envs.storage import cache_folder
from glimpsegym.runners import load, report, train
from glimpsegym.runners.studies.comparing import dry_run
from glimpsegym.runners.training import features

pytest.importorskip("timm", reason="needs the pretrained extra")
CPU, TINY = torch.device("cpu"), {"backbone": "test_resnet.r160_in1k"}


class Specks(Task):
    name = "specks"
    spec = TaskSpec(128, 96, 3, ("a", "b"), (12, 12), native=True)

    def __init__(self, flip=True):
        super().__init__(self.Settings())
        self.flip, self.photos = flip, Photos.of(torch.randint(256, (12, 3, 96, 128), dtype=torch.uint8))

    def load(self, split):
        rows = torch.arange(4) * 3 + ("train", "val", "test").index(split)
        return Scenes(self.photos[rows], rows[:, None] % 2)

    def compose(self, items, rows, draws, training):
        scenes = items.take(rows)
        return augment(scenes, draws, 0.05, flip=self.flip, zoom=0.2) if training else scenes


@pytest.fixture(autouse=True)
def passes(monkeypatch, tmp_path):
    """The number of photos in each pass of the backbone, whose weights are a fixed draw."""
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    counts, compute = [], PhotoFeatures.compute

    def load(self):
        for weights in self.stages.parameters():
            weights.data = 0.2 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))

    monkeypatch.setattr(Backbone, "load_pretrained", load)
    monkeypatch.setattr(
        PhotoFeatures, "compute", lambda *given: (counts.append(len(given[1])), compute(*given))[1]
    )
    return counts


def build(name="mil", **settings):
    cls = AGENTS.find(name)
    return cls.build(Specks.spec, cls.configure(Specks.spec, "pretrained", TINY | settings)[0])


def test_cached_features_are_those_of_the_photo_or_its_mirror_image(passes):
    agent = build()
    task, _ = features.with_features(Specks(), agent, CPU)
    rows = torch.arange(16) % 4
    scenes, stored = task.compose(task.load("train"), rows, Draws(torch.arange(16)), True), task.load("train")
    mirrored, plain = scenes.images.views[:, 0] < 0, pixels(stored.images[rows])
    expected = agent.frozen(torch.where(mirrored[:, None, None, None], plain.flip(-1), plain))
    passes.clear()
    torch.testing.assert_close(agent.frozen(scenes.images), expected, rtol=2e-3, atol=1e-3)
    assert 0 < mirrored.sum() < 16 and not passes
    agent.frozen(task.load("test").images)
    assert passes == [4]


def test_a_place_on_the_cached_map_is_found_again_in_the_shifted_scene():
    specks, agent = Specks(), build()
    images = torch.zeros(12, 3, 96, 128, dtype=torch.uint8)
    images[..., 30:34, 38:42] = 255
    specks.photos = Photos.of(images)
    task, _ = features.with_features(specks, agent, CPU)
    drawn = task.compose(task.load("train"), torch.arange(16) % 4, Draws(torch.arange(16)), True).images
    on_map = torch.tensor([40 / 64 - 1, 32 / 48 - 1]) * drawn.views[:, None, :2].sign().float()
    assert (
        drawn.read(agent.frozen.to_scene(drawn, on_map)[:, 0], torch.full((16, 1, 2), 0.01), 1, 1) > 0.7
    ).all()


@pytest.mark.parametrize("flip", [False, True])
def test_a_teacher_shares_them_and_a_mirrored_copy_is_one_more_pass(flip, passes, capsys):
    task = Specks(flip)
    _, seconds = features.with_features(task, build(), CPU)
    assert sum(passes) == 4 * (2 + flip) and "will take" in capsys.readouterr().err
    _, again = features.with_features(task, build("scout", rule="survey"), CPU)
    assert sum(passes) == 4 * (2 + flip) and again <= seconds


@pytest.mark.parametrize("change", ["photos", "scale", "damage"])
def test_they_are_made_again_for_other_photos_or_settings_or_if_damaged(change, passes):
    task = Specks(False)
    features.with_features(task, build(), CPU)
    for file in cache_folder().glob("*/0.npy") if change == "damage" else ():
        file.write_bytes(file.read_bytes()[:-2])
    task, settings = (
        Specks(False) if change == "photos" else task,
        {"scale": 0.5} if change == "scale" else {},
    )
    features.with_features(task, build(**settings), CPU)
    assert sum(passes) == 16


@pytest.mark.parametrize("why", ["large", "unfrozen", "composed"])
def test_nothing_is_cached_that_is_too_large_or_may_change(why, monkeypatch):
    task, agent = Specks(), build()
    if why == "large":
        monkeypatch.setattr(features, "MOST_BYTES", 1000)
    if why == "composed":
        task.compose = lambda items, rows, *_: items.take(rows)._replace(images=pixels(items.images[rows]))
        task.spec = replace(task.spec, native=False)
    agent.requires_grad_(why == "unfrozen")
    assert features.with_features(task, agent, CPU) == (task, None)


def test_a_run_opens_though_its_backbones_whole_models_outweigh_it(monkeypatch, tmp_path):
    monkeypatch.setattr("glimpsegym.runners.store.folder._SPARE_PARAMETERS", 0)
    settings = {"agent.backbone": TINY["backbone"], "agent.depth": 4, "agent.heads": 1}
    run = train("mil", Specks(), steps=1, out=tmp_path / "run", preset="pretrained", settings=settings)
    assert load(run.path).agent.frozen.backbone.stride == 4


def test_a_dry_run_times_steps_as_they_will_be_and_computes_no_features(passes, tmp_path):
    settings = {"agent.backbone": TINY["backbone"]}
    assert dry_run(Specks(), "mil", steps=9, out=tmp_path, preset="pretrained", settings=settings).seconds > 0
    assert not passes


def test_the_run_and_its_report_say_that_its_features_were_cached(tmp_path):
    settings = {"agent.backbone": TINY["backbone"]}
    run = train("mil", Specks(), steps=2, out=tmp_path / "runs/mil", preset="pretrained", settings=settings)
    assert json.loads((run.path / "run.json").read_text())["feature_seconds"] >= 0
    assert "outside the budget, and get no augmentation" in report(tmp_path / "runs").page.read_text("utf-8")
    assert run.metrics["flops"] > 1e6  # the backbone counts
