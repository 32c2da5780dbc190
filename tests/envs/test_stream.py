import pytest
import torch

from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper


@pytest.fixture
def lopsided(noise_task):
    """Blank images, nine tenths of one class and a tenth of another."""
    task, scenes = noise_task(SPECS[0]), random_scenes(SPECS[0], 100)
    task.items = scenes._replace(
        images=scenes.images * 0, labels=(torch.arange(100)[:, None] % 10 == 0).long()
    )
    return task


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (0.1, 0.1), (0.8, 0.4)])
def test_a_rare_class_is_drawn_up_to_its_part_of_an_even_share(lopsided, balance, share):
    stream = SceneStream(lopsided, 0, balance=balance)
    assert stream.next(len(stream)).labels.float().mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("name", ["ctc", "scout"])
def test_the_probabilities_are_corrected_for_that(name, lopsided):
    cls = AGENTS.find(name)
    agent = cls.build(SPECS[0], cls.configure(SPECS[0], "small", {})[0])
    stepper = Stepper(agent, SceneStream(lopsided, 0, balance=0.8), TrainSettings(rate=0.01))
    for step in range(60):
        stepper(step / 60)
    assert agent.trace(lopsided.items.take(slice(1))).probabilities[0, 1] == pytest.approx(0.1, abs=0.05)
