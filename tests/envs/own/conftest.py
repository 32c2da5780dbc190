"""Small sets of images, written as users' files."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from glimpsegym.envs.own import measuring
from glimpsegym.envs.task import FrozenScenes


class Studio:
    def __init__(self, folder):
        self.folder, self.random = folder, np.random.default_rng(0)

    def noise(self, width, height, low=0, high=40):
        return Image.fromarray(self.random.integers(low, high, (height, width), np.uint8))

    def scene(self, width=48, height=36):
        """Smooth, and unlike any other."""
        blobs = self.random.integers(0, 250, (5, 6, 3), np.uint8)
        return Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC)

    def shape(self, round_, side=32):
        image, (x, y) = self.noise(side, side), self.random.integers(2, 12, 2)
        pen = ImageDraw.Draw(image)
        (pen.ellipse if round_ else pen.rectangle)((x, y, x + 16, y + 16), fill=255)
        return image

    def word(self, length):
        return "".join(self.random.choice(list("ACEHKT2347"), length))

    def line(self, text, height=24):
        image = self.noise(6 + 11 * len(text), 24, 225, 256)
        ImageDraw.Draw(image).text((3, 2), text, fill=0, font=ImageFont.load_default(16))
        return image.resize((image.width * height // 24, height))

    def shaken(self, image, noise=3):
        pixels = np.asarray(image, int)
        return Image.fromarray(
            (pixels + self.random.integers(0, noise, pixels.shape)).clip(0, 255).astype("u1")
        )

    def save(self, image, name, **options):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
            self.folder / name, **options
        )
        return self.folder / name

    def classes(self, counts, below="set"):
        """A folder of distinct scenes, so many for each name, such as `cat` or `train/cat`."""
        for name, count in counts.items():
            for number in range(count):
                self.save(self.scene(), f"{below}/{name}/{number}.png")
        return self.folder / below

    def table(self, rows, header="image,label", below="set"):
        """`rows` each start with an image, and go on with the other cells."""
        lines = [header]
        for number, (image, *cells) in enumerate(rows):
            self.save(image, f"{below}/{number}.png", compress_level=0)
            lines.append(",".join([f"{number}.png", *cells]))
        (self.folder / below / "labels.csv").write_text("\n".join(lines), "utf-8")
        return self.folder / below / "labels.csv"

    @staticmethod
    def sides(task):
        return {name: split for split in ("train", "val", "test") for name in task.files(split)}

    @staticmethod
    def scenes(task, split="train"):
        """Each file's scene."""
        scenes = FrozenScenes(task, split)
        return {name: scenes.take(slice(row, row + 1)) for row, name in enumerate(task.files(split))}

    @staticmethod
    def said(task):
        return "\n".join(task.describe())


@pytest.fixture
def studio(tmp_path, monkeypatch):
    """With a cache of its own, and no pilot to measure text."""
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(measuring, "survey", lambda *_, **__: None)
    return Studio(tmp_path)
