import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import pytest
from filelock import FileLock

from glimpsegym.agents.cnn import Cnn
from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.registry import TASKS
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import compare, dry_run
from glimpsegym.runners.scoring import cost
from glimpsegym.runners.store.config import with_settings
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.studies import comparing, forecast
from glimpsegym.runners.studies.planning import plan, variants
from glimpsegym.runners.studies.pool import Worker

TINY = {"task.scenes": 16, "train.batch_size": 4}
FEW = {"train.batch_size": 2, "train.test_scenes": 2}
FLAGS = ["--set", "task.scenes=16", "--set", "train.batch_size=4", "--device", "cpu"]


def planned(agents, tasks="captcha", steps=2, **settings):
    return plan(
        tasks,
        agents,
        seeds=1,
        steps=steps,
        minutes=None,
        out="nowhere",
        preset="small",
        settings=TINY | settings,
    )[1]


def accuracies(folder):
    """With the weights that gave them."""
    results = json.loads((folder / "results.json").read_text())
    return {
        r["run"]: (r["character_accuracy"], (folder / r["run"] / "weights.safetensors").read_bytes())
        for r in results
    }


def test_a_sweep_is_the_product_of_its_values():
    titles = [with_settings(*variant) for variant in variants("soft,ram:glimpses=2/4:scales=1/3")]
    assert titles == ["soft", *(f"ram:glimpses={g}:scales={s}" for g in (2, 4) for s in (1, 3))]


def test_a_shared_setting_skips_agents_that_lack_it_and_yields_to_their_own():
    jobs = planned("soft,ram,cram:glimpses=2", **{"agent.glimpses": 3})
    assert [job.config.agent_settings.get("glimpses") for job in jobs] == [None, 3, 2]


def test_folders_are_named_by_content_and_suit_any_system():
    jobs = [
        *planned("ram:glimpses=1/2", ["captcha", "captcha-stock"]),
        *planned("ram", steps=3),
        *planned("ram", **{"task.scenes": 17}),
    ]
    names = [job.path.name for job in jobs]
    assert len(set(names)) == 6 and not any(set(name) & set(':/\\*?"<>|') for name in names)
    assert planned("ram")[0].path.name == names[0]  # one glimpse is the default


def test_a_dry_run_lists_the_runs_and_their_time(tmp_path, cli):
    assert (
        dry_run(
            "captcha", "soft,ram", seeds=2, minutes=2, jobs=1, settings=TINY, out=tmp_path / "study"
        ).seconds
        == 480
    )
    code, out, _ = cli("compare", "--agents", "scout", "--seeds", "2", "--steps", "5000", "--dry-run", *FLAGS)
    assert code == 0 and "scout, seed 1: " in out and "2 runs" in out and not list(tmp_path.iterdir())


def test_a_study_grows_and_skips_what_is_finished(tmp_path):
    first = compare("captcha", "scout", steps=2, settings=TINY, out=tmp_path, device="cpu")
    weights = tmp_path / first.results[0]["run"] / "weights.safetensors"
    written = weights.stat().st_mtime_ns
    study = compare("captcha", "scout", seeds=2, steps=2, settings=TINY, out=tmp_path, device="cpu")
    assert weights.stat().st_mtime_ns == written
    listed = dry_run("captcha", "scout", seeds=3, steps=2, settings=TINY, out=tmp_path).runs
    assert [seconds > 0 for _, seconds in listed] == [False, False, True]
    assert [(r["agent"], r["task"], r["seed"]) for r in study.results] == [
        ("scout", "captcha", 0),
        ("scout", "captcha", 1),
    ]
    assert all(r["latency_ms"] > 0 and "character_accuracy" in r["validation"] for r in study.results)
    assert study.results == json.loads((tmp_path / "results.json").read_text())
    assert "<table" in study._repr_html_() and "data:image/png" in study._repr_html_() and "±" in repr(study)


@pytest.fixture
def in_process(monkeypatch):
    """Spares a study its workers and its report."""

    def run(jobs, *_):
        return [job.carry_out("cpu", lambda _: None) for job in jobs]

    monkeypatch.setattr(comparing, "run_locally", run)
    monkeypatch.setattr(cost, "graph_of", lambda *_: b"")
    monkeypatch.setattr(comparing, "report", lambda folder, failures: failures)


def test_a_row_is_exported_once_when_all_training_is_over(in_process, marks, tmp_path, monkeypatch):
    finished, traced = [], []

    def onnx_ms(agent, images, folder):
        assert folder.path in traced
        finished.append(len(list(tmp_path.glob("*/metrics.json"))))
        return 0.5 if isinstance(agent, Cnn) else None

    monkeypatch.setattr(cost, "onnx_ms", onnx_ms)
    monkeypatch.setattr(cost, "graph_of", lambda *given: traced.append(given[-1].path))
    for seeds in (1, 2):
        assert not compare(marks, "cnn,crop", seeds=seeds, steps=1, settings=FEW, out=tmp_path, device="cpu")
    times = [RunFolder(run).record().test["onnx_ms"] for run in sorted(tmp_path.iterdir())]
    assert finished == [2, 2] and times == [0.5, 0.5, None, None]
    assert len(traced) == 2


