import importlib
import re

import pytest

from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import train


@pytest.fixture
def script(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    return importlib.import_module


def test_every_table_stands_once_in_the_pages(script):
    pages = script("pages")
    texts = [page.read_text(encoding="utf-8") for page in pages.pages()]
    found = [name for text in texts for name in pages.PART.findall(text)]
    assert len(found) == len(set(found)) and set(script("tables").PARTS) <= set(found)


def test_the_pages_show_the_measured_figures_and_no_others(script):
    pages, entries = script("pages"), script("measured").read()
    text = "".join(page.read_text(encoding="utf-8") for page in pages.pages())
    for name, make in script("tables").PARTS.items():
        assert f"<!-- {name} -->\n{make(entries)}<!-- end -->" in text, f"{name}: run `make results`"


def test_filling_rewrites_the_named_part_alone(script, tmp_path):
    page = tmp_path / "README.md"
    page.write_text("a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\n<!-- end -->\nc\n")
    script("pages").fill({"two": "new \\1\n"}, tmp_path)
    assert (
        page.read_text() == "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nnew \\1\n<!-- end -->\nc\n"
    )


def test_a_table_shows_the_recorded_runs_of_the_command_above_it(script, marks, tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path))
    scenes = FrozenScenes(marks, "train").take(slice(40))
    for row, (image, label) in enumerate(zip(scenes.images, scenes.labels, strict=True)):
        (folder := tmp_path / "marks" / f"kind{int(label)}").mkdir(parents=True, exist_ok=True)
        to_picture(image).save(folder / f"{row}.png")
    experiment = script("experiments").Experiment("$GLIMPSEGYM_DATA/marks", "cnn:size=20x16,soft", steps=2)
    table, results = script("cells").Table([experiment], "task, agent, error, IoU, steps"), script("results")
    assert table([]) == ""

    entries, rows = [], {key: {} for key, _ in experiment.rows()}
    for seed in (0, 1, 1):
        out = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        train("cnn", tmp_path / "marks", steps=2, seed=seed, out=out, settings={"agent.size": "20x16"})
        entries = results.recorded(entries, results._finished([out]), rows, "abc1234")
    script("measured").write(entries, tmp_path / "measured.json")
    assert str(tmp_path) not in (tmp_path / "measured.json").read_text() and len(entries) == 2

    error = 1 - sum(entry.figures["sequence_accuracy"] for entry in entries) / 2
    _, command, _, _, header, _, row, _, where = table(
        script("measured").read(tmp_path / "measured.json")
    ).splitlines()
    assert command == "glimpsegym compare $GLIMPSEGYM_DATA/marks --agents cnn:size=20x16 --steps 2"
    assert header == "| task | agent | error | steps |" and "at commit abc1234 on" in where
    assert row.startswith(f"| `marks` | `cnn:size=20x16` | {error:.2%}") and row.endswith("| 2 |")
    table.digest = True
    assert table(entries).splitlines()[::2] == [header, row]


def test_a_new_run_takes_the_place_of_a_row_of_other_settings(script):
    measured = script("measured")
    old, *_, other = measured.read()
    new = old.model_copy(update={"seeds": [7], "recipe": "new"})
    assert measured.with_entry([old, other], new) == [other, new]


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
