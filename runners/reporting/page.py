"""`report.html`: one file, with everything inside it."""

import re
import statistics
from pathlib import Path

import jinja2
from markupsafe import Markup

from ...envs.registry import TASKS
from ...envs.usage.console import command_line
from ..store.config import RunConfig, with_settings
from ..store.verdicts import per_class
from .figures import INK, Chart, line_keys
from .findings import cautions, findings
from .playback import playback
from .results import Board, Row
from .tables import columns

_REPLAY_BYTES = 8_000_000
_MOST_CLASSES = 64  # in the table of recalls

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["breakable"] = lambda name: Markup(":<wbr>").join(name.split(":"))
_templates.filters["tally"] = lambda mean: f"{mean:,.1f}".removesuffix(".0")


def _inline(svg: str) -> Markup:
    """matplotlib has escaped the text already."""
    svg = re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.S)
    return Markup(svg.replace(f": {INK}", ": currentColor").replace('<g id="row-', '<g data-row="'))


def _agent_words(config: RunConfig) -> tuple[str, dict[str, str]]:
    """The agent with the settings that can ride on its name, and those that need `--set`."""
    riding = {
        key: value
        for key, value in config.overrides.items()
        if key.startswith("agent.") and re.fullmatch(r"[\w.+-]+", value)
    }
    others = {key: value for key, value in config.overrides.items() if key not in riding}
    return with_settings(config.agent, riding), others


def _flags(config: RunConfig, sets: dict[str, str]) -> list[str]:
    budget = ["--steps", str(config.steps)] if config.steps else ["--minutes", f"{config.minutes:g}"]
    return [*budget, "--preset", config.preset, *(w for k, v in sets.items() for w in ("--set", f"{k}={v}"))]


def commands(board: Board) -> list[str]:
    """The commands that train this board again. Rows that differ in their agent alone share one."""
    groups: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, None]] = {}
    continued = []
    for row in (row for row in board.rows if row.config.preset != "outside"):
        config = row.config
        if config.parent:
            start = [*config.plugin_flags, "train", config.agent, config.task, "--from", config.parent.path]
            flags = _flags(config, config.overrides)
            continued += [
                [*start, "--seed", str(one.seed), *flags, "--out", f"runs/again/{run.path.name}"]
                for run, one, _ in row.results
            ]
        else:
            agent, sets = _agent_words(config)
            flags = (
                "--seeds",
                str(1 + max(result.config.seed for result in row.results)),
                *_flags(config, sets),
            )
            groups.setdefault(((*config.plugin_flags, "compare", config.task), flags), {})[agent] = None
    compared = [[*start, "--agents", ",".join(agents), *flags] for (start, flags), agents in groups.items()]
    lines = [command_line(["glimpsegym", *words]) for words in (*compared, *continued)]
    config = board.rows[0].config
    registered = "task" in config.plugins and config.plugins["task"].file
    if lines and not (registered or config.task in TASKS or Path(config.task).is_absolute()):
        lines.insert(
            0, "# This task was made in Python: make it again, and pass it to `compare` with these arguments."
        )
    return lines


def _machines(rows: list[Row]) -> list[str]:
    lines = (
        f"{', then '.join(record.machines or [config.hardware])}; "
        f"{config.device}, threads: {config.train.threads}; "
        + ", ".join(map(" ".join, config.versions.items()))
        for row in rows
        for _, config, record in row.results
    )
    return list(dict.fromkeys(lines))


def _classes(board: Board) -> dict[str, int]:
    """The count of each class in the test scenes, worst recall first."""
    record = next((row.record for row in board.rows if row.record.classes), board.rows[0].record)
    recalls = [row.recalls() for row in board.rows]
    worst = sorted(record.classes, key=lambda name: sum(shares.get(name, 0) for shares in recalls))
    return {name: record.classes[name][1] for name in worst[:_MOST_CLASSES]}


def _errors(row: Row) -> dict[str, dict[str, float | None]]:
    """Each class's misses, false alarms and precision, as means over the row's seeds."""
    seeds = [per_class(result.record.classes, result.record.confusions) for result in row.results]

    def mean(name: str, figure: str) -> float | None:
        values = [seed[name][figure] for seed in seeds if seed.get(name, {}).get(figure) is not None]
        return statistics.fmean(values) if values else None

    figures = ("misses", "false_alarms", "precision")
    return {name: {figure: mean(name, figure) for figure in figures} for name in row.record.classes}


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


def page(
    title: str,
    boards: list[Board],
    charts: list[dict[str, Chart]],
    failures: dict[str, str],
    problems: list[str],
) -> str:
    sections = [
        _summary(board)
        | {
            "charts": {name: (chart.caption, _inline(chart.bare)) for name, chart in drawn.items()},
            "front": any('id="front"' in chart.bare for chart in drawn.values()),
            "lines": dict(line_keys(board)),
            "errors": {row.label: _errors(row) for row in board.rows if row.record.labels},
            "classes": _classes(board),
            "playback": playback(board, _REPLAY_BYTES // len(boards)),
            "commands": commands(board),
            "defaults": {
                row.label: row.config.defaults for row in board.rows if row.config.preset != "outside"
            },
            "machines": _machines(board.rows),
        }
        for board, drawn in zip(boards, charts, strict=True)
    ]
    return _templates.get_template("report.html").render(
        title=title, sections=sections, failures=failures, problems=problems, most_classes=_MOST_CLASSES
    )
