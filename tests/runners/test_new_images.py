"""Images unlike those of training are read rightly or named, by every way of using a run."""

import errno
import json
import os
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFont

from glimpsegym.envs import TaskSpec, UsageError
from glimpsegym.envs.own import measuring
from glimpsegym.envs.own.bounds import Bounds
from glimpsegym.envs.own.preparing import FORMAT_1, Preparation
from glimpsegym.runners import load, new_agent, train
from glimpsegym.runners.scoring.metrics import score

LINES = TaskSpec(60, 24, 1, tuple("ab"), (10, 14), max_length=5)
TILES = TaskSpec(48, 48, 1, tuple("ab"), (16, 16))


def noise(random, width, height, low=0, high=40):
    return Image.fromarray(random.integers(low, high, (height, width), np.uint8))


def write_lines(folder, lengths, width=None, turn=None):
    random, texts = np.random.default_rng(len(lengths)), {}
    folder.mkdir()
    for number, length in enumerate(lengths):
        text = texts[folder / f"{number:03}.png"] = "".join(random.choice(list("AHT27"), length))
        image = noise(random, width or 6 + 11 * length, 24, 225, 256)
        for place, letter in enumerate(text):
            ImageDraw.Draw(image).text((3 + 11 * place, 2), letter, fill=0, font=ImageFont.load_default(16))
        (image if turn is None else image.transpose(turn)).save(folder / f"{number:03}.png")
    rows = (f"{file.name},{text}" for file, text in texts.items())
    (folder / "labels.csv").write_text("\n".join(["image,text", *rows]))
    return texts


