"""Stopping, and moves of several windows."""

import pytest
import torch
from torch import nn

from glimpsegym.agents import GlimpseAgent, Move, check_agent
from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.agents.stopping import stopping_loss
from glimpsegym.attention import Sensor
from glimpsegym.envs import UsageError
from glimpsegym.runners.scoring.cost import flops


def build(cls, spec, **settings):
    return cls.build(spec, cls.configure(spec, "small", settings)[0])


@pytest.mark.parametrize(("price", "stops"), [(0.1, False), (0.3, True)])
def test_the_stop_learns_to_look_again_just_where_that_gains_more_than_its_price(price, stops):
    right, logit = torch.ones(10, 2), torch.zeros((), requires_grad=True)
    right[:2, 0] = 0  # a second look gains 0.2
    stopping_loss([logit.expand(10)], right, price).backward()
    assert (logit.grad < 0) == stops


def test_the_stop_counts_on_what_later_looks_gain():
    right, first = torch.tensor([[0.0, 0.0, 1.0]]), torch.zeros(1, requires_grad=True)
    for second, goes_on in ((-1.0, True), (1.0, False)):
        (slope,) = torch.autograd.grad(stopping_loss([first, torch.tensor([second])], right, 0.1), first)
        assert (slope > 0) == goes_on


@pytest.mark.parametrize("rule", list(RULES))
@pytest.mark.parametrize("name", ["ram", "scout"])
def test_every_rule_trains_the_stop(name, rule):
    agent = build(AGENTS.find(name), SPECS[0], rule=rule, price=0.1)
    agent.update(random_scenes(SPECS[0], 4), torch.optim.SGD(agent.parameters(), 0))
    assert all(weights.grad.any() for weights in agent.stop_policy.parameters())


@pytest.mark.parametrize("name", ["ram", "cram", "dram", "scout", "ram-random"])
def test_a_stopped_episode_costs_only_the_looks_that_it_took(name):
    agent, scene, costs = build(AGENTS.find(name), SPECS[0], glimpses=3), random_scenes(SPECS[0], 1), []
    for looks in (1, 2, 3):
        agent.stop_policy = lambda logits, _, __, left, looks=looks: (
            logits[:, 0] * 0 + (3 - 3 * left > looks - 0.5)
        )
        assert agent.trace(scene).used.item() == 1 + looks
        costs.append(flops(agent, scene))
    assert costs[2] - costs[1] == pytest.approx(costs[1] - costs[0]) and costs[1] > costs[0]


def test_scout_walks_only_under_a_rule_that_can_teach_it():
    scout = AGENTS.find("scout")
    assert [build(scout, SPECS[1], rule=rule).settings.head for rule in ("boxes", "ppo")] == [
        "walk",
        "pointer",
    ]
    with pytest.raises(UsageError, match="head=walk is for a text"):
        build(scout, SPECS[1], head="walk", rule="ppo")


def test_a_text_has_no_price():
    with pytest.raises(UsageError, match="labels of one symbol"):
        build(AGENTS.find("ram"), SPECS[1], price=0.1)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.recipe)
def test_scout_never_reads_a_window_twice(spec):
    agent = build(AGENTS.find("scout"), spec, glimpses=3)
    windows = torch.stack([move.centre for move in agent.eval().rollout(random_scenes(spec, 8)).moves], 1)
    assert all(len(scene.unique(dim=0)) == len(scene) for scene in windows)


class Triple(GlimpseAgent):
    """Three windows a move, round learned places."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings, Sensor(4, scales=2), features=8)
        self.read, self.places = nn.Linear(spec.channels * 32, 8), nn.Parameter(torch.rand(3, 2) - 0.5)

    def step(self, seen, state):
        glimpses = seen.glimpse if state else seen.glimpse[:, None]
        return self.read(glimpses.flatten(2)).mean(1), True

    def move(self, seen, state, advance):
        normal = torch.distributions.Normal(self.places.expand(seen.centre.shape[0], 3, 2), 0.1)
        centre = normal.sample() if self.training else normal.mean.detach()
        return Move(centre, torch.full_like(centre, 0.2), normal.log_prob(centre).sum((1, 2)))


def test_an_agent_with_several_windows_a_move_passes_the_checks():
    assert check_agent(Triple) is None


@pytest.mark.parametrize("spec", [SPECS[0], SPECS[2]], ids=["table", "pyramid"])
def test_each_window_of_a_move_is_read_as_if_alone_and_is_charged(spec):
    agent, scenes = build(Triple, spec, glimpses=2), random_scenes(spec, 2)
    trace, episode = agent.trace(scenes), agent.open(scenes.images)
    assert trace.used.tolist() == [7, 7] and trace.values_read.tolist() == [7 * 32 * spec.channels] * 2
    assert trace.windows.shape == (2, 7, 4) and trace.guesses.shape == (2, 7, 1)
    for number, place in enumerate(agent.places.detach(), 1):
        alone = episode.look(place.expand(2, 2), torch.full((2, 2), 0.2))
        torch.testing.assert_close(trace.glimpses[number], alone.glimpse)