def test_damaged_runs_do_not_stop_a_study(in_process, marks, tmp_path):
    again = partial(compare, marks, "cnn", steps=1, settings=FEW, out=tmp_path, device="cpu")
    again(seeds=2)
    first, second = sorted(tmp_path.iterdir())
    (first / "metrics.json").write_text("{")
    (second / "metrics.json").unlink()
    (second / "weights.safetensors").write_text("cut")
    (failure,) = again(seeds=3).values()
    assert "weights.safetensors is damaged" in failure
    assert RunFolder(max(tmp_path.iterdir())).record().test["latency_ms"] > 0


def test_the_longest_runs_of_each_seed_go_first():
    jobs = [SimpleNamespace(config=SimpleNamespace(seed=seed)) for seed in (0, 0, 0, 1, 1, 1)]
    assert forecast.in_turn(jobs, [1, 1, 2, 1, 3, 2]) == [2, 0, 1, 4, 5, 3]
    assert forecast.span(jobs[:3], [1, 1, 2], workers=2) == 2


def test_a_study_says_how_long_it_will_take(capsys):
    jobs = plan(
        "captcha", "soft,ram,cnn", seeds=1, steps=None, minutes=2, out="x", preset="small", settings=TINY
    )[1]
    comparing._forecast(jobs, Worker(), "cpu", 2)
    assert "about 4.0 min of training" in capsys.readouterr().err


@pytest.mark.parametrize("task", [name for name in TASKS if TASKS.built_in(name)])
def test_a_dry_run_of_a_built_in_task_writes_nothing(task, tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    (run,), seconds = dry_run(
        task, "scout", steps=9, out=tmp_path / "study", settings={"train.batch_size": 2}
    )
    assert run == ("scout", seconds) and seconds > 0 and not list(tmp_path.iterdir())


SCRIPT = """
from glimpsegym.agents.scout import Scout
from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import compare

class Local(Scout):
    def loss(self, scenes):
        print("a stray print")
        return super().loss(scenes)

class Broken(Scout):
    def loss(self, scenes):
        raise RuntimeError("no luck")

study = compare("captcha", [Broken, Local], steps=2, out="study", settings={"task.scenes": 16}, device="cpu")
assert list(study.failures) == ["broken"] and [r["agent"] for r in study.results] == ["local"]
print(study)
"""


@pytest.mark.slow
def test_an_unguarded_script_with_its_own_agents_survives_one_failing_on_cp1252(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert done.returncode == 0, done.stderr
    assert b"no luck" in done.stderr and b"local" in done.stdout


@pytest.mark.slow
def test_a_killed_study_frees_its_workers_and_ends_as_an_unbroken_one(command, shell, tmp_path):
    words = ["compare", "--agents", "scout,soft", "--seeds", "2", "--steps", "100", *FLAGS]
    assert shell(*words, "--out", "whole").returncode == 0
    with subprocess.Popen(
        [*command, *words, "--out", "killed"], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as driver:
        while not list(tmp_path.glob("killed/*seed1/checkpoint.safetensors")):
            assert driver.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)
        driver.kill()
    for run in (tmp_path / "killed").iterdir():
        with FileLock(run / ".lock", timeout=15):
            pass
    assert len(list(tmp_path.glob("killed/*/metrics.json"))) < 4
    assert shell(*words, "--out", "killed").returncode == 0
    assert accuracies(tmp_path / "killed") == accuracies(tmp_path / "whole")


@pytest.mark.slow
def test_ray_gives_the_local_results_though_a_worker_is_killed(root, shell, marks, tmp_path):
    pytest.importorskip("ray", reason="needs the ray extra")
    # Ray calls outside hosts as it starts, so it only ever runs where there is nothing but loopback.
    sealed = [
        "unshare",
        "--net",
        "--map-root-user",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*sealed, "true"], capture_output=True).returncode:
        pytest.skip("no loopback-only network namespace can be made here (it needs unshare and ip)")
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    quiet["RAY_AUTH_TOKEN"] = secrets.token_hex()  # for this cluster alone
    shutil.copy(root / "examples/my_policy.py", tmp_path)
    for row, (image, label, _) in enumerate(zip(*FrozenScenes(marks, "train").take(slice(200)), strict=True)):
        (tmp_path / f"own/{int(label)}").mkdir(parents=True, exist_ok=True)
        to_picture(image).save(tmp_path / f"own/{int(label)}/{row}.png")
    words = ["--plugin", "my_policy.py", "compare", "own", "--agents", "scout,mine", "--steps", "100"]
    assert shell(*words, "--out", "local").returncode == 0
    script = [sys.executable, root / "tests/runners/ray_scenario.py", *words, "--out", "remote"]
    done = subprocess.run(
        [*sealed, *script], cwd=tmp_path, env=os.environ | quiet, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0 and "killed a worker" in done.stdout, done.stderr
    assert (
        accuracies(tmp_path / "remote") == accuracies(tmp_path / "local")
        and len(accuracies(tmp_path / "local")) == 2
    )
