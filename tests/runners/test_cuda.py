"""What needs a real GPU. test_machine.py has what a simulated one can show."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from glimpsegym.agents.ram import Ram
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.registry import TASKS
from glimpsegym.envs.task import FrozenScenes, SceneStream
from glimpsegym.runners import compare, dry_run, load, resume, train
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.training.feed import Prefetched
from glimpsegym.runners.training.loop import Trainer
from glimpsegym.runners.training.step import Stepper

pytestmark = pytest.mark.cuda
FEW = {"task.scenes": 64}
LOOKERS = ["soft", "ram", "cram", "scout"]


def stepper(name, task, preset="small", agent=None, **settings):
    torch.manual_seed(0)
    cls = AGENTS.find(name)
    built = cls.build(task.spec, cls.configure(task.spec, preset, agent or {})[0]).cuda()
    return Stepper(built, SceneStream(task, 0, "cuda"), TrainSettings(rate=1e-4, **settings))


def holds_captured_to_eager(*arguments, alike=0.9, **settings):
    """Capture comes at the fourth step, while the schedules still hold the policy."""
    losses, changes = [], []
    for capture in (False, True):
        step = stepper(*arguments, capture=capture, **settings)
        for _ in range(4):
            step(0.01)
        before = parameters_to_vector(p.contiguous() for p in step.agent.parameters()).detach()
        losses.append([float((figures := step(0.6)).get("reading", figures["loss"])) for _ in range(6)])
        changes.append(
            parameters_to_vector(p.contiguous() for p in step.agent.parameters()).detach() - before
        )
        assert bool(step._replay) == capture
    assert losses[1] == pytest.approx(losses[0], rel=0.03)
    assert F.cosine_similarity(*changes, 0, eps=1e-20) > alike
    assert float(changes[1].norm()) == pytest.approx(float(changes[0].norm()), rel=0.1)


@pytest.fixture(scope="module")
def captcha():
    return make_task("captcha", scenes=64)


def folder_of(path, width, height, name, count=40):
    """Noise with a red or a green square in it. `name` gives each file's path from its kind and number."""
    source = np.random.default_rng(0)
    for number in range(count):
        pixels = source.integers(90, 130, (height, width, 3), np.uint8)
        x, y = source.integers(width - 24), source.integers(height - 24)
        pixels[y : y + 24, x : x + 24, number % 2] = 255
        file = path / name("ab"[number % 2], number)
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
    return path


@pytest.mark.parametrize("name", list(AGENTS))
def test_a_gpu_run_answers_the_same_on_the_cpu(name, captcha, tmp_path):
    run = train(name, captcha, steps=30, out=tmp_path, device="cuda")
    scenes = FrozenScenes(captcha, "test").take(slice(None))
    here, there = (one.agent.trace(scenes) for one in (run, load(tmp_path, "cpu")))
    assert here.confidences.is_cuda
    if name != "ram-random":  # each device draws its own places
        assert ((here.confidences.cpu() - there.confidences).abs() < 1e-3).float().mean() > 0.9


@pytest.mark.parametrize("name", [name for name in TASKS if name not in ("road-signs", "megapixel-mnist")])
def test_a_task_gives_the_same_scenes_on_the_gpu_and_can_be_captured(name, small_task):
    task = small_task(name)
    here, there = SceneStream(task, 3, "cuda").next(16), SceneStream(task, 3).next(16)
    assert torch.equal(here.labels.cpu(), there.labels)
    assert (here.images.cpu().float() - there.images).abs().max() <= 1  # rounding
    holds_captured_to_eager("cnn", task)


@pytest.mark.parametrize("name", list(AGENTS))
def test_captured_steps_give_what_eager_ones_do(name, captcha, marks):
    holds_captured_to_eager(name, captcha)
    holds_captured_to_eager(name, marks)


@pytest.mark.parametrize("name", LOOKERS)
def test_so_do_those_in_bfloat16(name, captcha):
    holds_captured_to_eager(name, captcha, precision="bfloat16", alike=0.7)


@pytest.mark.parametrize("name", list(AGENTS))
def test_so_do_those_of_the_other_presets(name, marks):
    holds_captured_to_eager(name, marks, "paper", alike=0.7)
    pytest.importorskip("timm")
    holds_captured_to_eager(name, marks, "pretrained", alike=0.7)


