import shutil
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from glimpsegym.envs import UsageError, from_tensors, make_task
from glimpsegym.envs.own import copies, splitting
from glimpsegym.envs.own.examples import Example
from glimpsegym.envs.own.lottery import Lottery
from glimpsegym.envs.own.settings import OwnSettings
from glimpsegym.envs.own.task import open_for_scoring, reopen


def straddlers(sides, family):
    """The families, as `family(name)` gives them, that lie in several splits."""
    splits = Counter(kin for kin, _ in {(family(name), split) for name, split in sides.items()})
    return [kin for kin, count in splits.items() if count > 1]


def classes_in(task, split):
    return {name.split("/")[-2] for name in task.files(split)}


def test_adding_files_moves_no_others_and_identical_copies_never_cross(studio):
    before = studio.sides(make_task(folder := studio.classes({"cat": 40, "dog": 40})))
    for number in range(40):
        studio.save(studio.scene(), f"set/cat/new{number}.png")
        Image.open(folder / f"cat/{number}.png").save(folder / f"cat/{number}.bmp")
    after = studio.sides(make_task(folder))
    assert before.items() <= after.items() and not straddlers(after, lambda name: name[:-4])


def test_a_group_stays_on_one_side(studio):
    rows = [(studio.scene(), "ab"[number % 2], str(number % 25)) for number in range(100)]
    sides = studio.sides(make_task(studio.table(rows, "image,label,group")))
    assert not straddlers(sides, lambda name: int(name[:-4]) % 25)


@pytest.mark.parametrize("pan", [0, 1])
def test_the_frames_of_a_clip_stay_on_one_side_and_most_clips_train(studio, pan):
    for clip in range(30):
        scene = studio.scene(58, 36)
        for frame in range(8):
            view = scene.crop((pan * frame, 0, pan * frame + 48, 36))
            studio.save(studio.shaken(view, 12), f"set/{'ab'[clip % 2]}/{clip}-{frame}.bmp")
    task = make_task(studio.folder / "set")
    assert not straddlers(studio.sides(task), lambda name: name.split("-")[0])
    assert len(task.files("train")) >= 150 and "210 images are near copies" in studio.said(task)


