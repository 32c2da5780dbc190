"""What must hold for every agent."""

import copy
import runpy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from glimpsegym.agents import GlimpseAgent, check_agent
from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.ram import Ram
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.registry import TASKS
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper

NAMES, TASK_NAMES = (
    list(AGENTS),
    [name for name in TASKS if name not in ("road-signs", "megapixel-mnist")],
)  # those stay on the host
WORDS = SPECS[1]
READERS = [name for name in NAMES if "text" in AGENTS.find(name).recipes]
SERVED = [
    pytest.param(name, spec, id=f"{name}-{spec.recipe}")
    for name in NAMES
    for spec in SPECS
    if spec.recipe in AGENTS.find(name).recipes
]


def build(name, spec, preset="small", **settings):
    cls = AGENTS.find(name)
    return cls.build(spec, cls.configure(spec, preset, settings)[0])


@pytest.mark.parametrize("name", NAMES)
def test_it_passes_the_checks_that_users_get(name):
    assert check_agent(AGENTS.find(name)) is None


def test_the_checks_catch_a_policy_without_a_gradient():
    class Deaf(Ram):
        def move(self, seen, state, advance):
            move = super().move(seen, state, advance)
            return move._replace(log_prob=move.log_prob.detach(), entropy=None)

    with pytest.raises(AssertionError, match="no gradient reaches location_network"):
        check_agent(Deaf)


def test_the_checks_catch_sampling_at_test_time():
    class Restless(Ram):
        def move(self, seen, state, advance):
            move = super().move(seen, state, advance)
            return move._replace(centre=torch.rand_like(move.centre))

    with pytest.raises(AssertionError, match="two evaluations differ"):
        check_agent(Restless)


def test_the_checks_name_the_recipe_and_the_line_of_a_shape_error():
    class Grey(Ram):
        def step(self, seen, state):
            seen.glimpse.permute(0, 2, 3, 1) @ torch.ones(2, 1)  # two scales of one channel
            return super().step(seen, state)

    with pytest.raises(AssertionError, match=r"text recipe .*3 channels.*`step` \(test_registry.py, line"):
        check_agent(Grey)
    Grey.recipes = ("object",)
    assert check_agent(Grey) is None
    with pytest.raises(UsageError, match="Grey cannot take this task by the recipe text"):
        Grey.configure(WORDS, "small", {})


def test_the_checks_name_features_of_the_wrong_length():
    class Short(Ram):
        def step(self, seen, state):
            features, state = super().step(seen, state)
            return features[:, :7], state

    with pytest.raises(AssertionError, match=r"`step` gives features of \(6, 7\), and not \(6, 256\)"):
        check_agent(Short)


@pytest.mark.parametrize(("name", "spec"), SERVED)
def test_the_paper_preset_and_a_batch_of_one_take_steps(name, spec, noise_task):
    for preset in ("small",) if spec.recipe == "search" else ("paper", "small"):  # a paper has no recipes
        agent = build(name, spec, preset)
        training = TrainSettings(**{**type(agent).configure(spec, preset, {})[1], "batch_size": 1})
        before = [weights.detach().clone() for weights in agent.parameters()]
        stepper = Stepper(agent, SceneStream(noise_task(spec), 0), training)
        assert all(stepper(0.5)["loss"].isfinite() for _ in range(2))
        assert not all(map(torch.equal, before, agent.parameters()))
        assert agent.trace(random_scenes(spec, 2)).confidences.isfinite().all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("ram", {"scales": scales}) for scales in (1, 3)),
        ("ram", {"head": "prior"}),
        ("ram", {"head": "gaussian", "reward": "final", "reader": None}),
        ("cram", {"scales": 2, "glimpses": 3, "resize": False}),
        ("dram", {"cell": None, "head": "pointer", "reward": "symbol"}),
        ("draw", {"glimpses": 1}),
        ("soft", {"transformer": "off", "attention_loss": 0, "pitch": 0}),
        ("cnn", {"size": "16x12"}),
    ],
    ids=str,
)
def test_ablations_and_sweeps_train_and_answer(name, settings):
    for spec in SPECS:
        agent, scenes = build(name, spec, **settings), random_scenes(spec, 4)
        assert agent.update(scenes, torch.optim.SGD(agent.parameters(), 0.01))["loss"].isfinite()
        assert agent.trace(scenes).symbols.shape == scenes.labels.shape


@pytest.mark.parametrize("name", READERS)
def test_padding_changes_no_loss(name):
    scenes = random_scenes(WORDS, 6)
    longer = replace(WORDS, max_length=5)
    padded = scenes._replace(
        labels=torch.nn.functional.pad(scenes.labels, (0, 2), value=WORDS.end),
        boxes=torch.nn.functional.pad(scenes.boxes, (0, 0, 0, 2)),
    )
    agent = build(name, WORDS).eval()
    twin = type(agent).build(longer, agent.settings).eval()
    twin.load_state_dict(agent.state_dict())
    losses = []
    for one, given in ((agent, scenes), (twin, padded)):
        torch.manual_seed(0)
        losses.append(one.loss(given))
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("empty", [slice(2), slice(None)], ids=["some", "all"])
@pytest.mark.parametrize("name", READERS)
def test_it_learns_that_a_text_is_empty(name, empty):
    agent, scenes = build(name, replace(WORDS, empty=True)), random_scenes(WORDS, 4)
    scenes.images[empty], scenes.labels[empty], scenes.boxes[empty] = 200, WORDS.end, 0
    optimiser = torch.optim.Adam(agent.parameters(), 3e-3)
    assert all(agent.update(scenes, optimiser)["loss"].isfinite() for _ in range(25 if empty.stop else 1))
    assert not empty.stop or (agent.trace(scenes).symbols[empty] == WORDS.end).all()


