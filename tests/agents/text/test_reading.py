"""That the agents learn to read text from labels alone."""

import importlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

from glimpsegym.envs import make_task
from glimpsegym.runners import train


@pytest.mark.parametrize(
    ("agent", "steps"), [("ctc", 120), ("scout", 350), pytest.param("soft", 250, marks=pytest.mark.slow)]
)
def test_it_reads_varied_words_from_labels_alone_and_longer_ones_too(agent, steps, words, tmp_path):
    settings = {"train.validations": 1, "train.batch_size": 12}
    run = train(agent, words[False], steps=steps, out=tmp_path, settings=settings)
    assert run.metrics["sequence_accuracy"] > 0.8 and run.agent.supervision == "labels"
    random, font, edits = np.random.default_rng(0), ImageFont.load_default(16), 0
    for _ in range(20):  # of twelve symbols and a wide gap, where training had seven at most
        image = Image.fromarray(random.integers(220, 256, (22, 200), np.uint8))
        for number, glyph in enumerate(text := "".join(random.choice(run.agent.spec.alphabet, 12))):
            ImageDraw.Draw(image).text((8 + 14 * number + 30 * (number > 5), 11), glyph, 0, font, anchor="mm")
        edits += Levenshtein.distance(run.predict(image)[0].label, text)
    assert agent == "soft" or edits < 0.05 * 20 * 12


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ram", "cram"])
def test_a_survey_teaches_the_papers_agents_varied_words(agent, words, tmp_path):
    settings = {"train.validations": 1, "agent.rule": "survey"}
    assert train(agent, words[False], steps=450, out=tmp_path, settings=settings).metrics["cer"] < 0.15


@pytest.mark.slow
def test_the_walk_reads_nothing_in_a_noisy_margin_wider_than_any_it_trained_on(tmp_path):
    run = train("scout", "captcha", steps=400, out=tmp_path, settings={"task.scenes": 1000})
    narrow = run.metrics["cer"]
    wide = run.evaluate(settings={"task.max_length": 12, "task.min_length": 6, "task.scenes": 200})["cer"]
    assert wide < narrow + 0.05


@pytest.mark.parametrize(
    ("agent", "steps"),
    [
        ("ctc", 100),
        pytest.param("cnn", 200, marks=pytest.mark.slow),
        pytest.param("ram", 250, marks=pytest.mark.slow),
    ],
)
def test_it_reads_text_between_wide_margins(agent, steps, margins, tmp_path):
    run = train(agent, margins, steps=steps, out=tmp_path, settings={"train.validations": 1})
    assert run.metrics["sequence_accuracy"] > 0.7  # chance is under 0.01


def test_soft_reads_it_too_and_says_where_it_read_each_symbol(margins, tmp_path):
    run = train(
        "soft", margins, steps=100, out=tmp_path, settings={"train.validations": 1, "train.batch_size": 12}
    )
    assert run.metrics["sequence_accuracy"] > 0.7
    (prediction,) = run.predict(margins.load("test").take(torch.arange(1)).images)
    middles = [(x + w / 2, y + h / 2) for x, y, w, h in prediction.boxes[:3]]
    np.testing.assert_allclose(middles, [(40, 12), (53, 12), (66, 12)], atol=5)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["soft", "cnn", "ctc", "ram", "cram", "scout"])
def test_it_reads_two_rows(agent, tmp_path, drawn):
    task, steps = drawn("two rows"), 600 if agent == "scout" else 400  # its teacher takes a share
    assert task.spec.rows == 2
    assert train(agent, task, steps=steps, out=tmp_path).metrics["sequence_accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent", "steps", "least"),
    [
        ("light", "soft", 400, 0.9),
        ("light", "ram", 500, 0.6),
        ("anywhere", "soft", 400, 0.9),
        ("anywhere", "ram", 500, 0.6),
    ],
)
def test_the_defaults_read_generated_lines(name, agent, steps, least, root, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    task = make_task(importlib.import_module("lines").write_lines(tmp_path / name, name))
    assert train(agent, task, steps=steps, out=tmp_path / agent).metrics["sequence_accuracy"] >= least
