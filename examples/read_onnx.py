"""Reads photos with an exported agent. It needs onnxruntime, NumPy and Pillow, and no glimpsegym.
HEIC files also need pillow-heif, and 16-bit colour needs imagecodecs.

glimpsegym export RUN --out agent.onnx
python examples/read_onnx.py agent.onnx photo.jpg
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or ONNX Runtime reports to its maker

import numpy as np
import onnxruntime
from PIL import Image

TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(file: Path, all_bits: bool) -> Image.Image | np.ndarray:
    """The upright image or, if it has more than 8 bits, its values `(height, width, bands)`."""
    if file.suffix.lower() in (".heic", ".heif", ".hif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    with file.open("rb") as stream:  # given a name, Pillow scrambles some TIFFs that lie sideways
        image = Image.open(stream)
        tags = getattr(image, "tag_v2", {})
        if getattr(image, "is_animated", False) and image.format != "MPO":
            print(f"{file}: only page 1 is read", file=sys.stderr)
        deep = 16 in tags.get(258, ()) or any(tile.args in ("RGB;16B", "RGBA;16B") for tile in image.tile)
        if not (all_bits and deep and image.mode in ("RGB", "RGBA")):
            image.load()
            image = turned(image, image)
            return np.atleast_3d(image) if image.mode[0] in "IF" else image
        import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

        values = (imagecodecs.tiff_decode if tags else imagecodecs.png_decode)(file.read_bytes())
        bands = values if tags.get(284) == 2 else np.moveaxis(values, 2, 0)  # a TIFF may hold whole planes
        return np.dstack([turned(Image.fromarray(band), image) for band in bands[: len(image.getbands())]])


def turned(image: Image.Image, tagged: Image.Image) -> Image.Image:
    try:
        return image.transpose(TURNS[tagged.getexif()[274]])
    except (KeyError, SyntaxError):  # it is upright, or its EXIF is damaged
        return image


def usual_range(low: float, high: float) -> list[float]:
    tops = [top for top in (1, 255, 1023, 4095, 16383, 65535) if high <= top and low >= 0]
    return [0, tops[0]] if tops else [low, max(high, low + 1e-6)]


def eight_bits(values: np.ndarray, levels: list[float] | str) -> Image.Image:
    """`levels` are the values that become black and white."""
    floating, colours = values.dtype.kind == "f", values[..., :3]
    known = np.sort(colours[np.isfinite(colours)]) if np.isfinite(colours).any() else np.zeros(1)
    strays = min(int(0.0005 * len(known)) + 1, (len(known) - 1) // 2)  # such as hot pixels
    low, high = float(known[strays]), float(known[-1 - strays])
    if levels == "type":
        levels = [0, 1 if floating else 65535]
    elif levels == "depth" or (list(levels) == [0, 1] and not floating):
        levels = usual_range(low, high)
    else:
        past = max(high - levels[1], levels[0] - low) / (levels[1] - levels[0])
        if past > 0.25 or (0 <= low < high <= 1 and levels[1] >= 255):
            raise ValueError(
                f"its values run from {low:g} to {high:g}, and the agent was trained on {levels}"
            )
    bands = [scaled(colours, *levels)]
    if values.shape[2] == 4:
        bands.append(scaled(values[..., 3:], *usual_range(0, values[..., 3].max())))
    pixels = np.dstack(bands)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """`fmax` makes NaN black."""
    with np.errstate(over="ignore"):
        return (
            np.fmin(np.fmax((values - float(black)) * (255 / (white - black)), 0), 255)
            .round()
            .astype(np.uint8)
        )


def opaque(image: Image.Image, backdrop: str) -> Image.Image:
    """On white or, with `contrast`, on black or grey where white would hide the object."""
    if not image.has_transparency_data:
        return image
    image, shade = image.convert("RGBA"), 255
    grey, alpha = np.asarray(image.convert("LA"), int).reshape(-1, 2).T
    hidden = {shade: alpha[abs(grey - shade) <= 48].sum() for shade in (255, 0, 128)}
    if backdrop == "contrast" and hidden[255] > 0.15 * alpha.sum():
        shade = min(hidden, key=hidden.get)
    return Image.alpha_composite(Image.new("RGBA", image.size, (shade,) * 3), image)


def place(size: tuple[int, int], room: tuple[int, int], preparation: dict) -> tuple[int, int, int, int]:
    """Where an image of this size lies in the input: left, top, width and height."""
    fit, direction = preparation["fit"], preparation["direction"]
    if fit == "stretch":
        return 0, 0, *room
    across, down = room[0] / size[0], room[1] / size[1]
    scale = min(across, down, preparation["zoom"] or np.inf)
    if fit == "line":
        scale = across if direction == "ttb" else down
    width, height = (
        most if side * scale > 0.99 * most else max(1, round(side * scale))
        for side, most in zip(size, room, strict=True)
    )
    if fit == "pad":
        return (room[0] - width) // 2, (room[1] - height) // 2, width, height
    return room[0] - width if direction == "rtl" else 0, 0, width, height


def check(size: tuple[int, int], placed: tuple[int, int], preparation: dict) -> None:
    """Refuses an image that the agent is known to misread."""
    length, height = size[::-1] if preparation["direction"] == "ttb" else size
    longest = preparation.get("longest")
    if longest and length / height > longest and preparation.get("line_height") in (None, height):
        raise ValueError(
            "this line is longer than the model's input: export the run with --longest and this file"
        )
    least, most = preparation.get("shrinks") or (0, np.inf)
    if not least <= max(size[0] / placed[0], size[1] / placed[1]) <= most:
        raise ValueError(
            "its objects would not have the size that they had in training: cut, pad or resize it"
        )


def prepare(file: str, shape: list[int], preparation: dict) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input's pixels, and the offset and scale that take its boxes back to the file's."""
    rows, columns, channels = shape
    image = decode(Path(file), all_bits=preparation["levels"] != "type")
    if isinstance(image, np.ndarray):
        image = eight_bits(image, preparation["levels"])
    image = opaque(image, preparation["backdrop"]).convert("L" if channels == 1 else "RGB")
    left, top, width, height = place(image.size, (columns, rows), preparation)
    check(image.size, (width, height), preparation)
    fitted = image.resize((width, height), Image.Resampling.BILINEAR)
    spots = np.asarray(fitted.resize((15, 15), Image.Resampling.NEAREST)).reshape(-1, channels)
    pixels = np.full(shape, np.median(spots, 0), np.uint8)
    pixels[top : top + height, left : left + width] = np.atleast_3d(fitted)
    return pixels, np.array([left, top, 0, 0]), np.array([image.width / width, image.height / height] * 2)


