import csv
import json
import shutil
import xml.etree.ElementTree

import pytest
import torch

from glimpsegym.envs import from_tensors
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import Study, report, train
from glimpsegym.runners.reporting.figures import pareto_front
from glimpsegym.runners.reporting.published import published

NAMES = ("<b>x</b>", "=1+1", "a_b&c", "</script>[red]$x$")


@pytest.fixture(scope="module")
def study(marks, tmp_path_factory):
    folder, scenes = tmp_path_factory.mktemp("study"), FrozenScenes(marks, "train").take(slice(200))
    labels = [NAMES[label] for label in scenes.labels[:, 0]]
    task = from_tensors(scenes.images, labels, boxes=scenes.boxes, name="=<b>a_b&c[red]")
    for agent in ("soft", "ram", "cnn"):
        train(agent, task, steps=12, out=folder / f"={agent}", settings={"train.batch_size": 8})
    report(folder)
    return folder


def clone(study, into, agent, accuracies, **changes):
    """Copies of a run, one per accuracy, as if from that many seeds."""
    for seed, accuracy in enumerate(accuracies):
        run = shutil.copytree(study / f"={agent}", into / f"{agent}-{len(list(into.iterdir()))}")
        config, record = (json.loads((run / name).read_text()) for name in ("run.json", "metrics.json"))
        record["test"] |= {"character_accuracy": accuracy, "sequence_accuracy": accuracy}
        record["train_accuracy"] = None
        for content in (config, record):
            content |= {key: value for key, value in (changes | {"seed": seed}).items() if key in content}
        (run / "run.json").write_text(json.dumps(config))
        (run / "metrics.json").write_text(json.dumps(record))


def text(folder):
    return " ".join(repr(Study(folder)).split())


def test_one_seed_names_no_winner(study):
    assert (
        "no winner is named" in text(study) and "most accurate" not in text(study) and "±" not in text(study)
    )


def test_intervals_are_student_t_and_noise_is_called_noise(study, tmp_path):
    clone(study, tmp_path, "soft", [0.90, 0.92, 0.94])
    clone(study, tmp_path, "ram", [0.50, 0.51, 0.52])
    assert "92.00% ± 4.97" in text(tmp_path)  # 4.303 × 0.02 / √3
    assert "soft is the most accurate" in text(tmp_path) and "is the cheapest" in text(tmp_path)
    clone(study, tmp_path, "cnn", [0.88, 0.91, 0.94])
    assert "lead over cnn is within the noise" in text(tmp_path) and "most accurate" not in text(tmp_path)


def test_other_scenes_get_another_table_and_unequal_budgets_a_flag(study, tmp_path):
    clone(study, tmp_path, "soft", [0.9])
    clone(study, tmp_path, "ram", [0.5], test_fingerprint="other")
    assert text(tmp_path).count("test scenes") == 2 and "Unequal" not in text(tmp_path)
    clone(study, tmp_path, "soft", [0.95], steps=99)
    assert "Unequal budgets" in text(tmp_path) and "soft (99 steps)" in text(tmp_path)


def test_published_figures_stand_beside_comparable_rows_only(study, tmp_path):
    clone(study, tmp_path, "ram", [0.9], task="cluttered-mnist", task_settings={"size": 100})
    clone(
        study,
        tmp_path,
        "ram",
        [0.9],
        task="cluttered-mnist",
        task_settings={"size": 200},
        test_fingerprint="a",
    )
    clone(study, tmp_path, "cnn", [0.9], task="svhn", task_settings={"size": 32}, test_fingerprint="b")
    figures = [published(board.rows[0]) for board in Study(tmp_path)._boards]
    assert figures[0][0] == pytest.approx(0.8965) and figures[1:] == [None, None]


def test_the_pareto_front_drops_what_is_dearer_and_no_better():
    assert pareto_front([(3, 0.9), (1, 0.5), (2, 0.5), (1, 0.4), (4, 0.8)]) == [(1, 0.5), (3, 0.9)]


def test_users_text_stays_text_in_every_output(study):
    assert "=<b>a_b&c[red]" in text(study)
    assert r"=\<b\>a\_b\&c\[red\]" in (study / "results.md").read_text(encoding="utf-8")
    assert r"=\textless{}b\textgreater{}a\_b\&c{[}red{]}" in (study / "results.tex").read_text(
        encoding="utf-8"
    )
    with (study / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["task"], first["run"]) == ("'=<b>a_b&c[red]", "'=soft") and float(first["flops"]) > 0
    assert (
        "<b>"
        not in (study / "report.html").read_text(encoding="utf-8").split("<script>")[0]
        + Study(study)._repr_html_()
    )
    assert len([xml.etree.ElementTree.parse(file) for file in (study / "figures").iterdir()]) == 5


@pytest.mark.slow
def test_a_report_of_a_hundred_runs_is_under_fifteen_megabytes(tmp_path):
    train("ram", "captcha", steps=1, out=tmp_path / "one/=ram", settings={"task.scenes": 128})
    (many := tmp_path / "many").mkdir()
    for steps in range(1, 101):
        clone(tmp_path / "one", many, "ram", [float(torch.rand(()))], steps=steps)
    assert len(report(many).results) == 100 and (many / "report.html").stat().st_size < 15e6


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_the_page_works_offline_by_keyboard(study, scheme, width):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}, offline=True)
        trouble = []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request.url),
        )
        page.goto((study / "report.html").as_uri())

        page.get_by_role("button", name="FLOPs").press("Enter")
        by_cost = sorted(Study(study).results, key=lambda result: -result["flops"])
        assert [cell.split()[-1] for cell in page.locator(".results tbody th").all_inner_texts()] == [
            r["agent"] for r in by_cost
        ]

        assert page.locator(".player").count() == 3
        page.locator("[name=step]").press("ArrowRight")
        assert page.locator("output").inner_text() == "3 of 3" and page.locator(".player img").count() == 1
        page.locator("[name=filter]").press("End")
        page.locator("[name=play]").press("Space")
        assert page.locator("output").inner_text() == "1 of 3"
        playwright.expect(page.locator("output")).to_have_text("3 of 3")
        assert page.locator(".player .wrong").count() > 0
        assert (
            set(page.locator(".player code").all_inner_texts()) <= set(NAMES)
            and page.locator("b").count() == 0
        )

        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == (
            scheme == "light"
        )
        browser.close()
    assert not trouble
