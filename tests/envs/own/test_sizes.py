import numpy as np
import pytest
import torch
from PIL import Image

from glimpsegym.attention import Photos
from glimpsegym.envs import Draws, UsageError, make_task

HEBREW = str.maketrans("ACEHKT2347", "אבגדהוזחטי")


def lines(studio, heights=(24,)):
    texts = [studio.word(40 if number % 4 == 0 else 3) for number in range(24)]
    return [(studio.line(text, heights[number % len(heights)]), text) for number, text in enumerate(texts)]


@pytest.mark.parametrize("direction", ["ltr", "rtl", "ttb"])
def test_lines_keep_their_shape_and_are_padded_where_reading_ends(studio, direction):
    rows = lines(studio)
    turn = {"ltr": lambda pixels: pixels, "rtl": np.fliplr, "ttb": np.transpose}[direction]
    spell = HEBREW if direction == "rtl" else {}
    table = studio.table([(turn(np.asarray(image)), text.translate(spell)) for image, text in rows])
    task = make_task(table, **({"direction": "ttb"} if direction == "ttb" else {}))
    assert task.spec.direction == direction and "keep their shape" in studio.said(task)
    for name, scenes in studio.scenes(task).items():
        scene, line = turn(scenes.images[0, 0].numpy()), np.asarray(rows[int(name[:-4])][0])
        assert scene.shape == (24, 446) and (scene[:, : line.shape[1]] == line).all()
        assert (scene[:, line.shape[1] :] >= 225).all()
        again = task.preparation.apply(table.parent / name, task.spec)
        assert (again.pixels[..., 0] == scenes.images[0, 0].numpy()).all()


def test_tall_lines_get_one_legible_height_and_a_stray_banner_does_not_set_the_width(studio):
    rows = [*lines(studio, heights=(48, 72, 96)), (studio.noise(3000, 10), "ACE")]
    spec = make_task(studio.table(rows)).spec
    assert 32 <= spec.height < 48 and spec.width / spec.height == pytest.approx(446 / 24, rel=0.01)


def test_boxes_follow_their_line_into_the_scene_and_back(studio):
    rows = []
    for number in range(20):
        text, zoom = studio.word(2 + number % 7), 1 + number % 2
        image = studio.line(text, 24 * zoom)
        lefts = [image.width - zoom * (14 + 11 * place) for place in range(len(text))]
        rows.append((image, text, "|".join(f"{left} {4 * zoom} {10 * zoom} {14 * zoom}" for left in lefts)))
    task = make_task(table := studio.table(rows, "image,label,boxes"))
    assert task.spec.direction == "rtl"
    for name, scenes in studio.scenes(task).items():
        given = [list(map(float, box.split())) for box in rows[int(name[:-4])][2].split("|")]
        boxes = scenes.boxes[0, : len(given)]
        assert task.spec.width - boxes[0, 0] == pytest.approx(14 * task.spec.height / 24, abs=0.5)
        back = task.preparation.apply(table.parent / name, task.spec).in_file(boxes)
        np.testing.assert_allclose(back, given, atol=0.01)


def test_training_shifts_keep_the_first_symbol_of_a_long_line_in_view(studio):
    boxed = [
        (image, text, "|".join(f"{3 + 11 * place} 4 10 14" for place in range(len(text))))
        for image, text in lines(studio)
    ]
    task = make_task(studio.table(boxed, "image,label,boxes"))
    rows = torch.arange(100)
    first = task.compose(task.load("train"), rows % 8, Draws(rows), True).boxes[:, 0]
    assert first[:, 0].min() > -2.5 and first[:, 0].std() > 1


def test_photos_of_mixed_shapes_are_not_distorted_and_the_summary_says_how_far_they_shrank(studio):
    for number in range(12):
        photo = Image.new("RGB", (300, 400) if number % 3 == 0 else (400, 300), (number, 40, 0))
        photo.paste((255, 255, 255), (100, 100, 200 + number, 200 + number))
        studio.save(photo, f"set/{'ab'[number % 2]}/{number}.png")
    task = make_task(studio.folder / "set")
    for scenes in studio.scenes(task).values():
        white = scenes.images[0, 2] > 128
        assert abs(white.any(0).sum() - white.any(1).sum()) <= 1
    said = studio.said(task)
    assert not task.spec.native and "400x300, is shrunk 2.2 times" in said and "small, give that size" in said
    assert "--preset pretrained" in said and "a/0.png → a" in said and said.count("→") == 3


