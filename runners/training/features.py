"""Frozen features of a task's photos: computed once, cached with the data, and shared by all runs."""

import copy
import hashlib
import math
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ...agents.base import Agent
from ...agents.parts import CachedStore, PhotoFeatures
from ...attention import Photos, digest
from ...envs.draws import Draws
from ...envs.scenes import Scenes, SplitName
from ...envs.storage import cache_folder, cached
from ...envs.task import Task
from ...envs.usage.console import notice, progress
from ..store.config import RunConfig
from ..store.folder import CONFIG, RunFolder

MOST_BYTES = 16 * 2**30
_DRAWN = 64  # scenes that show whether training mirrors them


def with_features(
    task: Task, agent: Agent, device: torch.device, blank: bool = False
) -> tuple[Task, float | None]:
    """A copy of the task whose training and validation photos come with the agent's frozen features, and the
    seconds that computing those took, whenever it was done. Test scenes are always read afresh, so their
    costs are real. If nothing can be cached, it gives the task itself and None. With `blank`, the features
    are zeros and nothing is computed, which serves to time a step."""
    readers = {
        name: part
        for name, part in agent.named_modules()
        if isinstance(part, PhotoFeatures) and not any(one.requires_grad for one in part.parameters())
    }
    if not readers or task.spec.direction != "ltr" or not (copies := _copies(task)):
        return task, None
    (name, reader), *_ = readers.items()
    wanted: dict[SplitName, int] = {"train": copies}
    if not name.startswith("teacher."):  # which validation does not run
        wanted["val"] = 1
    items: dict[SplitName, Scenes] = {split: task.load(split) for split in wanted}
    passes = sum(len(items[split].labels) * count for split, count in wanted.items())
    if (size := passes * 2 * math.prod(reader.shape)) > MOST_BYTES:
        cure = (
            "--set agent.rule=reinforce needs none" if len(wanted) == 1 else "a lower agent.scale needs less"
        )
        notice(f"The frozen features would take {size / 1e9:,.0f} GB, so each step computes its own: {cure}.")
        return task, None
    seconds = 0.0
    for split, count in wanted.items():
        photos = items[split].images
        assert isinstance(photos, Photos)
        arrays = [np.broadcast_to(np.zeros(reader.shape, np.float16), (len(photos), *reader.shape))] * count
        if not blank:
            folder = _cache(task, split, photos, reader, count, device)
            seconds += float((folder / "seconds.txt").read_text())
            arrays = [np.load(folder / f"{number}.npy", mmap_mode="r") for number in range(count)]
        positions = torch.zeros(int(photos.rows.max()) + 1, dtype=torch.long)
        positions[photos.rows] = torch.arange(len(photos))
        store = CachedStore(photos.store, positions, {reader.key: arrays})
        items[split] = items[split]._replace(images=replace(photos, store=store))
    twin = copy.copy(task)
    twin.load = lambda split: items.get(split) or task.load(split)  # type: ignore
    return twin, seconds


def featured(config: RunConfig, task: Task, device: torch.device, folder: RunFolder | None = None) -> Task:
    """`with_features` for a run. Its `folder` notes how long they took."""
    if not config.agent_settings.get("backbone"):
        return task
    with torch.random.fork_rng(devices=[]), config.within_memory():
        task, seconds = with_features(task, config.build_agent(), device)
    if folder and seconds is not None and config.feature_seconds is None:
        folder.write(CONFIG, folder.config().model_copy(update={"feature_seconds": seconds}))
    return task


def _copies(task: Task) -> int:
    """2 if training mirrors the stored photos, 1 if it does not, and 0 if its scenes are not those."""
    items = task.load("train")
    if not isinstance(items.images, Photos):
        return 0
    numbers = torch.arange(_DRAWN)
    rows = numbers % len(items.labels)
    drawn, plain = (task.compose(items, rows, Draws(numbers), training).images for training in (True, False))
    if not (isinstance(drawn, Photos) and isinstance(plain, Photos)):
        return 0
    stored = Photos.of(items.images)[rows]
    if not (drawn.store is plain.store is stored.store and plain.views.equal(stored.views)):
        return 0
    return 2 if (drawn.views[:, 0] < 0).any() else 1


def _cache(
    task: Task, split: str, photos: Photos, reader: PhotoFeatures, copies: int, device: torch.device
) -> Path:
    content = hashlib.sha256(repr((reader.key, copies, task.version, photos.rows.tolist())).encode())
    for rows in torch.arange(len(photos)).split(64):
        content.update(digest(photos[rows]))
    shape = (len(photos), *reader.shape)

    def fill(folder: Path) -> None:
        size = 2 * copies * math.prod(shape)
        if size > (free := shutil.disk_usage(folder).free):
            raise OSError(f"frozen features need {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")
        reader.backbone.load_pretrained()
        reader.to(device)
        notice(f"The features of the {split} split will take {size / 1e6:,.0f} MB in {cache_folder()}.")
        start = time.monotonic()
        for number, views in enumerate((photos, photos.flip(-1))[:copies]):
            doing = f"Computing the features of {len(photos):,} {'mirrored ' * number}photos, once"
            with (folder / f"{number}.npy").open("wb") as file, torch.no_grad():
                header = {"descr": "<f2", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for row in progress(range(len(photos)), len(photos), doing):
                    features = reader.compute(views[row : row + 1].to(device))  # type: ignore
                    file.write(features.permute(0, 2, 3, 1).half().cpu().numpy().tobytes())
        (folder / "seconds.txt").write_text(f"{time.monotonic() - start:.1f}")

    # Named after the task's own cache, so that it goes when that does.
    return cached(f"{task.cache or 'photos'}-features-{content.hexdigest()[:16]}", fill)
