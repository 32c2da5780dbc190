import pytest
import torch

from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.envs.stream import SceneStream
from glimpsegym.runners.store.config import TrainSettings
from glimpsegym.runners.training.step import Stepper


def stepper_for(name, task, values=None, **settings):
    cls = AGENTS.find(name)
    agent = cls.build(task.spec, cls.configure(task.spec, "small", values or {})[0])
    return Stepper(agent, SceneStream(task, 0), TrainSettings(batch_size=4, **settings))


@pytest.mark.parametrize("rule", list(RULES))
def test_compile_reaches_the_networks_under_every_rule(rule, marks, monkeypatch):
    depth, compiled = [], []

    def compiler(function, **_):
        def call(*arguments, **keywords):
            depth.append(1)
            return (function(*arguments, **keywords), depth.pop())[0]

        return call

    monkeypatch.setattr(torch, "compile", compiler)
    stepper = stepper_for("scout", marks, {"rule": rule}, compile=True)
    stepper.agent.reader.register_forward_hook(lambda *_: compiled.append(bool(depth)))
    stepper(0.5)
    assert set(compiled) == {True}


@pytest.mark.parametrize("agent", list(AGENTS))
def test_bfloat16_reaches_training_and_spares_scoring(agent, marks):
    stepper, kinds = stepper_for(agent, marks, precision="bfloat16"), {True: set(), False: set()}
    for layer in stepper.agent.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.register_forward_hook(lambda layer, _, output: kinds[layer.training].add(output.dtype))
    stepper(0.5)
    stepper.agent.trace(stepper.stream.next(2))
    assert torch.bfloat16 in kinds[True] and kinds[False] == {torch.float32}
    assert all(value.isfinite().all() for value in stepper.agent.state_dict().values())


def test_a_second_step_in_one_update_sees_the_first_under_bfloat16(marks):
    stepper = stepper_for("cnn", marks, precision="bfloat16")
    update = stepper.agent.update
    stepper.agent.update = lambda *given: {n: update(*given)["loss"] for n in ("first", "second")}
    figures = stepper(0.5)
    assert figures["first"] != figures["second"]
