"""Photos with no object, one or several, in each format and convention that describes them."""

import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from glimpsegym.envs import UsageError, make_task
from glimpsegym.envs.own.class_map import parse_class_map
from glimpsegym.envs.own.examples import Example, LabelSettings
from glimpsegym.envs.own.layouts import check_boxes, listing_of, read_path

WIDTH, HEIGHT = 64, 32
NAMES = ["danger", "no", "stop"]
PHOTOS = {
    "0.png": [("danger", 2, 4, 8, 6)],
    "1.png": [],
    "2.png": [("danger", 40, 20, 16, 8), ("danger", 4, 4, 4, 4)],
    "3.png": [("no", 30, 2, 10, 12)],
}


def objects(photos):
    return [(image, *found) for image, some in photos.items() for found in some]


def as_table(header, spell):
    return lambda photos: {
        "t.csv": "\n".join([*filter(None, [header]), *(spell(*o) for o in objects(photos))])
    }


def as_coco(photos, names=NAMES, size=(WIDTH, HEIGHT), file="annotations/instances.json"):
    ids = {image: n for n, image in enumerate(photos)}
    coco = {
        "images": [{"id": n, "file_name": i, "width": size[0], "height": size[1]} for i, n in ids.items()][
            ::-1
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": [
            {"image_id": ids[image], "category_id": names.index(name) + 1, "bbox": box}
            for image, name, *box in objects(photos)
        ],
    }
    return {file: json.dumps(coco)}


def as_yolo(photos, names=NAMES, size=(WIDTH, HEIGHT), folder="labels/", polygons=False):
    def line(name, x, y, w, h):
        points = [(x, y), (x + w, y), (x, y + h)] if polygons else [(x + w / 2, y + h / 2), (w, h)]
        return " ".join([str(names.index(name)), *(f"{v:.6f}" for v in (np.array(points) / size).flat)])

    files = {f"{folder}{i[:-4]}.txt": "\n".join(line(*o) for o in some) for i, some in photos.items() if some}
    return files | {"data.yaml": f"names: [{', '.join(names)}]"}


def as_voc(photos):
    corners = "".join(f"<{name}>{{}}</{name}>" for name in ("xmin", "ymin", "xmax", "ymax"))
    one = f"<object><name>{{}}</name><bndbox>{corners}</bndbox></object>"
    return {
        f"Annotations/{image[:-4]}.xml": "<annotation>{}</annotation>".format(
            "".join(one.format(name, x, y, x + w, y + h) for name, x, y, w, h in some)
        )
        for image, some in photos.items()
    }


def as_metadata(photos):
    records = (
        {"file_name": image, "objects": {"bbox": [o[1:] for o in some], "categories": [o[0] for o in some]}}
        for image, some in photos.items()
    )
    return {"metadata.jsonl": "\n".join(map(json.dumps, records))}


def as_cells(photos):
    cells = {image: "|".join(" ".join(map(str, o[1:])) for o in some) for image, some in photos.items()}
    rows = [f"{image},{some[0][0] if some else 'none'},{cells[image]}" for image, some in photos.items()]
    return {"t.csv": "\n".join(["image,label,boxes", *rows])}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def read(folder, files, photos=PHOTOS, task="", **settings):
    """Each photo's label and its boxes in pixels."""
    write(folder, {f"images/{image}": "" for image in photos} | files)
    examples, text, _ = read_path(folder / task, LabelSettings(**settings))
    assert not text
    check_boxes(examples, np.tile([WIDTH, HEIGHT], (len(examples), 1)), LabelSettings(**settings))
    scale = np.array([WIDTH, HEIGHT] * 2)
    return [(e.source.name, e.label, (e.boxes * scale**e.shares).round(2).tolist()) for e in examples]


