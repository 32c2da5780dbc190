import importlib
import re
import shutil

import pytest
from filelock import FileLock

from glimpsegym.agents import Preset
from glimpsegym.agents.cnn import Cnn
from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.task import FrozenScenes


@pytest.fixture
def script(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    return importlib.import_module


def test_every_table_stands_once_in_the_pages(script):
    pages = script("pages")
    texts = [page.read_text(encoding="utf-8") for page in pages.pages()]
    found = [name for text in texts for name in pages.PART.findall(text)]
    assert len(found) == len(set(found)) and set(script("results").PARTS) <= set(found)


def test_the_pages_show_the_measured_figures_and_no_others(script):
    pages, entries = script("pages"), script("measured").read()
    text = "".join(page.read_text(encoding="utf-8") for page in pages.pages())
    for name, make in script("results").PARTS.items():
        assert f"<!-- {name} -->\n{make(entries)}<!-- end -->" in text, f"{name}: run `make results`"


def test_filling_rewrites_the_named_part_alone(script, tmp_path):
    page = tmp_path / "README.md"
    page.write_text("a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\n<!-- end -->\nc\n")
    script("pages").fill({"two": "new \\1\n"}, tmp_path)
    assert (
        page.read_text() == "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nnew \\1\n<!-- end -->\nc\n"
    )


@pytest.fixture
def measured(script, tmp_path, monkeypatch):
    """The module, with an empty file of its own."""
    module = script("measured")
    monkeypatch.setattr(module, "FILE", tmp_path / "measured.json")
    monkeypatch.setattr(module, "LOCK", tmp_path / "measured.lock")
    monkeypatch.setattr(module, "_commit_at", lambda _: "abc1234")
    module.write([])
    return module


@pytest.fixture
def experiment(script, marks, tmp_path, monkeypatch):
    """Two rows of two steps, on a user's folder."""
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path))
    monkeypatch.setattr("glimpsegym.runners.scoring.cost.onnx_ms", lambda *_: None)  # exporting is slow
    scenes = FrozenScenes(marks, "train").take(slice(40))
    for row, (image, label) in enumerate(zip(scenes.images, scenes.labels, strict=True)):
        (folder := tmp_path / "marks" / f"kind{int(label)}").mkdir(parents=True, exist_ok=True)
        to_picture(image).save(folder / f"{row}.png")
    return script("experiments").Experiment("$GLIMPSEGYM_DATA/marks", "cnn:size=20x16,soft", steps=2)


def test_a_table_shows_the_measured_runs_of_the_command_above_it(script, measured, experiment, tmp_path):
    table = script("cells").Table([experiment], "task, agent, error, IoU, steps")
    assert table([]) == ""

    experiment.seeds = 2
    cnn, _ = experiment.rows()
    assert script("results").measure([cnn], tmp_path / "runs") == []
    entries = measured.read()
    assert str(tmp_path) not in measured.FILE.read_text() and [entry.seed for entry in entries] == [0, 1]

    error = 1 - sum(entry.figures["sequence_accuracy"] for entry in entries) / 2
    _, command, _, _, header, _, row, _, where = table(entries).splitlines()
    assert command == "glimpsegym compare $GLIMPSEGYM_DATA/marks --agents cnn:size=20x16 --seeds 2 --steps 2"
    assert header == "| task | agent | error | steps | seeds |" and "at commit abc1234 on" in where
    assert row.startswith(f"| `marks` | `cnn:size=20x16` | {error:.2%}") and row.endswith("| 2 | 2 |")
    table.digest = True
    assert table(entries).splitlines()[::2] == [header, row]


def test_a_row_is_trained_again_only_once_its_settings_have_changed(
    script, measured, experiment, tmp_path, monkeypatch
):
    results, (cnn, soft), out = script("results"), experiment.rows(), tmp_path / "runs"
    results.measure([cnn], out)
    (first,) = measured.read()
    assert list(results.remarks([cnn, soft])) == [f"not measured: {soft.key}"]
    shutil.rmtree(out)
    results.measure([cnn], out)
    assert not list(out.rglob("run.json"))

    usual = Cnn.preset
    monkeypatch.setattr(Cnn, "preset", lambda spec, paper: usual(spec, paper) | Preset({}, {"rate": 0.5e-3}))
    assert list(results.remarks([cnn])) == [f"its settings have changed since it was measured: {cnn.key}"]
    results.measure([cnn], out)
    (second,) = measured.read()
    assert second.settings != first.settings and not list(results.remarks([cnn]))


def test_a_row_that_fails_or_is_in_other_hands_is_passed_over(script, measured, experiment, tmp_path):
    experiment.agents = "crop,soft,cnn"  # the images have no boxes for crop
    crop, soft, cnn = experiment.rows()
    with FileLock(f"{soft.folder(tmp_path, 0, soft.settings_today({}))}.lock"):
        assert script("results").measure([crop, soft, cnn], tmp_path) == [crop.key]
    assert [entry.key for entry in measured.read()] == [cnn.key]


def test_the_chart_is_drawn_only_of_measured_rows(script, tmp_path):
    chart, file = script("chart"), tmp_path / "chart.svg"
    words = dict.fromkeys(("commit", "hardware", "identity", "settings", "supervision", "rule"), "")
    row = next(script("tables").DIGITS.rows())
    entry = script("measured").Entry(
        key=row.key, seed=0, figures={"flops": 2e6, "sequence_accuracy": 0.9}, **words
    )
    chart.draw_chart([entry], file)
    assert chart.PICTURE in chart.chart_part([entry])
    assert "digits in clutter" in file.read_text() and "road signs" not in file.read_text()
    chart.draw_chart([], file)
    assert not file.exists() and chart.chart_part([]) == ""


def test_the_rows_of_the_readme_and_the_chart_are_in_tables_that_give_their_commands(script):
    tables = script("tables")
    full = {row.key for row in tables.rows_of([name for name in tables.TABLES if name != "readme"])}
    digests = [*tables.TABLES["readme"].experiments, *tables.CHART.values()]
    assert {row.key for experiment in digests for row in experiment.rows()} <= full


def test_the_pages_links_lead_somewhere(script):
    for page in script("pages").pages():
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {link}"
