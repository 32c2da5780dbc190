"""Labels that come from paths, and the same task from files, tensors and datasets."""

import random

import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import UsageError, from_dataset, from_tensors, make_task
from glimpsegym.envs.own.examples import Example, LabelSettings
from glimpsegym.envs.own.layouts import listing_of, read_path
from glimpsegym.envs.task import FrozenScenes


def pixels(seed):
    return np.random.default_rng(seed).integers(0, 256, (12, 20, 3), np.uint8)


def save(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(seed)).save(folder / name)
    return folder


def sides(task):
    """Each picture's split and label."""
    return {
        image.numpy().tobytes(): (split, task.spec.text(label))
        for split in ("train", "val", "test")
        for scenes in FrozenScenes(task, split)
        for image, label in zip(scenes.images, scenes.labels, strict=True)
    }


def read(folder, names, **settings):
    """Labels are read before any pixel is, so empty files will do."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return read_path(folder, LabelSettings(**settings))


def codes(count, letters="ACEHKT2347", length=5):
    draw = random.Random(0)
    return sorted({"".join(draw.choices(letters, k=length)) for _ in range(count)})


def pets(*patterns, count=12):
    return [p.format(kind=kind, n=n) for p in patterns for kind in ("cat", "dog") for n in range(count)]


def test_class_folders_are_read_past_stray_files_which_are_counted(tmp_path):
    save(tmp_path, [f"{kind}/{number}.png" for number in range(30) for kind in ("cat", "chién")])
    (tmp_path / "cat/0.png").rename(tmp_path / "cat/0.PNG")
    for stray in (
        ".DS_Store",
        "cat/._1.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/1.png",
        "cat/a.cr2",
        "cat/b.CR2",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(b"\0")
    task = make_task(tmp_path)
    assert task.spec.alphabet == ("cat", "chién")
    assert sides(task)[pixels(1).transpose(2, 0, 1).tobytes()][1] == "chién" and len(sides(task)) == 60
    assert "2 .cr2, 1 .db" in "\n".join(task.describe())


@pytest.mark.parametrize(
    "pattern",
    [
        "{kind}/{n}.png",
        "archive/PetImages/{kind}/{n}.png",
        "images/{kind}/{n}.png",
        "train/{kind}/images/{n}.png",
        "{kind}/litter{n}/1.png",
        "part{n}/{kind}/1.png",
        "{kind}_{n}.png",
        "{kind}.{n}.png",
        "train/{kind}.{n}07.png",
        "{kind}-{n}.png",
        "{kind}{n}.png",
        "{kind} ({n}).png",
        "{n}_{kind}.png",
    ],
)
def test_the_classes_are_the_users_wherever_the_path_holds_them(tmp_path, pattern):
    examples, text, _ = read(tmp_path, pets(pattern))
    assert not text and len(examples) == 24 and {e.label for e in examples} == {"cat", "dog"}
    assert all(e.label in str(e.source.relative_to(tmp_path)) for e in examples)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/{kind}", "Test/{kind}"),
        ("seg_train/{kind}", "seg_test/{kind}"),
        ("seg_train/seg_train/{kind}", "seg_test/seg_test/{kind}"),
        ("data/training_set/{kind}", "data/TestSet/{kind}"),
        ("train2017/images/{kind}", "test1/{kind}"),
        ("en_train_filtered/{kind}", "en_test/{kind}"),
        ("{kind}/train", "{kind}/test"),
    ],
)
def test_split_folders_are_splits_under_their_usual_names(tmp_path, train, test):
    examples = read(tmp_path, pets(train + "/a{n}.png", test + "/b{n}.png", count=2)).examples
    found = {(e.source.name[0], e.split, e.label) for e in examples}
    assert found == {(*side, kind) for side in (("a", "train"), ("b", "test")) for kind in ("cat", "dog")}


def test_a_split_may_hold_one_class_and_a_folder_to_predict_is_counted(tmp_path):
    names = [*pets("seg_train/{kind}/{n}.png"), "seg_test/cat/1.png", "seg_pred/seg_pred/1.png"]
    examples, _, notes = read(tmp_path, names)
    assert [e.label for e in examples if e.split == "test"] == ["cat"] and len(examples) == 25
    assert "1 images outside the split folders" in notes[1]


@pytest.mark.parametrize(
    ("names", "labels", "text"),
    [
        (["3fK9a.png", "007_0012.png", "NA (2).png", "1e5.jpg"], ["007", "1e5", "3fK9a", "NA"], True),
        (["train/ab.png", "Test/cd.png"], ["cd", "ab"], True),
        (["12.5.jpg", "12.7.jpg", "12.9.jpg", "13.1.jpg"], ["12.5", "12.7", "12.9", "13.1"], True),
        (["AB-1234.jpg", "AB-7710.jpg", "AB-9002.jpg"], ["AB-1234", "AB-7710", "AB-9002"], True),
        (["bullet_train/1.png", "eye_test/2.png"], ["bullet_train", "eye_test"], False),
        (["test/1.png", "exam/2.png"], ["exam", "test"], False),
        (["train/1.png", "car/2.png", "test_tube/3.png"], ["car", "test_tube", "train"], False),
        ([f"{digit}_{n}.png" for digit in "01" for n in range(3)], [*"000111"], False),
    ],
)
def test_what_only_resembles_a_split_or_a_number_is_a_label(tmp_path, names, labels, text):
    listing = read(tmp_path, names)
    assert ([example.label for example in listing.examples], listing.text) == (labels, text)


@pytest.mark.parametrize("length", [3, 5])
def test_random_digits_are_text_however_many_there_are(tmp_path, length):
    texts = codes(1000, "0123456789", length)
    listing = read(tmp_path, [f"{text}.png" for text in texts])
    assert listing.text and [example.label for example in listing.examples] == texts


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"{n}.png" for n in range(30)], "serial numbers"),
        ([f"images/{n * 30:04}.png" for n in range(30)], "serial numbers"),
        ([f"{n * n:012}.png" for n in range(30)], "serial numbers"),
        ([f"{split}/{n}.png" for split in ("train", "val", "test") for n in range(9)], "serial numbers"),
        ([f"{kind}_{n}.JPG" for kind in ("IMG", "DSC") for n in range(9)], "a camera's"),
        ([f"{code}.png" for code in codes(9, "0123456789abcdef", 32)], "hashes"),
        ([f"2024010{n}_12300{n}.png" for n in range(9)], "times"),
        ([f"captcha_{code}.png" for code in codes(9)], "tagged alike"),
        ([f"plate{n}.png" for n in range(9)], "every image .* has the label 'plate'"),
        ([f"{kind}{n}.png" for kind in "AB" for n in range(9)], "labels=classes or .*labels=text"),
        (
            [f"{code}_{shot}.png" for code in codes(60) for shot in range(3)],
            "labels=classes or .*labels=text",
        ),
        (
            [*pets("train/{kind}/images/{n}.png"), "val/images/1.png"],
            "no training image has the label 'images'",
        ),
        ([*pets("train/{kind}/{n}.png"), "test/Cat/1.png", "test/dog/1.png"], "Cat, cat differ only"),
        ([*pets("train/{kind}/{n}.png"), "test/unknown/1.png", "test/other/1.png"], "no training .* 'other'"),
        ([*pets("train/{kind}/{n}.png", "test/{kind}/{n}.png"), "extra/1.png"], "images outside them"),
        ([*pets("data/{kind}/{n}.png"), "preview.png"], "images in none of them: move preview.png"),
        (["images/1.png", "masks/1.png"], "do not look like classes"),
        (["a.dcm", "b.dcm"], r"no images .* 2 \.dcm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_paths_that_hold_no_sure_label_are_refused(tmp_path, names, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, names)


def test_the_settings_that_a_refusal_names_settle_it(tmp_path):
    def labels(folder, names, **settings):
        listing = read(tmp_path / folder, names, **settings)
        return listing.text, sorted({example.label for example in listing.examples})

    seats = [f"{row}{n}.png" for row in "AB" for n in range(1, 4)]
    assert labels("a", seats, labels="classes") == (False, ["A", "B"])
    assert labels("a", seats, labels="text") == (True, ["A1", "A2", "A3", "B1", "B2", "B3"])
    assert labels("b", ["10.png", "11.png"], labels="text") == (True, ["10", "11"])
    plates = [f"{plate}/{n}.png" for plate in ("AB12", "CD34") for n in range(3)]
    assert labels("c", plates, labels="text", labels_from="folders") == (True, ["AB12", "CD34"])
    assert labels("d", ["cat/1.png", "cat/2.png"], labels="classes") == (False, ["cat"])
    assert labels("e", [*pets("{kind}/{n}.png"), "cow/1.png"], class_map="cat,dog:pet") == (False, ["pet"])


WORDS = [a + b + c for a in ("ba", "lo", "mi", "tu", "ke") for b in "dfglmn" for c in ("a", "en", "is", "or")]
NAMES = ["shrimp", "crab", "lynx", "moth", "wolf", "shark", "skunk", "finch", "thrush", "swift", "hawk"]
NAMES += ["stork", "trout", "sloth", "frog", "wasp", "squid", "crow", "gnat", "clam"]


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        (["AB12", "CD34", "EF56"] * 20, False),
        (WORDS * 3, False),
        ((NAMES * 2)[:39], False),
        (NAMES + NAMES[:5], None),
        (NAMES + NAMES[:1] * 19, None),
        ([name.upper() for name in (NAMES * 2)[:39]], None),
        (codes(100) + codes(25), True),
        ([f"n0{n * 977}" for n in range(200)] * 3, False),
        ([str(n) for n in range(43)] * 3, False),
        (codes(30) * 20, False),
        (codes(30), True),
        (codes(300, "0123456789") * 3, None),
        ([f"{n:03}" for n in range(1000)] * 3, None),
        ([str(n) for n in range(1, 103)] * 10, None),
        (codes(60) * 3, None),
        (codes(2000, "אבגדה", 4) * 3, None),
        (codes(60, "abcdefghijklmnopqrstuvwxyz") * 3, None),
        (WORDS + WORDS[:10] * 30, None),
    ],
)
def test_labels_are_classes_or_text_and_are_refused_only_when_they_may_be_both(labels, text):
    examples = [Example(None, label) for label in labels]
    if text is None:
        with pytest.raises(UsageError, match=r"task\.labels=classes or --set task\.labels=text"):
            listing_of(examples, LabelSettings())
    else:
        assert listing_of(examples, LabelSettings()).text == text


def test_tensors_and_datasets_give_the_task_that_files_do(tmp_path):
    images = torch.tensor(np.stack([pixels(n) for n in range(60)])).permute(0, 3, 1, 2)
    labels = torch.arange(60) % 2
    files = sides(make_task(save(tmp_path, [f"{n % 2}/{n}.png" for n in range(60)])))
    assert sides(from_tensors(images, labels)) == files
    assert sides(from_dataset(torch.utils.data.TensorDataset(images / 255, labels))) == files
