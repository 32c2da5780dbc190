import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import checksums, make_task
from glimpsegym.envs.storage import build_once, cached
from glimpsegym.envs.task import FrozenScenes


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    return tmp_path / "data" / "cache"


def add_images(folder, numbers):
    for number in numbers:
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (12, 20), np.uint8)
        Image.fromarray(pixels).save(folder / "ab"[number % 2] / f"{number}.png")
    return folder


def contents(task):
    images, labels, _ = FrozenScenes(task, "test").take(slice(None))
    return torch.cat([images.flatten().long(), labels.flatten()]).tolist(), task.spec


def zero_the_end(file):
    """In place, and with its time of change put back."""
    before = file.stat()
    with file.open("r+b") as opened:
        opened.seek(before.st_size // 2)
        opened.write(bytes(before.st_size - before.st_size // 2))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_of_two_that_fill_a_cache_one_waits_and_a_failure_leaves_nothing(tmp_path):
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.1)
        (folder / "data").write_text("whole")

    with pytest.raises(ZeroDivisionError):
        build_once(tmp_path / "cache", lambda folder: 1 / 0)
    assert not (tmp_path / "cache").exists()
    with ThreadPoolExecutor(2) as pool:
        read = list(pool.map(lambda _: (build_once(tmp_path / "cache", fill) / "data").read_text(), range(2)))
    assert read == ["whole"] * 2 and len(fills) == 1


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 9), zero_the_end])
@pytest.mark.parametrize("own", [True, False])
def test_any_damaged_cache_file_is_made_again(cache, tmp_path, damage, own):
    task, settings = (add_images(tmp_path / "set", range(10)), {}) if own else ("captcha", {"scenes": 2})
    whole = contents(make_task(task, **settings))
    files = [file for file in cache.rglob("*") if file.suffix in (".bin", ".npy", ".npz", ".json")]
    assert len(files) >= 2
    for file in files:
        damage(file)
        assert contents(make_task(task, **settings)) == whole, file


def test_a_large_file_is_read_whole_only_once_it_has_changed(cache, monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK", 16)
    folder = cached("large", lambda folder: (folder / "data").write_bytes(b"x" * 16_000))
    time.sleep(0.05)  # past the file system's tick
    assert checksums.intact(folder)
    read, crc32 = [], checksums.zlib.crc32
    monkeypatch.setattr(checksums.zlib, "crc32", lambda block: read.append(block) or crc32(block))
    assert checksums.intact(folder) and 0 < len(read) <= 32
    (folder / "data").write_bytes(b"x" * 20 + b"\0" + b"x" * 15_979)
    assert not checksums.intact(folder)


def test_an_edited_image_is_decoded_again_and_an_unchanged_set_is_not(cache, tmp_path, capsys):
    before = make_task(folder := add_images(tmp_path / "set", range(10))).fingerprint()
    capsys.readouterr()
    assert make_task(folder).fingerprint() == before and "Decoding" not in capsys.readouterr().err
    Image.new("L", (20, 12)).save(folder / "a/0.png")
    assert make_task(folder).fingerprint() != before


def test_a_superseded_copy_goes_once_no_one_uses_it_and_other_sets_stay(cache, tmp_path):
    def copies():
        return len(list(cache.rglob("images.bin")))

    make_task(add_images(tmp_path / "other", range(50, 60)))
    in_use = pickle.loads(pickle.dumps(make_task(add_images(tmp_path / "set", range(10)))))
    whole = contents(in_use)
    for number in (10, 11, 12):
        make_task(add_images(tmp_path / "set", [number]))
    assert copies() == 3 and contents(in_use) == whole
    del in_use
    make_task(tmp_path / "set")
    assert copies() == 2
