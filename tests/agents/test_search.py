"""Small objects in large photos, and pretrained readers."""

import math
import socket

import pytest
import torch

from glimpsegym.agents import GlimpseAgent, Reading
from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.parts import Backbone, SearchMap, surprise, whitened
from glimpsegym.agents.recipes import recipe_of
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.agents.rules.survey.search import decisiveness
from glimpsegym.agents.scout.search import doubted_errors
from glimpsegym.attention import Photos
from glimpsegym.attention.geometry import holds
from glimpsegym.envs import Scenes, TaskSpec, UsageError
from glimpsegym.runners.studies import DEFAULT_AGENTS
from glimpsegym.runners.studies.planning import plan

PHOTO = TaskSpec(192, 128, 3, ("red", "blue", "none"), (12, 12), boxes=True, objects=2, native=True)


def photos(count):
    """A spot of either colour, or none, on a mottled grey ground."""
    ground = torch.nn.functional.interpolate(torch.rand(count, 1, 16, 24), (128, 192), mode="bilinear")
    images = (40 + 150 * ground + 10 * torch.rand(count, 3, 128, 192)).byte()
    labels, boxes = torch.arange(count)[:, None] % 3, torch.zeros(count, 2, 4)
    for row, (x, y) in enumerate(torch.randint(10, 106, (count, 2)).tolist()):
        if row % 3 < 2:
            images[row, 2 * (row % 3), y : y + 12, x : x + 12] = 255
            boxes[row, 0] = torch.tensor([x, y, 12, 12])
    return Scenes(Photos.of(images), labels, boxes)


def build(name, spec=PHOTO, preset="small", **settings):
    cls = AGENTS.find(name)
    return cls.build(spec, cls.configure(spec, preset, settings)[0])


def step(agent, scenes):
    return agent.train().update(agent.receive(scenes), torch.optim.SGD(agent.parameters(), 0.01))["loss"]


@pytest.mark.parametrize("name", list(AGENTS))
def test_every_agent_trains_and_answers_on_photos(name):
    agent, scenes = build(name), photos(3)
    assert step(agent, scenes).isfinite()
    assert (agent.trace(scenes).symbols < 3).all()


@pytest.mark.parametrize("rule", list(RULES))
def test_every_rule_trains_the_map_of_a_search(rule):
    agent = build("scout", rule=rule, rollouts=2)
    step(agent, photos(3))
    assert agent.map.search.layers[-1].weight.grad.any()


@pytest.mark.parametrize("name", ["scout", "ram", "cram", "dram"])
def test_the_prior_alone_finds_a_spot_on_grey_and_no_place_is_seen_twice(name):
    scenes = photos(12)
    looks = build(name, head="prior").trace(scenes).windows[:, 1:]
    assert holds(looks[:, 0], scenes.boxes[:, 0])[scenes.labels[:, 0] < 2].all()
    assert not holds(looks[:, :1], looks[:, 1:]).any()


def test_a_search_learns_and_its_box_is_the_look_that_found_the_object():
    agent = build("scout", glimpses=4, surprise=12)
    optimiser = torch.optim.Adam(agent.parameters(), 3e-3)
    for _ in range(60):
        agent.update(photos(12), optimiser)
    trace = agent.trace(scenes := photos(30))
    spots = scenes.labels[:, 0] < 2
    assert (trace.symbols == scenes.labels).float().mean() > 0.8 and (trace.used == 5).all()
    assert holds(trace.boxes, scenes.boxes[:, :1])[spots].float().mean() > 0.8


def test_looks_read_in_one_batch_give_what_single_ones_do():
    agent, scenes = build("scout").eval(), photos(3)
    episode = agent.open(scenes.images)
    single = GlimpseAgent.unroll(agent, episode.observation, lambda move, _: episode.look(*move[:2]))
    torch.testing.assert_close(agent.rollout(scenes).features, single.features)


@pytest.mark.parametrize("name", ["scout", "ram"])
def test_a_search_of_one_glimpse_earns_a_reward_that_trains_its_map(name):
    agent = build(name, glimpses=1, reward="marginal", entropy=0)
    play = agent.learner.play(photos(6))
    (last,) = (part.layers[-1].weight for part in agent.modules() if isinstance(part, SearchMap))
    assert play.returns.abs().min() > 0
    assert torch.autograd.grad(agent.learner.terms(play)["policy"], last)[0].any()


def test_whitening_gives_unit_covariance():
    mixed = (torch.rand(3, 3) + torch.eye(3)) @ torch.rand(2, 3, 32 * 32) / 4
    white = whitened(mixed.view(2, 3, 32, 32), 4)
    torch.testing.assert_close(
        white.flatten(2) @ white.flatten(2).mT / 1024, torch.eye(3).repeat(2, 1, 1), atol=0.03, rtol=0
    )
    assert surprise(white, 4).shape == (2, 8, 8)


