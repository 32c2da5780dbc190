"""Labels and splits come from what the user wrote, or the set is refused with the setting that decides."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from glimpsegym.envs import TaskSpec, UsageError
from glimpsegym.envs.own.layouts import format_2, locating

TEXTS = {
    f"{part}/{part.upper()}_{n:04}.jpg": f"{part[0]}{n * 37}K" for part in ("one", "two") for n in range(6)
}
NAMES = {image[4:]: text for image, text in TEXTS.items()}
PETS = {f"{kind}/{kind[0]}{n}.png": kind for kind in ("cat", "dog") for n in range(6)}


def lines(pattern, labels=NAMES):
    return "".join(
        pattern.format(name=name, stem=name[:-4], text=text) + "\n" for name, text in labels.items()
    )


def workbook(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", text)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        ({"written.csv": "FILENAME,IDENTITY\n" + lines("{name},{text}")}, "label_column=IDENTITY"),
        ({"written.csv": "FILENAME;IDENTITY\n" + lines("{stem};{text}")}, "label_column=IDENTITY"),
        ({"data.json": json.dumps([{"file": n, "Wort": t} for n, t in NAMES.items()])}, "label_column=Wort"),
        ({"notes.csv": "image,label\n" + lines("{name},{text}")}, "labels_from=notes.csv"),
        ({"words.txt": lines("{name} {text}")}, "labels_from=words.txt"),
        ({"words.txt": lines("{stem}\t{text}")}, "labels_from=words.txt"),
        ({"words.lst": lines("{name}\t{text}")}, "labels_from=words.lst"),
        ({"WORDS": lines("{stem} {text}")}, "labels_from=WORDS"),
        ({image[:-3] + "txt": text for image, text in TEXTS.items()}, "labels_from=files"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_folders_never_stand_in_for_a_file_that_a_setting_would_read(read, files, setting):
    for labels in ("auto", "classes"):
        with pytest.raises(UsageError, match=rf"(?s)task\.{setting}.*task\.labels_from=folders"):
            read(TEXTS, files, labels=labels)
    assert read(TEXTS, files, **dict([setting.split("=")])) == TEXTS
    assert set(read(TEXTS, files, labels_from="folders").values()) == {"one", "two"}


@pytest.mark.parametrize("labels", ["auto", "text"])
@pytest.mark.parametrize(
    "files",
    [
        {"words.xml": lines('<image file="{name}" tag="{text}"/>')},
        {"words.yaml": lines("{stem}: {text}")},
        {"Book1.xlsx": workbook(lines("<si><t>{stem}</t></si><si><t>{text}</t></si>"))},
        {"words.txt": lines("{stem} ok 154 408 768 27 51 AT {text}")},
        {"words.csv": "Foto,Wort\n" + lines("{name},{text}")},
        {"words.json": json.dumps({text: [name] for name, text in NAMES.items()})},
        {"some.csv": "file,Wort\nONE_0001.jpg,a\nTWO_0001.jpg,b"},
        {"labels.mat": b"\1\2"},
        {image[:-3] + "json": "{}" for image in TEXTS},
    ],
    ids=lambda files: next(iter(files)),
)
def test_labels_in_a_form_that_cannot_be_read_are_refused(read, files, labels):
    with pytest.raises(UsageError, match=next(iter(files))):
        read(TEXTS, files, labels=labels)


def test_a_second_table_is_not_passed_over_unless_it_only_lacks_the_labels(read):
    first, second = ({n: t for n, t in NAMES.items() if n.startswith(part)} for part in ("ONE", "TWO"))
    files = {"train.csv": "image,age,label\n" + lines("{name},7,{text}", first)}
    assert len(read(NAMES, files | {"test.csv": "image,age\n" + lines("{name},7", second)})) == 6
    with pytest.raises(UsageError, match=r"(?s)test\.csv has no column.*task\.other_files=ignore"):
        read(NAMES, {"test.csv": "image,Wort\n" + lines("{name},{text}", second)})
    assert len(read(NAMES, {}, other_files="ignore")) == 6


@pytest.mark.parametrize("labels", ["auto", "text"])
def test_a_name_is_no_label_beside_a_transcript_that_was_not_paired(read, labels):
    images = [f"01{n:04}.{kind}.png" for n in range(6) for kind in ("bin", "nrm")]
    with pytest.raises(UsageError, match=r"may be in 010000\.gt\.txt"):
        read(images, {f"01{n:04}.gt.txt": "text" for n in range(6)}, labels=labels)


def test_numbers_of_a_lexicons_lines_do_not_become_the_text(read):
    words = [f"W{n * 7}X" for n in range(60)]
    right = {f"{n % 3}/{n}_{words[n]}_{n}.jpg": words[n] for n in range(0, 60, 2)}
    files = {
        "lexicon.txt": "\n".join(words),
        "annotation.txt": "".join(f"./{i} {words.index(w)}\n" for i, w in right.items()),
    }
    for task in ("", "annotation.txt"):
        with pytest.raises(UsageError, match=r"task\.lexicon=lexicon\.txt"):
            read(right, files, task)
        assert read(right, files, task, lexicon="lexicon.txt") == right


@pytest.mark.parametrize("separator", [" ", "|", ";", ", "])
@pytest.mark.parametrize("count", [2, 4, 11])
def test_several_tags_in_a_cell_are_neither_text_nor_classes(read, separator, count):
    tags, draw = [f"tag{letter}" for letter in "abcdefghijk"[:count]], np.random.default_rng(0)
    cells = {
        f"{n}.jpg": separator.join(sorted(draw.choice(tags, 1 + n % min(4, count), False))) for n in range(90)
    }
    files = {"train.tsv": "image\tlabels\n" + lines("{name}\t{text}", cells)}
    with pytest.raises(UsageError, match=r"several tags.*task\.labels=classes"):
        read(cells, files)
    assert read(cells, files, labels="classes") == cells


def test_several_numbers_after_a_name_are_not_one_class(read):
    files = {"trainval.txt": lines("{stem} {text} 1 1", {name: n % 2 for n, name in enumerate(NAMES)})}
    with pytest.raises(UsageError, match=r"several numbers.*task\.columns"):
        read(NAMES, files)
    assert set(read(NAMES, files, columns="image,class,a,b").values()) == {"0", "1"}


def test_names_of_several_words_are_no_tags(read):
    kinds = [
        f"{colour} {fruit}" for colour in ("red", "green", "ripe") for fruit in ("apple", "pear", "plum")
    ]
    right = {f"{n}.jpg": [*kinds, "apple", "lime"][n % 11] for n in range(44)}
    assert read(right, {"t.csv": "image,label\n" + lines("{name},{text}", right)}) == right


def picture(seed, flat=False, form="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (24, 24), np.uint8)
    if flat:
        pixels = np.pad(np.full((12, 12), 255 if form == "JPEG" else 1, np.uint8), 6)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), form, quality=90)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{kind}/{kind} ({n}).png", "{kind}/{kind} ({n})_mask.png"),
        ("{kind}/{n}.png", "{kind}/{n}_mask_1.png"),
        ("{kind}/{n}.jpg", "{kind}/{n}_Segmentation.png"),
        ("{kind}/{n}.jpg", "{kind}/{n}.png"),
        ("{kind}/img_{n}.jpg", "{kind}/mask_{n}.jpg"),
        ("{kind}/images/{n}.png", "{kind}/masks/{n}.png"),
        ("{kind}/{kind}/{n}.png", "{kind}/{kind} GT/{n}.png"),
        ("{kind}/{kind}{n}.png", "masks/{kind}{n}.png"),
        ("images/{kind}/{n}.png", "ground_truth/{kind}/{n}_mask.png"),
        ("images/{kind}_{n}.jpg", "annotations/trimaps/{kind}_{n}.png"),
    ],
)
def test_masks_are_left_out_and_counted(read, photo, mask):
    places = [{"kind": kind, "n": n} for kind in ("cat", "dog") for n in range(4)]
    right = {photo.format(**place): place["kind"] for place in places}
    files = {name: picture(seed) for seed, name in enumerate(right)}
    files |= {mask.format(**place): picture(0, True, "JPEG" if ".jpg" in mask else "PNG") for place in places}
    assert read([], files) == right and "8 masks" in read.notes


def test_drawings_are_no_masks_of_their_namesakes(read, tmp_path):
    drawing = Image.fromarray(np.pad(np.full((11, 11), 180, np.uint8), 6, constant_values=60))
    names = [f"{kind}/{n}.{form}" for kind in ("hat", "mask") for n in range(3) for form in ("png", "jpg")]
    read(names, {})
    for name in names:
        drawing.save(tmp_path / name)
    assert len(read([], {})) == 12


def test_photos_of_a_class_called_mask_are_kept(read):
    right = {f"{kind}/{n}.png": kind for kind in ("mask", "no_mask", "helmet") for n in range(4)}
    assert read([], {name: picture(seed) for seed, name in enumerate(right)}) == right


@pytest.mark.parametrize(
    "pattern", ["{p}/{kind}/{n}.png", "train/patient{p}/{kind}/{n}.png", "s{p}/visit/{kind}/{n}.png"]
)
def test_folders_that_recur_in_every_folder_may_be_the_classes(read, pattern):
    right = {
        pattern.format(p=p, kind=kind, n=n): kind for p in range(900, 906) for kind in "01" for n in range(2)
    }
    level = 2 + ("visit" in pattern)
    with pytest.raises(UsageError, match=rf"task\.class_level=1 or --set task\.class_level={level}"):
        read(right, {})
    assert read(right, {}, class_level=level) == right
    assert len({example.group for example in read.listing.examples}) == 6
    assert len(set(read(right, {}, class_level=1).values())) == 6


@pytest.mark.parametrize(
    ("folders", "settings", "splits"),
    [
        (["train", "eval"], {}, ["train", "test"]),
        (["train", "validation", "evaluation"], {}, ["train", "val", "test"]),
        (["train", "eval", "test"], {}, ["train", "val", "test"]),
        (["train", "eval"], {"eval_split": "val"}, ["train", "val"]),
    ],
)
def test_eval_is_the_test_split_unless_there_is_another(read, folders, settings, splits):
    right = {
        f"{f}/{image}": (kind, s)
        for f, s in zip(folders, splits, strict=True)
        for image, kind in PETS.items()
    }
    assert read(right, {}, **settings) == right
    tables = {
        f"{folder}/metadata.csv": "file_name,label\n" + lines("{name},{text}", PETS) for folder in folders
    }
    assert read(right, tables, **settings) == right


@pytest.mark.parametrize("pattern", ["{name}", "{stem}", "/home/me/{name} {text}"])
def test_lists_beside_class_folders_give_the_splits(read, pattern):
    right = {image: (kind, "test" if "0" in image else "train") for image, kind in PETS.items()}
    files = {
        f"meta/{split}.txt": lines(pattern, {i: int(k == "dog") for i, (k, s) in right.items() if s == split})
        for split in ("train", "test")
    }
    assert read(right, files) == right and "Splits are from" in read.notes
    with pytest.raises(UsageError, match="several splits"):
        read(right, {"meta/test2.txt": files["meta/train.txt"]})


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("gone.png,AB,train", "the image gone.png is missing"),
        (",AB,train", "the image is empty"),
        ("bad.png,A,B,train", "more cells"),
        ("bad.png,AB,later", "the split 'later'"),
        ("bad.png,,test", "the label is empty"),
        (f"bad.png,{'x' * 257},train", "the label has 257 characters"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_row_is_named_or_left_out_and_counted(read, row, fault):
    files = {"t.csv": "image,text,split\n" + lines("{name},{text},train") + row, "bad.png": ""}
    with pytest.raises(UsageError, match=rf"(?s)t\.csv, line 14: {fault}.*task\.bad_rows=skip"):
        read(NAMES, files)
    assert [*read(NAMES, files, bad_rows="skip")] == [*NAMES] and "1 rows cannot be used" in read.notes


def test_an_empty_text_and_a_long_line_are_labels(read):
    right = {"a.png": "", "b.png": "xy " * 85 + "z", "c.png": "K7"}
    records = [json.dumps({"file_name": name, "text": text}) for name, text in right.items()]
    files = {f"{name[0]}.gt.txt": text + "\n" for name, text in right.items()}
    assert read(right, files) == right
    assert read(right, {"t.csv": "image,text\n" + lines("{name},{text}", right)}, "t.csv") == right
    assert read(right, {"t.jsonl": "\n".join(records)}, "t.jsonl") == right
    with pytest.raises(UsageError, match="line 1: there is no label"):
        read(right, {"t.jsonl": "\n".join(records).replace('""', "null")}, "t.jsonl")


def test_a_row_may_list_several_pictures_of_one_text(read):
    files = {
        "rec_gt_train.txt": '["0.jpg", "0b.jpg"]\tAB\n' + "".join(f"{n}.jpg\tT{n}\n" for n in range(1, 12))
    }
    right = {"0.jpg": "AB", "0b.jpg": "AB"} | {f"{n}.jpg": f"T{n}" for n in range(1, 12)}
    assert read(right, files) == right
    assert [example.group for example in read.listing.examples[:3]] == ["0.jpg", "0.jpg", None]


def test_paths_from_another_machine_are_matched_without_trying_every_namesake(read, monkeypatch):
    right = {f"data/c{clip}/{n}.png": f"T{clip}x{n}" for clip in range(40) for n in range(3)}
    rows = lines("D:/old/{name},{text}", right) + "".join(
        f"D:/old/data/gone{n}/0.png,G{n}\n" for n in range(40)
    )
    spelt, dirname = [], locating.os.path.dirname
    monkeypatch.setattr(locating.os.path, "dirname", lambda path: spelt.append(path) or dirname(path))
    assert read(right, {"t.csv": "image,label\n" + rows}, "t.csv", bad_rows="skip") == right
    assert len(spelt) < 3 * len(right) and "40 rows cannot be used" in read.notes


def test_a_format_2_run_keeps_what_was_guessed_for_it(read):
    files = {
        f"{split}/{p}/{kind}/1.png": picture(0)
        for split in ("train", "eval")
        for p in ("ab", "cd", "ef")
        for kind in "012"
    }
    files |= {name.replace("1.png", "1_mask.png"): picture(0, flat=True) for name in files}
    right = {name: (name.split("/")[1], "train" if "train" in name else "val") for name in files}
    files["t.csv"] = "file,patient,Wort\n" + lines("{name},{stem},x", right)
    settings = format_2({"labels": "auto"}, TaskSpec(8, 8, 1, ("ab", "cd", "ef"), (4, 4)))
    assert read([], files, **settings) == right and not any(e.group for e in read.listing.examples)
