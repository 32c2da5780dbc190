"""Times reading the labels of each layout, before any pixel is decoded: python benchmarks/listing.py"""

import json
import tempfile
import time
from pathlib import Path

from glimpsegym.envs.own.examples import LabelSettings
from glimpsegym.envs.own.layouts import read_path

COUNTS = (10_000, 40_000)
KINDS = ("cat", "dog", "fox")


def layouts(count: int) -> dict[str, tuple[str, dict[str, str]]]:
    """For each layout, the path to give, and its files with their text. Images stay empty."""
    rows = [(f"{number}.png", KINDS[number % 3]) for number in range(count)]
    images = {f"images/{name}": "" for name, _ in rows}
    coco = {
        "images": [{"id": name, "file_name": name} for name, _ in rows],
        "annotations": [{"image_id": name, "category_id": kind, "bbox": [1, 2, 3, 4]} for name, kind in rows],
    }
    table = "image,label\n" + "".join(f"images/{name},{kind}\n" for name, kind in rows)
    ids = "id,label\n" + "".join(f"{name[:-4]},{kind}\n" for name, kind in rows)
    yolo = {f"labels/{number}.txt": f"{number % 3} 0.5 0.5 0.1 0.1" for number in range(count)}
    clips = [(f"clip{number // 10}/{number % 10}.png", KINDS[number % 3]) for number in range(count)]
    moved = "image,label\n" + "".join(f"/home/other/{name},{kind}\n" for name, kind in clips)
    return {
        "class folders": ("", {f"{kind}/{name}": "" for name, kind in rows}),
        "text in names": ("", {f"{number * 7919:x}z.png": "" for number in range(count)}),
        "table": ("labels.csv", images | {"labels.csv": table}),
        "table of ids": ("", images | {"labels.csv": ids}),
        "moved table": ("labels.csv", {name: "" for name, _ in clips} | {"labels.csv": moved}),
        "COCO": ("", images | {"coco.json": json.dumps(coco)}),
        "YOLO": ("", images | yolo),
    }


def microseconds(path: str, files: dict[str, str], count: int) -> float:
    """Processor time for each image, the best of three."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        times = []
        for _ in range(3):
            start = time.process_time()
            read_path(Path(folder, path), LabelSettings())
            times.append(time.process_time() - start)
    return min(times) / count * 1e6


if __name__ == "__main__":
    for count in COUNTS:
        for layout, (path, files) in layouts(count).items():
            print(
                f"{layout:14} {count:7,} images {microseconds(path, files, count):6.1f} µs each", flush=True
            )
