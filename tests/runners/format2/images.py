"""The images that the runs of format 2 were trained on, byte for byte. Never change what this writes."""

import numpy as np
import torch
from PIL import Image

_GLYPHS = {  # 3x5 cells, row by row
    "1": "010110010010111",
    "4": "101101111001001",
    "7": "111001010010010",
    "H": "101101111101101",
}
_COLOURS = {"1": (150, 0, 0), "4": (0, 150, 0), "7": (0, 0, 150), "H": (150, 150, 0)}
_FOLDERS = {"boxed.csv": "kinds", "words.csv": "words", "backwards.csv": "words"}


def _glyph(name, zoom):
    return np.kron(np.array(list(_GLYPHS[name]), int).reshape(5, 3), np.ones((zoom, zoom), int))


def _save(file, pixels):
    """As PGM or PPM, whose bytes depend on no library."""
    file.parent.mkdir(parents=True, exist_ok=True)
    depth = 65535 if pixels.dtype == np.uint16 else 255
    header = f"P{3 + pixels.ndim} {pixels.shape[1]} {pixels.shape[0]} {depth}\n".encode()
    file.write_bytes(header + pixels.astype(">u2" if depth > 255 else np.uint8).tobytes())


def _table(file, rows, header="image,label,boxes"):
    file.write_bytes("\n".join([header, *rows]).encode())


def _objects(folder, random):
    """One glyph an image. `kinds/` also has near copies, and in each class a chain of them."""
    rows, visits = [], []
    for number in range(240):
        name, x, y = "147H"[number % 4], random.randint(22), random.randint(12)
        pixels = random.randint(0, 50, (28, 32))
        pixels[y : y + 15, x : x + 9] += 200 * _glyph(name, 3)
        file = f"kinds/{name}/{number}.pgm"
        _save(folder / file, (16 * pixels).astype(np.uint16) if number % 7 == 0 else pixels)
        rows.append(f"{file},{name},{x} {y} 9 15")
        visits.append(f"{file},{name},p{number // 6},g{number // 3}")
        if number % 10 == 0:
            _save(folder / f"kinds/{name}/{number}b.pgm", pixels + random.randint(0, 2, pixels.shape))
    for name in _GLYPHS:
        ground = random.randint(0, 50, (28, 32))
        for _ in range(24):
            ground = np.where(random.rand(28, 32) < 0.5, random.randint(0, 50, (28, 32)), ground)
            pixels = ground.copy()
            pixels[2:27, 8:23] += 200 * _glyph(name, 5)
            _save(folder / f"kinds/{name}/f{random.randint(16**6):06x}.pgm", pixels)
    _table(folder / "boxed.csv", rows)
    _table(folder / "patients.csv", [row.rpartition(",")[0] for row in visits], "image,label,patient_id")
    _table(folder / "groups.csv", visits, "image,label,patient_id,group")


def _words(folder, random):
    """Two to four glyphs, on lines of three widths. `backwards.csv` reads them from the right."""
    rows, backwards = [], []
    for number in range(300):
        text, boxes = "".join(random.choice(list(_GLYPHS), random.randint(2, 5))), []
        pixels = random.randint(215, 256, (16, random.choice([38, 40, 42])))
        for place, name in enumerate(text):
            x, y = 2 + 9 * place, random.randint(2, 5)
            pixels[y : y + 10, x : x + 6] -= 200 * _glyph(name, 2)
            boxes.append(f"{x} {y} 6 10")
        _save(folder / (file := f"words/{text}_{number}.pgm"), pixels)
        rows.append(f"{file},{text},{'; '.join(boxes)}")
        backwards.append(f"{file},{text[::-1]},{'; '.join(boxes[::-1])}")
    _table(folder / "words.csv", rows)
    _table(folder / "backwards.csv", backwards)


def _searches(folder, random, kind, count, width, height):
    """One small coloured glyph on a mottled background."""
    rows = []
    for number in range(count):
        name, x, y = "147H"[number % 4], random.randint(width - 6), random.randint(height - 10)
        pixels = random.randint(50, 100, (height // 8, width // 8, 3)).repeat(8, 0).repeat(8, 1)
        pixels[y : y + 10, x : x + 6] += _glyph(name, 2)[..., None] * _COLOURS[name]
        _save(folder / (file := f"{kind}/{number}.ppm"), pixels)
        rows.append(f"{file},{name},{x} {y} 6 10")
    _table(folder / f"{kind}.csv", rows)


def _visits(folder, random):
    """Patients' subfolders, Roboflow's names and masks, none of which meant anything to format 2."""
    for number in range(96):
        name, x, y = "147H"[number % 4], random.randint(22), random.randint(12)
        pixels = random.randint(0, 50, (28, 32))
        pixels[y : y + 15, x : x + 9] += 200 * _glyph(name, 3)
        stem = f"visits/{name}/patient{number // 16}/photo{number // 8}_jpg.rf.{number:032x}"
        _save(folder / f"{stem}.pgm", pixels)
        _save(folder / f"{stem}_mask.pgm", 255 * (pixels > 100))


def write(folder):
    random = np.random.RandomState(2)
    _objects(folder, random)
    _words(folder, random)
    _searches(folder, random, "search", 160, 64, 56)
    _searches(folder, random, "photos", 48, 288, 240)
    _visits(folder, random)


def _files(folder, task):
    files = sorted((folder / _FOLDERS.get(task, task.removesuffix(".csv"))).rglob("*.p?m"))
    files = files or sorted((folder / "kinds").rglob("*.pgm"))
    return [file for file in files[:: len(files) // 16] if Image.open(file).mode in ("L", "RGB")][:12]


def asked(folder, task):
    """What the runs on `task` were asked to predict: files, and one of them partly transparent."""
    files = _files(folder, task)
    see_through = Image.open(files[0]).convert("RGBA")
    see_through.putalpha(see_through.convert("L").point(lambda value: 192 + value // 4))
    return [*files, see_through]


def traced(folder, task, spec):
    """The images, labels and boxes of the scenes that they traced. `spec` is that of their `run.json`."""
    images = [Image.open(file) for file in _files(folder, task)[::2]]
    sized = [image.crop((0, 0, spec["width"], spec["height"])) for image in images]
    pixels = torch.from_numpy(np.stack([np.atleast_3d(image) for image in sized])).permute(0, 3, 1, 2)
    slots = spec["max_length"] + (spec["max_length"] > 1)
    boxes = torch.tensor([[2.0 + 9 * slot, 3, 9, 12] for slot in range(slots)]).repeat(len(images), 1, 1)
    return pixels.contiguous(), torch.zeros(len(images), slots, dtype=torch.long), boxes
