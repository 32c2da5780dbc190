from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from glimpsegym.runners import Study
from glimpsegym.runners.reporting import figures, findings
from glimpsegym.runners.reporting.curves import sweeps
from glimpsegym.runners.reporting.figures import charts, pareto_front
from glimpsegym.runners.reporting.looks import looks
from glimpsegym.runners.reporting.published import published
from glimpsegym.runners.reporting.tables import columns


def test_one_seed_names_no_winner(clone, text):
    clone("soft", [0.9])
    clone("ram", [0.5])
    assert "no winner is named" in (said := text()) and "most accurate" not in said and "±" not in said


def test_intervals_are_student_t_and_noise_is_called_noise(clone, text):
    clone("soft", [0.90, 0.92, 0.94])
    clone("ram", [0.50, 0.51, 0.52])
    assert "92.00% ± 4.97" in (said := text())  # 4.303 × 0.02 / √3
    assert "soft is the most accurate" in said and "is the cheapest" in said
    clone("cnn", [0.88, 0.91, 0.94])
    assert "lead over cnn is within the noise" in (said := text()) and "most accurate" not in said


def test_seeds_are_compared_by_welchs_test():
    random = np.random.default_rng(0)
    for _ in range(200):
        samples = [random.normal(mean, random.random(), random.integers(2, 6)).tolist() for mean in (0, 1)]
        rows = (SimpleNamespace(accuracies=sample) for sample in samples)
        assert findings._beyond_seeds(*rows) == (stats.ttest_ind(*samples, equal_var=False).pvalue < 0.05)


def test_an_interval_stays_within_0_and_100(clone, text):
    clone("soft", [0.39, 0.774])
    assert "58.20% (0.00 to 100.00)" in text()


@pytest.mark.parametrize(
    ("scenes", "changes", "wins"),
    [
        (100, {}, True),  # ten scenes to none
        (100, {"first": 20}, False),  # twenty to ten
        (100, {"outcomes": None}, False),  # as in format 1, so it might be twenty to ten
        (1000, {"outcomes": None}, True),
        (20, {}, False),
    ],
)
def test_a_lead_must_be_beyond_the_chance_of_the_test_scenes(clone, text, scenes, changes, wins):
    clone("soft", [0.9, 0.9], scenes)
    clone("ram", [0.8, 0.8], scenes, **changes)
    assert ("beyond the noise" in text()) == wins


def test_text_is_ranked_by_cer_unless_a_run_has_none(clone, text):
    clone("soft", [0.5, 0.5], scores={"cer": 0.1})
    clone("ram", [0.9, 0.9], scores={"cer": 0.3})
    assert "soft is the most accurate, with 10.0% CER" in text()
    clone("cnn", [0.3, 0.3])
    assert "ram is the most accurate" in text()


def test_one_test_scene_makes_no_winner(clone, text):
    clone("soft", [1, 1], 1)
    clone("ram", [0, 0], 1)
    assert "none wins" in text()


def test_a_row_no_better_than_the_commonest_answer_wins_nothing(clone, text):
    lopsided = dict.fromkeys(("majority_accuracy", "majority_characters"), 0.95)
    clone("ram", [0.95, 0.95], scores=lopsided | {"flops": 1})
    clone("cnn", [0.6, 0.6], scores=lopsided)
    said = text()
    assert "ram: 95.0% is no better than always giving the commonest answer" in said
    assert "none wins" in said and "most accurate" not in said
    clone("soft", [0.99, 0.99], scores=lopsided)
    assert "soft is the most accurate" in (said := text()) and "cheapest" not in said


@pytest.mark.parametrize(("changed", "word"), [("test_fingerprint", "test"), ("fingerprint", "training")])
def test_other_data_gets_another_table(clone, text, changed, word):
    clone("soft", [0.9, 0.9])
    clone("ram", [0.5, 0.5], **{changed: "others"})
    assert f"({word} data others)" in (said := text()) and said.count("no rival here") == 2


def test_changed_code_gets_a_row_of_its_own(clone, tmp_path, text):
    for accuracy, code in ((0.3, "old"), (0.7, "new")):
        clone("ram", [accuracy] * 2, plugins={"agent": {"file": "mine.py", "code": code}})
    rows = Study(tmp_path)._boards[0].rows
    assert [(row.label, row.accuracy) for row in rows] == [
        (f"ram (code {rows[0].config.code})", 0.3),
        (f"ram (code {rows[1].config.code})", 0.7),
    ]
    assert "code behind ram changed" in text()


def test_unequal_budgets_are_flagged(clone, text):
    clone("soft", [0.9])
    assert "Unequal" not in text()
    clone("soft", [0.95], steps=99)
    assert "Unequal budgets" in (said := text()) and "soft (99 steps)" in said


def test_a_parent_counts_towards_the_budget(clone, text):
    clone("soft", [0.9])
    clone("ram", [0.9], parent={"path": "p", "budget": "9 min", "steps": 9, "seconds": 540, "weights": "w"})
    assert "Unequal budgets: soft: 4 steps; ram: 9 min + 4 steps" in text()


def test_a_timed_run_that_went_on_elsewhere_is_flagged(clone, tmp_path, text):
    for agent, machines in (("soft", ["here"]), ("ram", ["here", "elsewhere"])):
        (run,) = clone(agent, [0.9], minutes=1, machines=machines)
        (run / "run.json").write_text((run / "run.json").read_text().replace('"steps": 4', '"steps": null'))
    assert "these timed runs had different hardware" in text()


