"""The trained runs that ship in the package, and a report of them. `make demo-runs` makes them."""

import os
from pathlib import Path

from ...envs.usage.errors import UsageError
from ..reporting.study import Study, check_outputs, report
from ..store.folder import CONFIG, METRICS, write_whole

AGENTS = ("soft", "ram", "cram", "scout")
SHIPPED = Path(__file__).parent / "captcha"
MOST_BYTES = 10_000_000


def shipped_runs() -> list[Path]:
    """They are inside the package, which may be read-only, so nothing is ever written there."""
    runs = [SHIPPED / agent for agent in AGENTS]
    if not all((run / METRICS).is_file() for run in runs):
        raise UsageError(f"the demo's runs are missing from {SHIPPED}: install glimpsegym again")
    return runs


def demo(out: str | os.PathLike[str] = "runs/demo") -> Study:
    """Copies the shipped runs of `soft`, `ram`, `cram` and `scout` on `captcha` into `out`, and writes
    their report there. It trains and downloads nothing. The copies are ordinary runs."""
    folder = Path(out)
    check_outputs(folder)
    copies = {
        folder / run.name / file.name: file.read_bytes() for run in shipped_runs() for file in run.iterdir()
    }
    for file, content in copies.items():
        if file.exists() and file.read_bytes() != content:
            raise UsageError(f"{file.parent} holds another run than the demo's: choose another --out")
    # As in training, the first file marks a folder as a run, and the last marks the run as finished.
    for file in sorted(copies, key=lambda file: (file.name == METRICS, file.name != CONFIG)):
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_whole(file, copies[file])
    return report(folder)