@pytest.mark.parametrize("widths", [(), (4,), (4, 4, 4)])
@pytest.mark.parametrize("stride", [2, 4, 8])
def test_a_map_has_a_logit_for_each_place(stride, widths):
    cells = SearchMap(1, widths, stride, 1, 0).cells(
        torch.rand(1, 1, 16, 32), torch.zeros(1, 2), torch.ones(1, 2)
    )
    assert cells.keys.shape[2:] == cells.salience.shape[1:] == (16 // stride, 32 // stride)


def test_an_answer_without_a_look_is_that_of_the_others():
    agent, looks = build("scout", glimpses=3, features=5), torch.randn(3, 2, 5)

    def features(chosen):
        pooled = [torch.zeros(2, agent.feature_length)]
        for before, look in enumerate(chosen):
            pooled.append(agent.look_pooling.add(look, pooled[-1], before, None))
        pooled[-1][:, -1] = 0  # no look is left
        return torch.stack(pooled, 1)

    without = agent.look_pooling.without_each(features(looks))
    torch.testing.assert_close(without[:, 1], agent.classifier(features(looks[[0, 2]]))[:, -1])


def test_doubt_spares_a_hopeless_scene_and_gives_up_no_rare_class():
    labels = torch.tensor([0] * 14 + [1] * 2)[:, None]

    def pull(probabilities, doubt):
        logits = torch.tensor(probabilities).log().repeat(16, 1, 1).requires_grad_()
        doubted_errors(logits, labels, doubt).sum().backward()
        return logits.grad[:, 0, 1]

    assert pull([0.999, 0.001], 0.0)[-1] < -0.99 < -0.01 < pull([0.999, 0.001], 0.5)[-1] < 0
    assert pull([14 / 16, 2 / 16], 0.5).sum().abs() < 1e-5  # knowing nothing, it rests at the true shares
    assert pull([0.95, 0.05], 0.5).sum() < 0


def test_only_looks_that_differ_from_the_rest_pay_for_it():
    def paid(own):
        features, logits = torch.cat([own, own, own, own[..., :1]], 2), torch.zeros(1, 1, 4, 3)
        given = logits, features, torch.zeros(1, 1, dtype=torch.long), torch.ones(1, 1, 4, dtype=torch.bool)
        loud, quiet = (
            build("scout", glimpses=4, quiet=weight).look_pooling.loss(*given) for weight in (0, 1)
        )
        return quiet - loud

    own = torch.tensor([3.0, 0.0, 0.0]).repeat(1, 5, 1)
    assert paid(own) == 0
    own[0, 1, 1] = 8
    assert paid(own) > 0.1


@pytest.fixture
def offline(monkeypatch):
    pytest.importorskip("timm", reason="needs the pretrained extra")

    def refuse(*_, **__):
        raise AssertionError("it reached for the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.mark.parametrize(
    "spec",
    [
        PHOTO,
        TaskSpec(128, 96, 3, tuple("abc"), (128, 96), boxes=True),
        TaskSpec(64, 24, 1, tuple("abc"), (12, 16), 3, 12, True),
    ],
    ids=["small", "whole", "text"],
)
@pytest.mark.parametrize("name", list(AGENTS))
def test_every_agent_builds_on_a_frozen_backbone_without_the_network(name, spec, offline):
    if recipe_of(spec) not in AGENTS.find(name).recipes:
        pytest.skip("it does not serve this recipe")
    agent = build(name, spec, "pretrained", backbone="mobilenetv3_small_100.lamb_in1k")
    backbone, *_ = (part for part in agent.modules() if isinstance(part, Backbone))
    before = {key: value.clone() for key, value in backbone.state_dict().items()}
    assert step(agent, random_scenes(spec, 2)).isfinite()
    assert all(torch.equal(value, before[key]) for key, value in backbone.state_dict().items())


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:somewhere", "no_such_model"])
def test_a_backbone_must_be_one_that_timm_holds(name, offline):
    with pytest.raises(UsageError, match=r"backbone|no model"):
        build("cnn", backbone=name)


def test_offline_the_error_says_what_to_do(offline, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match="Go online once"):
        build("cnn", preset="pretrained").initialise()


@pytest.mark.parametrize("side", [96, 131, 149, 300])
def test_an_enlarged_backbone_knows_the_size_of_its_map(side, offline):
    spec = TaskSpec(side + 30, side, 3, tuple("abc"), (side + 30, side))
    chosen = {AGENTS.find(name).configure(spec, "pretrained", {})[0].backbone for name in AGENTS}
    agent = build("cnn", spec, "pretrained", dense=[8])  # a dense layer takes exactly the cells expected
    assert chosen == {agent.settings.backbone} and (agent.settings.enlarge > 1) == (side < 200)
    assert step(agent, random_scenes(spec, 2)).isfinite()


def test_a_search_has_its_own_usual_agents(noise_task, marks, tmp_path):
    options = {"seeds": 1, "steps": 1, "minutes": None, "out": tmp_path, "preset": "small", "settings": {}}
    _, jobs = plan([marks, noise_task(SPECS[2])], DEFAULT_AGENTS, **options)
    on_object, on_search = ({j.config.agent for j in jobs if j.config.task == t} for t in ("marks", "noise"))
    assert on_search - on_object == {"mil", "scout"} and on_object - on_search == {"cnn"}
    with pytest.raises(UsageError, match=r"agent\.heads"):  # only `mil` has it
        plan(marks, DEFAULT_AGENTS, **options | {"settings": {"agent.heads": 2}})


@pytest.mark.slow
def test_mil_learns_and_its_attention_is_on_the_object():
    agent = build("mil")
    optimiser = torch.optim.Adam(agent.parameters(), 5e-3)
    for _ in range(120):
        agent.update(photos(9), optimiser)
    trace = agent.trace(scenes := photos(30))
    spots = scenes.labels[:, 0] < 2
    assert (trace.symbols == scenes.labels).float().mean() > 0.9
    assert ((trace.boxes - scenes.boxes[:, :1])[spots].abs().amax(2) < 16).float().mean() > 0.9
    torch.testing.assert_close(trace.maps.sum((1, 2, 3)), torch.ones(30))


def test_the_entropy_bonus_spreads_the_attention_of_mil():
    entropies = []
    for bonus in (0, 0.5):
        torch.manual_seed(0)
        agent, scenes = build("mil", entropy=bonus), photos(6)
        optimiser = torch.optim.Adam(agent.parameters(), 5e-3)
        entropies.append([agent.update(scenes, optimiser)["entropy"].item() for _ in range(25)][-1])
    assert entropies[0] + 0.5 < entropies[1] <= math.log(math.prod(agent.grid))


def test_a_window_at_the_edge_moves_inside_the_photo():
    images = torch.full((1, 3, 128, 192), 90, dtype=torch.uint8)
    images[:, 0, 2:8, 2:8] = 255
    first = build("scout", head="prior").trace(Scenes(images, torch.zeros(1, 1).long())).windows[0, 1]
    torch.testing.assert_close(first[:2], torch.zeros(2), atol=1e-3, rtol=0)


def test_a_survey_teaches_only_peaks_that_decide_the_answer():
    scores, evidence = torch.zeros(2, 1, 50), torch.tensor([0.0, 0.0, 9.0])[:, None].repeat(2, 1, 1, 50)
    scores[:, 0, 7], evidence[0, 0, :, 7] = 12, torch.tensor([9.0, 0.0, 0.0])  # the second photo has nothing
    trust = decisiveness(Reading(scores, evidence), torch.tensor([[0], [2]]))
    assert trust.tolist() == pytest.approx([1, 0], abs=0.01)


def test_a_surveys_boxes_are_on_the_peaks_and_a_faint_peak_is_none():
    agent = build("scout", rule="survey")
    scores = torch.zeros(1, 1, *agent.teacher.grid)
    scores[..., 3, 10], scores[..., 12, 2], scores[..., 8, 20] = 20, 19.5, 15
    boxes = agent.learner.course.peaks(None, Reading(scores.flatten(2), None))[0]
    wanted = torch.tensor([[10.0, 3], [2, 12]]) * agent.teacher.stride
    assert holds(boxes[:2], torch.cat([wanted, torch.ones(2, 2)], 1)).all() and not boxes[2].any()


@pytest.mark.parametrize("name", ["scout", "cram"])
def test_a_surveys_teacher_learns_first_gets_no_boxes_and_is_unused_at_test_time(name):
    agent, scenes = build(name, rule="survey"), photos(3)._replace(boxes=None)
    agent.progress.fill_(0)
    step(agent, scenes)
    assert all((w.grad is not None) == n.startswith("teacher.") for n, w in agent.named_parameters())
    agent.progress.fill_(0.5)
    step(agent, scenes)
    assert agent.supervision == "labels" and next(agent.classifier.parameters()).grad is not None
    before = agent.trace(scenes).confidences
    del agent.teacher
    assert torch.equal(agent.trace(scenes).confidences, before)


def test_on_few_validation_photos_a_rare_class_makes_the_stop_more_cautious():
    agent, thresholds = build("scout", glimpses=2), []
    for repeats in (1.0, 5.0):
        agent.prior_shift[0] = -torch.tensor(repeats).log()
        agent.calibrate([photos(3)])
        thresholds.append(float(agent.threshold))
    assert thresholds[0] < thresholds[1] < 1
