import pytest
import torch

from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.muon import levelled
from glimpsegym.runners.training.step import Stepper


@pytest.mark.parametrize("shape", [(8, 8), (16, 200), (200, 16)])
def test_levelling_keeps_the_directions_and_evens_their_lengths(shape):
    source, rank = torch.Generator().manual_seed(0), min(shape)
    left, right = (torch.linalg.qr(torch.randn(side, rank, generator=source))[0] for side in shape)
    matrix = 1e-4 * (left * torch.logspace(0, -1.3, rank)) @ right.T
    seen = left.T @ levelled(matrix) @ right
    assert torch.allclose(seen, seen.diag().diag(), atol=1e-3)
    assert seen.diag().min() > 0.6 and seen.diag().max() < 1.25


def test_no_gradient_makes_no_move():
    assert not levelled(torch.zeros(8, 9)).any()


def test_muon_moves_the_reader_and_leaves_the_policy_to_adam(marks):
    cram = AGENTS.find("cram")
    settings, training = cram.configure(marks.spec, "small", {})
    agent = cram.build(marks.spec, settings)
    before = agent.glimpse_network.what.linear.weight.clone()
    stepper = Stepper(agent, SceneStream(marks, 0), TrainSettings(**training | {"weight_decay": 0}))
    stepper(0.5)
    kept = {name: set(stepper.optimiser.state[weights]) for name, weights in agent.named_parameters()}
    by_muon = {name for name, moments in kept.items() if moments == {"momentum"}}
    assert {"glimpse_network.what.linear.weight", "location_network.lower.weight_ih"} <= by_muon
    assert not [name for name in by_muon if "head" in name or "upper" in name or "classifier" in name]
    assert "exp_avg" in kept["centre_head.pointer.keys.0.weight"]
    assert not torch.equal(before, agent.glimpse_network.what.linear.weight)
