import pytest
import torch

from glimpsegym.agents.registry import AGENTS
from glimpsegym.attention import pixels
from glimpsegym.envs import make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners import compare, load, train
from glimpsegym.runners.scoring.cost import flops
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.store.folder import RunFolder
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


def test_a_recurrent_layer_costs_the_same_flops_as_on_the_cpu():
    task = make_task("captcha", scenes=8)
    ctc, scene = AGENTS.find("ctc"), task.load("test").take(slice(1))
    agent = ctc.build(task.spec, ctc.configure(task.spec, "small", {"hidden": 32})[0])
    assert flops(agent, scene) == flops(agent.cuda(), scene)


def test_a_shrunk_batch_stays_on_the_gpu():
    images = torch.randint(256, (2, 3, 65, 101), dtype=torch.uint8, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        small = pixels(images, (33, 21))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (small.cpu().int() - pixels(images.cpu(), (33, 21))).abs().max() <= 1


def test_scoring_ignores_the_users_choice_of_tf32(marks):
    agent, scenes = stepper("cnn", marks).agent, marks.load("test").take(slice(16))
    exact = agent.trace(scenes).confidences
    torch.set_float32_matmul_precision("high")
    try:
        assert torch.equal(agent.trace(scenes).confidences, exact)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_timed_runs_that_share_a_gpu_record_the_same_hardware(marks, tmp_path):
    study = compare(marks, "cnn,soft", minutes=0.02, out=tmp_path, device="cuda:0", jobs=2)
    first, second = (RunFolder(tmp_path / result["run"]).record().machines for result in study.results)
    assert first == second and not study.failures
