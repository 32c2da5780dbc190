"""Trains the agents on every real set at hand, and prints their validation scores beside the recorded ones.

A change to a default is judged by its worst set here. The test scenes are never opened. The `own/` sets are
users' folders below $GLIMPSEGYM_DATA, and those that are missing are passed over."""

import itertools
import json
import os
import time
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer

from glimpsegym.envs import Task, UsageError, make_task
from glimpsegym.envs.stream import SceneStream
from glimpsegym.envs.task import FrozenScenes
from glimpsegym.runners.machine import keep_freed_memory, no_denormals, threads
from glimpsegym.runners.scoring.metrics import score
from glimpsegym.runners.store.config import configure, split_overrides, with_settings
from glimpsegym.runners.studies.planning import Variant, variants
from glimpsegym.runners.training.features import featured
from glimpsegym.runners.training.step import Stepper

RECORDED = Path(__file__).with_name("suite.json")
STEPS, SCENES = 400, 2000
_DEFECTS = {"task.symbol": "36x36", "task.flip": "true"}
SETS: dict[str, tuple[str, dict[str, str]]] = {  # each set's recipe and settings
    "captcha": ("text", {}),
    "own/captchas": ("text", {}),
    "own/words": ("text", {}),
    "own/plates": ("text", {}),
    "own/names": ("text", {}),
    "road-signs": ("search", {}),
    "own/cracks": ("search", _DEFECTS),
    "own/screws": ("search", _DEFECTS),
    "cluttered-mnist": ("object", {}),
    "own/flowers": ("object", {}),
}
AGENTS = {
    "text": "soft,ram,cram,cnn,scout,ctc",
    "search": "soft,ram,cram,mil,scout",
    "object": "soft,ram,cram,cnn,scout",
}
SHOWN = {"sequence_accuracy": "labels", "cer": "cer", "balanced_accuracy": "balanced", "auc": "auc"}


class Budget(NamedTuple):
    steps: int | None
    minutes: float | None
    """Of this process's own processor time, so that a busy machine changes little."""

    def spent(self, steps: int, seconds: float) -> float:
        return seconds / (60 * self.minutes) if self.minutes else steps / (self.steps or STEPS)

    def __str__(self) -> str:
        return f"{self.minutes:g} min" if self.minutes else f"{self.steps or STEPS} steps"


def trial(task: Task, variant: Variant, budget: Budget, preset: str, seed: int) -> dict[str, Any]:
    """The validation scores of one agent's last weights."""
    device = torch.device("cpu")
    config = configure(
        variant.agent,
        task,
        steps=1,
        minutes=None,
        seed=seed,
        preset=preset,
        overrides=variant.own,
        device=device,
    )
    task = featured(config, task, device)
    torch.manual_seed(seed)
    agent = config.build_agent()
    agent.initialise()
    stepper, steps = Stepper(agent, SceneStream(task, seed, balance=config.train.balance), config.train), 1
    stepper(0.0)  # it may compile kernels, and is not timed
    start = time.process_time()
    while (share := budget.spent(steps, time.process_time() - start)) < 1:
        stepper(share)
        steps += 1
    seconds, validation = time.process_time() - start, FrozenScenes(task, "val", SCENES)
    agent.progress.fill_(1)
    agent.calibrate(validation)
    metrics = score(agent, validation).metrics()
    kept = {name: round(value, 4) for name, value in metrics.items() if value is not None}
    return kept | {"steps": steps, "seconds": round(seconds)}


def line(name: str, agent: str, now: dict[str, Any], before: dict[str, Any]) -> str:
    def shown(scores: dict[str, Any], metric: str, form: str) -> str:
        return form.format(scores[metric]) if metric in scores else ""

    cells = [f"{shown(now, one, '{:.1%}'):>6} {shown(before, one, '({:6.1%})'):8}" for one in SHOWN]
    return f"{name:16}{'  '.join(cells)}{now['scenes']:7}{now['steps']:7}{now['seconds']:8}  {agent}"


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Recipes or sets; by default all.")] = None,
    agents: Annotated[str | None, typer.Option(help="As for `compare`.")] = None,
    steps: int | None = None,
    minutes: float | None = None,
    preset: str = "small",
    seed: int = 0,
    record: Annotated[bool, typer.Option(help="Keep these figures as the ones to compare with.")] = False,
) -> None:
    budget, recorded = Budget(steps, minutes), json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    names = [name for word in only or SETS for name in [n for n in SETS if SETS[n][0] == word] or [word]]
    print(f"Validation scores after {budget}, with the recorded ones in brackets.")
    print(f"{'set':16}{''.join(f'{title:17}' for title in SHOWN.values())}scenes  steps seconds  agent")
    for name in names:
        recipe, settings = SETS.get(name, ("text", {}))
        source = Path(os.environ.get("GLIMPSEGYM_DATA", ""), name) if name.startswith("own/") else name
        chosen = [Variant(one.agent, settings | one.own) for one in variants(agents or AGENTS[recipe])]
        for values, some in itertools.groupby(chosen, lambda one: split_overrides(one.own)["task"]):
            try:
                task = make_task(source, **values)
            except UsageError as error:
                print(f"{name:16}passed over: {str(error).splitlines()[0]}")
                break
            for variant in some:
                agent = with_settings(
                    variant.agent, {k: v for k, v in variant.own.items() if k not in settings}
                )
                key = f"{name}, {agent}, {preset}, {budget}, seed {seed}"
                with threads(1), no_denormals():
                    figures = trial(task, variant, budget, preset, seed)
                print(line(name, agent, figures, recorded.get(key, {})), flush=True)
                if record:
                    _record(key, figures)


def _record(key: str, figures: dict[str, Any]) -> None:
    """One row a line, so that a change shows in a diff."""
    rows = (json.loads(RECORDED.read_text()) if RECORDED.exists() else {}) | {key: figures}
    lines = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in sorted(rows.items()))
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    keep_freed_memory()
    typer.run(main)