def test_a_size_that_is_set_replaces_the_shape_and_the_symbol_is_in_the_files_pixels(studio):
    task = make_task(studio.classes({"a": 5, "b": 5}), size="24x36", symbol="12x10")
    assert (task.spec.width, task.spec.height, task.spec.symbol) == (24, 36, (6, 10))
    assert "pretrained" not in studio.said(task)
    with pytest.raises(UsageError, match="at most 48x36"):
        make_task(studio.folder / "set", symbol=40)


def photos(studio, side, sizes=((640, 400),)):
    """Dim photos with no white square, one or two."""
    rows = []
    for number in range(12):
        photo = Image.new("L", sizes[number % len(sizes)], number)
        corners = [(20 + 9 * number, 30 + 150 * n) for n in range(number % 3)]
        for x, y in corners:
            photo.paste(255, (x, y, x + side, y + side))
        boxes = "|".join(f"{x} {y} {side} {side}" for x, y in corners)
        rows.append((photo, "sign" if corners else "none", boxes))
    return rows


@pytest.mark.parametrize(
    ("side", "width", "symbol", "boxed"),
    [
        *((side, 640, side, boxed) for side in (20, 40) for boxed in (True, False)),
        (60, 384, 36, True),
        (80, 384, 48, False),  # a size that the user gave may be twice the true one
    ],
)
def test_small_objects_keep_photos_native_at_a_size_that_follows_from_them(
    studio, side, width, symbol, boxed
):
    rows = photos(studio, side)
    if boxed:
        task = make_task(studio.table(rows, "image,label,boxes"))
    else:
        task = make_task(studio.table([row[:2] for row in rows]), symbol=side)
    assert (task.spec.native, task.spec.width, task.spec.symbol) == (True, width, (symbol, symbol))
    scenes = task.compose(task.load("train"), torch.arange(4), Draws(torch.arange(4)), True)
    assert isinstance(scenes.images, Photos) and task.spec.objects == 1 + boxed
    assert "small, give that size" not in studio.said(task)


def test_a_thin_object_stays_visible(studio):
    rows = [(Image.new("L", (500, 1260), n), "ab"[n % 2], "40 600 420 24" * (n % 2)) for n in range(12)]
    assert make_task(studio.table(rows, "image,label,boxes")).spec.symbol == (420, 24)


def test_large_objects_need_no_large_photos(studio):
    spec = make_task(studio.table(photos(studio, 120), "image,label,boxes")).spec
    assert not spec.native and spec.width * spec.height < 161 * 161


def test_a_class_has_no_box_or_several_and_each_lies_on_its_object_in_photos_of_any_shape(studio):
    rows = photos(studio, 24, sizes=((640, 400), (400, 640), (640, 400), (320, 240)))
    task = make_task(studio.table(rows, "image,label,boxes"))
    for name, (images, _, boxes) in studio.scenes(task).items():
        present = boxes[0, boxes[0, :, 2] > 0].int().tolist()
        assert len(present) == int(name[:-4]) % 3 and (images[0] == 255).sum() == len(present) * 24 * 24
        assert all((images[0][0, y : y + h, x : x + w] == 255).all() for x, y, w, h in present)


def test_small_text_in_a_large_image_is_not_shrunk_away(studio):
    rows = [(studio.noise(600, 400), studio.word(4)) for _ in range(8)]
    assert make_task(studio.table(rows), symbol="20x40").spec.symbol == (10, 20)


def test_flip_mirrors_half_of_the_training_images_and_is_refused_for_text(studio):
    rows = [(studio.scene(), "ab"[number % 2], "9 12 6 8") for number in range(10)]
    table, numbers = studio.table(rows, "image,label,boxes"), torch.arange(200)
    plain, flipped = make_task(table), make_task(table, flip=True)
    for task, share in ((plain, 0), (flipped, 0.5)):
        lefts = task.compose(task.load("train"), numbers % 2, Draws(numbers), True).boxes[:, 0, 0]
        assert (lefts > 24).float().mean() == pytest.approx(share, abs=0.1)
    assert plain.fingerprint() != flipped.fingerprint()
    with pytest.raises(UsageError, match=r"task\.flip is for classes"):
        make_task(studio.table(lines(studio), below="text"), flip=True)
