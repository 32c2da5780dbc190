import csv
import shutil
import xml.etree.ElementTree

import pytest
import torch

from glimpsegym.runners import Study, report, train
from glimpsegym.runners.reporting import tables
from glimpsegym.runners.reporting.outputs import LEDGER, write_outputs
from glimpsegym.runners.reporting.page import commands
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.store.replay import load_replay, save_replay


def test_users_text_stays_text_in_every_output(study, text):
    def read(name):
        return (study / name).read_text(encoding="utf-8")

    assert "=<b>a_b&c[red]" in text(study) and r"=\<b\>a\_b\&c\[red\]" in read("results.md")
    assert r"=\textless{}b\textgreater{}a\_b\&c{[}red{]}" in read("results.tex")
    with (study / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["task"], first["run"]) == ("'=<b>a_b&c[red]", "'=soft") and float(first["flops"]) > 0
    assert "<b>" not in read("report.html").split("<script>")[0] + Study(study)._repr_html_()
    assert len([xml.etree.ElementTree.parse(file) for file in (study / "figures").iterdir()]) >= 5


def test_only_what_a_report_wrote_is_overwritten(tmp_path):
    def held():
        return {file.name: file.read_text() for file in tmp_path.iterdir() if file.name != LEDGER}

    (tmp_path / "results.md").write_text("mine")
    write_outputs(tmp_path, dict.fromkeys(("results.md", "results.csv", "results.tex", "old.svg"), "one"))
    (tmp_path / "results.csv").write_text("edited")
    places = write_outputs(tmp_path, dict.fromkeys(("results.md", "results.csv", "results.tex"), "two"))
    ours = dict.fromkeys(("results-2.md", "results-2.csv", "results.tex"), "two")
    assert held() == {"results.md": "mine", "results.csv": "edited"} | ours
    assert places["results.md"] == tmp_path / "results-2.md"


def test_without_a_ledger_every_file_is_the_users(study, tmp_path):
    """As after `cp study/* copy/`."""
    folder = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns(LEDGER))
    before = {file: file.read_bytes() for file in (*folder.glob("[a-z]*.*"), *folder.glob("figures/*"))}
    names = [file.relative_to(folder).as_posix() for file in before]
    places = write_outputs(folder, dict.fromkeys(names, "new"))
    assert {file: file.read_bytes() for file in before} == before
    assert places["glimpses.png"] == folder / "glimpses-2.png" and places["report.html"].read_text() == "new"


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def blank(file):
    file.write_bytes(file.read_bytes()[:-512] + bytes(range(256)) * 2)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *(
            (name, halve)
            for name in ("run.json", "metrics.json", "replay.safetensors", "weights.safetensors")
        ),
        *((name, blank) for name in ("replay.safetensors", "weights.safetensors")),
        *((name, lambda file: file.unlink()) for name in ("run.json", "replay.safetensors")),
        ("metrics.json", lambda file: file.write_text(file.read_text().replace('"scenes"', '"sense"'))),
    ],
)
def test_a_damaged_run_is_named_and_the_rest_reported(clone, tmp_path, name, damage):
    clone("cnn", [0.9])
    damage(file := clone("ram", [0.5])[0] / name)
    found = Study(tmp_path)
    assert [result["agent"] for result in found.results] == ["cnn"]
    assert len(found.problems) == 1 and str(file) in found.problems[0]


def test_rows_that_kept_different_scenes_are_shown_on_those_that_they_share(clone, tmp_path):
    clone("soft", [0.9])
    folder = RunFolder(clone("ram", [0.5])[0])
    save_replay(folder, load_replay(folder, folder.config().spec).take(torch.tensor([9, 2, 5])))
    (_, soft), (_, ram) = Study(tmp_path)._boards[0].replays
    assert soft.size == 3 and torch.equal(soft.scenes.images, ram.scenes.images)


def test_the_commands_name_a_parent_and_a_task_that_no_command_can_make(clone, tmp_path):
    clone("soft", [0.9, 0.9])
    clone(
        "ram", [0.9], parent={"path": "first", "budget": "9 min", "steps": 9, "seconds": 540, "weights": "w"}
    )
    note, compared, continued = commands(Study(tmp_path)._boards[0])
    assert "made in Python" in note and "--agents soft --seeds 2 --steps 4" in compared
    assert continued.startswith("glimpsegym train ram") and "--from first --seed 0 --steps 4" in continued


@pytest.mark.slow
def test_a_report_of_a_hundred_runs_is_under_fifteen_megabytes(tmp_path):
    train("ram", "captcha", steps=1, out=tmp_path / "0", settings={"task.scenes": 128})
    for steps in range(2, 101):
        config = shutil.copytree(tmp_path / "0", tmp_path / str(steps)) / "run.json"
        config.write_text(config.read_text().replace('"steps": 1,', f'"steps": {steps},'))
    assert len(report(tmp_path)._boards[0].rows) == 100 and (tmp_path / "report.html").stat().st_size < 15e6


def test_a_paper_gets_its_columns_a_labelled_table_and_figures_that_stay(clone, tmp_path, cli):
    clone("ram", [0.9], task="猫")
    code, out, _ = cli("report", tmp_path, "--columns", "FLOPs, sequence_accuracy,glimpses", "--pdf")
    assert not code and out.splitlines()[1].split() == ["agent", "FLOPs", "accuracy", "glimpses"]
    table = (tmp_path / "results.tex").read_text(encoding="ascii")
    assert "agent & FLOPs & accuracy & glimpses \\\\" in table and r"\label{tab:" in table
    report(tmp_path)
    assert (tmp_path / "figures/flops.pdf").read_bytes().startswith(b"%PDF")
    code, _, err = cli("report", tmp_path, "--columns", "flop")
    assert code == 1 and "flops" in err


def test_every_column_can_be_chosen(study):
    names = [column.name for column in tables._every_column(Study(study)._boards[0])]
    assert len(tables.chosen_columns(names)) == len(names)