@pytest.mark.parametrize("name", READERS)
def test_a_model_carries_over_to_a_wider_image(name):
    agent, wide = build(name, WORDS), replace(WORDS, width=120, max_length=6)
    twin = type(agent).build(wide, agent.settings)
    twin.load_state_dict(agent.state_dict())
    assert twin.trace(random_scenes(wide, 6)).symbols.shape == (6, 7)


@pytest.mark.parametrize("direction", ["rtl", "ttb"])
@pytest.mark.parametrize("name", READERS)
def test_it_reads_every_direction_as_it_reads_left_to_right(name, direction):
    plain = replace(WORDS, start=(12.0, 11.0), drift=(2.0, 1.0))
    scenes, turning = random_scenes(plain, 4), replace(plain, direction=direction)
    outcomes = []
    for spec, given in ((plain, scenes), (turning.turned(), turning.turn_scenes(scenes))):
        torch.manual_seed(0)
        agent = build(name, spec)
        outcomes.append((agent.loss(agent.receive(given))["loss"], agent.trace(given)))
    (loss, trace), (turned_loss, turned) = outcomes
    torch.testing.assert_close((turned_loss, turned.confidences), (loss, trace.confidences))
    if trace.boxes is not None:
        torch.testing.assert_close(turned.boxes, turning.turn_boxes(trace.boxes))


def owes_nothing_to_labels_or_boxes(agent):
    """At test time; and for a glimpse agent, in the windows and features of training too."""
    scenes, outcomes = random_scenes(agent.spec, 4), []
    other = scenes._replace(labels=scenes.labels.roll(1, 0), boxes=scenes.boxes.roll(1, 0) + 5)
    for given in (scenes, other):
        torch.manual_seed(0)
        twin = copy.deepcopy(agent)
        twin.loss(twin.receive(given))  # at test time, an agent might use what it kept of this
        outcomes.append([twin.trace(given).confidences])
        if isinstance(twin, GlimpseAgent):
            outcomes[-1].append(twin.train().rollout(given).features)
    return all(map(torch.equal, *outcomes))


@pytest.mark.parametrize(("name", "spec"), SERVED)
def test_only_agents_that_are_marked_so_owe_anything_to_labels_or_boxes(name, spec):
    agent = build(name, spec).eval()
    assert owes_nothing_to_labels_or_boxes(agent) != agent.given_boxes


def test_that_check_catches_an_agent_that_peeks_at_the_labels():
    class Peeking(Ram):
        def rollout(self, scenes, steer=None):
            return super().rollout(scenes, lambda move, _: (scenes.labels[:, :2] / 4, move.size))

    assert not owes_nothing_to_labels_or_boxes(Peeking.build(WORDS, Peeking.configure(WORDS, "small", {})[0]))


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for value in tree_leaves((args, kwargs)):
            assert not (isinstance(value, torch.Tensor) and value.is_cpu and value.ndim), (
                f"{func} got a CPU tensor"
            )
        return func(*args, **(kwargs or {}))


def steps_on_the_device(agent, task):
    """One whole update on torch's `meta` device, where reading a value fails."""
    agent, stream = agent.to("meta"), SceneStream(task, 0, "meta")
    optimiser, steps = torch.optim.SGD(agent.parameters(), 0.1, momentum=0.9), []
    optimiser.register_step_pre_hook(
        lambda *_: steps.append(torch.nn.utils.clip_grad_norm_(agent.parameters(), 1))
    )
    with NoHostTensors():
        agent.update(stream.next(2), optimiser)
    return bool(steps and optimiser.state)


@pytest.mark.parametrize(("name", "spec"), SERVED)
def test_a_step_never_waits_for_the_host(name, spec, noise_task):
    spec = replace(spec, native=False)  # large photos stay on the host
    agent = build(name, spec)
    if hasattr(agent, "teacher"):  # a survey asks whose turn it is, and then steps as `boxes` does
        agent = build(name, spec, rule="boxes")
    assert steps_on_the_device(agent, noise_task(spec))


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "survey"])
def test_no_rule_waits_for_the_host(rule, noise_task):
    assert steps_on_the_device(build("cram", WORDS, rule=rule), noise_task(WORDS))


@pytest.mark.parametrize(("file", "name"), [("my_policy.py", "Mine"), ("differentiable.py", "Smooth")])
def test_no_example_waits_for_the_host(file, name, root, noise_task, monkeypatch):
    monkeypatch.setattr("glimpsegym.agents.register_agent", lambda _: lambda cls: cls)
    cls = runpy.run_path(root / "examples" / file)[name]
    assert steps_on_the_device(cls.build(WORDS, cls.Settings()), noise_task(WORDS))


def test_no_example_or_fixture_makes_scenes_on_the_host(root, marks, monkeypatch):
    monkeypatch.setattr("glimpsegym.envs.register_task", lambda _: lambda cls: cls)
    shapes = runpy.run_path(root / "examples/my_task.py")["Shapes"]
    for task in (marks, shapes(shapes.Settings())):
        stream = SceneStream(task, 0, "meta")
        with NoHostTensors():
            assert stream.next(2).images.is_meta


@pytest.mark.parametrize("name", TASK_NAMES)
def test_scene_making_never_waits_for_the_host(name, noise_task):
    task = make_task(name)
    side = 15 if "gtsrb" in name else 28
    stored = replace(task.spec, width=side, height=side) if hasattr(task, "pieces_per_pixel") else task.spec
    task.load = noise_task(stored).load
    stream = SceneStream(task, 0, "meta")
    stream.next(2)  # constants move to the device once
    with NoHostTensors():
        assert stream.next(2).images.shape == (2, task.spec.channels, task.spec.height, task.spec.width)
