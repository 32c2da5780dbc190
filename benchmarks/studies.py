"""How studies, reports and loading scale. It needs Linux and minutes, so `make bench` leaves it out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from glimpsegym.runners import compare, report

LOAD = """
import sys, time
from glimpsegym.envs.own.task import OwnSettings, Path, open_path
start = time.perf_counter()
open_path(Path(sys.argv[1]), OwnSettings()).load("train")
peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]  # ru_maxrss counts the parent's
print(time.perf_counter() - start, int(peak) / 1024)
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def workers(scratch: Path) -> None:
    def study(jobs: int) -> float:
        settings = {"task.scenes": 256}
        return seconds(
            lambda: compare(
                "captcha",
                "soft,cnn",
                seeds=2,
                steps=400,
                jobs=jobs,
                out=scratch / f"jobs{jobs}",
                settings=settings,
            )
        )

    one, two = study(1), study(2)
    print(f"four runs: {one:.0f} s on one worker, {two:.0f} s on two: {two / one:.2f}")


def hundred_runs(scratch: Path) -> None:
    """Each copy gets a budget of its own, and so a row and a replay of its own: the dearest case."""
    study = compare("captcha", "soft,ram", steps=2, out=scratch / "two", settings={"task.scenes": 256})
    for number in range(100):
        run = shutil.copytree(study.path / study.results[number % 2]["run"], scratch / "many" / str(number))
        config = json.loads((run / "run.json").read_text()) | {"steps": number + 1}
        (run / "run.json").write_text(json.dumps(config))
    spent = seconds(lambda: report(scratch / "many"))
    print(f"report of 100 runs: {spent:.0f} s, {(scratch / 'many/report.html').stat().st_size / 1e6:.1f} MB")


def loading(scratch: Path) -> None:
    random, made = np.random.default_rng(0), 0
    for count in (20_000, 200_000):
        for number in range(made, count):
            (folder := scratch / "images" / str(number % 10)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (28, 28), np.uint8)).save(
                folder / f"{number}.png", compress_level=0
            )
        made = count
        spent, memory = map(
            float, subprocess.check_output([sys.executable, "-c", LOAD, scratch / "images"]).split()
        )
        print(f"first load of {count:,} images: {spent:.1f} s, at most {memory:.0f} MB")


def main(only: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GLIMPSEGYM_DATA"] = scratch
        for measure in (workers, hundred_runs, loading):
            if only in measure.__name__:
                measure(Path(scratch))


if __name__ == "__main__":
    typer.run(main)
