"""What the `captcha` library itself draws: 4 to 6 of 62 characters on 160×60, with no boxes."""

import random
from collections.abc import Iterator
from importlib import util
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..scenes import Scenes, SplitName, TaskSpec
from ..storage import Item, cached_scenes
from ..task import Task
from .captcha import ALPHABET
from .tuning import evenly_set

_SCENES = {"train": 20_000, "val": 2_000, "test": 2_000}


class StockCaptcha(Task):
    class Settings(Task.Settings):
        scenes: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
        """Scenes in each split, in place of 20,000 / 2,000 / 2,000."""

    spec = TaskSpec(160, 60, 3, ALPHABET, (26, 38), max_length=6, pitch=26)
    tuned = evenly_set(spec)

    def load(self, split: SplitName) -> Scenes:
        count = self.settings.scenes or _SCENES[split]
        name = f"captcha-stock-v{self.version}-{split}-{count}"
        return cached_scenes(name, self.spec, lambda: (count, _draw(random.Random(split), count)))


def seeded_library(source: random.Random) -> Any:
    """An `ImageCaptcha` that draws from `source`.

    The library draws from `secrets`, which has no seed. This replaces it in a private copy of the
    module, so that real CAPTCHAs made elsewhere in the process stay unpredictable.
    """
    found = util.find_spec("captcha.image")
    assert found and found.loader
    library = util.module_from_spec(found)
    found.loader.exec_module(library)
    vars(library)["secrets"] = SimpleNamespace(
        randbelow=source.randrange, randbits=source.getrandbits, choice=source.choice
    )
    return library.ImageCaptcha()


def _draw(source: random.Random, count: int) -> Iterator[Item]:
    library = seeded_library(source)
    for _ in range(count):
        symbols = [source.randrange(len(ALPHABET)) for _ in range(source.randint(4, 6))]
        yield np.asarray(library.generate_image("".join(ALPHABET[s] for s in symbols))), symbols, None
