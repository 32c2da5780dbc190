import pytest
import torch

from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.registry import AGENTS
from glimpsegym.agents.soft import Soft
from glimpsegym.attention.geometry import middles
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import train
from glimpsegym.runners.scoring.cost import flops, mean_flops
from glimpsegym.runners.scoring.metrics import score
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper

STEPS = {
    "soft": 80,
    "cnn": 80,
    "ctc": 80,
    "crop": 50,
    "ram-oracle": 100,
    "ram": 200,
    "cram": 200,
    "dram": 200,
    "draw": 200,
    "scout": 200,
}


def trained(name, task, steps, **settings):
    cls = AGENTS.find(name)
    chosen, training = cls.configure(task.spec, "small", settings)
    stepper = Stepper(cls.build(task.spec, chosen), SceneStream(task, 0), TrainSettings(**training))
    for step in range(steps):
        stepper(step / steps)
    return stepper.agent


@pytest.mark.parametrize("name", STEPS)
def test_it_learns_to_find_and_read_a_mark(name, marks):
    metrics = score(trained(name, marks, STEPS[name]), FrozenScenes(marks, "test")).metrics()
    assert metrics["sequence_accuracy"] > 0.9  # chance is 0.25
    assert name in ("cnn", "ctc") or metrics["on_target"] > 0.5  # chance is 0.1


def test_random_glimpses_seldom_hold_the_mark_and_cover_the_image(marks):
    agent, scenes = trained("ram-random", marks, 1), FrozenScenes(marks, "test")
    assert score(agent, scenes).metrics()["on_target"] < 0.3
    windows = agent.trace(random_scenes(marks.spec, 200)).windows[:, 1:].flatten(0, 1)
    visits = torch.histogramdd(middles(windows), [4, 4], range=[0, 40, 0, 32]).hist
    assert visits.min() > len(windows) / 16 / 3


def test_scout_stops_early_and_its_cost_is_that_of_batches_of_one(marks):
    agent, scenes = trained("scout", marks, 120, glimpses=3, tolerance=0.05), FrozenScenes(marks, "val", 24)
    full = score(agent, scenes).metrics()
    agent.calibrate(scenes)
    board = score(agent, scenes)
    assert board.metrics()["glimpses"] < full["glimpses"] == 4
    assert board.metrics()["sequence_accuracy"] >= full["sequence_accuracy"] - 0.05
    agent.threshold.fill_(agent.trace(scenes.take(slice(24))).certainties[:, 1].median() + 1e-5)
    each = [flops(agent, scenes.take(slice(row, row + 1))) for row in range(24)]
    assert len(set(each)) > 1 and mean_flops(agent, scenes, score(agent, scenes)) == pytest.approx(
        sum(each) / 24
    )


@pytest.mark.parametrize("name", ["ram", "scout"])
def test_under_a_price_it_learns_to_stop_once_it_has_read_the_mark(name, marks):
    metrics = score(trained(name, marks, 150, glimpses=4, price=0.05), FrozenScenes(marks, "test")).metrics()
    assert metrics["sequence_accuracy"] > 0.9 and metrics["glimpses"] < 3


@pytest.mark.parametrize("mode", ["symbol", "image"])
def test_the_spatial_transformer_reaches_the_output(mode):
    spec = SPECS[1]
    agent, scenes = (
        Soft.build(spec, Soft.configure(spec, "small", {"transformer": mode})[0]),
        random_scenes(spec, 2),
    )
    before = agent.trace(scenes).confidences
    torch.nn.init.ones_(agent.transformer.localisation.bias)
    assert not torch.allclose(agent.trace(scenes).confidences, before)


def test_soft_learns_from_labels_alone_and_says_where_it_read(marks):
    agent = trained("soft", marks, 80, boxes=False)
    scenes = FrozenScenes(marks, "test").take(slice(None))
    trace = agent.trace(scenes)
    assert agent.supervision == "labels" and (trace.symbols == scenes.labels).float().mean() > 0.9
    assert (middles(trace.boxes) - middles(scenes.boxes)).norm(dim=2).mean() < 9  # by chance, 15 pixels


@pytest.mark.slow
def test_a_learned_policy_beats_random_glimpses_on_clutter(real_data, tmp_path):
    real_data("mnist")
    errors = {}
    for name in ("ram", "ram-random"):
        run = train(
            name, "cluttered-mnist", steps=1000, out=tmp_path / name, settings={"train.test_scenes": 1000}
        )
        errors[name] = 1 - run.metrics["sequence_accuracy"]
    assert errors["ram"] < 0.12 and errors["ram-random"] > 2 * errors["ram"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ram", "cram"])
def test_hard_attention_walks_along_a_captcha(name, tmp_path):
    run = train(
        name, "captcha", steps=600, out=tmp_path, settings={"task.scenes": 8000, "train.test_scenes": 500}
    )
    assert run.metrics["character_accuracy"] > 0.6 and run.metrics["on_target"] > 0.8


@pytest.mark.parametrize("place", [True, False])
def test_scout_tells_a_second_look_from_a_move_on_by_its_place(place):
    spec, scout = SPECS[1], AGENTS.find("scout")
    agent = scout.build(spec, scout.configure(spec, "small", {"place": place, "rule": "reinforce"})[0])
    episode = agent.eval().open(random_scenes(spec, 2).images)
    _, moved_on = agent.step(episode.observation, None)
    seen = episode.look(torch.zeros(2, 2), torch.full((2, 2), 0.3))
    stayed = moved_on._replace(aim=moved_on.aim._replace(last=seen.centre))
    assert torch.equal(agent.step(seen, moved_on)[0], agent.step(seen, stayed)[0]) != place


@pytest.mark.parametrize("name", ["ram", "cram", "dram", "scout"])
@pytest.mark.parametrize(("progress", "learns"), [(0.03, False), (0.1, True)])
def test_on_a_sequence_the_policy_waits_for_the_reader(name, progress, learns):
    cls = AGENTS.find(name)
    agent = cls.build(SPECS[1], cls.configure(SPECS[1], "small", {"rule": "reinforce"})[0])
    agent.progress.fill_(progress)
    agent.loss(random_scenes(SPECS[1], 4))["loss"].backward()
    (query,) = [weights for key, weights in agent.named_parameters() if key.endswith("query.bias")]
    assert query.grad.any() == learns