def test_confusions_are_whole_counts_or_none(clone, tmp_path):
    ten = [["a", str(n), 5] for n in range(10)]
    clone("ram", [0.5], confusions=[*ten, ["b", "c", 4]], classes={"a": [50, 100], "b": [0, 4]})
    clone("ram", [0.5], confusions=[["b", "c", 3]], classes={"a": [100, 100], "b": [1, 4]}, seed=1)
    clone("cnn", [0.5, 0.5], confusions=ten, classes={})  # cut short, as format 1 kept them
    ram, cnn = Study(tmp_path)._boards[0].rows
    assert ram.confusions().most_common(1) == [(("b", "c"), 7)] and cnn.confusions() is None
    assert ram.recalls() == {"a": 0.75, "b": 0.125}


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({}, True),
        ({"steps": 100}, False),
        ({"preset": "small"}, False),
        ({"overrides": {"task.size": "200"}}, False),
        ({"task": "svhn", "agent": "cnn", "task_settings": {"size": 32}}, False),  # a subset
    ],
)
def test_a_published_figure_stands_only_beside_a_comparable_row_and_is_marked(
    clone, tmp_path, text, changes, shown
):
    clone("ram", [0.9], **{"task": "cluttered-mnist", "preset": "paper", "steps": 50_000} | changes)
    assert bool(published(Study(tmp_path)._boards[0].rows[0])) == shown
    assert ("89.65%†" in (said := text())) == ("a reconstruction" in said) == shown


def test_the_two_kinds_of_time_never_share_a_column(clone, tmp_path, text):
    clone("ram", [0.9], scores={"onnx_ms": 0.4, "latency_ms": 5})
    clone("cnn", [0.9], scores={"onnx_ms": 0.8, "latency_ms": 2})
    clone("soft", [0.9], scores={"latency_ms": 0.1})  # it could not be exported
    (board,) = Study(tmp_path)._boards
    shown = {column.name: [cell.text for cell in column.cells] for column in columns(board)}
    assert (shown["ONNX ms"], shown["torch ms"]) == (["-", "0.40", "0.80"], ["0.10", "5.0", "2.0"])
    assert "ram is the fastest under ONNX Runtime, at 0.40 ms an image; cnn takes 2.0 times" in text()
    assert 'id="row-1"' in (chart := charts(board)["latency"].bare) and 'id="row-0"' not in chart


def test_a_figure_that_stands_alone_explains_its_grey_steps(clone, tmp_path):
    clone("ram", [0.8], scores={"flops": 100})
    clone("cnn", [0.9], scores={"flops": 1000})
    assert "best for its cost" in charts(Study(tmp_path)._boards[0])["flops"].with_legend


def test_no_two_rows_share_a_colour():
    made = looks(["soft", "ctc", "mine", *["ram"] * 40])
    assert len({look.colour for look in made}) == 43 and made[3] == looks(["ram"])[0]


def test_the_pareto_front_drops_what_is_dearer_and_no_better():
    assert pareto_front([(3, 0.9), (1, 0.5), (2, 0.5), (1, 0.4), (4, 0.8)]) == [(1, 0.5), (3, 0.9)]


def test_an_agents_variants_differ_by_marker():
    assert len({look.marker for look in looks(["soft", "ram", "ram", "ram", "cnn", "mine", "dram"])}) == 7


def test_a_seed_that_failed_is_named(clone, text):
    clone("ram", [0.9, 0.85], scores={"on_target": 0.98})
    assert "failed" not in text()
    clone("ram", [0.8], scores={"on_target": 0.0}, seed=2)
    clone("cnn", [0.3, 0.9])
    assert "ram: seed 2 failed, with 0% on target against the best seed's 98%" in (said := text())
    assert "cnn: seed 0 failed, with 30% accuracy" in said


def test_the_saving_is_read_from_the_curve_at_the_whole_image_agents_accuracy(clone, text):
    def point(glimpses, accuracy):
        scores = dict.fromkeys(("sequence_accuracy", "character_accuracy"), accuracy) | {"cer": None}
        costs = {"glimpses": glimpses + 1, "flops": 100 * glimpses, "values_read": glimpses}
        return {"settings": {"agent.glimpses": glimpses}} | scores | costs

    clone("ram", [0.9], scores={"flops": 300, "curve": [point(1, 0.7), point(2, 0.8), point(3, 0.9)]})
    clone("cnn", [0.8], scores={"flops": 1000})
    assert "ram needs 5.0 times fewer FLOPs: its curve reaches cnn's 80.0% at 200" in text()
    clone("soft", [0.95])
    assert "No glimpse agent reaches soft's 95.0%" in text()


def test_a_numeric_sweep_is_one_line_in_the_order_of_its_number(clone, tmp_path):
    for steps, (patch, head) in enumerate([("12", "map"), ("4", "map"), ("8", "map"), ("6", "prior")]):
        overrides = {"agent.patch": patch, "agent.head": head}
        clone("ram", [0.9], overrides=overrides, agent_settings={"n": steps})
    (board,) = Study(tmp_path)._boards
    assert [[row.config.overrides["agent.patch"] for row in rows] for rows in sweeps(board)] == [
        ["4", "8", "12"]
    ]
    assert 'id="sweep"' in charts(board)["flops"].bare


def test_the_opening_glance_is_not_plotted_as_a_wrong_answer(clone, tmp_path):
    clone("ram", [0.9], by_glimpse=[0.0, 0.8, 0.9])
    figures._by_glimpse(axes := Figure().add_subplot(), Study(tmp_path)._boards[0])
    assert axes.lines[0].get_xydata().tolist() == [[2, 0.8], [3, 0.9]]


def test_a_policy_from_outside_renames_no_row(clone, tmp_path):
    clone("soft", [0.9])
    clone("ram", [0.9])
    clone("cnn", [0.5], agent="ppo", preset="outside", overrides={})
    assert [row.label for row in Study(tmp_path)._boards[0].rows] == ["soft", "ram", "ppo"]
