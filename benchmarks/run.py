"""Prints the speed tables of docs/performance.md. Leave the machine otherwise idle."""

import environments
import photos
import sensing
import steps
import torch
import training
import typer
from pages import fill

from glimpsegym.runners.machine import choose_device, describe_machine, keep_freed_memory


def main(threads: int = 2, device: str = "cpu", compiled: bool = True, write: bool = False) -> None:
    """`--write` also puts the tables into the page."""
    torch.set_num_threads(threads)
    keep_freed_memory()
    machine = describe_machine(choose_device(device))
    print(f"{machine['hardware']}, {threads} threads, torch {machine['versions']['torch']}\n")
    tables = {
        "training": lambda: training.measure(device, compiled),
        "steps": lambda: steps.measure(device),
    }
    if device == "cpu":
        others = photos, environments, sensing
        tables |= {module.__name__: module.measure for module in others}
    for name, measure in tables.items():
        print(text := measure(), flush=True)
        if write:
            fill({name: text})


if __name__ == "__main__":
    typer.run(main)