def write_tiles(folder, count, side=48, deepen=np.asarray):
    random = np.random.default_rng(side)
    for number in range(count):
        image, (x, y) = noise(random, side, side), random.integers(2, side - 18, 2)
        if number % 2:
            image.paste(255, (x, y, x + 16, y + 16))
        (place := folder / ("none", "square")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(deepen(np.asarray(image))).save(place / f"{number}.png")
    return folder


def trained(agent, data, steps, **settings):
    settings = {"train.validations": 1, **{f"task.{name}": value for name, value in settings.items()}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "survey", lambda *_, **__: None)
        return train(agent, data, steps=steps, out=data.parent / agent, settings=settings, device="cpu")


def share_right(predictions, texts):
    assert [Path(one.image) for one in predictions] == list(texts)
    return np.mean([one.label == texts[Path(one.image)] for one in predictions])


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    write_lines(folder := tmp_path_factory.mktemp("lines") / "short", [3, 4, 5] * 70)
    return folder


@pytest.fixture(scope="module")
def ctc(short):
    return trained("ctc", short, 200, symbol="10x14")


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """Of 12 bits."""
    data = write_tiles(tmp_path_factory.mktemp("tiles") / "data", 40, deepen=lambda v: 16 * v.astype("u2"))
    return trained("cnn", data, 2, symbol="16x16")


@pytest.fixture(scope="module")
def example(root):
    return runpy.run_path(root / "examples/read_onnx.py")


def test_longer_lines_are_read_alike_alone_together_and_by_evaluate(ctc, tmp_path):
    texts = write_lines(tmp_path / "new", [8, 3, 14, 6, 8] * 4)
    together = ctc.predict(list(texts))
    assert ctc.evaluate(tmp_path / "new")["sequence_accuracy"] == share_right(together, texts) >= 0.9
    for one in together[:5]:
        (alone,) = ctc.predict(one.image)
        assert alone.label == one.label and alone.confidence == pytest.approx(one.confidence, abs=1e-4)


@pytest.mark.slow
def test_more_symbols_in_a_line_of_the_usual_length_are_not_cut_off(tmp_path):
    write_lines(tmp_path / "short", [3, 4, 5] * 70, width=100)
    run, texts = (
        trained("ctc", tmp_path / "short", 200, symbol="10x14"),
        write_lines(tmp_path / "new", [8] * 10, 100),
    )
    assert (
        run.evaluate(tmp_path / "new")["sequence_accuracy"]
        == share_right(run.predict(list(texts)), texts)
        > 0.7
    )


def test_show_draws_longer_lines_whole_and_the_mistakes_that_predict_makes(ctc, tmp_path):
    texts = write_lines(tmp_path / "new", [4, 12, 12])
    assert {replay.answer(0) for replay in ctc._replays_on(list(texts)[:2], None)} == set(
        list(texts.values())[:2]
    )
    for _ in range(2):  # it knows its own picture again
        ctc.show(tmp_path / "new", tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == 3
    table, last = tmp_path / "new/labels.csv", list(texts.values())[-1]
    table.write_text(table.read_text() + "A")
    (wrong,) = ctc._mistakes(table)
    assert (wrong.size, wrong.answer(0), wrong.label(0)) == (1, last, last + "A")


def test_an_agent_with_a_head_for_each_place_refuses_a_longer_line(short, tmp_path, capsys):
    run, (usual, longer) = trained("cnn", short, 2, symbol="10x14"), write_lines(tmp_path / "new", [5, 8])
    predictions = run.predict([usual, longer])
    assert len(predictions) == 1 and "94 pixels long" in predictions.failures[str(longer)]
    run.evaluate(tmp_path / "new")
    assert "1 images that `predict` refuses" in capsys.readouterr().err


@pytest.mark.parametrize("agent", ["ram", "soft"])
def test_lines_that_fit_are_scored_as_the_tasks_own_scenes_are_boxes_included(agent, tmp_path):
    for name, lengths in (("data", [3, 4, 5] * 10), ("new", [5, 3, 4] * 3)):
        rows = ["image,text,boxes"]
        for file, text in write_lines(tmp_path / name, lengths, turn=Image.Transpose.FLIP_LEFT_RIGHT).items():
            boxes = (f"{11 * place + 3} 4 10 14" for place in reversed(range(len(text))))
            rows.append(f"{file.name},{text},{'|'.join(boxes)}")
        (tmp_path / name / "labels.csv").write_text("\n".join(rows))
    run = trained(agent, tmp_path / "data", 2)
    expected, scored = score(*run._on(tmp_path / "new", {})).metrics(), run.evaluate(tmp_path / "new")
    assert expected["iou"] > 0 and {name: scored[name] for name in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_the_exported_file_reads_the_longest_line_that_it_was_given(ctc, example, tmp_path, cli):
    texts = write_lines(tmp_path / "new", [4, 8, 9, 14])
    *lines, too_long = texts
    usual = onnxruntime.InferenceSession(ctc.export(tmp_path / "usual.onnx"))
    assert cli("export", ctc.path, "--out", "long.onnx", "--longest", lines[-1])[0] == 0
    long = onnxruntime.InferenceSession(tmp_path / "long.onnx")
    for line, predicted in zip(lines, ctc.predict(lines), strict=True):
        assert example["read"](long, line)["label"] == predicted.label == texts[line]
    for session, line in ((usual, lines[1]), (long, too_long)):
        with pytest.raises(ValueError, match="--longest"):
            example["read"](session, line)


@pytest.mark.parametrize("direction", ["ltr", "rtl", "ttb"])
def test_a_longer_line_keeps_its_scale_and_its_start(direction):
    spec = replace(replace(LINES, direction=direction, start=(8, 12)).turned(), direction=direction)
    line = np.asarray(noise(np.random.default_rng(0), 150, 24))
    turn = {"ltr": np.asarray, "rtl": np.fliplr, "ttb": np.transpose}[direction]
    image, verdict = Bounds(spec, Preparation(fit="line")).admit(turn(line))
    assert np.array_equal(turn(image.pixels[..., 0])[:, :150], line)
    assert verdict.spec.turned().start == (8, 12) and verdict.spec.max_length >= 13


def test_a_run_that_stretches_lengthens_what_it_knows_to_be_a_line_and_says_when_it_stretches():
    built_in, own = Bounds(LINES, Preparation()), Bounds(LINES, Preparation(), np.array([[120, 48]]))
    assert built_in.judge((100, 24)).spec.width >= 100 <= own.judge((300, 72)).spec.width
    for verdict in (built_in.judge((300, 72)), Bounds(LINES, FORMAT_1).judge((100, 24))):
        assert verdict.spec == LINES and "stretched" in verdict.notes[0]
    assert "at most" in Bounds(LINES, Preparation(), np.array([[240, 48]])).judge((400, 48)).refusal
    assert "at most 2,048" in built_in.judge((3000, 24)).refusal


def test_after_tiles_a_large_photo_is_refused_and_the_rest_are_read(tiles, tmp_path, cli):
    for side in (48, 960):
        write_tiles(tmp_path / "new" / str(side), 2, side)
    code, out, err = cli("predict", tiles.path, "new")
    assert (code, len(out.splitlines())) == (1, 2) and "960" not in out
    assert "20.0 times smaller" in err and "tiles of 48x48" in err
    assert "2 images that `predict` refuses" in cli("evaluate", tiles.path, "--task", "new/960")[2]
    assert cli("show", tiles.path, "new/960")[0] == cli("export", tiles.path, "--longest", "new/48")[0] == 1


def test_a_scale_is_refused_where_it_is_known_to_matter_and_else_noted():
    pad, sizes, boxed = Preparation(fit="pad"), np.array([[96, 96]]), replace(TILES, boxes=True)
    for bounds in (Bounds(TILES, pad, sizes, (32, 32)), Bounds(TILES, pad, None, (32, 32))):
        assert [bool(bounds.judge((s, s)).refusal) for s in (40, 96, 120, 200)] == [True, False, False, True]
    assert [bool(Bounds(boxed, pad, sizes).judge((s, s)).refusal) for s in (288, 960)] == [False, True]
    for spec in (TILES, replace(boxed, symbol=(40, 40))):
        verdict = Bounds(spec, pad, sizes).judge((960, 960))
        assert not verdict.refusal and "far larger" in verdict.notes[0]
    assert Bounds(TILES, pad, np.array([[96, 96], [960, 700]]), (32, 32)).judge((960, 960)) == (
        TILES,
        [],
        None,
    )


def test_a_file_of_another_depth_is_named(tiles, tmp_path):
    pixels = np.asarray(Image.open(next(tiles.path.parent.glob("data/square/*"))))
    hot = pixels.copy()
    hot[0, 0] = 65535
    forms = {
        "usual": pixels,
        "hot": hot,
        "faint": pixels // 16,
        "deep": pixels * 16,
        "shares": pixels / np.float32(4095),
    }
    for name, values in forms.items():
        Image.fromarray(values).save(tmp_path / f"{name}.tif")
    predictions = tiles.predict(tmp_path)
    assert sorted(Path(name).stem for name in predictions.failures) == ["deep", "shares"]
    assert all("trained on 0 to 4095" in why for why in predictions.failures.values())
    assert len(predictions) == 3 and [note[-10:] for note in predictions.notes] == ["faint.tif."]


def test_predict_says_what_it_did_not_read(tiles, tmp_path, capsys):
    page = Image.open(next(tiles.path.parent.glob("data/square/*")))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    (note,) = tiles.predict(tmp_path).notes
    assert "Only page 1" in note and note in capsys.readouterr().err


def test_a_photo_that_exhausts_memory_loses_no_other_answer(tiles, tmp_path, monkeypatch):
    files, real = sorted(tiles.path.parent.glob("data/square/*"))[:3], Preparation.open
    monkeypatch.setattr(
        Preparation,
        "open",
        lambda self, file, notes: np.empty(1 << 60, "u1") if file == files[1] else real(self, file),
    )
    predictions = tiles.predict(files)
    assert len(predictions) == 2 and "memory" in predictions.failures[str(files[1])]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_spelt_out(tiles, tmp_path, cli):
    file = tmp_path / os.fsdecode(b"caf\xe9.png")
    file.write_bytes(next(tiles.path.parent.glob("data/square/*")).read_bytes())
    (tmp_path / os.fsdecode(b"bad\xe9.png")).write_text("text")
    assert b"caf\\udce9.png" in tiles.predict(file).csv().encode()
    for flags in ([], ["--csv"], ["--json"]):
        _, out, err = cli("predict", tiles.path, tmp_path, *flags)
        assert "caf\\" in out and "bad\\" in err
    assert json.loads(out)[0]["image"] == str(file)


def test_a_run_without_its_signatures_still_knows_its_scale(tiles, tmp_path):
    for name in ("run.json", "weights.safetensors"):
        (tmp_path / name).write_bytes((tiles.path / name).read_bytes())
    with pytest.raises(UsageError, match="tiles of 48x48"):
        load(tmp_path, "cpu").predict(Image.new("L", (480, 480)))


def test_a_full_disk_leaves_new_no_file(tmp_path, monkeypatch):
    def full(file, *_, **__):
        file.write_bytes(b"")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UsageError, match="Make room"):
        patch.setattr(Path, "write_text", full)
        new_agent("mine", "cnn", tmp_path)
    assert "class" in new_agent("mine", "cnn", tmp_path).read_text("utf-8")


@pytest.mark.parametrize("levels", ["depth", (0, 1), (0, 1023), (-50, 1100)])
def test_the_example_prepares_and_refuses_deep_files_as_predict_does(levels, example, tmp_path):
    random, sideways = np.random.default_rng(0), Image.Exif()
    colour, sideways[274] = random.integers(1024, size=(40, 48, 4), dtype=np.uint16), 6
    hot, gap = colour[..., 0].copy(), colour[..., 0].astype(np.float32)
    hot[0, 0], gap[0, :2] = 65535, (np.nan, np.inf)
    for name, values in {
        "hot": hot,
        "gap": gap,
        "deep": hot << 6,
        "signed": hot.astype(np.int32) - 40,
    }.items():
        Image.fromarray(values).save(tmp_path / f"{name}.tif")
    for bands in (3, 4):
        (tmp_path / f"{bands}.png").write_bytes(imagecodecs.png_encode(colour[..., :bands].copy()))
        tifffile.imwrite(tmp_path / f"{bands}.tif", colour[..., :bands], extratags=[(274, "H", 1, 8)])
    for name in ("sideways.tif", "sideways.png", "sideways.heic"):
        noise(random, 40, 48).save(tmp_path / name, exif=sideways.tobytes())
    noise(random, 200, 200).save(tmp_path / "large.png")
    bounds = Bounds(replace(TILES, channels=3), Preparation(fit="pad", levels=levels), symbol=(16, 16))
    notes = bounds.limits.model_dump(mode="json") | {"direction": "ltr"}
    for file in tmp_path.iterdir():
        image, verdict = bounds.admit(file, strict=False)
        if verdict.refusal:
            with pytest.raises(ValueError, match=r"trained on|in training"):
                example["prepare"](file, [48, 48, 3], notes)
        else:
            assert np.array_equal(example["prepare"](file, [48, 48, 3], notes)[0], image.pixels), file


@pytest.mark.slow
def test_the_example_names_what_it_cannot_read_and_reads_the_rest(tiles, root, tmp_path, monkeypatch, capsys):
    for name in ("a.heic", "b.png"):
        Image.new("RGB", (48, 48)).save(tmp_path / name)
    words = [
        tiles.export(tmp_path / "a.onnx"),
        *(tmp_path / name for name in ("a.heic", "gone.png", "b.png")),
    ]
    monkeypatch.setattr(sys, "argv", ["read_onnx.py", *map(str, words)])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(root / "examples/read_onnx.py", run_name="__main__")
    out, err = capsys.readouterr()
    assert ended.value.code and json.loads(out)["image"].endswith("b.png")
    assert "pip install pillow_heif" in err and "gone.png" in err