def read(session: onnxruntime.InferenceSession, file: str) -> dict:
    notes = session.get_modelmeta().custom_metadata_map
    alphabet, preparation = json.loads(notes["alphabet"]), json.loads(notes["preparation"])
    pixels, offset, scale = prepare(file, session.get_inputs()[0].shape[1:], preparation)
    results = zip(session.get_outputs(), session.run(None, {"images": pixels[None]}), strict=True)
    outputs = {output.name: values[0] for output, values in results}
    symbols, boxes, probabilities = outputs["symbols"], outputs.get("boxes"), outputs.get("probabilities")
    length = int((symbols != len(alphabet)).sum())  # END closes a sequence, and its confidence counts
    answer = {
        "label": "".join(alphabet[symbol] for symbol in symbols[:length]),
        "confidence": float(outputs["confidences"][: length + 1].prod()),
        "boxes": None if boxes is None else ((boxes[:length] - offset) * scale).round(1).tolist(),
    }
    if probabilities is not None:
        answer["probabilities"] = dict(zip(alphabet, probabilities.tolist(), strict=True))
    return answer


if __name__ == "__main__":
    agent, failed = onnxruntime.InferenceSession(sys.argv[1]), False
    for name in sys.argv[2:]:
        try:
            print(json.dumps({"image": name} | read(agent, name)))
        except ModuleNotFoundError as error:
            failed = True
            print(f"cannot read {name} without {error.name}: pip install {error.name}", file=sys.stderr)
        except (
            OSError,
            ValueError,
            EOFError,
            RuntimeError,
            MemoryError,
            Image.DecompressionBombError,
        ) as error:
            failed = True
            print(f"cannot read {name}: {error}", file=sys.stderr)
    sys.exit(failed)
