import pytest

from glimpsegym.envs.own.examples import LabelSettings
from glimpsegym.envs.own.layouts import read_path


@pytest.fixture
def read(tmp_path):
    """Writes empty images and the given files, and reads `task`: each image's label, and its split if any."""

    def reading(images, files, task="", **settings):
        for name, text in {**dict.fromkeys(images, ""), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        reading.listing = read_path(tmp_path / task, LabelSettings(**settings))
        reading.notes = "\n".join(reading.listing.notes)
        return {
            e.source.relative_to(tmp_path).as_posix(): (e.label, e.split) if e.split else e.label
            for e in reading.listing.examples
        }

    return reading
