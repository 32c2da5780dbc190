"""What a set of the user's may hold: files that cannot be read, and empty or long texts."""

import pytest

from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.own import measuring
from glimpsegym.envs.own.examples import Example, Listing
from glimpsegym.envs.own.settings import OwnSettings
from glimpsegym.envs.own.task import OwnImages


def test_an_image_that_cannot_be_decoded_is_named_or_left_out_and_counted(studio):
    whole = studio.sides(make_task(folder := studio.classes({"a": 10, "b": 10})))
    (folder / "a/empty.png").touch()
    (folder / "b/cut.png").write_bytes((folder / "b/0.png").read_bytes()[:200])
    with pytest.raises(UsageError, match=r"(?s)(?=.*task\.bad_rows=skip).*empty\.png.*cut\.png"):
        make_task(folder)
    task = make_task(folder, bad_rows="skip")
    assert studio.sides(task) == whole
    assert "2 images cannot be read, and are left out: a/empty.png, b/cut.png" in studio.said(task)


def texts(studio, labels):
    examples = [
        Example(studio.save(studio.line(text), f"set/{n}.png"), text) for n, text in enumerate(labels)
    ]
    return OwnImages(str(studio.folder / "set"), OwnSettings(), Listing(examples, True, []))


@pytest.mark.parametrize("length", [1, 3, 256])
def test_empty_and_long_texts_are_labels(studio, length):
    labels = ["" if number % 12 else studio.word(length) for number in range(60)]
    task = texts(studio, labels)
    for name, scene in studio.scenes(task).items():
        assert task.spec.text(scene.labels[0]) == labels[int(name[:-4])]
    assert task.spec.sequence and 0 < task.spec.pitch < 1.5 * task.spec.width / length


def test_a_set_of_empty_texts_is_refused(studio):
    with pytest.raises(UsageError, match="nothing to learn"):
        texts(studio, [""] * 5)


def test_a_changed_measurement_in_the_cache_is_made_again(studio, monkeypatch):
    table = studio.table([(studio.line(text := studio.word(4)), text) for _ in range(12)])
    spec = make_task(table).spec
    (file,) = (studio.folder / "data").rglob("geometry.json")
    file.write_text(file.read_text().replace('"rows": 1', '"rows": 7'))
    assert make_task(table).spec == spec
    monkeypatch.delattr(measuring, "_found")
    assert make_task(table).spec == spec


def test_the_summary_says_that_further_pages_are_not_read(studio):
    folder = studio.classes({"a": 4, "b": 4})
    studio.save(studio.scene(), "set/a/pages.tif", save_all=True, append_images=[studio.scene()])
    assert any(
        "pages.tif" in line and "page" in line.replace("pages.tif", "")
        for line in make_task(folder).describe()
    )
