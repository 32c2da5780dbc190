"""The groups that the data shows, which stay on one side of the split."""

import numpy as np
import pytest
from PIL import Image

from glimpsegym.envs import UsageError, make_task

ROWS = [(f"{patient}x{n}.png", patient, "ab"[patient % 2]) for patient in range(8) for n in range(3)]
IMAGES = [image for image, _, _ in ROWS]


def table(header, spell):
    return {"metadata.csv": "\n".join([header, *(spell(*row) for row in ROWS)])}


def sizes(read):
    groups = [example.group for example in read.listing.examples]
    return sorted(groups.count(group) for group in set(groups) - {None})


@pytest.mark.parametrize(
    "header", ["patient_id", "Patient ID", "subject", "clip", "videoName", "lesion_id", "group"]
)
def test_a_column_that_names_a_patient_or_the_like_gives_groups_unless_they_are_turned_off(read, header):
    files = table(f"{header},filename,label", lambda image, patient, label: f"P{patient},{image},{label}")
    read(IMAGES, files)
    assert sizes(read) == [3] * 8 and header in read.notes and "task.groups=none" in read.notes
    read(IMAGES, files, groups="none")
    assert not sizes(read)


@pytest.mark.parametrize("header", ["patient_age", "case", "scene", "width"])
def test_other_columns_give_no_groups_unless_they_are_named(read, header):
    files = table(f"{header},filename,label", lambda image, patient, label: f"{patient},{image},{label}")
    read(IMAGES, files)
    assert not sizes(read)
    read(IMAGES, files, group_column=header)
    assert sizes(read) == [3] * 8


def test_the_largest_groups_hold_and_unknown_patients_form_none(read):
    read(IMAGES, table("study_id,patient,image,label", lambda i, p, label: f"{i},{p or 'NA'},{i},{label}"))
    assert sizes(read) == [3] * 7


def test_a_table_beside_class_folders_gives_their_groups(read):
    right = {f"{label}/{image}": label for image, _, label in ROWS}
    assert read(right, table("image,subject", lambda image, patient, _: f"{image},S{patient}")) == right
    assert sizes(read) == [3] * 8


def test_a_column_for_each_class_may_be_called_person(read):
    files = table("image,patient_id,person,car", lambda i, p, _: f"{i},{p},{p % 2},{1 - p % 2}")
    assert set(read(IMAGES, files).values()) == {"person", "car"} and sizes(read) == [3] * 8


def test_named_splits_that_cut_through_most_groups_are_refused(read):
    files = table(
        "image,patient,label,split", lambda i, p, c: f"{i},{p},{c},{'test' if 'x0' in i else 'train'}"
    )
    with pytest.raises(UsageError, match=r"16 of the 16 training images.*task\.groups=none"):
        read(IMAGES, files)
    assert len(read(IMAGES, files, groups="none")) == 24


@pytest.mark.parametrize(
    ("pattern", "groups"),
    [
        ("{label}/p{patient}/{image}", [3] * 8),
        ("{label}/scans/{patient}/x{patient}{image}/1.png", [3] * 8),
        ("train/{label}/clip{half}/{image}", [6] * 4),
        ("{label}/{label}{few}/{image}", []),
        ("{label}/images/{image}", []),
    ],
)
def test_each_of_a_classs_many_subfolders_is_a_group(read, pattern, groups):
    names = [pattern.format(image=i, patient=p, label=c, half=p // 2, few=p // 4) for i, p, c in ROWS]
    assert set(read(names, {}).values()) == {"a", "b"} and sizes(read) == groups
    assert ("too few" in read.notes) == ("few" in pattern)


def test_subfolders_that_each_split_numbers_anew_are_not_one_group(read):
    read([f"{split}/{c}/clip{p}/{i}" for split in ("train", "test") for i, p, c in ROWS], {})
    assert sizes(read) == [3] * 16


def test_patients_folders_are_groups_where_a_table_gives_the_labels(read):
    files = table("path,label", lambda image, patient, _: f"patient{patient}/{image},{image[2]}")
    read([f"patient{patient}/{image}" for image, patient, _ in ROWS], files)
    assert sizes(read) == [3] * 8


def test_roboflows_copies_of_a_photo_are_a_group_and_join_other_groups(read):
    names = {f"train/{c}/photo{p // 2}_jpg.rf.{p}f{i[2]}.jpg": p for i, p, c in ROWS}
    read(names, {})
    assert sizes(read) == [3] * 8 and "8 photos" in read.notes
    read(names, {"t.csv": "image,clip\n" + "".join(f"{name},c{p // 2}\n" for name, p in names.items())})
    assert sizes(read) == [6] * 4


def test_no_patient_lies_on_two_sides_of_the_split(read, tmp_path):
    read([], table("image,patient_id,label", lambda i, p, c: f"{i},{p},{c}") | dict.fromkeys(IMAGES, ""))
    for seed, image in enumerate(IMAGES):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16), np.uint8)).save(
            tmp_path / image
        )
    task = make_task(tmp_path)
    patients = [{name[0] for name in task.files(split)} for split in ("train", "val", "test")]
    assert sum(map(len, patients)) == 8
