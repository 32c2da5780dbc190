"""A run's identity covers the user's code, and that code reaches workers whole."""

import json
import pickle
import subprocess
import sys

import pytest

from glimpsegym.envs import UsageError
from glimpsegym.runners import load, load_plugin, resume, train
from glimpsegym.runners.identity import Reach
from glimpsegym.runners.plugins import REGISTRIES, UserCode, pack
from glimpsegym.runners.store.folder import RunFolder
from glimpsegym.runners.studies.planning import plan
from glimpsegym.runners.training import loop

QUICK = {"train.test_scenes": 8, "train.batch_size": 4}
FILES = {
    "gains.py": "GAIN = 1.0\nUNUSED = 5\n\ndef gain():\n    return GAIN\n",
    "offsets.py": "def offset():\n    return 0.0\n",
    "late.py": "FLOOR = 0.0\n",
    "plug.py": '''
import functools
import torch
import gains
from offsets import offset
from glimpsegym.agents import register_agent
from glimpsegym.agents.cnn import Cnn

WEIGHTS = torch.tensor([1.0, 1.0])
KINDS = {"a", "b", "c"}
SEEN = {}
SEEDS = 1

@functools.lru_cache
def power(n):
    return 1

class Base(Cnn):
    scale = 1

    @functools.cached_property
    def width(self):
        return torch.tensor(self.spec.classes)

@register_agent("plug")
class Plug(Base):
    """a doc"""

    @torch.enable_grad()
    def loss(self, scenes, extra=0):
        import late
        SEEN[len(SEEN)] = len(KINDS) + self.width
        figures = super().loss(scenes)  # a comment
        gain = gains.gain() * WEIGHTS[0] * self.scale * power(2)
        return figures | {"loss": gain * figures["loss"] + offset() + late.FLOOR + extra}
''',
}


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Loads the plug-in as a new process would, after an edit of its files."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    home = tmp_path / "code"
    home.mkdir()

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)
        REGISTRIES["agent"].pop("plug", None)

    def loaded(old="", new=""):
        assert any(old in text for text in FILES.values())
        forget()
        for name, text in FILES.items():
            (home / name).write_text(text.replace(old, new))
        load_plugin(home / "plug.py")
        return REGISTRIES["agent"].find("plug")

    yield loaded
    forget()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ extra}", "- extra}"),
        ("extra=0", "extra=1"),
        ("scale = 1", "scale = 2"),
        ("[1.0, 1.0]", "[1.0, 2.0]"),
        ('"c"}', '"d"}'),
        ("    return 1\n", "    return 2\n"),
        ("self.spec.classes", "self.spec.end"),
        ("GAIN = 1.0", "GAIN = 2.0"),
        ("return 0.0", "return 1.0"),
        ("FLOOR = 0.0", "FLOOR = 1.0"),
    ],
)
def test_any_code_that_the_class_reaches_changes_its_hash(plug, old, new):
    assert Reach(plug()).digest != Reach(plug(old, new)).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n"),
        ("a doc", "the doc"),
        ("SEEDS = 1", "SEEDS = 3\ndef other(): pass"),
        ("UNUSED = 5", "UNUSED = 6"),
    ],
)
def test_comments_and_unrelated_code_do_not(plug, old, new):
    assert Reach(plug()).digest == Reach(plug(old, new)).digest


def test_a_notebooks_class_follows_the_globals_that_it_reads():
    cell = {"__name__": "__main__"}
    exec("SIZES = {'wide': 1}\nclass Net:\n    def size(self): return SIZES['wide']", cell)
    before = Reach(cell["Net"]).digest
    cell["SIZES"]["wide"] = 2
    assert Reach(cell["Net"]).digest != before


def places(task, out):
    arguments = {"seeds": 1, "steps": 2, "minutes": None, "preset": "small", "settings": QUICK}
    return [job.path for job in plan(task, "plug,cnn", out=out, **arguments)[1]]


