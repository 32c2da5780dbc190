import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime

import pooch
import pytest
import torch
from hypothesis import settings

from glimpsegym.agents.checks import random_scenes
from glimpsegym.envs import Scenes, Task, TaskSpec, make_task
from glimpsegym.envs.storage import data_folder
from glimpsegym.envs.tasks import gtsrb, svhn
from glimpsegym.runners.scoring import cost

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

REAL_DATA = data_folder()
NEEDS = {
    "mnist": "mnist/t10k-images-idx3-ubyte.gz",
    "gtsrb": "gtsrb",
    "road-signs": "gtsdb",
    "svhn": "svhn",
    "originals": "originals",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(autouse=True, scope="session")
def scratch_data(tmp_path_factory):
    """Tests fill a cache of their own, and download nothing."""
    os.environ["GLIMPSEGYM_DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True, scope="session")
def no_downloads():
    """But from a server that the test itself runs."""
    fetch = pooch.HTTPDownloader.__call__

    def local(self, url, *rest, **keywords):
        if urlsplit(url).hostname != "127.0.0.1":
            pytest.fail(f"a test tried to download {url}")
        return fetch(self, url, *rest, **keywords)

    pooch.HTTPDownloader.__call__ = local


@pytest.fixture(autouse=True, scope="session")
def real_onnx_ms():
    """An export takes seconds, so runs get no `onnx_ms` unless a test asks for `exporting`."""
    real, cost.onnx_ms = cost.onnx_ms, lambda *_: None
    return real


@pytest.fixture
def exporting(real_onnx_ms, monkeypatch):
    monkeypatch.setattr(cost, "onnx_ms", real_onnx_ms)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def real_data(monkeypatch):
    """Call it with a task's name: the test then uses the real data sets, or skips."""

    def use(name):
        for word, path in NEEDS.items():
            if word in name:
                if not (REAL_DATA / path).exists():
                    pytest.skip(f"needs the {word} files under GLIMPSEGYM_DATA")
                monkeypatch.setenv("GLIMPSEGYM_DATA", str(REAL_DATA))
        return REAL_DATA

    return use


@cache
def few_signs(root, split, list_all=gtsrb.list_signs):
    return list_all(root, split)[::100]


@pytest.fixture
def small_task(real_data, tmp_path_factory, monkeypatch):
    """A built-in task by name, with few scenes to generate or photographs to decode."""

    def make(name):
        real_data(name)
        if source := {"svhn": svhn, "cluttered-gtsrb": gtsrb}.get(name):  # in a cache apart from the real one
            monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path_factory.mktemp("few")))
            monkeypatch.setattr(source, "data_folder", lambda: REAL_DATA)
            monkeypatch.setattr(svhn, "count_entries", lambda folder: 40)
            monkeypatch.setattr(gtsrb, "list_signs", few_signs)
        few = "captcha" in name or name in ("road-signs", "megapixel-mnist")
        return make_task(name, **({"scenes": 24} if few else {}))

    return make


class Noise(Task):
    name = "noise"

    def __init__(self, spec):
        super().__init__(self.Settings())
        self.spec, self.opened = spec, []
        self.items = random_scenes(spec, 16)

    def load(self, split):
        self.opened.append(split)
        return self.items


class Marks(Task):
    """One of four 9×9 marks, anywhere on 40×32: found only by looking."""

    name = "marks"
    spec = TaskSpec(40, 32, 1, tuple("-|+o"), (9, 9), boxes=True)

    def load(self, split):
        marks = torch.zeros(4, 1, 9, 9, dtype=torch.uint8)
        marks[[0, 2], :, 3:6] = 255
        marks[[1, 2], :, :, 3:6] = 255
        marks[3] = 255
        marks[3, :, 2:7, 2:7] = 0
        return Scenes(marks.repeat(50, 1, 1, 1), torch.arange(200)[:, None] % 4)

    def compose(self, items, rows, draws, training):
        marks, labels, _ = items.take(rows)
        corner = torch.cat([draws.integers(32), draws.integers(24)], 1)
        across, down = (
            torch.arange(n, device=rows.device)[:, None]
            == corner[:, axis, None, None] + torch.arange(9, device=rows.device)
            for axis, n in enumerate((40, 32))
        )
        images = (down[:, None].float() @ marks.float() @ across[:, None].float().mT).byte()
        return Scenes(images, labels, torch.cat([corner, torch.full_like(corner, 9)], 1)[:, None].float())


@pytest.fixture
def noise_task():
    return Noise


@pytest.fixture(scope="session")
def marks():
    return Marks(Marks.Settings())


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def command():
    """The start of a `glimpsegym` command line, whose runs get no `onnx_ms`."""
    untimed = "from glimpsegym.runners.scoring import cost; cost.onnx_ms = lambda *_: None"
    return [sys.executable, "-c", f"{untimed}; from glimpsegym.runners.cli import main; main()"]


@pytest.fixture
def shell(command, tmp_path):
    """Runs `glimpsegym` in a real process."""

    def run(*words, **keywords):
        return subprocess.run(
            [*command, *map(str, words)], capture_output=True, text=True, cwd=tmp_path, **keywords
        )

    return run


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs `glimpsegym` in this process: returns the exit code, stdout and stderr."""
    from glimpsegym.runners.cli import main

    def run(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["glimpsegym", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def captcha_run(tmp_path_factory, scratch_data):
    """`soft`, trained just enough to read some characters."""
    from glimpsegym.runners import train

    out = tmp_path_factory.mktemp("trained") / "run"
    return train(
        "soft",
        "captcha",
        steps=120,
        out=out,
        device="cpu",
        settings={"task.scenes": 40, "train.validations": 2},
    )
