"""Small sets of drawn text."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from glimpsegym.envs import from_tensors

FONT, GLYPHS = ImageFont.load_default(16), "AHKO7"
LAYOUTS = {  # the image's size, and the centre of each glyph
    "margins": ((120, 36), lambda n: (40 + 13 * n, 12)),
    "leftwards": ((64, 24), lambda n: (54 - 13 * n, 12)),
    "downwards": ((24, 70), lambda n: (12, 10 + 16 * n)),
    "two rows": ((36, 44), lambda n: (11 + 14 * (n % 2), 11 + 20 * (n // 2))),
}


def draw(layout, names=GLYPHS, count=400, boxes=False, **settings):
    """Three or four glyphs an image."""
    size, place = LAYOUTS[layout]
    random, images, labels, all_boxes = np.random.default_rng(0), [], [], []
    for _ in range(count):
        image = Image.fromarray(random.integers(220, 256, size[::-1], np.uint8))
        picks = random.integers(5, size=random.integers(3, 5))
        for number, pick in enumerate(picks):
            ImageDraw.Draw(image).text(place(number), GLYPHS[pick], 0, FONT, anchor="mm")
        images.append(np.asarray(image))
        labels.append("".join(names[pick] for pick in picks))
        all_boxes.append([(place(n)[0] - 5, place(n)[1] - 6, 10, 12) for n in range(len(picks))])
    return from_tensors(
        images, labels, boxes=all_boxes if boxes else None, settings={"labels": "text"} | settings
    )


@pytest.fixture
def drawn():
    return draw


@pytest.fixture(scope="session")
def margins():
    return draw("margins")


@pytest.fixture(scope="session")
def words():
    """Lines of 2 to 7 glyphs, cut out round them, light and dark, at several pitches, some after a gap."""
    random, images, labels, boxes = np.random.default_rng(0), [], [], []
    for number in range(500):
        text, pitch = "".join(random.choice(list(GLYPHS), random.integers(2, 8))), random.uniform(11, 17)
        places = [8 + pitch * place + 25 * (place > 1 and number % 4 == 0) for place in range(len(text))]
        image = Image.fromarray(random.integers(220, 256, (22, int(places[-1]) + 8), np.uint8))
        for x, glyph in zip(places, text, strict=True):
            ImageDraw.Draw(image).text((x, 11), glyph, 0, FONT, anchor="mm")
        images.append(255 - np.asarray(image) if number % 3 == 0 else np.asarray(image))
        labels.append(text)
        boxes.append([(x - 5, 5, 10, 12) for x in places])
    return {
        boxed: from_tensors(images, labels, boxes=boxes if boxed else None, settings={"labels": "text"})
        for boxed in (False, True)
    }