def test_changed_code_is_planned_as_a_new_run_and_its_rivals_are_not(plug, marks, tmp_path):
    plug()
    before = places(marks, tmp_path / "study")
    plug()
    assert places(marks, tmp_path / "study") == before
    plug("GAIN = 1.0", "GAIN = 2.0")
    after = places(marks, tmp_path / "study")
    assert after[0] != before[0] and after[1] == before[1]


def test_predict_and_evaluate_say_when_the_code_is_not_the_runs(plug, marks, tmp_path, capsys):
    run = train(plug(), marks, steps=2, out=tmp_path / "run", settings=QUICK)
    image = marks.load("test").images[0]
    run.predict(image)
    assert "code" not in capsys.readouterr().err.replace(str(tmp_path), "")  # though its cache has filled
    plug("GAIN = 1.0", "GAIN = 2.0")
    for use in (lambda run: run.predict(image), lambda run: run.evaluate(marks)):
        use(load(run.path))
        assert "code of agent 'plug' has changed" in capsys.readouterr().err
    del REGISTRIES["agent"]["plug"]
    with pytest.raises(UsageError, match=r"--plugin \S*plug\.py`\.\nThat runs the file"):
        load(run.path)


def test_a_run_resumed_with_other_code_is_taken_for_neither(plug, marks, tmp_path, capsys, monkeypatch):
    plug()
    place = places(marks, tmp_path / "study")[0]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.Trainer, "keep_best", lambda *_: 1 / 0)
        train("plug", marks, steps=2, out=place, settings=QUICK)
    plug("GAIN = 1.0", "GAIN = 2.0")
    resume(place, task=marks)
    assert "has changed" in capsys.readouterr().err and RunFolder(place).finished
    assert places(marks, tmp_path / "study")[0] != place
    plug()
    assert places(marks, tmp_path / "study")[0] != place


def test_what_cannot_be_sent_is_named(plug):
    cls = plug("scale = 1", "import threading; scale = threading.Lock()")
    with pytest.raises(UsageError, match=r"cannot be sent to a worker.*lock"):
        pack(cls)


def test_a_plug_in_arrives_whole_where_its_files_are_not(plug, tmp_path):
    cls = plug("GAIN = 1.0", "GAIN = 7.0")
    parcel, digest = pack(UserCode.of({("agent", "plug"): cls})), Reach(cls).digest
    assert pickle.loads(parcel)
    for file in (tmp_path / "code").glob("*.py"):
        file.unlink()
    worker = """
import pickle, sys, torch
from glimpsegym.agents.checks import SPECS, random_scenes
from glimpsegym.agents.registry import AGENTS
pickle.load(sys.stdin.buffer).install()
scenes = random_scenes(SPECS[0], 2)
for cls in map(AGENTS.find, ("plug", "cnn")):
    torch.manual_seed(0)
    print(cls.build(SPECS[0], cls.configure(SPECS[0], "small", {})[0]).loss(scenes)["loss"].item())
"""
    done = subprocess.run([sys.executable, "-c", worker], input=parcel, capture_output=True, cwd=tmp_path)
    assert not done.returncode, done.stderr.decode()
    mine, plain = map(float, done.stdout.split())
    assert mine == pytest.approx(7 * plain) and Reach(cls).digest == digest


@pytest.mark.slow
def test_a_repeated_compare_trains_only_what_was_edited(plug, shell, tmp_path):
    words = ["--plugin", "code/plug.py", "compare", "--agents", "plug", "--steps", "2", "--out", "study"]
    for edit, runs in [(("", ""), 1), (("# a comment", ""), 1), (("FLOOR = 0.0", "FLOOR = 10.0"), 2)]:
        plug(*edit)
        done = shell(*words, "--set", "task.scenes=8")
        assert not done.returncode, done.stderr
        assert len(json.loads((tmp_path / "study/results.json").read_text())) == runs
