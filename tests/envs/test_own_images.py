import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.envs import UsageError, from_dataset, from_tensors, make_task
from glimpsegym.envs.own.examples import LabelSettings
from glimpsegym.envs.own.folders import read_folder
from glimpsegym.envs.own.tables import read_table
from glimpsegym.envs.task import FrozenScenes

SPLITS = ("train", "val", "test")


def pixels(seed):
    return np.random.default_rng(seed).integers(0, 256, (12, 20, 3), np.uint8)


def save(folder, names, start=0):
    for seed, name in enumerate(names, start):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(seed)).save(folder / name)
    return folder


def sides(task):
    """Each picture's split and label."""
    found = {}
    for split in SPLITS:
        for scenes in FrozenScenes(task, split):
            for image, label in zip(scenes.images, scenes.labels, strict=True):
                found.setdefault(image.numpy().tobytes(), set()).add((split, task.spec.text(label)))
    return found


def pets(count):
    return [f"{kind}/{number}.png" for number in range(count) for kind in ("cat", "chién")]


def test_class_folders_are_read_past_stray_files(tmp_path):
    save(tmp_path, pets(30))
    (tmp_path / "cat/0.png").rename(tmp_path / "cat/0.PNG")
    for stray in (".DS_Store", "cat/._1.png", "cat/Thumbs.db", "__MACOSX/cat/1.png"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(b"\0")
    task = make_task(tmp_path)
    assert (task.spec.alphabet, task.spec.width, task.spec.height, task.spec.channels) == (
        ("cat", "chién"),
        20,
        12,
        3,
    )
    assert sides(task)[pixels(1).transpose(2, 0, 1).tobytes()].pop()[1] == "chién" and len(sides(task)) == 60
    assert make_task(tmp_path, size="10x8").spec.width == 10


@pytest.mark.parametrize(
    ("names", "labels", "text"),
    [
        (["3fK9a.png", "007_0012.png", "NA (2).png", "1e5.jpg"], ["007", "1e5", "3fK9a", "NA"], True),
        ([f"{kind}_{n}.png" for kind in ("cat", "dog") for n in range(3)], ["cat"] * 3 + ["dog"] * 3, False),
        (["train/ab.png", "Test/cd.png"], ["cd", "ab"], True),
        (["test/1.png", "exam/2.png"], ["exam", "test"], False),
    ],
)
def test_labels_are_read_off_names(tmp_path, names, labels, text):
    examples, is_text = read_folder(save(tmp_path, names), LabelSettings())
    assert ([example.label for example in examples], is_text) == (labels, text)


CLEAN = "image,label\nx/a.png,007\nx/b.png,NA\nx/é.png,1e5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("image,label", " IMAGE,Label"),
        CLEAN.replace("/", "\\"),
        "My images, 2026\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    read = [(example.source, example.label) for example in read_table(tmp_path / "t.csv", LabelSettings())]
    assert read == [
        (tmp_path / "x/a.png", "007"),
        (tmp_path / "x/b.png", "NA"),
        (tmp_path / "x/é.png", "1e5"),
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_can_be_set(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(UsageError, match=r"not UTF-8.*task\.encoding"):
        read_table(tmp_path / "t.csv", LabelSettings())
    assert read_table(tmp_path / "t.csv", LabelSettings(encoding=encoding))[2].source.name == "é.png"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,text\na.png,x", "task.image_column"),
        ("image,label\na.png,", "line 2: the label is empty"),
        ("image,label\na.png,1,5", "line 2: more cells"),
        ("image,label,label\na.png,x,y", "two columns"),
        ("image,label,split\na.png,x,holdout", "'holdout' is not train"),
        ("image,label,boxes\na.png,x,1 2 3", "line 2: the boxes"),
        ("image,label,boxes\na.png,abc,1 2 3 4|1 2 3 4", "2 boxes for 3 symbols"),
        ('image,label,note\na.png,x,"open\nb.png,y,', "unclosed quote"),
        ('image,label\na.png,"x\nb.png,y"', "stray quote"),
        ("image,label\n", "lists no images"),
        ("image,label\na.png," + "x" * 65, "the limit is 64"),
        (
            "image,label\n" + "".join(f"a.png,{chr(0x4E00 + n)}\n" for n in range(20_001)),
            "the limit is 20,000",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_gets_a_message_that_names_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        make_task(tmp_path / "t.csv")


def test_columns_can_be_named_and_mangled_labels_get_a_warning(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("File Name,Text\na.png,1.23E+07")
    assert (
        read_table(tmp_path / "t.csv", LabelSettings(image_column="file name", label_column="text"))[0].label
        == "1.23E+07"
    )
    assert "spreadsheet" in capsys.readouterr().err


def test_tensors_and_datasets_give_the_task_that_files_do(tmp_path):
    images, labels = (
        torch.tensor(np.stack([pixels(n) for n in range(60)])).permute(0, 3, 1, 2),
        torch.arange(60) % 2,
    )
    files = sides(make_task(save(tmp_path, [f"{n % 2}/{n}.png" for n in range(60)])))
    assert sides(from_tensors(images, labels)) == files
    assert sides(from_dataset(torch.utils.data.TensorDataset(images / 255, labels))) == files
    with pytest.raises(UsageError, match="from 0 to 1"):
        from_tensors(images.float(), labels)
