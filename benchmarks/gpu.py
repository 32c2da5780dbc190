"""Tries the CUDA path: its tests, the benchmark and a short study. What they print goes into one record."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer
from pages import ROOT

from glimpsegym.envs import UsageError
from glimpsegym.runners.machine import choose_device, describe_machine


def stages(device: str, study: str) -> dict[str, list[str]]:
    """Each one's arguments to Python."""
    compare = ["compare", "--steps", "1000", "--set", "task.scenes=20000", "--device", device, "--out", study]
    return {
        "The cuda tests": ["-m", "pytest", "-q", "-m", "cuda"],
        "The benchmark": ["benchmarks/run.py", "--device", device, "--no-compiled"],
        "A short study": ["-c", "from glimpsegym.runners.cli import main; main()", *compare],
    }


def main(device: str = "cuda", record: Path = Path("runs/gpu.md")) -> None:
    """A stage that fails does not stop the next, and the exit code is then 1."""
    try:
        machine = describe_machine(choose_device(device))
    except UsageError as error:
        sys.exit(str(error))
    text, failed = f"# {machine['hardware']}, torch {machine['versions']['torch']}\n", False
    record.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as study:
        for title, arguments in stages(device, study).items():
            print(f"{title}...", flush=True)
            start = time.monotonic()
            done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
            failed |= bool(done.returncode)
            outcome, errors = ("failed", done.stderr) if done.returncode else ("passed", "")
            text += f"\n## {title}: {outcome} in {time.monotonic() - start:.0f} s\n\n"
            text += f"```\n{done.stdout}{errors}```\n"
            record.write_text(text, encoding="utf-8")
    print(f"{text}\nSaved in {record}")
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
