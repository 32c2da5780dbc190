"""Times whole commands on two cores, beside those of an earlier release in the same run.

All the rows take about half an hour, and need a checkout with its git history. Leave the machine otherwise
idle. `short` and `export` use MNIST and GTSDB from the usual data folder, and download them if need be."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from pages import ROOT, fill, table

RELEASE, PACKAGES = "ba28361", ("attention", "envs", "agents", "runners")
_MAIN = "from glimpsegym.runners.cli import main; main()"
_FEW = "--set", "train.test_scenes=200"
Cells = dict[str, str]


class Side(NamedTuple):
    """One version of the program, and the folder in which its commands run."""

    folder: Path
    source: Path | None
    """Where to import it from, if it is not the one installed."""

    def run(self, *words: str, data: Path | None = None) -> float:
        """The command's seconds."""
        environment = os.environ | ({"GLIMPSEGYM_DATA": str(data)} if data else {})
        environment |= {"PYTHONPATH": str(self.source)} if self.source else {}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        print(f"{self.folder.name}: glimpsegym {' '.join(words)}", file=sys.stderr)
        start = time.perf_counter()
        command = [sys.executable, "-c", _MAIN, *words]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - start

    def compare(self, out: str, *words: str, data: Path | None = None) -> tuple[float, dict[str, Any]]:
        """The seconds, and each agent's results."""
        seconds = self.run("compare", *words, "--device", "cpu", "--out", out, data=data)
        results = json.loads((self.folder / out / "results.json").read_text(encoding="utf-8"))
        return seconds, {result["agent"]: result for result in results}


def released(scratch: Path) -> Path:
    """A folder from which that commit's `glimpsegym` is imported."""
    archive = subprocess.check_output(["git", "archive", RELEASE, *PACKAGES], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "glimpsegym", filter="data")
    (scratch / "glimpsegym/__init__.py").touch()  # so that the installed one adds nothing to it
    return scratch


def _megabytes(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*') if file.is_file()) / 1e6:,.0f} MB"


def default(side: Side, minutes: float) -> Cells:
    with tempfile.TemporaryDirectory() as data:
        seconds, results = side.compare("default", "--minutes", str(minutes), data=Path(data))
        cache = _megabytes(Path(data))
    training = 60 * minutes * -(-len(results) // 2)
    return {
        f"`compare`, with no data yet, for {training:g} s of training": f"{seconds:.0f} s",
        "its cache": cache,
        **{f"its `{name}`, whole labels": f"{r['sequence_accuracy']:.1%}" for name, r in results.items()},
    }


def short(side: Side, _: float) -> Cells:
    side.run("compare", "cluttered-mnist", "--agents", "ram", "--steps", "1", *_FEW, "--out", "fetching")
    study = "cluttered-mnist", "--agents", "soft,ram,cram,cnn", "--seeds", "2", "--steps", "100", *_FEW
    seconds, _results = side.compare("short", *study)
    return {"8 runs of 100 steps on `cluttered-mnist`, with 200 test scenes": f"{seconds:.0f} s"}


def export(side: Side, _: float) -> Cells:
    cells = {}
    for agent, task in (("scout", "road-signs"), ("ram", "captcha")):
        side.run("train", agent, task, "--steps", "10", *_FEW, "--device", "cpu", "--out", f"export-{agent}")
        cells[f"`export` of `{agent}` on `{task}`"] = f"{side.run('export', f'export-{agent}'):.1f} s"
        if (graph := side.folder / f"export-{agent}/graph.safetensors").exists():
            graph.unlink()
            cells[f"that `{agent}`, traced afresh"] = f"{side.run('export', f'export-{agent}'):.1f} s"
    return cells


def dry_run(side: Side, _: float) -> Cells:
    with tempfile.TemporaryDirectory() as data:
        side.run("compare", "captcha", "--dry-run", data=Path(data))
        return {"written by `compare captcha --dry-run`": _megabytes(Path(data))}


def latency(side: Side, minutes: float) -> Cells:
    _, results = side.compare("latency", "captcha", "--agents", "scout,cnn", "--minutes", str(minutes))
    scout, cnn = results["scout"], results["cnn"]
    return {
        "`scout`'s ONNX time ÷ `cnn`'s, on `captcha`": f"{scout['onnx_ms'] / cnn['onnx_ms']:.1f}",
        "that `scout`, whole labels": f"{scout['sequence_accuracy']:.1%}",
    }


ROWS: dict[str, Callable[[Side, float], Cells]] = {
    row.__name__.replace("_", "-"): row for row in (default, short, export, dry_run, latency)
}


def main(
    rows: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(ROWS)}.")] = None,
    old: Annotated[bool, typer.Option(help="Whether to measure the release too.")] = True,
    keep: Annotated[Path | None, typer.Option(help="A new folder, in which the runs stay.")] = None,
    minutes: Annotated[float, typer.Option(help="For each run of `default` and `latency`.")] = 3,
    write: Annotated[bool, typer.Option(help="Put the table into docs/performance.md.")] = False,
) -> None:
    if unknown := set(rows or ()) - set(ROWS):
        raise typer.BadParameter(f"there is no row {min(unknown)}: choose among {', '.join(ROWS)}")
    if keep and keep.exists():
        raise typer.BadParameter(f"{keep} exists, and its finished runs would not be timed: name a new one")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as scratch:
        home = (keep or Path(scratch)).resolve()
        sides = {"now": Side(home / "now", None)}
        if old:
            sides[f"commit {RELEASE}"] = Side(home / RELEASE, released(Path(scratch, "source")))
        for side in sides.values():  # Python and Numba compile on first use, which is not to be timed
            side.folder.mkdir(parents=True)
            tiny = "--steps", "1", "--set", "task.scenes=8", "--device", "cpu", "--out", "warming"
            side.run("train", "scout", "captcha", *tiny, data=Path(scratch, "data"))
        columns: list[Cells] = [{} for _ in sides]
        for name in rows or ROWS:
            for side, cells in zip(sides.values(), columns, strict=True):
                cells |= (new := ROWS[name](side, minutes))
                print(*(f"  {what}: {figure}" for what, figure in new.items()), sep="\n", file=sys.stderr)
    text = table(["", *sides], [[what, *(cells.get(what, "-") for cells in columns)] for what in columns[0]])
    print(text)
    if write:
        fill({"commands": text})


if __name__ == "__main__":
    typer.run(main)
