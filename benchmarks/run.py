"""Prints the tables of docs/performance.md. Leave the machine otherwise idle."""

import environments
import sensing
import torch
import training
import typer

from glimpsegym.runners.config import choose_device, describe_machine
from glimpsegym.runners.memory import keep_freed_memory


def main(threads: int = 2, device: str = "cpu", compiled: bool = True) -> None:
    torch.set_num_threads(threads)
    keep_freed_memory()
    machine = describe_machine(choose_device(device))
    print(f"{machine['hardware']}, {threads} threads, torch {machine['versions']['torch']}\n")
    print(training.measure(device, compiled), flush=True)
    print(environments.measure(), flush=True)
    print(sensing.measure())


if __name__ == "__main__":
    typer.run(main)
