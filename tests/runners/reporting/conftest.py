import json
import shutil

import numpy as np
import pytest

from glimpsegym.envs import from_tensors
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import Study, report, train
from glimpsegym.runners.store.records import pack_outcomes

NAMES = ("<b>x</b>", "=1+1", "a_b&c", "</script>[red]$x$")


@pytest.fixture(scope="session")
def study(marks, tmp_path_factory, scratch_data):
    """Three short runs and their report, with names that would break a careless page."""
    folder, scenes = tmp_path_factory.mktemp("study"), FrozenScenes(marks, "train").take(slice(200))
    labels = [NAMES[label] for label in scenes.labels[:, 0]]
    task = from_tensors(scenes.images, labels, boxes=scenes.boxes, name="=<b>a_b&c[red]")
    for agent in ("soft", "ram", "cnn"):
        train(agent, task, steps=4, out=folder / f"={agent}", settings={"train.batch_size": 8})
    report(folder)
    return folder


@pytest.fixture
def clone(study, tmp_path):
    """Copies a run into `tmp_path`, once per accuracy, as if from that many seeds. Of its `scenes`, it got
    that share right, starting at scene `first`. Changes go to whichever file has their key."""

    def copy(agent, accuracies, /, scenes=1000, first=0, scores=None, **changes):
        runs = []
        for seed, accuracy in enumerate(accuracies):
            run = shutil.copytree(study / f"={agent}", tmp_path / f"{agent}-{len(list(tmp_path.iterdir()))}")
            config, record = (json.loads((run / name).read_text()) for name in ("run.json", "metrics.json"))
            record["test"] |= dict.fromkeys(("character_accuracy", "sequence_accuracy"), accuracy)
            record["test"] |= dict.fromkeys(("majority_accuracy", "majority_characters"), 0.25)
            record["test"] |= {"scenes": scenes, "onnx_ms": None, **(scores or {})}
            record["outcomes"] = pack_outcomes(np.roll(np.arange(scenes) < round(accuracy * scenes), first))
            record["train_accuracy"] = None
            for content in (config, record):
                content |= {key: value for key, value in ({"seed": seed} | changes).items() if key in content}
            (run / "run.json").write_text(json.dumps(config))
            (run / "metrics.json").write_text(json.dumps(record))
            runs.append(run)
        return runs

    return copy


@pytest.fixture
def text(tmp_path):
    """What a folder's study prints, on one line."""
    return lambda folder=tmp_path: " ".join(repr(Study(folder)).split())
