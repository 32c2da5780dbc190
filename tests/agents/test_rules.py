import math

import pytest
import torch
from torch import nn

from glimpsegym.agents import GlimpseAgent, Move, Ram, Rule, check_agent
from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.parts import Gaussian, HeldNorm, NormalCentre, Pointer
from glimpsegym.agents.parts.norms import holding_statistics
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.agents.rules.rewards import returns
from glimpsegym.attention import Sensor
from glimpsegym.envs import Scenes, TaskSpec, UsageError
from glimpsegym.envs.usage.names import Entry
from glimpsegym.runners.studies.planning import plan

HARD = ["ram", "cram", "dram", "scout"]
SPREAD, SLOPE = 0.2, 6.0


def build(cls, spec, **settings):
    return cls.build(spec, cls.configure(spec, "small", settings)[0])


class Slider(GlimpseAgent):
    """One look at a ramp, with a logit of `SLOPE * x` for the true class. Only the policy's mean learns."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings, Sensor(1), features=2)
        self.classifier, self.head = nn.Identity(), Gaussian(1, SPREAD)

    def step(self, seen, state):
        x = (seen.glimpse.flatten(1) * 255 - 127.5) / 128
        return torch.cat([SLOPE * x, torch.zeros_like(x)], 1), None

    def move(self, seen, state, advance):
        nothing = torch.zeros_like(seen.centre)
        return NormalCentre(self.head(nothing[:, :1]), nothing + torch.tensor([0.05, 0.01])).move(
            self.training
        )


def slider(rule, count=20_000, **settings):
    spec = TaskSpec(256, 2, 1, ("a", "b"), (8, 2), boxes=True)
    ramp = torch.arange(256, dtype=torch.uint8).expand(count, 1, 2, -1)
    boxes = torch.tensor([156.0, 0, 8, 2]).expand(count, 1, -1)  # centred at x = 0.25
    agent = build(Slider, spec, rule=rule, glimpses=1, reward="final", **settings)
    return agent, Scenes(ramp, torch.zeros(count, 1, dtype=torch.long), boxes)


# The answer is right where x > 0, so the expected reward is Φ(mean / spread).
REWARD_SLOPE = 1 / (SPREAD * math.sqrt(2 * math.pi))
QUANTILES = SPREAD * torch.special.ndtri(torch.arange(0.5, 1000) / 1000)  # of x
TRUTH = torch.sigmoid(SLOPE * QUANTILES)
ANALYTIC = {
    **dict.fromkeys(("reinforce", "leave-one-out", "ppo"), REWARD_SLOPE),
    "backprop": 2 * SLOPE * float((TRUTH * (1 - TRUTH)).mean()),  # of TRUTH, over its mean of a half
    "boxes": 0.25 / SPREAD**2,  # of the true centre's log-density
}


@pytest.mark.parametrize("rule", list(ANALYTIC))
def test_its_estimate_matches_the_analytic_gradient(rule):
    agent, scenes = slider(rule, epochs=1, rollouts=2)
    agent.update(scenes, torch.optim.SGD(agent.parameters(), 0))
    assert -agent.head.mean.bias.grad[0].item() == pytest.approx(ANALYTIC[rule], rel=0.05)


def test_ppo_goes_on_past_one_step_and_its_clip_stops_it():
    def travelled(**settings):
        torch.manual_seed(0)
        agent, scenes = slider("ppo", 2000, **settings)
        agent.update(scenes, torch.optim.SGD([agent.head.mean.bias], 0.005))
        return agent.head.mean.bias[0].item()

    once, free, clipped = travelled(epochs=1), travelled(epochs=12, clip=1), travelled(epochs=12, clip=0.05)
    assert free > 8 * once and once < clipped < free / 2


@pytest.mark.parametrize("name", HARD)
def test_ppo_replays_with_the_dropout_of_its_rollout(name, monkeypatch):
    agent, ratios = build(AGENTS.find(name), SPECS[0], rule="ppo", dropout=0.5, head="gaussian"), []
    for part in agent.modules():
        if isinstance(part, Gaussian):  # so that the policy depends on what was read
            nn.init.normal_(part.mean.weight, std=0.2)
    objective = agent.learner.objective

    def noting(now, first, advantages):
        again = [new.policy.log_prob(old.action) for new, old in zip(now.moves, first.moves, strict=True)]
        ratios.append((now.by_move(again) - first.log_probs).exp())
        return objective(now, first, advantages)

    monkeypatch.setattr(agent.learner, "objective", noting)
    agent.update(random_scenes(SPECS[0], 8), torch.optim.SGD(agent.parameters(), 0))
    torch.testing.assert_close(ratios[1], torch.ones_like(ratios[1]))


def test_a_rule_has_settings_and_networks_of_its_own(marks, monkeypatch):
    class Warm(Rule):
        class Settings(Rule.Settings):
            temperature: float = 1.0

    monkeypatch.setitem(RULES, "warm", Entry(Warm, ""))
    options = {"seeds": 1, "steps": 1, "minutes": None, "out": None, "preset": "small"}
    _, jobs = plan(
        marks, "ram:rule=warm:temperature=0.5/2,ram:rule=ppo/boxes", settings={"agent.epochs": 3}, **options
    )
    warm, warmer, ppo, boxes = (job.config.build_agent() for job in jobs)
    assert (warm.learner.settings.temperature, warmer.settings.temperature, ppo.settings.epochs) == (
        0.5,
        2,
        3,
    )
    assert not {"temperature", "epochs", "reward"} & boxes.settings.model_dump().keys()
    assert [hasattr(agent, "baseline") for agent in (warm, ppo, boxes)] == [False, True, False]
    with pytest.raises(UsageError, match=r"agent.temperature does nothing for ram with agent.rule=reinforce"):
        plan(marks, "ram:temperature=0.5/2", settings={}, **options)
    with pytest.raises(UsageError, match=r"agent.temperature=hot is not possible"):
        build(Ram, SPECS[0], rule="warm", temperature="hot")


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule not in ("reinforce", "survey")])
@pytest.mark.parametrize(
    "name", ["cram", "scout", *(pytest.param(n, marks=pytest.mark.slow) for n in ("ram", "dram"))]
)
def test_every_rule_reaches_every_parameter_of_every_agent(name, rule):
    assert check_agent(AGENTS.find(name), {"rule": rule, "rollouts": 2}) is None


@pytest.mark.parametrize("altered", [False, True])
@pytest.mark.parametrize("rule", list(RULES))
def test_a_move_without_its_policy_trains_by_reinforce_alone(rule, altered):
    class Plain(Ram):
        def move(self, seen, state, advance):
            move = super().move(seen, state, advance)
            return move._replace(log_prob=2 * move.log_prob) if altered else Move(*move[:3])

    agent = build(Plain, SPECS[0], rule=rule)
    step = (random_scenes(SPECS[0], 2), torch.optim.SGD(agent.parameters(), 0.1))
    if rule == "reinforce":
        assert agent.update(*step)["loss"].isfinite()
    else:
        with pytest.raises(UsageError, match=f"'{rule}' cannot train Plain"):
            agent.update(*step)


def test_the_rule_that_is_named_is_the_one_that_runs():
    class Own(Ram):
        def loss(self, scenes):
            return {"loss": self.rollout(scenes).features.square().mean()}

    assert [build(Ram, SPECS[1], rule=rule).rule for rule in RULES] == list(RULES)
    assert build(Ram, SPECS[0], rule="boxes").supervision == "labels and boxes"
    own = build(Own, SPECS[0])
    assert own.rule == "its own loss" and "rule" in Own.idle(own.settings)
    with pytest.raises(UsageError, match="replaces `loss`"):
        build(Own, SPECS[0], rule="ppo")
    with pytest.raises(UsageError, match="needs the true boxes"):
        build(Ram, TaskSpec(30, 30, 1, ("a", "b"), (9, 9)), rule="boxes")


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "boxes"])
def test_a_label_only_rule_owes_nothing_to_the_boxes(rule):
    scenes, losses = random_scenes(SPECS[1], 4), []
    for given in (scenes, scenes._replace(boxes=None)):
        torch.manual_seed(0)
        losses.append(build(Ram, SPECS[1], rule=rule).loss(given)["loss"])
    assert torch.equal(*losses)


def test_the_pointer_estimate_matches_the_analytic_gradient():
    pointer, count = Pointer(SPECS[0], 1, widths=(2,)), 40_000
    patch, state, centre = (
        torch.rand(1, 1, 2, 3).expand(count, -1, -1, -1),
        torch.zeros(count, 1),
        torch.zeros(count, 2),
    )
    cells = pointer.cells(patch, centre, centre + 1)
    move = pointer(cells, state, centre, centre + 1)
    gain = (move.log_prob * move.centre[:, 0]).mean()
    (estimate,) = torch.autograd.grad(gain, pointer.query.bias, retain_graph=True)
    expected = (pointer.logits(cells, state, centre)[0].flatten().softmax(0).view(2, 3) * cells.x[0]).sum()
    torch.testing.assert_close(
        estimate, torch.autograd.grad(expected, pointer.query.bias)[0], atol=0.01, rtol=0.05
    )


def test_the_log_probability_is_of_the_raw_sample():
    sample, _, log_prob, *_ = NormalCentre(Gaussian(1, 3)(torch.zeros(50, 1)), torch.ones(50, 2)).move(True)
    assert sample.abs().max() > 1 and not sample.requires_grad
    torch.testing.assert_close(log_prob, torch.distributions.Normal(0, 3).log_prob(sample).sum(1))


@pytest.mark.parametrize("head", ["pointer", "gaussian"])
@pytest.mark.parametrize("name", HARD)
def test_each_term_trains_its_own_part_alone(name, head):
    cls, spec = AGENTS.find(name), SPECS[0]
    agent = cls.build(spec, cls.configure(spec, "small", {"head": head, "rule": "reinforce"})[0])
    figures = agent.loss(random_scenes(spec, 8))

    def trained_by(term):
        named = dict(agent.named_parameters())
        gradients = torch.autograd.grad(
            figures[term], list(named.values()), retain_graph=True, allow_unused=True
        )
        return {
            name
            for name, gradient in zip(named, gradients, strict=True)
            if gradient is not None and gradient.any()
        }

    assert trained_by("baseline") == {"baseline.weight", "baseline.bias"}
    assert trained_by("policy") and all(
        any(word in name for word in ("pointer", "gaussian", "size_head")) for name in trained_by("policy")
    )
    assert trained_by("reading") and not {
        name
        for name in trained_by("reading")
        if any(word in name for word in ("pointer", "gaussian", "size_head", "baseline"))
    }


def test_returns_match_cases_worked_by_hand():
    dense = torch.tensor([[0.2, 0.8], [0.8, 0.2]]).log().view(1, 1, 2, 2)
    earned, _, _ = returns(dense, torch.tensor([[0]]), torch.tensor([[True]]), "dense", 0.5)
    assert earned.flatten().tolist() == pytest.approx([(0.2 + 0.5 * 0.8) / 1.5, 0.8])

    labels, scored = torch.tensor([[0, 1, 2, 2], [0, 1, 2, 2]]), torch.tensor([[True, True, True, False]] * 2)
    logits = torch.eye(3)[torch.tensor([[0, 1, 2, 0], [0, 0, 2, 2]])][:, :, None]
    assert returns(logits, labels, scored, "final", 0)[0][:, 0, 0].tolist() == [1, 0]
    earned, counted, _ = returns(logits, labels, scored, "symbol", 0)
    assert earned[..., 0].tolist() == [[3, 2, 1, 0], [1, 0, 0, 0]]
    assert counted[..., 0].tolist() == [[True, True, True, False], [True, True, False, False]]
    earned, counted, read = returns(logits, labels, scored, "dense", 0)
    assert earned[0, 0, 0] == pytest.approx(1 + math.log(math.e / (math.e + 2)) / 6)
    assert (counted[0, :, 0].tolist(), read[0, :, 0].tolist()) == (
        [True, True, False, False],
        [True, True, True, False],
    )


def test_a_rollout_is_normalised_by_its_first_glimpse():
    norm, first = HeldNorm(3), 2 + torch.randn(8, 3, 4, 4)
    with holding_statistics([norm]):
        torch.testing.assert_close(norm(first), torch.nn.BatchNorm2d(3)(first))
        assert norm(torch.zeros_like(first)).max() < -1.5
    assert norm.held is None
