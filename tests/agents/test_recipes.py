"""Defaults follow the geometry smoothly within a recipe, and a task's own tuning is data."""

import math
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.ram import Ram
from glimpsegym.agents.recipes import recipe_of
from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs import TaskSpec, UsageError, from_tensors, make_task
from glimpsegym.envs.registry import TASKS
from glimpsegym.runners import describe, report, train
from glimpsegym.runners.store.config import resolve

NAMES = list(AGENTS)
ROUNDED = {  # settings that move in steps, and how far one step goes
    **dict.fromkeys(
        ("cell", "shrink", "map_stride", "depth", "size", "scale", "patch", "reader", "widths"), 2.05
    ),
    "dropout": 2.05,
    "train.batch_size": 1.13,
    **dict.fromkeys(("glimpses", "samples"), 1.34),
    "enlarge": 1.25,
}


def defaults(name, spec, preset="small"):
    chosen, training = AGENTS.find(name).configure(spec, preset, {})
    return chosen.model_dump() | {f"train.{key}": value for key, value in training.items()}


def close(key, one, other):
    if key in ("strides", "pools") and one != other:  # one halving more or less
        return abs(len(one) - len(other)) == 1
    if isinstance(one, tuple):
        return len(one) == len(other) and all(close(key, *pair) for pair in zip(one, other, strict=True))
    if one == other or isinstance(one, str | bool) or not one or not other:
        return one == other
    return abs(math.log(one / other)) <= math.log(ROUNDED.get(key, 1.03))


@st.composite
def specs(draw):
    width, height = (round(math.exp(draw(st.floats(4.7, 7.6)))) for _ in range(2))
    symbol = tuple(max(4, side * math.exp(draw(st.floats(-3.5, 0)))) for side in (width, height))
    spec = TaskSpec(
        width, height, draw(st.sampled_from([1, 3])), tuple("ab"), symbol, boxes=draw(st.booleans())
    )
    if draw(st.booleans()):
        drift = tuple(side * draw(st.floats(0, 1)) for side in symbol)
        return replace(
            spec, max_length=5, pitch=symbol[0] * draw(st.floats(0.7, 2)), start=symbol, drift=drift
        )
    return spec


@settings(max_examples=60)
@given(specs())
def test_a_size_that_changes_by_a_hundredth_moves_no_default_by_more_than_a_step(spec):
    def grown(factors):
        width, height, across, down, spacing, drift = factors
        sides = {"width": round(spec.width * width), "height": round(spec.height * height)}
        symbol, drifts = (
            (spec.symbol[0] * across, spec.symbol[1] * down),
            (spec.drift[0] * drift, spec.drift[1]),
        )
        return replace(spec, **sides, symbol=symbol, pitch=spec.pitch * spacing, drift=drifts)

    others = [
        *map(grown, (1 + np.eye(6) / 100).tolist()),
        replace(spec, blank=True),
        replace(spec, native=True),
    ]
    serving = [name for name in NAMES if recipe_of(spec) in AGENTS.find(name).recipes]
    for name, preset in product(serving, ("small", "pretrained")):
        before = defaults(name, spec, preset)
        for other in (other for other in others if recipe_of(other) == recipe_of(spec)):
            after = defaults(name, other, preset)
            assert not [key for key in before if not close(key, before[key], after[key])], (name, other)


@pytest.mark.parametrize("symbol", [(30, 30), (15, 15), (5, 5)])
@pytest.mark.parametrize("name", ["ram", "cram", "scout", "soft", "cnn", "draw"])
def test_no_default_jumps_as_an_image_grows_pixel_by_pixel(name, symbol):
    sweep = [TaskSpec(side, side, 3, tuple("ab"), symbol) for side in range(36, 130)]
    values = [defaults(name, spec) for spec in sweep]
    for before, after in pairwise(values):
        if before["recipe"] == after["recipe"]:
            assert all(close(key, before[key], after[key]) for key in before)


def test_adding_one_to_every_pixel_changes_no_default():
    images, labels = np.zeros((60, 64, 64), np.uint8), ["a", "b"] * 30
    images[:, 20:30, 20:30] = np.random.default_rng(0).integers(200, size=(60, 10, 10))
    black, grey = (from_tensors(images + lift, labels, settings={"symbol": 10}) for lift in (0, 1))
    assert all(defaults(name, black.spec) == defaults(name, grey.spec) for name in NAMES)


@pytest.mark.parametrize(
    ("symbol", "recipe"), [((90, 90), "object"), ((20, 20), "search"), ((280, 6), "search")]
)
def test_the_objects_share_of_the_area_chooses_the_recipe(symbol, recipe):
    assert defaults("ram", TaskSpec(300, 300, 1, tuple("ab"), symbol))["recipe"] == recipe


def test_the_recipe_can_be_overridden_but_one_symbol_is_no_text():
    assert Ram.configure(SPECS[0], "small", {"recipe": "search"})[0].head == "map"
    with pytest.raises(UsageError, match=r"agent\.recipe=object or search"):
        Ram.configure(SPECS[0], "small", {"recipe": "text"})


@pytest.mark.parametrize("name", [name for name in NAMES if name != "scout"])  # scout has no paper
def test_a_paper_preset_owes_nothing_to_the_recipe_or_to_tuning(name):
    task = make_task("cluttered-gtsrb")
    as_object, as_search = (
        defaults(name, replace(task.spec, recipe=r), "paper") for r in ("object", "search")
    )
    assert as_object | {"recipe": None} == as_search | {"recipe": None}
    assert not resolve(AGENTS.find(name), task, "paper", {})[2]


@pytest.mark.parametrize("name", list(TASKS))
def test_every_tuned_setting_of_a_task_reaches_its_agents(name):
    task = make_task(name)
    for agents, values in task.tuned.items():
        for agent in agents.split():
            assert values.keys() <= resolve(AGENTS.find(agent), task, "small", {})[2].keys()


def test_tuned_settings_yield_to_the_user_and_are_shown(marks, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(
        marks, "tuned", {"cram ram": {"agent.hidden": 24, "agent.patch": 8, "train.rate": 0.002}}
    )
    shown = describe("ram", marks, settings={"agent.patch": 12}).settings
    assert [key for key in shown if "Tuned" in shown[key].meaning] == ["agent.hidden", "train.rate"]
    assert describe("ram", marks, settings={"agent.recipe": "search"}).settings["agent.hidden"].value == "128"
    run = train("ram", marks, steps=1, out=tmp_path / "run", settings={"agent.patch": 12})
    assert (run.agent.settings.hidden, run.agent.settings.patch, run.agent.settings.recipe) == (
        24,
        12,
        "object",
    )
    words = "the small preset of the object recipe, with the task"
    assert words in capsys.readouterr().err and words in report(tmp_path).page.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in NAMES if "text" in AGENTS.find(name).recipes])
def test_a_sequence_with_no_pitch_takes_its_symbols_width(name):
    cls, spec = AGENTS.find(name), replace(SPECS[1], pitch=0.0)
    agent = cls.build(spec, cls.configure(spec, "small", {})[0])
    assert agent.update(random_scenes(spec, 4), torch.optim.SGD(agent.parameters(), 0.01))["loss"].isfinite()
    assert defaults(name, spec) == defaults(name, replace(spec, pitch=spec.symbol[0]))
