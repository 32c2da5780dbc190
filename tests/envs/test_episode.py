import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from glimpsegym.attention import Sensor
from glimpsegym.envs import TaskSpec
from glimpsegym.envs.episode import Episode

WORDS = TaskSpec(30, 10, 1, tuple("abc"), (8, 8), max_length=3, pitch=8)
DIGITS = TaskSpec(30, 10, 1, tuple("abc"), (8, 8))
END, WAIT = 3, 4
IMAGE = (torch.arange(300) % 251).byte().view(1, 1, 10, 30)


def play(spec, label, answers, budget=6, cost=0.0):
    episode = Episode(IMAGE, spec, Sensor(4), budget, torch.tensor([label]), cost)
    rewards, seen = [], []
    for answer in answers:
        rewards.append(
            float(episode.step(torch.full((1, 2), 0.3), torch.full((1, 2), 0.5), torch.tensor([answer])))
        )
        seen.append((episode.observation.glimpse.tolist(), bool(episode.terminated), bool(episode.truncated)))
        if episode.done:
            break
    return rewards, seen


@pytest.mark.parametrize(
    ("answers", "rewards"),
    [
        ([0, WAIT, 1, END], [1, 0, 1, 1]),
        ([2, 1, END], [0, 1, 1]),
        ([0, END], [1, 0]),
        ([0, 1, 2, END], [1, 1, 0, 0]),  # padding is not an END to be rewarded
    ],
)
def test_each_right_symbol_in_its_place_earns_one(answers, rewards):
    earned, seen = play(WORDS, [0, 1, END, END], answers)
    assert earned == rewards
    assert [terminated for _, terminated, _ in seen] == [False] * (len(answers) - 1) + [True]


def test_one_answer_ends_a_one_symbol_task_and_glimpses_may_cost():
    assert play(DIGITS, [2], [WAIT, WAIT, 2, 2], cost=0.25)[0] == [-0.25, -0.25, 1]


def test_the_budget_truncates_but_the_last_answer_counts():
    assert [step[1:] for step in play(DIGITS, [2], [WAIT] * 9, budget=2)[1]] == [
        (False, False),
        (False, True),
    ]
    rewards, seen = play(DIGITS, [2], [WAIT, 2], budget=2)
    assert (rewards, seen[-1][1:]) == ([0, 1], (True, False))


@given(st.lists(st.integers(0, WAIT), min_size=1, max_size=8))
def test_nothing_observed_and_no_ending_depends_on_the_label(answers):
    assert play(WORDS, [0, END, END, END], answers)[1] == play(WORDS, [2, 1, 0, END], answers)[1]
