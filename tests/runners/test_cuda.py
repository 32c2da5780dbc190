import pytest
import torch

from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners import load, train
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper

pytestmark = pytest.mark.cuda


def stepper(name, task, **settings):
    torch.manual_seed(0)
    cls = AGENTS.find(name)
    agent = cls.build(task.spec, cls.configure(task.spec, "small", {})[0]).cuda()
    return Stepper(agent, SceneStream(task, 0, "cuda"), TrainSettings(rate=1e-4, **settings))


@pytest.mark.parametrize("name", list(AGENTS))
def test_a_gpu_run_loads_on_the_cpu(name, tmp_path):
    task = "captcha" if "text" in AGENTS.find(name).recipes else "megapixel-mnist"
    run = train(name, task, steps=5, out=tmp_path, device="cuda", settings={"task.scenes": 64})
    assert load(tmp_path, "cpu").evaluate()["character_accuracy"] == pytest.approx(
        run.metrics["character_accuracy"], abs=0.02
    )


def test_scenes_are_the_same_on_the_gpu(marks):
    assert torch.equal(
        SceneStream(marks, 3, "cuda").next(16).images.cpu(), SceneStream(marks, 3).next(16).images
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["soft", "ram", "cram", "scout"])
def test_captured_steps_give_what_eager_ones_do(name, precision):
    task, losses = make_task("captcha", scenes=512), []
    for capture in (False, True):
        step = stepper(name, task, capture=capture, precision=precision)
        losses.append([float(step(0.5)["reading"]) for _ in range(8)])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_each_replay_draws_new_scenes_and_actions(marks):
    step, kept = stepper("ram", marks, capture=True), {}
    rollout = step.agent.rollout

    def spy(scenes, *rest):
        trajectory = rollout(scenes, *rest)
        # A replay writes into these very tensors.
        kept.update(images=scenes.images, centres=trajectory.moves[0].centre)
        return trajectory

    def replay():
        step(1.0)  # the rate is zero here, so the policy stays as it is
        return {name: value.clone() for name, value in kept.items()}

    step.agent.rollout = spy
    for _ in range(5):
        replay()
    position = int(step.stream.position)
    first, second = replay(), replay()
    step.stream.position.fill_(position)
    again = replay()
    assert not torch.equal(first["images"], second["images"])
    assert torch.equal(first["images"], again["images"]) and not torch.equal(
        first["centres"], again["centres"]
    )
