import os

import numpy as np
import pytest
from PIL import Image

from glimpsegym.envs import from_tensors
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners import train

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # before any test imports Gradio

NAMES = ("<b>x</b>", "${1+1}", "{{value}}", "</script>")
QUICK = {"train.batch_size": 4, "train.validations": 1}


@pytest.fixture(scope="session")
def class_study(marks, tmp_path_factory, scratch_data):
    """Agents of every kind, with names that would break a careless page."""
    folder, scenes = tmp_path_factory.mktemp("classes"), FrozenScenes(marks, "train").take(slice(80))
    labels = [NAMES[label] for label in scenes.labels[:, 0]]
    task = from_tensors(scenes.images, labels, boxes=scenes.boxes, name="<i>marks</i>")
    for agent in ("soft", "ram", "cnn", "crop"):
        train(agent, task, steps=1, out=folder / agent, settings=QUICK)
    return folder


@pytest.fixture(scope="session")
def text_study(tmp_path_factory, scratch_data):
    folder = tmp_path_factory.mktemp("text")
    for agent in ("soft", "ram"):
        train(agent, "captcha", steps=1, out=folder / agent, settings=QUICK | {"task.scenes": 8})
    return folder


@pytest.fixture(scope="session")
def photo_run(tmp_path_factory, scratch_data):
    """A search in large photos, and their folder."""
    folder, random = tmp_path_factory.mktemp("search"), np.random.default_rng(0)
    for number in range(24):
        coarse = Image.fromarray(random.integers(0, 160, (12, 16), np.uint8))
        photo = coarse.resize((960, 720), Image.Resampling.BILINEAR)
        if number % 2:
            photo.paste(255, (30 * number, 300, 30 * number + 16, 316))
        (kind := folder / "photos" / ("good", "spot")[number % 2]).mkdir(parents=True, exist_ok=True)
        photo.save(kind / f"{number}.png")
    run = train(
        "scout", folder / "photos", steps=1, out=folder / "run", settings=QUICK | {"task.symbol": "16x16"}
    )
    assert run.agent.task_spec.native
    return run.path, folder / "photos"
