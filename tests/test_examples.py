import io
import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import tomllib

import pytest
import torch

from glimpsegym.agents import check_agent
from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.envs.registry import TASKS
from glimpsegym.runners import load_plugin, new_agent, report, train
from glimpsegym.runners.copying import copy_source

RELEASES = ("22cd992", "ba28361")


@pytest.fixture(autouse=True)
def registries_as_they_were():
    before = [(registry, dict(registry)) for registry in (AGENTS, RULES, TASKS)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.fixture(params=["today", *RELEASES])
def checkout(request, root, tmp_path):
    """A folder with the examples and the page on extending, as they are or as they were released."""
    (folder := tmp_path / "checkout").mkdir()
    if request.param == "today":
        shutil.copytree(root / "examples", folder / "examples")
        shutil.copytree(root / "docs", folder / "docs", ignore=shutil.ignore_patterns("images"))
        return folder
    archive = subprocess.run(
        ["git", "archive", request.param, "examples", "docs/extending.md"], cwd=root, capture_output=True
    )
    if archive.returncode:
        pytest.skip("needs the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(("file", "lines"), [("my_policy.py", 60), ("my_rule.py", 50), ("my_stop.py", 50)])
def test_an_example_is_short(root, file, lines):
    assert len((root / "examples" / file).read_text(encoding="utf-8").splitlines()) < lines


def test_the_example_stop_passes_the_checks_and_learns_to_stop(root, marks, tmp_path):
    load_plugin(root / "examples/my_stop.py")
    check_agent(AGENTS.find("hasty"))
    metrics = train("hasty", marks, steps=150, out=tmp_path).metrics
    assert metrics["sequence_accuracy"] > 0.85 and metrics["glimpses"] < 3


@pytest.mark.parametrize("name", [name for name in RULES if RULES.built_in(name)])
def test_a_copy_of_a_built_in_rule_trains_to_its_weights(name, tmp_path):
    load_plugin(new_agent("twin", name, tmp_path))
    weights = [trained_weights(AGENTS.find("cram"), SPECS[1], rule=rule) for rule in (name, "twin")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def trained_weights(cls, spec, **settings):
    torch.manual_seed(0)
    agent = cls.build(spec, cls.configure(spec, "small", settings)[0])
    optimiser = torch.optim.Adam(agent.parameters())
    for _ in range(2):
        agent.update(agent.receive(random_scenes(spec, 3)), optimiser)
    return agent.state_dict()


def test_the_example_rule_trains_the_example_policy(checkout, marks, tmp_path):
    if not (checkout / "examples/my_rule.py").exists():
        pytest.skip("this release had no rules")
    for file in ("my_policy.py", "my_rule.py"):
        load_plugin(checkout / "examples" / file)
    tmp_path = tmp_path / "run"
    run = train("mine", marks, steps=150, out=tmp_path, settings={"agent.rule": "self-critical"})
    assert run.metrics["sequence_accuracy"] > 0.8 and run.metrics["on_target"] > 0.4
    assert json.loads((tmp_path / "metrics.json").read_text())["rule"] == "self-critical"


@pytest.mark.parametrize("name", [name for name in AGENTS if AGENTS.built_in(name)])
def test_a_copy_of_a_built_in_agent_trains_to_its_weights(name, tmp_path):
    (file := tmp_path / "twin.py").write_text(source := copy_source("twin", name), encoding="utf-8")
    load_plugin(file)
    public = {"agents", "agents.parts", "attention", "envs"}
    assert set(re.findall(r"^from (?:glimpsegym\.|(?=\.))(\S+)", source, re.M)) <= public
    for spec in (spec for spec in SPECS if spec.recipe in AGENTS.find(name).recipes):
        weights = [trained_weights(AGENTS.find(one), spec) for one in (name, "twin")]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert AGENTS.find("twin").__module__ != AGENTS.find(name).__module__


@pytest.mark.parametrize(
    ("file", "name", "steps"), [("my_policy.py", "mine", 200), ("differentiable.py", "smooth", 600)]
)
def test_an_example_agent_passes_the_checks_and_learns(checkout, marks, tmp_path, file, name, steps):
    load_plugin(checkout / "examples" / file)
    check_agent(AGENTS.find(name))
    metrics = train(name, marks, steps=steps, out=tmp_path / "run").metrics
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


def test_the_code_of_the_extending_page_runs(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (checkout / "docs/extending.md").read_text(encoding="utf-8"), re.S
    ):
        exec(block, names)
    assert {result["agent"] for result in report("runs/first-try").results} == {"mine", "brightest"}


def follow_the_tutorial(root, folder):
    """Copies `ram` and edits it as the page says. Returns the page's later commands."""
    page = (root / "docs/tutorial.md").read_text(encoding="utf-8")
    stop, lines = re.findall(r"```python\n(.*?)```", page, re.S)
    file, mark = new_agent("mine", "ram", folder), '@register_agent("mine")'
    source = file.read_text(encoding="utf-8").replace(mark, f"{stop}\n\n{mark}")
    file.write_text(source.replace("\n    def open(", f"{lines}\n    def open("), encoding="utf-8")
    return re.findall(r"^glimpsegym (?!new)(.*)", page, re.M)


@pytest.mark.slow
def test_the_tutorials_agent_learns_to_stop(root, marks, tmp_path):
    follow_the_tutorial(root, tmp_path)
    load_plugin(tmp_path / "mine.py")
    settings = {"agent.glimpses": 4, "agent.price": 0.05}
    run = train("mine", marks, steps=150, out=tmp_path / "run", settings=settings)
    assert type(run.agent.stop_policy).__name__ == "MarginStop"
    assert run.metrics["sequence_accuracy"] > 0.85 and run.metrics["glimpses"] < 3


@pytest.mark.slow
def test_the_tutorials_commands_end_in_a_figure(root, real_data, shell, tmp_path):
    real_data("mnist")
    for command in follow_the_tutorial(root, tmp_path):
        quick = re.sub(r"--steps \d+", "--steps 2 --set train.test_scenes=8", command)
        done = shell(*quick.replace("--seeds 3", "--seeds 1").replace("0.01/0.05/0.2", "0.2").split())
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "runs/stop/figures/flops.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "looks.png").exists() and "mine" in (tmp_path / "runs/stop/results.tex").read_text()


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
def test_an_install_runs_compare_and_demo_outside_the_checkout(root, tmp_path):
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
        words = ["compare", "--agents", "cnn,ctc", "--steps", "2", "--set", "task.scenes=8", "--out", name]
        run(python.with_name("glimpsegym"), *words)
        assert len(json.loads((tmp_path / name / "results.json").read_text())) == 2
        run(python.with_name("glimpsegym"), "demo", "--out", f"{name}-demo")
        assert len(json.loads((tmp_path / f"{name}-demo/results.json").read_text())) == 4
        run(python, "-m", "pip", "uninstall", "--yes", "glimpsegym")
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.slow
def test_the_oldest_libraries_that_we_allow_train_and_export(root, tmp_path):
    def run(*words):
        done = subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    if sys.version_info >= (3, 13):
        pytest.skip("the oldest libraries have no wheels for this Python")
    needs = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    shutil.copytree(
        root, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    run(sys.executable, "-m", "venv", "venv")
    command = tmp_path / "venv/bin/glimpsegym"
    floors = [need.replace(">=", "==") for need in needs]
    run(command.with_name("python"), "-m", "pip", "install", "--no-compile", "./copy", *floors)
    run(command, "train", "ram", "captcha", "--steps", "2", "--set", "task.scenes=8", "--out", "runs/ram")
    run(command, "export", "runs/ram")
    run(command, "report", "runs")
    assert (tmp_path / "runs/ram/model.onnx").exists() and (tmp_path / "runs/report.html").exists()
    shutil.rmtree(tmp_path / "venv")
