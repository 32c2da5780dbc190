import struct
import warnings
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from glimpsegym.envs import TaskSpec, UsageError, from_tensors, make_task
from glimpsegym.envs.own import decoding
from glimpsegym.envs.own.images import header, upright
from glimpsegym.envs.own.preparing import FORMAT_1, Preparation
from glimpsegym.runners import train

GREY = (np.arange(240).reshape(12, 20) // 40 * 50).astype(np.uint8)
SPEC = TaskSpec(20, 12, 1, (), (1, 1))
TURNED = Image.Exif()
TURNED[0x0112] = 6
# Orientation 6, and then a resolution given as text, which Pillow cannot write again.
MISTYPED = b"Exif\0\0II*\0" + struct.pack("<IH HHIHH HHI4s I", 8, 2, 274, 3, 1, 6, 0, 282, 2, 3, b"72\0", 0)


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        *((f"a.{kind}", Image.fromarray(GREY), {}) for kind in ("png", "bmp", "gif", "tiff", "tga", "jp2")),
        ("a.webp", Image.fromarray(GREY), {"lossless": True}),
        *((f"a.{kind}", Image.fromarray(GREY), {"quality": 100}) for kind in ("JPG", "avif", "heic")),
        *(("a.png", Image.fromarray(GREY).convert(mode), {}) for mode in ("P", "RGB", "RGBA", "LA")),
        ("a.tiff", Image.fromarray(GREY).convert("CMYK"), {}),
        *(
            (f"a.{kind}", Image.fromarray(GREY.astype(np.uint16) * 257), {})
            for kind in ("png", "tiff", "pgm")
        ),
        ("a.png", Image.fromarray(GREY.astype(np.uint16) * 4 + GREY // 100), {}),
        ("a.tiff", Image.fromarray(GREY / np.float32(255)), {}),
        *(
            (f"a.{kind}", Image.fromarray(np.rot90(GREY)), {"exif": TURNED.tobytes(), "quality": 100})
            for kind in ("png", "jpg", "avif", "heic")
        ),
        ("a.tiff", Image.fromarray(np.rot90(GREY)), {"exif": TURNED, "compression": "tiff_lzw"}),
        ("a.jpg", Image.fromarray(np.rot90(GREY)), {"exif": MISTYPED, "quality": 100}),
        ("a.png", Image.fromarray(GREY), {"exif": b"Exif\0\0nonsense"}),
        ("a.png", Image.fromarray(np.stack([0 * GREY] * 3 + [255 - GREY], 2)), {}),  # ink on nothing
    ],
)
def test_every_format_gives_the_same_upright_pixels(studio, name, image, options):
    prepared = Preparation().apply(file := studio.save(image, name, **options), SPEC)
    np.testing.assert_allclose(prepared.pixels[..., 0], GREY.astype(int), atol=2)
    assert prepared.size == header(file).size == (20, 12)


def test_a_class_in_avif_or_heic_is_not_lost(studio):
    for number in range(12):
        kind = ("jpg", "avif", "heic")[number % 3]
        studio.save(studio.scene(), f"set/{kind}s/{number}.{kind}", speed=10)
    task = make_task(studio.folder / "set")
    assert len(studio.sides(task)) == 12 and "3 classes: avifs (4), heics (4), jpgs (4)" in studio.said(task)


@pytest.mark.parametrize("colour", ["white", "black", "yellow", "grey", "red"])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_an_object_on_nothing_stays_visible_whatever_its_colour(colour, mode):
    image = Image.new("RGBA", (20, 12), colour)
    image.putalpha(Image.fromarray((GREY > 100) * np.uint8(255)))
    pixels = Preparation().apply(image.quantize() if mode == "P" else image.convert(mode), SPEC).pixels
    assert abs(int(pixels[0, 0, 0]) - int(pixels[-1, 0, 0])) > 100


def test_an_object_that_is_part_white_and_part_black_keeps_both():
    pixels = np.zeros((12, 20, 4), np.uint8)
    pixels[4:8], pixels[8:] = 255, (0, 0, 0, 255)
    assert Preparation().apply(pixels, SPEC).pixels[::4, 0, 0].tolist() == [128, 255, 0]
    assert FORMAT_1.apply(pixels, SPEC).pixels[::4, 0, 0].tolist() == [255, 255, 0]


def with_value(pixels, value):
    pixels[0, 0] = value
    return pixels


DEEP = {
    "10 bits": lambda pixels: pixels.astype(np.uint16) * 4,
    "12 bits above a pedestal": lambda pixels: pixels.astype(np.uint16) * 3 + 3000,
    "a hot pixel": lambda pixels: with_value(pixels.astype(np.uint16) * 4, 65535),
    "signed": lambda pixels: pixels.astype(np.int32) * 12 - 1024,
    "small floats": lambda pixels: pixels * np.float32(1e-7),
    "floats with a gap": lambda pixels: with_value(pixels * np.float32(0.1) - 7, np.nan),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_keep_their_contrast_in_training_and_afterwards(studio, kind):
    originals = {f"{'ab'[n % 2]}/{n}.tiff": np.asarray(studio.shape(n % 2)) for n in range(16)}
    for name, pixels in originals.items():
        studio.save(DEEP[kind](pixels), f"set/{name}")
    task = make_task(studio.folder / "set")
    kept = Preparation.model_validate_json(task.preparation.model_dump_json())
    for name, scenes in studio.scenes(task).items():
        np.testing.assert_allclose(scenes.images[0, 0, 1:], originals[name][1:].astype(int), atol=1)
        assert (
            kept.apply(studio.folder / "set" / name, task.spec).pixels[..., 0] == scenes.images[0, 0].numpy()
        ).all()
    dim = kept.apply(DEEP[kind](GREY // 2), SPEC).pixels  # by the set's range, and not by its own
    assert dim[-1, -1, 0] == pytest.approx(125, abs=1)
    assert sum(file.stat().st_size > 16 * 32 * 16 for file in studio.folder.rglob("images.bin")) == 1


def test_the_range_comes_from_all_of_the_training_split_and_no_more():
    images = np.random.default_rng(0).integers(100, 300, (60, 8, 8)).astype(np.int16)
    images[7] *= 2
    images[50:] *= 50
    task = from_tensors(images, [0, 1] * 30, splits=["train"] * 40 + ["val"] * 10 + ["test"] * 10)
    assert task.preparation.levels == (100, images[7].max())


def test_colour_of_ten_bits_keeps_its_low_bytes(tmp_path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    pixels = np.random.default_rng(0).integers(0, 1024, (12, 20, 3)).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", 20, 12, 16, 2, 0, 0, 0)) + chunk(b"IDAT", rows)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IEND", b""))
    assert (upright(tmp_path / "a.png") == pixels).all()
    assert Preparation().apply(tmp_path / "a.png", SPEC).pixels.max() > 200
    assert FORMAT_1.apply(tmp_path / "a.png", SPEC).pixels.max() <= 3


def stored(pixels, orientation):
    """What a file with this orientation holds, if it shows `pixels`."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    flips = {2: 1, 3: (0, 1), 4: 0, 6: 0, 7: (0, 1), 8: 1}.get(orientation, ())
    return np.ascontiguousarray(np.flip(pixels, flips))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_is_upright_in_every_orientation(studio, mode, compression):
    pixels, exif = np.asarray(studio.noise(20, 12, 0, 255)), Image.Exif()
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        image = Image.fromarray(stored(pixels, orientation)).convert(mode)
        file = studio.save(image, "a.tif", exif=exif, compression=compression)
        with Image.open(file) as opened:
            for source in (file, opened):
                assert np.array_equal(Preparation().apply(source, SPEC).pixels[..., 0], pixels)
            assert opened.filename == str(file) and header(file).size == (20, 12)


@pytest.mark.parametrize("bands", [3, 4])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"byteorder": ">"}, {"planarconfig": "separate"}]
)
def test_a_colour_tiff_keeps_sixteen_bits(tmp_path, bands, options):
    pixels = np.random.default_rng(0).integers(0, 65536, (12, 20, bands), np.uint16)
    for orientation in (1, 3, 6):
        held = stored(pixels, orientation)
        held = np.moveaxis(held, 2, 0) if "planarconfig" in options else held
        tags = [(0x0112, "H", 1, orientation)]
        tifffile.imwrite(tmp_path / "a.tif", held, photometric="rgb", extratags=tags, **options)
        assert np.array_equal(upright(tmp_path / "a.tif"), pixels)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    assert np.array_equal(upright(tmp_path / "a.png"), pixels)


def test_pages_and_bands_that_are_not_read_are_named(studio):
    plain, ink, infrared = studio.scene(), studio.scene(), studio.scene()
    ink.putalpha(studio.noise(48, 36).point(lambda value: 255 * (value > 20)))
    infrared.putalpha(studio.noise(48, 36, 5, 40))
    files = [studio.save(plain, "plain.tif"), studio.save(ink, "ink.png"), studio.save(infrared, "four.tif")]
    files += [studio.save(plain, f"pages{n}.tif", save_all=True, append_images=[plain]) for n in range(3)]
    tifffile.imwrite(extra := studio.folder / "extra.tif", np.asarray(infrared), extrasamples=["unspecified"])
    for _ in ("decoded", "cached"):
        found = decoding.Files("set", [*files, extra], Preparation()).decode(SPEC, Preparation(), None)
        blended, pages, bands = found.notes
        assert "blended" in blended and blended.endswith("four.tif.")
        assert "page 1" in pages and pages.endswith("pages0.tif and 2 more.")
        assert "not read" in bands and bands.endswith("extra.tif.")


def test_a_sideways_tiff_and_its_upright_png_are_one_image(studio):
    for number in range(12):
        image, name = studio.scene().convert("L"), f"set/{'ab'[number % 2]}/{number}"
        studio.save(image, f"{name}.png")
        studio.save(image.rotate(90, expand=True), f"{name}.tif", exif=TURNED)
    task = make_task(studio.folder / "set")
    for split in ("train", "val", "test"):
        scenes = studio.scenes(task, split)
        assert all((scenes[name].images == scenes[f"{name[:-4]}.png"].images).all() for name in scenes)


def test_the_cache_of_another_decoder_is_not_used(studio, monkeypatch):
    folder = studio.classes({"a": 5, "b": 5})
    with monkeypatch.context() as old:
        old.setattr(decoding, "_DECODER", "old")
        old.setattr(Preparation, "open", lambda _, file, *rest: Image.open(file).rotate(180))
        make_task(folder)
    for name, scenes in studio.scenes(make_task(folder)).items():
        assert np.array_equal(scenes.images[0].permute(1, 2, 0), Image.open(folder / name))


def test_a_set_is_grey_until_one_image_has_colour(studio):
    for number in range(10):
        image = studio.scene().convert("L")
        studio.save(image.convert("RGB") if number % 3 else image, f"set/{'ab'[number % 2]}/{number}.png")
    assert make_task(studio.folder / "set").spec.channels == 1
    studio.save(studio.scene(), "set/b/2.png")
    task = make_task(studio.folder / "set")
    for split in ("train", "val", "test"):
        for name, scenes in studio.scenes(task, split).items():
            expected = np.asarray(Image.open(studio.folder / "set" / name).convert("RGB"))
            assert (scenes.images[0].permute(1, 2, 0).numpy() == expected).all()


def test_all_unreadable_images_are_named_together(studio):
    table = studio.table([(studio.scene(), "xy"[n % 2]) for n in range(8)])
    (table.parent / "1.png").write_bytes((table.parent / "1.png").read_bytes()[:80])
    (table.parent / "2.png").write_text("hello")
    with pytest.raises(UsageError, match=r"(?s)2 of the images.*1\.png.*2\.png: not an image"):
        make_task(table)


def test_an_image_past_the_limit_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 13000 13000 255 ")  # a header alone
    with pytest.raises(UsageError, match="150,000,000"):
        Preparation().apply(tmp_path / "huge.pgm", SPEC)


def test_decoding_in_threads_leaves_warnings_as_they_were(studio, monkeypatch):
    monkeypatch.setattr(decoding, "_TINY_FILE", 0)
    monkeypatch.setattr(decoding, "_CHUNK", 2)
    monkeypatch.setattr(decoding.os, "cpu_count", lambda: 8)
    folder, before = studio.classes({"a": 60, "b": 60}), list(warnings.filters)
    make_task(folder)
    assert warnings.filters == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["white on nothing", "10 bits"])
def test_cnn_tells_the_shapes_apart_and_predicts_new_ones(studio, kind):
    def written(number, below):
        image = studio.shape(number % 2)
        if kind == "10 bits":
            image = DEEP[kind](np.asarray(image))
        else:
            image = Image.merge("LA", [image.point(lambda _: 255), image.point(lambda v: 255 * (v > 128))])
        return studio.save(image, f"{below}/{'ab'[number % 2]}/{number}.png")

    for number in range(200):
        written(number, "set")
    run = train("cnn", studio.folder / "set", steps=100, out=studio.folder / "run", device="cpu")
    answers = [prediction.label for prediction in run.predict([written(n, "new") for n in range(20)])]
    assert run.metrics["sequence_accuracy"] > 0.9 and answers == ["a", "b"] * 10
