"""Seeded sets of text images that the defaults must read with no setting but their path.

python benchmarks/lines.py FOLDER [SET...]
"""

import random
import string
from pathlib import Path
from typing import Annotated, NamedTuple

import matplotlib
import numpy as np
import typer
from PIL import Image, ImageDraw, ImageFont

from glimpsegym.envs.tasks.captcha_stock import seeded_library

LETTERS = string.digits + "ABCDEFGHJKLMNPRSTUVWXYZ"


class Style(NamedTuple):
    font: str
    points: int
    size: tuple[int, int]
    margin: int
    """Pixels to the left and right that never hold text."""
    place: float | None
    """Where the text stands in the room that it leaves: 0 is left, 1 is right, and None anywhere."""
    spacing: int = 0
    """Pixels added between symbols."""
    light: bool = False
    """Light text on a dark ground."""
    marks: bool = False
    """A badge to the left of the text, a bar to its right, and a frame."""


STYLES = {
    "plain": Style("DejaVuSans", 22, (128, 32), 3, 0),
    "margins": Style("DejaVuSerif-Bold", 18, (200, 64), 48, 0),
    "centred": Style("DejaVuSansMono", 24, (160, 40), 4, 0.5),
    "right": Style("STIXGeneralBol", 24, (160, 40), 8, 1),
    "spaced": Style("cmss10", 20, (200, 32), 10, 0, spacing=14),
    "light": Style("DejaVuSans-BoldOblique", 26, (160, 48), 12, 0, spacing=-2, light=True),
    "marked": Style("cmtt10", 28, (176, 44), 36, 0, spacing=1, marks=True),
    "anywhere": Style("DejaVuSerif", 20, (180, 56), 22, None, spacing=2, light=True, marks=True),
}


def draw_line(style: Style, font: ImageFont.FreeTypeFont, text: str, source: random.Random) -> Image.Image:
    width, height = style.size
    ground, ink = source.randint(190, 255), source.randint(0, 70)
    if style.light:
        ground, ink = 255 - ground, 255 - ink
    image = Image.new("L", style.size, ground)
    pen, advances = ImageDraw.Draw(image), [font.getlength(symbol) + style.spacing for symbol in text]
    place, sway = (source.random(), height // 5) if style.place is None else (style.place, 2)
    x = style.margin + place * (width - 2 * style.margin - sum(advances)) + source.randint(-2, 2)
    y = height / 2 + 0.35 * style.points + source.randint(-sway, sway)
    for symbol, advance in zip(text, advances, strict=True):
        pen.text((x, y), symbol, ink, font, anchor="ls")
        x += advance
    if style.marks:
        pen.rectangle((1, 1, width - 2, height - 2), outline=ink)
        pen.regular_polygon((style.margin / 2, height / 2, style.margin / 3), source.randint(3, 6), fill=ink)
        pen.rectangle((width - 12, source.randint(5, 12), width - 9, height - source.randint(5, 12)), ink)
    noise = np.random.default_rng(source.getrandbits(32)).normal(0, 6, (height, width))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def write_lines(folder: Path, name: str, count: int = 3000) -> Path:
    """Lines of 3 to 6 characters, named by their text."""
    style, source = STYLES[name], random.Random(name)
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{style.font}.ttf"), style.points)
    folder.mkdir(parents=True)
    for number in range(count):
        text = "".join(source.choices(LETTERS, k=source.randint(3, 6)))
        draw_line(style, font, text, source).save(folder / f"{text}_{number}.png")
    return folder


def write_stock(folder: Path, count: int = 15_000) -> Path:
    """The `captcha` library's own CAPTCHAs of 2 to 6 characters, as JPEG."""
    source = random.Random("stock")
    library = seeded_library(source)
    folder.mkdir(parents=True)
    for number in range(count):
        text = "".join(source.choices(LETTERS, k=source.randint(2, 6)))
        library.generate_image(text).save(folder / f"{text}_{number}.jpg")
    return folder


def main(folder: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Writes each set into a sub-folder of its name. Without names, all of them and `stock`."""
    for name in names or [*STYLES, "stock"]:
        print(write_stock(folder / name) if name == "stock" else write_lines(folder / name, name))


if __name__ == "__main__":
    typer.run(main)
