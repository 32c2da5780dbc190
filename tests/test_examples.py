import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from glimpsegym.agents import check_agent
from glimpsegym.agents.registry import AGENTS
from glimpsegym.envs.registry import TASKS
from glimpsegym.runners import load_plugin, report, train


@pytest.fixture(autouse=True)
def registries_as_they_were():
    before = [(registry, dict(registry)) for registry in (AGENTS, TASKS)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


def test_a_new_policy_takes_under_sixty_lines(root):
    assert len((root / "examples/my_policy.py").read_text(encoding="utf-8").splitlines()) < 60


@pytest.mark.parametrize(
    ("file", "name", "steps"), [("my_policy.py", "mine", 200), ("differentiable.py", "smooth", 600)]
)
def test_an_example_agent_passes_the_checks_and_learns(root, marks, tmp_path, file, name, steps):
    load_plugin(root / "examples" / file)
    check_agent(AGENTS.find(name))
    metrics = train(name, marks, steps=steps, out=tmp_path).metrics
    assert metrics["sequence_accuracy"] > 0.8 and metrics["on_target"] > 0.4  # chance: 0.25 and 0.1


@pytest.mark.slow
def test_plug_ins_reach_the_workers_and_a_missing_one_is_named(root, shell, cli, tmp_path):
    for file in ("my_policy.py", "my_task.py"):
        shutil.copy(root / "examples" / file, tmp_path)
    words = [
        "compare",
        "shapes",
        "--agents",
        "ram,mine",
        "--steps",
        "3",
        "--set",
        "train.test_scenes=8",
        "--out",
        "study",
    ]
    done = shell("--plugin", "my_policy.py", "--plugin", "my_task.py", *words)
    assert done.returncode == 0, done.stderr
    runs = {
        r["agent"]: f"study/{r['run']}" for r in json.loads((tmp_path / "study/results.json").read_text())
    }
    assert "--plugin my_policy.py" in cli("evaluate", runs["mine"])[2]
    assert "--plugin my_task.py" in cli("evaluate", runs["ram"])[2]
    assert "mine" in cli("report", "study")[1]  # reports read traces, and need no plug-in


def test_the_code_of_the_extending_page_runs(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(root / "examples", "examples")
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (root / "docs/extending.md").read_text(encoding="utf-8"), re.S
    ):
        exec(block, names)
    assert {result["agent"] for result in report("runs/first-try").results} == {"mine", "brightest"}


@pytest.mark.slow
def test_ppo_reads_mnist(root, real_data, tmp_path):
    pytest.importorskip("stable_baselines3", reason="needs the sb3 extra")
    real_data("mnist")
    accuracy = runpy.run_path(root / "examples/ppo_mnist.py")["main"](tmp_path)
    assert report(tmp_path).results[0]["sequence_accuracy"] == accuracy >= 0.6


@pytest.mark.slow
def test_the_notebook_runs(root, tmp_path):
    nbclient = pytest.importorskip("nbclient", reason="needs nbclient")
    notebook = pytest.importorskip("nbformat").read(root / "examples/tour.ipynb", 4)
    for cell in notebook.cells:  # other tests show that the agents learn
        cell.source = cell.source.replace("steps=300", "steps=20")
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        kind
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        for kind in output.get("data", {})
    ]
    assert len(notebook.cells) < 10 and {"image/png", "text/html"} <= set(shown)


@pytest.mark.slow
def test_an_install_runs_compare_outside_the_checkout(root, tmp_path):
    def run(*words):
        done = subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    shutil.copytree(
        root, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./copy")
    run(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    sources = {"wheel": next(tmp_path.glob("glimpsegym*.whl")), "git": f"git+{root.as_uri()}"}
    for name, source in sources.items():  # in turn, so that the dependencies are installed once
        run(python, "-m", "pip", "install", "--no-compile", "-c", root / "constraints.txt", source)
        run(
            python.with_name("glimpsegym"), "compare", "--steps", "2", "--set", "task.scenes=8", "--out", name
        )
        assert len(json.loads((tmp_path / name / "results.json").read_text())) == 3
        run(python, "-m", "pip", "uninstall", "--yes", "glimpsegym")
    shutil.rmtree(tmp_path / "venv")
