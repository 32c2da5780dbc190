"""The runs that ship in the package, and the command that hands them out."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
import typer

from glimpsegym.envs import make_task
from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import demo, demos, load, train
from glimpsegym.runners.scoring.metrics import score
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.store.replay import load_replay


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def kept(run):
    return load_replay(RunFolder(run), RunFolder(run).config().spec)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    return demo(tmp_path_factory.mktemp("demo")).path


@pytest.fixture(scope="module")
def scenes(scratch_data):
    return FrozenScenes(make_task("captcha", scenes=400), "test")


def test_it_names_a_report_and_writes_nothing_else(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    before = contents(demos.SHIPPED)
    code, table, notices = cli("demo")
    assert code == 0 and os.path.join("runs", "demo", "report.html") in notices
    results = json.loads((tmp_path / "runs/demo/results.json").read_text())
    assert [result["agent"] for result in results] == ["soft", "ram", "cram", "scout"]
    assert all(result["agent"] in table for result in results) and table.count("test scenes") == 1
    assert contents(demos.SHIPPED) == before and [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_the_shipped_runs_are_small_and_name_no_machines_folder():
    files = [file for run in demos.shipped_runs() for file in run.iterdir()]
    assert sum(file.stat().st_size for file in files) <= 10_000_000
    texts = [file.read_text(encoding="utf-8") for file in files if file.suffix == ".json"]
    assert texts and not any(re.search(r'"(/|[A-Z]:\\)\w', text) for text in texts)


@pytest.mark.parametrize("agent", demos.AGENTS)
def test_each_shipped_run_still_reads_85_percent_of_whole_labels(agent, scenes):
    run = load(demos.SHIPPED / agent, "cpu")
    now, recorded = score(run.agent, scenes).metrics()["sequence_accuracy"], run.metrics["sequence_accuracy"]
    assert min(now, recorded) >= 0.85 and now == pytest.approx(recorded, abs=0.05)


@pytest.mark.parametrize("agent", demos.AGENTS)
def test_each_shipped_replay_is_what_todays_code_gives(agent, scenes):
    replay, run = kept(demos.SHIPPED / agent), load(demos.SHIPPED / agent, "cpu")
    assert torch.equal(replay.scenes.images[0], scenes.take(slice(1)).images[0])
    assert torch.equal(run.agent.trace(replay.scenes).symbols, replay.trace.symbols)


@pytest.mark.slow
@pytest.mark.parametrize("agent", demos.AGENTS)
def test_the_copies_are_ordinary_runs(agent, copies, cli, tmp_path):
    run, replay = copies / agent, kept(copies / agent)
    to_picture(replay.scenes.images[0]).save(tmp_path / "one.png")
    assert json.loads(cli("predict", run, "one.png", "--json")[1])[0]["label"] == replay.answer(0)
    assert cli("show", run, "--out", "shown.png")[0] == 0 and (tmp_path / "shown.png").exists()
    assert cli("export", run, "--out", "model.onnx")[0] == 0 and (tmp_path / "model.onnx").exists()
    few = "--steps", 1, "--set", "task.scenes=16", "--out", "child"
    code, _, notices = cli("train", agent, "captcha", "--from", run, *few)
    assert code == 0 and "Starting from" in notices and "start anew" not in notices


@pytest.mark.slow
def test_a_second_demo_mends_its_folder_and_keeps_the_users_files(copies, tmp_path):
    folder = shutil.copytree(copies, tmp_path / "again")
    (folder / "ram/metrics.json").unlink()
    (folder / "soft/model.onnx").write_text("mine")
    assert len(demo(folder).results) == 4 and (folder / "soft/model.onnx").read_text() == "mine"


@pytest.mark.parametrize(("name", "cause"), [("notes.txt", "not empty"), ("ram/run.json", "another run")])
def test_it_refuses_a_folder_of_the_users(name, cause, cli, tmp_path):
    (file := tmp_path / "mine" / name).parent.mkdir(parents=True)
    file.write_text("{}")
    before = contents(tmp_path)
    code, _, message = cli("demo", "--out", "mine")
    assert code == 1 and cause in message and "--out" in message and contents(tmp_path) == before


@pytest.mark.slow
def test_the_wheel_holds_the_runs_and_the_page(root, tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "tests")
    shutil.copytree(root, tmp_path / "copy", ignore=ignored)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path / "copy", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    wanted = [
        f"demos/captcha/{run.name}/{file.name}" for run in demos.shipped_runs() for file in run.iterdir()
    ]
    wanted += [f"app/{file.name}" for file in (root / "runners/app").glob("*.*")]
    assert {f"glimpsegym/runners/{name}" for name in wanted} <= names


@pytest.mark.slow
def test_the_script_slims_a_study_into_runs_that_demo_takes(root, tmp_path, monkeypatch):
    script = runpy.run_path(root / "benchmarks/demo_runs.py")
    monkeypatch.setattr(demos, "SHIPPED", tmp_path / "shipped")
    monkeypatch.setattr(demos, "AGENTS", ("soft", "ram"))
    train("soft", "captcha", steps=1, out=tmp_path / "study/a", settings={"task.scenes": 16})
    with pytest.raises(typer.BadParameter, match="0 runs of ram"):
        script["main"](tmp_path / "study")
    train("ram", "captcha", steps=1, out=tmp_path / "study/b", settings={"task.scenes": 16})
    script["main"](tmp_path / "study")
    size = sum(map(len, contents(demos.SHIPPED).values()))
    monkeypatch.setattr(demos, "MOST_BYTES", size - 1)
    script["main"](tmp_path / "study")
    assert [kept(run).size for run in demos.shipped_runs()] == [15, 15]
    assert [result["agent"] for result in demo(tmp_path / "out").results] == ["soft", "ram"]
