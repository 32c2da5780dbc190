"""Labels that come from tables, lists, JSON and a text file for each image."""

import json

import pytest

from glimpsegym.envs import TaskSpec, UsageError, make_task
from glimpsegym.envs.own.examples import Example, encode
from glimpsegym.envs.own.layouts import format_1

RIGHT = {"x/1.png": "007", "x/2.png": "NA", "x/é 3.png": "1e5"}
CLEAN = "image,label\n" + "".join(f"{image},{label}\n" for image, label in RIGHT.items())
BARE = CLEAN.partition("\n")[2]
RECORDS = [{"file_name": image, "text": label} for image, label in RIGHT.items()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CLEAN),
        ("t.csv", "\ufeff" + CLEAN),
        *(("t.csv", CLEAN.replace(",", separator)) for separator in (";", "\t", "|", " , ")),
        *(("t.csv", CLEAN.replace("\n", ending)) for ending in ("\r\n", "\r", "\n\n,\n", ",\n")),
        *(
            ("metadata.csv", f"{header}\n{BARE}")
            for header in (
                " IMAGE,Label",
                "file_name,text",
                "filename,words",
                "path,class",
                "Image Path,labels",
            )
        ),
        ("t.csv", "text,image,label\n" + "".join(f"no,{line}\n" for line in BARE.splitlines())),
        ("t.csv", CLEAN.replace("/", "\\")),
        ("t.csv", CLEAN.replace("é", "e\u0301")),
        ("t.csv", CLEAN.replace("x/", "")),
        ("t.csv", CLEAN.replace("x/", "").replace(".png", "").replace("image", "id")),
        ("t.csv", CLEAN.replace("x/", "/home/other/data/x/")),
        ("t.csv", CLEAN.replace("x/", "C:\\data\\").replace(".png", ".PNG")),
        ("t.csv", "My images, 2026\n\n" + CLEAN),
        ("t.csv", "sep=;\n" + CLEAN.replace(",", ";")),
        ("t.tsv", '"image"\t"label"\n' + "".join(f'"{a}"\t"{b}"\n' for a, b in RIGHT.items())),
        ("t.csv", BARE),
        *(("labels.txt", BARE.replace(",", separator)) for separator in ("\t", " ", "   ", ";", ", ")),
        ("labels.txt", "# made by us\n" + BARE.replace(",", " ")),
        ("labels.txt", CLEAN.replace(",", " ")),
        ("labels.txt", BARE.replace(",", "\t").replace(".png", "")),
        ("labels.txt", "".join(f"{label}\t{image}\n" for image, label in RIGHT.items())),
        ("gt.txt", "".join(f'{image}, "{label}"\n' for image, label in RIGHT.items())),
        ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("data.json", json.dumps(RECORDS, indent=1)),
        ("metadata.jsonl", json.dumps(RECORDS)),
        ("labels.json", json.dumps(RIGHT)),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_label_file_reads_alike_however_it_is_written_and_is_found_in_its_folder(read, name, text):
    assert read(RIGHT, {name: text}, name) == RIGHT
    assert read(RIGHT, {name: text}) == RIGHT and name in read.listing.notes[0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_can_be_set(read, encoding):
    files = {"labels.txt": CLEAN.encode(encoding)}
    with pytest.raises(UsageError, match=r"not UTF-8.*task\.encoding"):
        read(RIGHT, files)
    assert read(RIGHT, files, encoding=encoding) == RIGHT


@pytest.mark.parametrize(
    ("name", "head", "spell"),
    [
        ("t.tsv", "image\tlabel\n", "{}\t{}".format),
        ("t.txt", "", "{}\t{}".format),
        ("t.txt", "", "{} {}".format),
        ("t.csv", "image,label\n", lambda image, text: '{},"{}"'.format(image, text.replace('"', '""'))),
        ("t.tsv", "image\tlabel\n", lambda image, text: '{}\t"{}"'.format(image, text.replace('"', '""'))),
        ("t.txt", "", lambda image, text: '{}, "{}"'.format(image, text.replace('"', '\\"'))),
    ],
)
def test_quotes_and_commas_stay_in_a_label(read, name, head, spell):
    right = {
        f"{n}.png": text
        for n, text in enumerate(['"AC"', '"KT" 23', '7"', "AC,", "A, C", '"', "#1", "no, id"])
    }
    assert read(right, {name: head + "\n".join(spell(*row) for row in right.items())}, name) == right


def test_one_quoted_label_in_a_tsv_keeps_its_quotes_unless_a_spreadsheet_needed_them(read):
    table = "image\tlabel\n1.png\t{}\n2.png\tB"
    assert read(["1.png", "2.png"], {"t.tsv": table.format('"AC"')}, "t.tsv")["1.png"] == '"AC"'
    assert read([], {"t.tsv": table.format('"7"""')}, "t.tsv")["1.png"] == '7"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("foto,wort\na.png,x", "task.image_column"),
        ("id,has_cactus\na.png,1", "task.label_column=has_cactus"),
        ("file,class,text\na.png,x,y", "label_column=text or .*label_column=class"),
        ("image,class\na.png,x\nb.png,\nc.png,x", "line 3: the label is empty"),
        ("a.png x\nb.png\nc.png x", "line 2: the label is empty"),
        ("image,label\na.png,1,5", "line 2: more cells"),
        ("image,label\na.png,AC,\nb.png,B", "line 2: more cells"),
        ("image,label,split\na.png,AC,,\nb.png,B,", "line 2: more cells"),
        ("a.png,AC,\nb.png,B", "line 1: more cells"),
        ('image,label\na.png,"KT" 23', "line 2: a stray or unclosed quote"),
        ("image,label,label\na.png,x,y", "two columns"),
        ("image,label,split\na.png,x,holdout", "'holdout' is not train"),
        ("image,label,boxes\na.png,x,1 2 3", "line 2: the boxes"),
        ('image,label,note\na.png,x,"open\nb.png,y,', "unclosed quote"),
        ('image,label\na.png,"x\nb.png,y"', "stray quote"),
        ("image,label\n", "lists no images"),
        ("a.png\nb.png", "gives no labels"),
        ("image,label\na.png,1\na.png,2\nb.png,3\nb.png,4", "2 images are on several rows"),
        ("a.png 1 2 30 40 7\nb.png 5 6 70 80 3", "task.columns="),
        ('a.png\t[{"transcription": "A", "points": [[1, 2], [3, 4]]}]', "more than a label"),
        ("image,label\na.png," + "x" * 257, "the limit is 256"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_gets_a_message_that_names_the_cause(tmp_path, text, message):
    for name in "abc":
        (tmp_path / f"{name}.png").touch()
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        make_task(tmp_path / "t.csv")


def test_too_many_symbols_are_refused():
    with pytest.raises(UsageError, match="limit is 20,000"):
        encode([Example(None, chr(0x4E00 + n)) for n in range(20_001)], text=True)


def test_columns_can_be_named_and_mangled_labels_get_a_warning(read, capsys):
    files = {"t.csv": "Foto Nr,Wort\na.png,1.23E+07"}
    assert read(["a.png"], files, "t.csv", image_column="foto nr", label_column="wort") == {
        "a.png": "1.23E+07"
    }
    assert "spreadsheet" in capsys.readouterr().err


SPLIT = {"train/1.png": ("AB", "train"), "train/2.png": ("CD", "train"), "test/1.png": ("EF", "test")}


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/metadata.jsonl": '{"file_name": "1.png", "text": "AB"}\n'
            '{"file_name": "2.png", "text": "CD"}',
            "test/metadata.jsonl": '{"file_name": "1.png", "text": "EF"}',
        },
        {"metadata.csv": "file_name,text\ntrain/1.png,AB\ntrain/2.png,CD\ntest/1.png,EF"},
        {"labels.csv": "file,text,Data Set\n1,AB,Train\n2,CD,Train\n1,EF,Test"},
        {
            "trainLabels.csv": "id,label\n1,AB\n2,CD",
            "test.csv": "id,label\n1,EF",
            "submission.csv": "id,label\n1,0",
        },
        {
            "rec_gt_train.txt": "data/train/1.png\tAB\ndata/train/2.png\tCD",
            "rec_gt_test.txt": "data/test/1.png\tEF",
        },
        {"train/1.gt.txt": "AB\n", "train/2.gt.txt": "CD\n", "test/1.gt.txt": "EF\n"},
        {"labels/train/1.txt": "AB", "labels/train/2.txt": "CD", "labels/test/1.txt": "EF"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_each_split_gets_its_own_labels_though_the_names_repeat(read, files):
    assert read(SPLIT, files) == SPLIT and read.listing.text


def test_images_with_no_label_are_left_out_and_counted(read):
    images = ["train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg", "test_images/7.jpg"]
    files = {"train.csv": "id,label\n1,a\n2,b", "test.csv": "id\n1\n7", "notes.pdf": ""}
    assert read(images, files) == {images[0]: "a", images[1]: "b"}
    assert "2 images have no label" in read.listing.notes[1] and "1 .pdf" in read.listing.notes[2]


def test_a_namesake_never_stands_in_for_the_image_that_a_row_means(read):
    images = ["train/1.png", "train/2.png", "test/1.png", "test/3.png"]
    files = dict.fromkeys(("labels.csv", "train.csv"), "id,label\n1,a\n2,b\n3,c")
    with pytest.raises(UsageError, match=r"may be test/1\.png, train/1\.png.*task\.image_folder"):
        read(images, files, "labels.csv")
    assert [*read(images, files, "labels.csv", image_folder="train", bad_rows="skip")] == images[:2]
    with pytest.raises(UsageError, match="line 4: the image 3 is missing"):
        read(images, files, "train.csv")


def test_label_files_that_disagree_are_refused_until_one_is_chosen(read):
    files = {"labels.csv": CLEAN, "old.csv": CLEAN.replace("NA", "NB")}
    with pytest.raises(UsageError, match=r"different labels.*task\.labels_from=labels\.csv"):
        read(RIGHT, files)
    assert read(RIGHT, files, labels_from="old.csv")["x/2.png"] == "NB"


PETS = {f"{kind}/{n}.png": kind for kind in ("cat", "dog") for n in range(4)}


@pytest.mark.parametrize(
    "files",
    [
        {"labels.txt": "0 cat\n1 dog"},
        {"classes.csv": "id,label\n0,cat\n1,dog"},
        {"LICENSE.txt": "".join(f"{image} CC-BY by {n}\n" for n, image in enumerate(PETS))},
        {"metadata.csv": "file_name,width\n" + "".join(f"{image},{n}\n" for n, image in enumerate(PETS))},
        {"train.txt": "".join(f"{image} {int(kind == 'dog')}\n" for image, kind in PETS.items())},
        {"train.txt": "\n".join(PETS)},
        {"list.txt": "".join(f"{image} {int(kind == 'dog')}\n" for image, kind in PETS.items())},
        {"info.csv": "file,Tier\n" + "".join(f"{image},{kind.upper()}\n" for image, kind in PETS.items())},
        {"show.py": "show('cat/1.png')", "loss.csv": "epoch,loss\n1,0.5\n2,0.4"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_class_folders_win_over_files_that_give_no_other_labels(read, files):
    assert read(PETS, files) == PETS


def test_a_label_file_wins_over_folders_if_it_names_every_image(read):
    right = {image: f"T{n}" for n, image in enumerate(PETS)}
    rows = [f"{image} {text}\n" for image, text in right.items()]
    assert read(PETS, {"labels.txt": "".join(rows)}) == right
    assert read(PETS, {}, labels_from="folders") == PETS
    with pytest.raises(UsageError, match=r"labels_from=folders or --set task\.labels_from=files"):
        read(PETS, {"labels.txt": "".join(rows[1:])})
    assert len(read(PETS, {}, labels_from="files")) == 7


def test_names_are_labels_only_if_no_file_may_hold_others(read):
    right = {"3fK9a.png": "3fK9a", "xQ7.png": "xQ7"}
    assert read(right, {"labels.txt": "3\nf\nK", "README.txt": "3fK9a.png is an example"}) == right
    with pytest.raises(UsageError, match=r"(?s)may be in labels\.xlsx.*task\.labels_from=names"):
        read(right, {"labels.xlsx": "PK"})
    assert read(right, {}, labels_from="names") == right


def test_files_of_an_unknown_kind_for_each_image_are_not_passed_over(read):
    names = ["kq", "x7", "pf", "zz", "r2", "mw"]
    with pytest.raises(UsageError, match=r"may be in kq\.gt\.txt"):
        read([f"{name}.bin.png" for name in names], {f"{name}.gt.txt": "text" for name in names})


def test_a_format_1_run_keeps_the_labels_and_splits_that_it_had(read):
    settings = format_1({"labels": "auto"}, TaskSpec(8, 8, 1, ("A",), (4, 4), max_length=2))
    files = {"t.csv": "image,label,x,y,w,h\ntrain/2.png,CD,1,1,2,2\ntest/1.png,EF,1,1,2,2"}
    assert [*read(SPLIT, files, "t.csv", **settings).items()] == [("train/2.png", "CD"), ("test/1.png", "EF")]
    assert read(SPLIT, files, **settings)["train/2.png"] == ("2", "train")
