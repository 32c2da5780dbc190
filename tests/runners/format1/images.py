"""The images that the runs of format 1 were trained on, byte for byte. Never change what this writes."""

import numpy as np
from PIL import Image

_GLYPHS = {  # 3x5 cells, row by row
    "1": "010110010010111",
    "4": "101101111001001",
    "7": "111001010010010",
    "H": "101101111101101",
}


def _glyph(name, zoom):
    return np.kron(np.array(list(_GLYPHS[name]), int).reshape(5, 3), np.ones((zoom, zoom), int))


def _save(file, pixels):
    """As PGM, whose bytes depend on no library."""
    file.parent.mkdir(parents=True, exist_ok=True)
    depth = 65535 if pixels.dtype == np.uint16 else 255
    header = f"P5 {pixels.shape[1]} {pixels.shape[0]} {depth}\n".encode()
    file.write_bytes(header + pixels.astype(">u2" if depth > 255 else np.uint8).tobytes())


def write(folder):
    """`boxed.csv` and `kinds/` hold one glyph an image, and `words/` two to four, on lines of three widths.

    `kinds/` has near copies, and some images of 16 bits.
    """
    random, rows = np.random.RandomState(1), ["image,label,boxes"]
    for number in range(240):
        name, x, y = "147H"[number % 4], random.randint(22), random.randint(12)
        pixels = random.randint(0, 50, (28, 32))
        pixels[y : y + 15, x : x + 9] += 200 * _glyph(name, 3)
        file = f"kinds/{name}/{number}.pgm"
        _save(folder / file, (200 * pixels).astype(np.uint16) if number % 7 == 0 else pixels)
        rows.append(f"{file},{name},{x} {y} 9 15")
        if number % 10 == 0:
            _save(folder / f"kinds/{name}/{number}b.pgm", pixels + random.randint(0, 2, pixels.shape))
    (folder / "boxed.csv").write_bytes("\n".join(rows).encode())
    for number in range(300):
        text = "".join(random.choice(list(_GLYPHS), random.randint(2, 5)))
        pixels = random.randint(215, 256, (16, random.choice([38, 40, 42])))
        for place, name in enumerate(text):
            x, y = 2 + 9 * place, random.randint(2, 5)
            pixels[y : y + 10, x : x + 6] -= 200 * _glyph(name, 2)
        _save(folder / f"words/{text}_{number}.pgm", pixels)


def asked(folder, task):
    """What the runs on `task` were asked to predict: files, and forms whose preparation format 1 fixed."""
    files = sorted((folder / ("words" if task == "words" else "kinds")).rglob("*.pgm"))[::17]
    grey = next(image for file in files if (image := Image.open(file)).mode == "L")
    see_through = Image.merge("LA", [grey, grey.point(lambda value: 128 + value // 2)])
    dim = Image.fromarray(np.asarray(grey, np.uint16) * 150)
    return [*files, see_through, dim, grey.resize((3 * grey.width, grey.height), Image.Resampling.NEAREST)]