def film(studio, label, frames, step):
    """A pan across one scene, under names that say nothing. Returns them in the order of the frames."""
    width = 48 + step * frames
    blobs = studio.random.integers(0, 250, (5, width // 8, 3), np.uint8)
    world = Image.fromarray(blobs).resize((width, 36), Image.Resampling.BICUBIC)
    names = [f"{label}/{studio.random.bytes(4).hex()}.png" for _ in range(frames)]
    for frame, name in enumerate(names):
        studio.save(world.crop((step * frame, 0, step * frame + 48, 36)), f"set/{name}")
    return names


def test_a_long_clip_stays_whole_whatever_its_frames_are_called(studio):
    clips = [film(studio, label, 30, 1) for label in "abababababab"]
    for label in "ab":  # strays, which are too few to be the test split
        studio.classes({label: 2})
    sides = studio.sides(task := make_task(studio.folder / "set"))
    assert all(len({sides[name] for name in clip}) == 1 for clip in clips)
    assert min(Counter(sides.values()).values()) >= 60 and "together are 30" in studio.said(task)
    apart = studio.sides(make_task(studio.folder / "set", groups="none"))
    assert sum(len({apart[name] for name in clip}) > 1 for clip in clips) > 6


def test_a_class_that_is_one_clip_is_cut_so_that_no_test_frame_is_beside_a_training_one(studio):
    clips = [film(studio, label, 100, 1) for label in "ab"]
    sides = studio.sides(task := make_task(studio.folder / "set"))
    for clip in clips:
        stretches = [(split, len(list(frames))) for split, frames in groupby(map(sides.get, clip))]
        assert [split for split, _ in stretches] in (["test", "val", "train"], ["train", "val", "test"])
        assert dict(stretches)["train"] >= 60
    assert "chains are cut" in studio.said(task)


def test_a_dense_core_of_look_alikes_trains_and_does_not_swamp_a_held_out_split():
    """Ten images at one end of a chain, then 36 that are more like each other, then the rest."""
    hashes = np.random.default_rng(0).integers(0, 2**64, 60, np.uint64)
    pairs = np.array([(n, n + 1, copies.ALIKE if 10 <= n < 45 else copies.LOOSE) for n in range(59)])
    lottery = Lottery([Example(None, "a")] * 60, np.zeros(60, int), hashes, OwnSettings(test_share=0.2))
    assert np.bincount(splitting.assign(lottery, pairs).sides).tolist() == [42, 6, 12]


def test_groups_that_share_a_near_copy_stay_together(studio):
    scenes = [studio.scene() for _ in range(40)]
    rows = [(scene, "ab"[n % 2], f"first{n}") for n, scene in enumerate(scenes)]
    rows += [(studio.shaken(scene), "ab"[n % 2], f"second{n}") for n, scene in enumerate(scenes)]
    rows += [(studio.scene(), "ab"[n % 2], f"second{n}") for n in range(40)]
    sides = studio.sides(make_task(studio.table(rows, "image,label,group")))
    assert not straddlers(sides, lambda name: int(name[:-4]) % 40) and len(set(sides.values())) == 3


COPIES = {
    "jpeg": lambda image: (image, {"format": "jpeg"}),
    "poor jpeg": lambda image: (image, {"format": "jpeg", "quality": 50}),
    "smaller": lambda image: (image.resize((36, 27)), {"format": "png"}),
    "larger jpeg": lambda image: (image.resize((96, 72)), {"format": "jpeg"}),
}


def copy(studio, file, name, kind="jpeg"):
    image, options = COPIES[kind](Image.open(file))
    studio.save(image, name, **options)


@pytest.mark.parametrize("kind", COPIES)
def test_a_picture_and_its_copy_stay_on_one_side(studio, kind):
    folder = studio.classes({"a": 30, "b": 30})
    for file in list(folder.rglob("*.png")):
        copy(studio, file, f"set/{file.parent.name}/copy{file.stem}.jpg", kind)
    task = make_task(folder)
    assert not straddlers(studio.sides(task), lambda name: name[:-4].replace("copy", ""))
    assert "60 images are near copies" in studio.said(task)


def test_copies_are_found_among_many_images():
    random, count = np.random.default_rng(0), 10_000
    pictures = random.integers(0, 250, (count, 4, 4), np.uint8).repeat(4, 1).repeat(4, 2).reshape(count, -1)
    thumbnails = np.concatenate([pictures, pictures + random.integers(0, 3, pictures.shape, np.uint8)])
    rows = np.arange(2 * count)
    images = copies.Signatures(rows, rows % 2, np.full((2 * count, 2), 64), thumbnails)
    pairs = copies.near_pairs(images, rows >= 0)
    assert (pairs[:, 1] - pairs[:, 0] == count).sum() == count > 0.99 * len(pairs)


def test_texts_that_differ_in_one_character_are_not_copies(studio):
    ground = "ACEHKT23"
    rows = [(studio.line(ground + a + b), ground + a + b) for a in "ACEHKT" for b in "2347"]
    assert "copies" not in studio.said(make_task(studio.table(rows), labels="text"))


def fixed_camera(studio, background, below, count):
    for number in range(count):
        photo = studio.shaken(background)
        if number % 2:
            photo.paste((255, 255, 255), (20, 20, 24, 24))
        studio.save(photo, f"{below}/{('empty', 'taken')[number % 2]}/{number}.png")
    return studio.folder / below


@pytest.mark.parametrize("count", [6, 12, 60])
def test_a_fixed_cameras_photos_still_fill_every_split_with_a_notice(studio, count):
    task = make_task(fixed_camera(studio, studio.scene(), "set", count))
    assert all(classes_in(task, split) == {"empty", "taken"} for split in ("train", "val", "test"))
    assert len(studio.sides(task)) == count and "empty, taken are so alike" in studio.said(task)


def test_a_fixed_cameras_training_folder_loses_nothing_to_its_test_folder(studio):
    background = studio.scene()
    for split, count in (("train", 30), ("test", 10)):
        fixed_camera(studio, background, f"set/{split}", count)
    assert len(studio.sides(make_task(studio.folder / "set"))) == 40


def test_named_splits_are_kept_less_the_training_copies_of_held_out_images(studio):
    folder = studio.classes({f"{split}/{name}": 4 for split in ("train", "valid", "test") for name in "ab"})
    shutil.copy(folder / "test/a/0.png", folder / "train/a/same.png")
    copy(studio, folder / "valid/b/0.png", "set/train/b/nearly.jpg")
    task = make_task(folder)
    assert Counter(studio.sides(task).values()) == {"train": 8, "val": 8, "test": 8}
    assert "2 images are left out" in studio.said(task)


def test_identical_images_under_two_labels_are_reported(studio):
    folder = studio.classes({"cat": 8, "dog": 8})
    shutil.copy(folder / "cat/3.png", folder / "dog/stray.png")
    assert "two labels: cat/3.png (cat) = dog/stray.png (dog)" in studio.said(make_task(folder))


@pytest.mark.parametrize("counts", [(3, 3), (1, 2, 3, 30), (2, 2, 2), (1, 3), (4,) * 12])
def test_a_small_set_gets_every_split_and_each_class_where_its_count_allows(studio, counts):
    task = make_task(studio.classes({f"kind{number}": count for number, count in enumerate(counts)}))
    task.check_splits()
    assert len(classes_in(task, "train")) == len(counts) and len(studio.sides(task)) == sum(counts)
    plenty = {f"kind{number}" for number, count in enumerate(counts) if count >= 3}
    assert plenty <= classes_in(task, "val") & classes_in(task, "test")


def test_classes_of_two_pictures_keep_their_copies_together_and_leave_some_to_validate(studio):
    folder = studio.classes({f"kind{number}": 2 for number in range(30)})
    for file in list(folder.rglob("*.png")):
        copy(studio, file, file.with_suffix(".jpg"))
    task = make_task(folder)
    assert not straddlers(studio.sides(task), lambda name: name[:-4]) and len(task.files("val")) > 2


def test_three_texts_are_enough_for_three_splits(studio):
    rows = [(studio.line(text), text) for text in ("ACE", "HKT", "234")]
    assert set(studio.sides(make_task(studio.table(rows))).values()) == {"train", "val", "test"}


def test_a_set_that_cannot_have_every_split_is_refused_with_the_cure(studio):
    with pytest.raises(UsageError, match="add images"):
        make_task(studio.classes({"a": 1, "b": 2}), labels="classes").check_splits()
    with pytest.raises(UsageError, match=r"task\.test_share above 0"):
        make_task(studio.classes({"a": 5, "b": 5}), test_share=0).check_splits()


@pytest.mark.parametrize(
    ("folders", "label"),
    [
        (["train/a/images", "train/b/images", "val/images", "test/images"], "images"),
        (["train/a", "train/b", "test/a", "test/b", "test/c"], "c"),
    ],
)
def test_a_class_with_no_training_image_is_refused(studio, folders, label):
    with pytest.raises(UsageError, match=f"no training image has the label '{label}'"):
        make_task(studio.classes(dict.fromkeys(folders, 4)))


def scoring(trained, source, **settings):
    task = open_for_scoring(source, OwnSettings(**settings), trained.spec, trained.preparation)
    task.leave_out(trained.signatures())
    return task


def test_another_folder_is_scored_whole_or_else_its_test_split(studio):
    trained = make_task(studio.classes({"a": 5, "b": 5}))
    assert len(scoring(trained, studio.classes({"b": 20}, "one")).files("test")) == 20
    folder = studio.classes({"train/a": 6, "train/b": 6, "test/a": 2, "test/b": 3}, "split")
    assert len(scoring(trained, folder).files("test")) == 5
    assert len(scoring(trained, folder, test_share=1).files("test")) == 17


@pytest.mark.parametrize("kind", COPIES)
def test_what_a_run_trained_on_is_left_out_of_scoring_and_counted(studio, kind):
    trained = make_task(folder := studio.classes({"a": 12, "b": 12}))
    for name in studio.sides(trained):
        copy(studio, folder / name, f"new/{name}.jpg", kind)
    task = scoring(trained, studio.classes({"a": 5, "b": 5}, "new"))
    tested = trained.files("test")
    assert {name[:-4] for name in task.files("test") if name.endswith(".jpg")} == set(tested)
    assert task.trained_on == 24 - len(tested) and f"{task.trained_on} images are left out" in studio.said(
        task
    )


def test_copies_are_left_out_of_scoring_under_any_label(studio):
    trained = make_task(folder := studio.classes({"a": 12, "b": 12, "c": 3}))
    for name in studio.sides(trained):
        copy(studio, folder / name, f"new/{name.translate(str.maketrans('abc', 'bax'))}.jpg")
    assert len(scoring(trained, studio.folder / "new").files("test")) == len(trained.files("test"))


def test_the_rest_of_a_trained_images_group_is_left_out_of_scoring(studio):
    rows = [(studio.scene(), "ab"[number % 2], str(number)) for number in range(20)]
    trained = make_task(studio.table(rows, "image,label,group"))
    more = [(studio.scene(), label, group) for _, label, group in rows]
    task = scoring(trained, studio.table(rows + more, "image,label,group", "new"))
    assert len(task.files("test")) == 2 * len(trained.files("test"))


def test_a_run_keeps_its_split_when_the_rule_changes(studio, monkeypatch):
    task = make_task(folder := studio.classes({"a": 20, "b": 20}))
    monkeypatch.setattr(Lottery, "settle", lambda self, family, large: family % 3)
    again = reopen(folder, task.settings, task.spec, task.preparation, task.split())
    assert studio.sides(again) == studio.sides(task) != studio.sides(make_task(folder))


def test_new_images_that_only_look_like_the_training_ones_are_all_scored(studio):
    shapes = [[np.asarray(studio.shape(number % 2)) for number in range(200)] for _ in range(2)]
    trained, new = (from_tensors(images, [0, 1] * 100) for images in shapes)
    assert len(scoring(trained, new).files("test")) == 200
    background = studio.scene()
    trained = make_task(fixed_camera(studio, background, "set", 40))
    assert len(scoring(trained, fixed_camera(studio, background, "new", 40)).files("test")) == 40


def test_scoring_keeps_the_runs_geometry_and_makes_room_for_longer_labels(studio):
    def texts(length, below):
        return studio.table([(studio.line(t := studio.word(length)), t) for _ in range(12)], below=below)

    trained = make_task(texts(4, "set"), symbol="10x14")
    shorter, longer = scoring(trained, texts(2, "short")), scoring(trained, texts(9, "long"))
    assert (shorter.spec.width, shorter.spec.max_length) == (50, 4)
    assert (longer.spec.width, longer.spec.height, longer.spec.max_length) == (105, 24, 9)
    assert {(task.spec.symbol, task.spec.pitch) for task in (shorter, longer)} == {
        ((10, 14), trained.spec.pitch)
    }


def test_a_run_reopens_its_own_data_as_it_was_and_from_the_same_cache(studio):
    for number in range(20):
        studio.save(
            np.asarray(studio.shape(number % 2), np.int32) - 90, f"set/{'ab'[number % 2]}/{number}.tif"
        )
    task = make_task(studio.folder / "set")
    again = reopen(studio.folder / "set", task.settings, task.spec, task.preparation, task.split())
    assert (again.fingerprint(), again.spec, again.cache) == (task.fingerprint(), task.spec, task.cache)
