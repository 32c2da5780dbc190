import base64
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import Scenes, TaskSpec
from glimpsegym.envs.usage.errors import UsageError
from glimpsegym.runners.app.game import Game

TEXT = TaskSpec(120, 40, 1, ("A", "B", "CH"), (20, 20), max_length=3)
CLASSES = TaskSpec(60, 40, 1, ("cat", "dog"), (20, 20))


def game_of(spec, label):
    """Black, but for a white square about (30, 30)."""
    image = torch.zeros(1, 1, spec.height, spec.width, dtype=torch.uint8)
    image[..., 20:40, 20:40] = 255
    return Game(spec, Scenes(image, torch.tensor([label])))


def test_a_glimpse_is_drawn_where_it_was_read():
    game = game_of(TEXT, [0, 2, 1, 3])
    game.look(-0.5, 0.5, zoom=0.5)
    opening, finest = (scales[0] for scales in game.view()["glimpses"])
    left, top, width, height = finest["box"]
    assert (left + width / 2, top + height / 2, 2 * width) == pytest.approx((30, 30, opening["box"][2]))
    assert np.all(np.array(Image.open(io.BytesIO(base64.b64decode(finest["image"].split(",")[1])))) == 255)


def test_the_view_does_not_depend_on_the_label():
    views = [json.dumps(game_of(TEXT, label).view()) for label in ([0, 2, 1, 3], [1, 3, 3, 3])]
    assert views[0] == views[1]


@pytest.mark.parametrize(
    ("spec", "label", "answer", "reward"),
    [
        (TEXT, [0, 2, 1, 3], "achB ", 4),
        (TEXT, [0, 2, 1, 3], "AB", 1),
        (CLASSES, [1], "dog", 1),
        (CLASSES, [1], "cat", 0),
    ],
)
def test_a_whole_answer_counts_after_the_last_glimpse(spec, label, answer, reward):
    game = game_of(spec, label)
    for _ in range(game.budget - 1):
        game.look(0, 0)
    with pytest.raises(UsageError, match="no glimpses left"):
        game.look(0, 0)
    game.answer(answer)
    assert game.reward == reward and game.replay().answer(0).lower() == answer.strip().lower()
    assert game.replay().trace.used.tolist() == [game.budget]
    for again in (lambda: game.look(0, 0), lambda: game.answer(answer)):
        with pytest.raises(UsageError, match="is answered"):
            again()


@pytest.mark.parametrize(("answer", "cause"), [("", "Type"), ("AC", "'C' is in no"), ("AAAA", "more than 3")])
def test_an_impossible_answer_is_refused_and_the_game_goes_on(answer, cause):
    game = game_of(TEXT, [0, 3, 3, 3])
    with pytest.raises(UsageError, match=cause):
        game.answer(answer)
    game.answer("A")
    assert game.reward == 2