RIGHT = [(image, some[0][0] if some else "none", [[*o[1:]] for o in some]) for image, some in PHOTOS.items()]
CORNERS = as_table("", lambda i, c, x, y, w, h: f"{i};{x};{y};{x + w};{y + h};{c}")
UNLISTED = {"unlisted": "none"}
FORMATS = {
    "boxes in a cell": (as_cells, {}),
    "coco": (as_coco, {}),
    "yolo": (as_yolo, {}),
    "yolo polygons": (lambda photos: as_yolo(photos, polygons=True), {}),
    "darknet": (
        lambda p: as_yolo(p, folder="images/") | {"data.yaml": "", "obj.names": "\n".join(NAMES)},
        {},
    ),
    "voc": (as_voc, {}),
    "hugging face": (as_metadata, {}),
    "no header": (CORNERS, {"columns": "file;left;top;right;bottom;class", **UNLISTED}),
    "spaces": (
        as_table("", lambda i, c, x, y, w, h: f"{i} {c} {x} {y} {w} {h} 0.9"),
        {"columns": ["image", "label", "x", "y", "w", "h", "score"], **UNLISTED},
    ),
    "tensorflow": (
        as_table(
            "filename,width,height,class,xmin,ymin,xmax,ymax",
            lambda i, c, x, y, w, h: f"{i},64,32,{c},{x},{y},{x + w},{y + h}",
        ),
        UNLISTED,
    ),
    "open images": (
        as_table(
            "ImageID,LabelName,XMin,XMax,YMin,YMax",
            lambda i, c, x, y, w, h: f"{i[:-4]},{c},{x / 64},{(x + w) / 64},{y / 32},{(y + h) / 32}",
        ),
        UNLISTED,
    ),
    "centres": (
        as_table(
            "image;class;x_center;y_center;width;height",
            lambda i, c, x, y, w, h: f"{i};{c};{x + w / 2};{y + h / 2};{w};{h}".replace(".0", ",0"),
        ),
        UNLISTED,
    ),
    "box beside size": (
        as_table(
            "image,label,width,height,bbox_x,bbox_y,bbox_width,bbox_height",
            lambda i, c, x, y, w, h: f"{i},{c},64,32,{x},{y},{w},{h}",
        ),
        UNLISTED,
    ),
    "a list in a cell": (
        as_table("image_id,class,bbox", lambda i, c, x, y, w, h: f'{i},{c},"[{x}, {y}, {x + w}, {y + h}]"'),
        {"box_format": "xyxy", **UNLISTED},
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_labels_and_boxes(tmp_path, name):
    writer, settings = FORMATS[name]
    files = writer(PHOTOS)
    assert sorted(read(tmp_path, files, **settings)) == RIGHT
    if len(files) == 1 or name == "yolo":
        assert sorted(read(tmp_path, files, task=[*files][-1], **settings)) == RIGHT


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", "no header", "hugging face"])
def test_photos_of_several_classes_are_refused_with_their_count_or_left_out_or_mapped(tmp_path, name):
    writer, settings = FORMATS[name]
    photos = PHOTOS | {f"{n}.png": [("stop", 1, 1, 4, 4), ("no", 9, 9, 4, 4)] for n in (4, 5)}
    with pytest.raises(UsageError, match=r"2 images hold objects of several classes.*task\.mixed=skip"):
        read(tmp_path, writer(photos), photos, **settings)
    assert read(tmp_path, {}, mixed="skip", **settings) == RIGHT
    mapped = read(tmp_path, {}, class_map="stop,no:ban", **settings)
    assert [(label, len(boxes)) for _, label, boxes in mapped] == [("none", 0)] * 3 + [
        ("ban", n) for n in (1, 2, 2)
    ]


def test_unlisted_photos_are_left_out_unless_they_are_said_to_be_empty_and_crops_never_count(tmp_path):
    files = {"images/gt.txt": CORNERS(PHOTOS)["t.csv"], "images/00/crop.png": ""}
    with pytest.raises(UsageError, match=r"--set task\.columns=image,left,top,right,bottom,class"):
        read(tmp_path, files, task="images/gt.txt")
    named = {"task": "images/gt.txt", "columns": "image,left,top,right,bottom,class"}
    assert read(tmp_path, files, **named) == RIGHT[:1] + RIGHT[2:]
    assert read(tmp_path, files, **named, **UNLISTED) == RIGHT


@pytest.mark.parametrize(
    "text",
    [
        "0-2,7:round,9:other",
        "0-2, 7 = round; 9 = other",
        {"round": [0, "1-2", 7], "other": [9]},
        {0: "round", 1: "round", 2: "round", 7: "round", 9: "other"},
    ],
)
def test_a_class_map_may_be_text_or_a_dictionary(text):
    labels = parse_class_map(LabelSettings(class_map=text).class_map)
    assert [labels.get(str(n)) for n in (0, 1, 2, 3, 7, 9)] == [*["round"] * 3, None, "round", "other"]


def test_a_class_map_takes_numbers_for_named_classes_and_a_mistaken_one_is_refused(tmp_path):
    labels = [label for _, label, _ in read(tmp_path, as_yolo(PHOTOS), class_map="0:a;1")]
    assert labels == ["a", "none", "a", "no"]
    for text, message in (("a:danger", "names none of the classes"), ("no,dangre", "did you mean 'danger'")):
        with pytest.raises(UsageError, match=message):
            read(tmp_path, {}, class_map=text)
    with pytest.raises(UsageError, match="two labels"):
        LabelSettings.parse("task", {"class_map": "0-5:a,5:b"})


@pytest.mark.parametrize(
    ("image", "files"),
    [
        ("{}/images/", lambda split: as_yolo(PHOTOS, folder=f"{split}/labels/")),
        ("images/{}/", lambda split: as_yolo(PHOTOS, folder=f"labels/{split}/")),
        ("{}/", lambda split: as_coco(PHOTOS, file=f"{split}/_annotations.coco.json")),
        ("{}2017/", lambda split: as_coco(PHOTOS, file=f"annotations/instances_{split}2017.json")),
    ],
    ids=["roboflow yolo", "ultralytics", "roboflow coco", "coco"],
)
def test_an_exports_splits_are_kept(tmp_path, image, files):
    for split in ("train", "valid"):
        write(tmp_path, {image.format(split) + name: "" for name in PHOTOS} | files(split))
    examples = read_path(tmp_path, LabelSettings()).examples
    assert [(e.split, e.label) for e in examples] == [(s, row[1]) for s in ("train", "val") for row in RIGHT]
    assert all(e.split in str(e.source.relative_to(tmp_path)) for e in examples)


@pytest.mark.parametrize("writer", [as_coco, as_yolo])
def test_the_list_that_a_set_was_converted_from_may_lie_beside_it(tmp_path, writer):
    assert read(tmp_path, writer(PHOTOS) | {"images/gt.txt": CORNERS(PHOTOS)["t.csv"]}) == RIGHT


def test_yolo_splits_may_be_lists(tmp_path):
    lists = {"train.txt": "./images/0.png\n./images/1.png\n./images/3.png", "val.txt": "./images/2.png"}
    read(tmp_path, as_yolo(PHOTOS) | lists)
    assert [e.split for e in read_path(tmp_path, LabelSettings()).examples] == [
        "train",
        "train",
        "val",
        "train",
    ]


def test_a_data_yaml_without_names_gives_its_splits_and_its_number_of_classes(tmp_path):
    files = {"data.yaml": "train: a/images\nval: b/images\nnc: 2"}
    for part in "ab":
        files |= (
            {f"{part}/images/{name}": "" for name in PHOTOS}
            | as_yolo(PHOTOS, folder=f"{part}/labels/")
            | files
        )
    examples = read_path(write(tmp_path, files), LabelSettings()).examples
    assert [(e.split, e.label) for e in examples] == [
        (s, c) for s in ("train", "val") for c in ("0", "none", "0", "1")
    ]
    with pytest.raises(UsageError, match=r"the class 2 is not in .*data\.yaml"):
        read_path(write(tmp_path, {"a/labels/0.txt": "2 0.5 0.5 0.1 0.1"}), LabelSettings())


@pytest.mark.parametrize(
    ("lists", "splits"),
    [
        ({"trainval": "013", "test": "2"}, ["train", "train", "test", "train"]),
        ({"trainval": "013", "train": "01", "val": "3", "test": "2"}, ["train", "train", "test", "val"]),
        (
            {"trainval": "013", "test": "2", "no_test": "0123", "../Layout/val": ""},
            ["train", "train", "test", "train"],
        ),
    ],
)
def test_voc_keeps_its_standard_splits(tmp_path, lists, splits):
    read(
        tmp_path,
        as_voc(PHOTOS) | {f"ImageSets/Main/{name}.txt": "\n".join(ids) for name, ids in lists.items()},
        labels_from="files",
    )
    assert [e.split for e in read_path(tmp_path, LabelSettings(labels_from="files")).examples] == splits


@pytest.mark.parametrize(
    "files",
    [
        as_yolo(PHOTOS) | {"labels/2.txt": "0 0.5 0.5 0.1 0.1\n7 0.5 0.5 0.1 0.1"},
        as_voc(PHOTOS) | {"Annotations/2.xml": "<annotation>"},
        as_coco(PHOTOS | {"2.png": [("no", 1, 1, 4, 4), ("no", 1, 1, -4, 4)]}),
        as_cells(PHOTOS | {"2.png": [("no", 1, 1, 4)]}),
    ],
    ids=["yolo", "voc", "coco", "table"],
)
def test_a_photo_with_a_bad_object_is_named_or_left_out_whole(tmp_path, files):
    with pytest.raises(UsageError, match=r"(?s)(2\.(txt|xml|png)|line 4).*task\.bad_rows=skip"):
        read(tmp_path, files)
    assert read(tmp_path, files, bad_rows="skip", **UNLISTED) == RIGHT[:2] + RIGHT[3:]


def test_a_column_for_each_class_gives_the_class_that_is_marked(tmp_path):
    write(
        tmp_path, {"a.png": "", "b.png": "", "_classes.csv": "filename, cat, dog\na.png, 0, 1\nb.png, 1, 0"}
    )
    assert [e.label for e in read_path(tmp_path, LabelSettings()).examples] == ["dog", "cat"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (as_yolo(PHOTOS) | {"labels/0.txt": "7 0.5 0.5 0.1 0.1"}, r"0\.txt, line 1: the class 7 is not in"),
        (as_yolo(PHOTOS) | {"labels/0.txt": "0 20.0 10 5 5"}, "shares of the image from 0 to 1"),
        ({f"labels/{n}.txt": "car 20 10 25 15" for n in range(4)}, "hold coordinates"),
        (as_coco(PHOTOS, size=(32, 64)), "are for 32x64 pixels, but upright it has 64x32"),
        ({"coco.json": '{"images": [{"file_name": "0.png"}], "annotations": []}'}, "has no 'id'"),
        ({"coco.json": '{"images": [{"file_name": "0.png"}],\n'}, "line 2 is not JSON"),
        (as_voc(PHOTOS) | {"Annotations/2.xml": "<annotation>"}, r"2\.xml: it cannot be read"),
        (
            {"t.csv": "image,xmin,ymin,xmax,ymax\n0.png,1,1,5,5\n2.png,1,1,5,5"},
            r"'object'.*task\.unlisted=none",
        ),
        ({"t.csv": "image,label,x1,y1,x2,y2\n0.png,a,9,9,5,5"}, "line 2: the boxes must be `left top right"),
        ({"t.csv": "image,label,boxes\n0.png,a,700 9 5 5\n1.png,b,1 1 5 5"}, r"lie outside .*0\.png"),
    ],
)
def test_annotations_that_cannot_be_right_are_refused(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize("side", [(4, 12), (20, 60), (60, 98)], ids=["small", "middling", "large"])
@pytest.mark.parametrize(
    ("spell", "message"),
    [
        (lambda corner, size: [corner, size], None),
        (lambda corner, size: [corner, corner + size], "box_format=xyxy"),
        (lambda corner, size: [corner + size / 2, size], "box_format=cxcywh"),
        (lambda corner, size: [(corner + size / 2) / 100, size / 100], "smaller than a pixel"),
    ],
    ids=["xywh", "corners", "centres", "shares"],
)
def test_other_conventions_are_refused_where_they_pose_as_ours(side, spell, message):
    draw = np.random.default_rng(0)
    size = draw.uniform(*side, (400, 2))
    boxes = np.hstack(spell(draw.random((400, 2)) * (100 - size), size))
    arguments = [Example("a.png", "a", box[None]) for box in boxes], np.full((400, 2), 100)
    check_boxes(*arguments, LabelSettings(box_format="xywh"))
    if message:
        with pytest.raises(UsageError, match=message):
            check_boxes(*arguments, LabelSettings())
    else:
        check_boxes(*arguments, LabelSettings())


def test_boxes_given_in_python_follow_the_format_too():
    examples = [Example(None, "a", np.array([[0.5, 0.5, 0.25, 0.5]])), Example(None, "b", np.zeros((1, 4)))]
    first, second = listing_of(examples, LabelSettings(box_format="yolo")).examples
    assert (first.boxes.tolist(), first.shares, len(second.boxes)) == ([[0.375, 0.25, 0.25, 0.5]], True, 0)


def test_text_needs_a_box_for_each_character_and_one_round_it_all_is_not_used(tmp_path):
    def table(boxes):
        rows = [f"{n}.png,T{n:02},{boxes(n)}" for n in range(20)]
        images = {f"{n}.png": "" for n in range(20)}
        return write(tmp_path, images | {"t.csv": "\n".join(["image,label,boxes", *rows])}) / "t.csv"

    with pytest.raises(UsageError, match=r"7\.png has 2 boxes for 3 symbols"):
        make_task(table(lambda n: "|".join(["1 2 3 4"] * (3 - (n == 7)))))
    examples, text, notes = read_path(table(lambda n: "1 2 30 4"), LabelSettings())
    assert text and examples[0].boxes is None and "boxes are not used" in notes[1]


def test_a_table_coco_and_yolo_give_one_task(tmp_path):
    photos = {f"{n:02}.png": PHOTOS[f"{n % 4}.png"] for n in range(40)}
    prints = set()
    for name in ("no header", "coco", "yolo"):
        writer, settings = FORMATS[name]
        (write(tmp_path / name, writer(photos)) / "images").mkdir()
        for seed, image in enumerate(photos):
            pixels = np.random.default_rng(seed).integers(0, 256, (HEIGHT, WIDTH), np.uint8)
            Image.fromarray(pixels).save(tmp_path / name / "images" / image)
        task = make_task(tmp_path / name, **settings)
        prints.add(task.fingerprint())
    assert len(prints) == 1 and (task.spec.alphabet, task.spec.objects) == (("danger", "no", "none"), 2)


def test_gtsdb_gives_the_same_835_photos_as_a_list_as_coco_and_as_yolo(tmp_path, real_data):
    source = real_data("") / "gtsdb/FullIJCNN2013"
    if not source.is_dir():
        pytest.skip("needs the gtsdb files under GLIMPSEGYM_DATA")
    photos = {file.name: [] for file in sorted(source.glob("*.*")) if file.suffix != ".txt"}
    for line in (source / "gt.txt").read_text().split():
        image, *corners, kind = line.split(";")
        left, top, right, bottom = map(int, corners)
        photos[image].append((kind, left, top, right - left, bottom - top))
    kinds = {"class_map": "0-5,7-10,15,16:prohibitory,11,18-31:danger,33-40:mandatory", "mixed": "skip"}
    size, names = Image.open(source / min(photos)).size, [str(n) for n in range(43)]

    def summary(path, **settings):
        examples = read_path(path, LabelSettings(**kinds, **settings)).examples
        scale = np.array(size * 2)
        return [(e.source.name, e.label, (e.boxes * scale**e.shares).round(2).tolist()) for e in examples]

    listed = summary(source / "gt.txt", columns="image,left,top,right,bottom,class", **UNLISTED)
    assert len(listed) == 835 and len(Counter(label for _, label, _ in listed)) == 4
    for writer in (as_coco, as_yolo):
        files = {f"images/{image}": "" for image in photos} | writer(photos, names, size)
        assert summary(write(tmp_path / writer.__name__, files)) == listed
