"""`report.html`: one file, with everything inside it."""

import re
import shlex
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..store.config import RunConfig, with_settings
from .figures import CHARTS, INK
from .findings import cautions, findings
from .playback import playback
from .results import Board, Row
from .tables import columns

_REPLAY_BYTES = 8_000_000

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _inline(svg: str) -> Markup:
    """matplotlib has escaped the text already."""
    return Markup(
        re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.S).replace(
            f": {INK}", ": currentColor"
        )
    )


def _agent_words(config: RunConfig) -> tuple[str, dict[str, str]]:
    """The agent with the settings that can ride on its name, and those that need `--set`."""
    riding = {
        key: value
        for key, value in config.overrides.items()
        if key.startswith("agent.") and re.fullmatch(r"[\w.+-]+", value)
    }
    others = {key: value for key, value in config.overrides.items() if key not in riding}
    return with_settings(config.agent, riding), others


def commands(board: Board) -> list[str]:
    """The commands that train this board again. Rows that differ in their agent alone share one."""
    groups: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for row in (row for row in board.rows if row.config.preset != "outside"):
        config = row.config
        agent, sets = _agent_words(config)
        budget = ["--steps", str(config.steps)] if config.steps else ["--minutes", f"{config.minutes:g}"]
        seeds = 1 + max(result.config.seed for result in row.results)
        flags = [
            "--seeds",
            str(seeds),
            *budget,
            "--preset",
            config.preset,
            *(w for k, v in sets.items() for w in ("--set", f"{k}={v}")),
        ]
        groups.setdefault(((*config.plugin_flags, "compare", config.task), tuple(flags)), []).append(agent)
    return [
        shlex.join(["glimpsegym", *start, "--agents", ",".join(agents), *flags])
        for (start, flags), agents in groups.items()
    ]


def _machines(rows: list[Row]) -> list[str]:
    configs = [result.config for row in rows for result in row.results]
    lines = (
        f"{c.hardware}; {c.device}, threads: {c.train.threads}; "
        + ", ".join(map(" ".join, c.versions.items()))
        for c in configs
    )
    return list(dict.fromkeys(lines))


def _summary(board: Board) -> dict:
    return {
        "board": board,
        "columns": columns(board),
        "findings": findings(board),
        "cautions": cautions(board),
    }


def summary_html(boards: list[Board], pictures: list[str]) -> str:
    """The tables and pictures alone, for a notebook."""
    sections = [
        _summary(board) | {"picture": picture} for board, picture in zip(boards, pictures, strict=True)
    ]
    return _templates.get_template("notebook.html").render(sections=sections)


def page(title: str, boards: list[Board], charts: list[dict[str, str]], failures: dict[str, str]) -> str:
    sections = [
        _summary(board)
        | {
            "charts": [(CHARTS[name][0], _inline(svg)) for name, svg in drawn.items()],
            "playback": playback(board, _REPLAY_BYTES // len(boards)),
            "commands": commands(board),
            "machines": _machines(board.rows),
        }
        for board, drawn in zip(boards, charts, strict=True)
    ]
    return _templates.get_template("report.html").render(title=title, sections=sections, failures=failures)