@pytest.mark.parametrize("rule", list(RULES))
def test_so_do_those_of_every_rule(rule, captcha):
    holds_captured_to_eager("cram", captcha, agent={"rule": rule})


def test_so_do_those_of_sgd(marks):
    holds_captured_to_eager("ram", marks, optimiser="sgd")


def test_so_do_compiled_ones(marks):
    holds_captured_to_eager("cnn", marks, compile=True)


@pytest.mark.parametrize("direction", ["ltr", "rtl", "ttb"])
def test_so_do_those_on_own_text(direction, tmp_path):
    folder = folder_of(
        tmp_path, 96, 64, lambda kind, number: f"{kind}{number % 7}{'x' * (number % 3)}_{number}.png"
    )
    task = make_task(folder, labels="text", direction=direction)
    for name in ("soft", "ctc", "ram"):
        holds_captured_to_eager(name, task)


@pytest.mark.parametrize("name", [*LOOKERS, "cnn"])
@pytest.mark.parametrize("size", [(200, 160), (1200, 800)], ids=["small", "large"])
def test_photos_train_predict_and_export(name, size, tmp_path):
    folder = folder_of(tmp_path / "photos", *size, "{}/{}.jpg".format)
    settings = {"task.symbol": "24x24", "task.flip": True}
    run = train(name, folder, steps=8, out=tmp_path / "run", device="cuda", settings=settings)
    files = sorted(folder.glob("a/*.jpg"))
    here, there = ([one.confidence for one in each.predict(files)] for each in (run, load(run.path, "cpu")))
    assert np.median(np.abs(np.subtract(here, there))) < 1e-3
    if name == "scout":
        assert run.export().stat().st_size and run.agent.progress.is_cuda


def test_each_replay_draws_new_scenes_and_actions(marks):
    step, kept = stepper("ram", marks), {}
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
    assert torch.equal(first["images"], again["images"])
    assert not torch.equal(first["centres"], again["centres"])


def test_the_host_stays_within_a_step_of_the_gpu(marks):
    step, ends = stepper("ram", marks), []
    for number in range(30):
        step(0.5)
        assert number < 6 or ends[-2].query()
        torch.cuda._sleep(20_000_000)
        ends.append(torch.cuda.current_stream().record_event())


@pytest.mark.parametrize("name", [*LOOKERS, "cnn"])
def test_a_captured_run_learns_across_a_stop(name, marks, tmp_path, monkeypatch):
    validate = Trainer._validate

    def stopping(self, board):
        validate(self, board)
        if self.tally.step == 200:
            self._save(board)
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_validate", stopping)
    with pytest.raises(KeyboardInterrupt):
        train(name, marks, steps=400, out=tmp_path, device="cuda", settings={"train.capture": True})
    assert resume(tmp_path, task=marks, device="cuda").metrics["character_accuracy"] > 0.9


def test_a_plug_in_keeps_its_python(tmp_path, request):
    calls = []
    request.addfinalizer(lambda: AGENTS.pop("counting"))

    class Counting(Ram):
        def loss(self, scenes):
            calls.append(float(self.progress))
            return super().loss(scenes)

    train(Counting, "captcha", steps=8, out=tmp_path / "run", device="cuda", settings=FEW)
    assert calls == [step / 8 for step in range(8)]


def test_data_that_stays_on_the_host_gives_the_same_scenes(marks):
    ahead, plain = Prefetched(marks, 3, torch.device("cuda:0")), SceneStream(marks, 3)
    for _ in range(3):
        images = ahead.next(8).images
        assert images.is_cuda and torch.equal(images.cpu(), plain.next(8).images)


def test_a_study_shares_the_gpu(tmp_path):
    study = {"agents": "ram,cnn", "steps": 10, "out": tmp_path, "settings": FEW, "device": "cuda"}
    planned = dry_run(**study)
    assert planned.seconds == max(seconds for _, seconds in planned.runs) > 0
    assert not compare(**study).failures
    assert [RunFolder(path.parent).config().device for path in tmp_path.glob("*/run.json")] == ["cuda"] * 2


def test_a_full_gpu_names_the_setting(marks, tmp_path):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**28 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(UsageError, match=r"(?s)GPU.*train.batch_size"):
            train("cnn", marks, steps=5, out=tmp_path, device="cuda", settings={"train.batch_size": 65_536})
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
