"""Formats 1 and 2, as commits 22cd992 and ba28361 wrote them, in today's terms.

It is applied as a file is read, and nothing is rewritten. So a resumed run keeps its `run.json` of format 1
beside a checkpoint of today, and each file says for itself which it is.
"""

import json
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from ...agents.base import Agent
from ...envs.own.layouts import format_1
from ...envs.own.preparing import FORMAT_1
from ...envs.scenes import TaskSpec

_AGENT_SETTINGS: dict[tuple[str, ...], dict[str, Any]] = {
    # Settings that mark a class, and so its subclasses in plug-ins, which need not be loaded:
    # the values that it had for the settings that it has gained since.
    ("cell", "tolerance"): {"place": False},  # scout
    ("transformer", "attention_loss"): {"placement": False},  # soft
}


def upgrade_config(old: dict[str, Any]) -> dict[str, Any]:
    """The contents of `run.json`, of any format."""
    config = _from_format_1(old) if old["format_version"] == 1 else old
    if "image_column" in config["task_settings"] and "task" not in config.get("plugins", {}):
        config = _without(config, "task", "format")  # the run's preparation says the same
    return _from_format_2(config) if config["format_version"] == 2 else config


def _from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    """An agent with a retina searched if its `surprise` was above 0. The head and the recipe now say so."""
    settings = dict(old["agent_settings"])
    if settings.get("backbone") and "enlarge" in settings:
        settings["probe"] = False
    if {"keys", "spread", "window", "cell"} <= settings.keys():
        searched = settings.get("surprise", 0) > 0 and settings["head"] != "gaussian"
        settings["recipe"] = "search" if searched else "text" if old["spec"]["max_length"] > 1 else "object"
        if searched and settings["head"] == "pointer":
            settings["head"] = "map"
    return old | {"format_version": 3, "agent_settings": settings, "train": old["train"] | {"balance": 0}}


def _without(config: dict[str, Any], group: str, *names: str) -> dict[str, Any]:
    """Less settings that are gone, so that neither the run nor one that starts from it asks for them."""
    settings = {name: value for name, value in config[f"{group}_settings"].items() if name not in names}
    keys = [f"{group}.{name}" for name in names]
    overrides = {key: value for key, value in config["overrides"].items() if key not in keys}
    return config | {f"{group}_settings": settings, "overrides": overrides}


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    settings = dict(old["agent_settings"])
    for marks, gained in _AGENT_SETTINGS.items():
        if all(mark in old["agent_settings"] for mark in marks):
            settings = gained | settings
    files = {kind: old.get(f"{kind}_plugin") for kind in ("agent", "task")}
    own_images = "image_column" in old["task_settings"] and not files["task"]
    spec = TypeAdapter(TaskSpec).validate_python(old["spec"])
    reading = format_1(old["task_settings"], spec) if own_images else {}
    config = old | {
        "format_version": 2,
        "agent_settings": settings,
        "task_settings": old["task_settings"] | reading,
        "preparation": FORMAT_1,
        "plugins": {kind: {"file": file, "code": None} for kind, file in files.items() if file},
    }
    if "tolerance" in settings and "cell" in settings:  # scout had these, and never read them
        config = _without(config, "agent", "hidden", "shortcuts")
    return config


def upgrade_weights(old: dict[str, Tensor], build: Callable[[], Agent]) -> dict[str, Tensor]:
    """Of a file of weights or a checkpoint, from before format 3. Every glimpse agent had a baseline then,
    whether or not its rule used one, and no agent corrected its probabilities."""
    agent, groups = build(), {key.partition("/")[0] + "/" if "/" in key else "" for key in old}
    kept = {
        key: value
        for key, value in old.items()
        if hasattr(agent, "baseline") or not key.rpartition("/")[2].startswith("baseline.")
    }
    holders = groups & {"agent/", "best/"} or {""}
    return kept | {f"{group}prior_shift": agent.prior_shift.clone() for group in holders}


def upgrade_tensors(
    old: dict[str, Tensor], metadata: dict[str, str], build: Callable[[], Agent]
) -> tuple[dict[str, Tensor], Any]:
    """A file's tensors and notes. It has no checksum, and if it is a checkpoint, it needs the run's agent."""
    numbered = any(key.startswith("optimiser/") for key in old)
    return _name_moments(old, build()) if numbered else old, json.loads(metadata["notes"])


def _name_moments(old: dict[str, Tensor], agent: Agent) -> dict[str, Tensor]:
    """The optimiser's moments were numbered group by group."""
    shares = {weights: share for module, share in agent.rates().items() for weights in module.parameters()}
    groups: dict[tuple[float, bool], list[str]] = {}
    for name, weights in agent.named_parameters():
        decays = weights.ndim > 1 and weights not in shares
        groups.setdefault((shares.get(weights, 1.0), decays), []).append(name)
    names = [name for group in groups.values() for name in group]

    def renamed(key: str) -> str:
        if not key.startswith("optimiser/"):
            return key
        _, number, moment = key.split("/")
        return f"optimiser/{names[int(number)]}/{moment}"

    return {renamed(key): value for key, value in old.items()}
