import importlib
import re
import shlex

import pytest


@pytest.fixture
def script(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    return importlib.import_module


def test_every_generated_part_stands_once_and_has_a_maker(script):
    pages = script("pages")
    texts = [page.read_text(encoding="utf-8") for page in pages.pages()]
    found = [name for text in texts for name in pages.PART.findall(text)]
    assert sorted(found) == sorted([*script("results").TABLES, "training", "environments", "sensing"])


def test_filling_rewrites_the_named_part_alone(script, tmp_path):
    page = tmp_path / "README.md"
    page.write_text("a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\n<!-- end -->\nc\n")
    script("pages").fill({"two": "new \\1\n"}, tmp_path)
    assert (
        page.read_text() == "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nnew \\1\n<!-- end -->\nc\n"
    )


def test_a_table_shows_the_runs_of_the_command_above_it(script, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = script("experiments").Experiment(
        "tiny", "captcha", "cnn:size=100x32", 0.002, settings={"task.scenes": 8}
    )
    (row,) = experiment.rows
    assert cli(*shlex.split(experiment.command)[1:], "--dry-run")[1].startswith("cnn:size=100x32: finished")
    shown = script("cells").rows_table([row], "agent", "error", "steps").splitlines()[-1]
    error = 1 - row.record.test["sequence_accuracy"]
    assert shown == f"| `cnn:size=100x32` | {error:.2%} | {row.record.steps} |"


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
