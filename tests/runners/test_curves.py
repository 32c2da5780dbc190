import pytest

from glimpsegym.agents.ats import Ats
from glimpsegym.envs import UsageError
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import train
from glimpsegym.runners.scoring.budgets import with_thresholds
from glimpsegym.runners.scoring.curves import fit_thresholds
from glimpsegym.runners.scoring.metrics import score

QUICK = {"train.batch_size": 16, "train.validations": 1, "train.test_scenes": 100}


@pytest.fixture(scope="module", params=["ram", "scout", "scout:price"])
def run(request, marks, tmp_path_factory):
    name, _, priced = request.param.partition(":")
    settings = QUICK | {"agent.glimpses": 3} | ({"agent.price": 0.05} if priced else {})
    return train(name, marks, steps=25, out=tmp_path_factory.mktemp("run"), settings=settings, device="cpu")


def test_each_point_of_the_curve_is_what_evaluate_gives_with_its_settings(run, marks):
    points = run.metrics["curve"]
    assert [point["settings"].get("agent.glimpses") for point in points[:4]] == [1, 2, 3, None]
    assert points[0]["glimpses"] == 2 and points[2]["flops"] == run.metrics["flops"]
    for point in (*points[:2], points[4], points[-1]):
        scored = run.evaluate(marks, point["settings"])
        for name in ("glimpses", "flops", "values_read", "sequence_accuracy"):
            assert scored[name] == pytest.approx(point[name]), (name, point["settings"])
    assert run.evaluate(marks)["curve"] == points


def test_thresholds_stop_the_intended_shares_of_the_validation_scenes(run, marks):
    scenes = FrozenScenes(marks, "val")
    halving = fit_thresholds(run.agent, scenes, score(run.agent, scenes))[0.5]
    stops = score(with_thresholds(run.agent, halving), scenes).column("glimpses").long().bincount()[2:]
    assert (stops / len(scenes)).tolist() == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=0.03)


def test_evaluate_takes_more_glimpses_and_the_whole_test_split(run, marks):
    scored = run.evaluate(
        marks, {"agent.glimpses": 5, "agent.thresholds": "2,2,2,2", "train.test_scenes": "all"}
    )
    assert (scored["glimpses"], scored["scenes"], run.metrics["scenes"]) == (6, 200, 100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.patch": 4}, "fixed in training"),
        ({"train.rate": 1}, "fixed in training"),
        ({"agent.glimpses": 0}, "agent.glimpses"),
        ({"agent.thresholds": "0.5"}, "needs 2 numbers"),
        ({"agent.thresholds": "high"}, "takes probabilities"),
    ],
)
def test_other_settings_are_refused(run, marks, settings, message):
    with pytest.raises(UsageError, match=message):
        run.evaluate(marks, settings)


def test_a_text_has_a_curve_over_the_glimpses_for_each_symbol(tmp_path):
    run = train("ram", "captcha", steps=1, out=tmp_path, settings={"task.scenes": 8, "agent.glimpses": 2})
    fewer, own = run.metrics["curve"]
    scored = run.evaluate(settings=fewer["settings"])
    assert (fewer["cer"], fewer["flops"]) == (scored["cer"], scored["flops"])
    assert own["cer"] == run.metrics["cer"] and fewer["glimpses"] < own["glimpses"]


def test_an_agent_that_sees_the_whole_image_has_no_curve_and_no_budget(captcha_run):
    assert captcha_run.metrics["curve"] is None
    with pytest.raises(UsageError, match="takes no glimpses"):
        captcha_run.evaluate(settings={"agent.glimpses": 2})


def test_a_budget_that_could_not_be_trained_is_refused(tmp_path):
    settings = {"task.scenes": 8, "agent.head": "walk", "agent.rule": "boxes"}
    run = train("scout", "captcha", steps=1, out=tmp_path, settings=settings)
    with pytest.raises(UsageError, match=r"agent\.glimpses=1"):
        run.evaluate(settings={"agent.glimpses": 2})


@pytest.mark.parametrize(("name", "settings"), [("glimpses", {"agent.glimpses": 3}), ("samples", {})])
def test_an_agent_that_reads_several_windows_at_once_has_a_curve(
    name, settings, marks, tmp_path, monkeypatch
):
    monkeypatch.setattr(Ats, "budget_setting", name)
    run = train("ats", marks, steps=5, out=tmp_path, settings=QUICK | {"agent.samples": 3} | settings)
    first, *_, last = points = run.metrics["curve"]
    assert [point["settings"] for point in points[:3]] == [{f"agent.{name}": n} for n in (1, 2, 3)]
    for point in (first, last):
        scored = run.evaluate(marks, point["settings"])
        for figure in ("glimpses", "flops", "sequence_accuracy"):
            assert scored[figure] == pytest.approx(point[figure])
