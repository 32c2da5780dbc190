"""Reads photos with an exported agent. It needs onnxruntime, NumPy and Pillow, and no glimpsegym.

glimpsegym export RUN --out agent.onnx
python examples/read_onnx.py agent.onnx photo.jpg
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or ONNX Runtime reports to its maker

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def eight_bits(image: Image.Image, levels: list[float] | str) -> Image.Image:
    """`levels` are the values of a 16-bit or floating image that become black and white."""
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image, np.float64)
    if isinstance(levels, str):  # the range of the image's type, or the narrowest usual one that holds it
        tops = (
            [1, 255, 1023, 4095, 16383, 65535] if levels == "depth" else [1 if image.mode == "F" else 65535]
        )
        levels = [0, next((top for top in tops if top >= values.max()), values.max())]
    return Image.fromarray(np.interp(values, levels, [0, 255]).round().astype(np.uint8))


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


def prepare(file: str, shape: list[int], preparation: dict) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input's pixels, and the offset and scale that take its boxes back to the file's."""
    rows, columns, channels = shape
    image = eight_bits(ImageOps.exif_transpose(Image.open(file)), preparation["levels"])
    image = opaque(image, preparation["backdrop"]).convert("L" if channels == 1 else "RGB")
    left, top, width, height = place(image.size, (columns, rows), preparation)
    fitted = image.resize((width, height), Image.Resampling.BILINEAR)
    spots = np.asarray(fitted.resize((15, 15), Image.Resampling.NEAREST)).reshape(-1, channels)
    pixels = np.full(shape, np.median(spots, 0), np.uint8)
    pixels[top : top + height, left : left + width] = np.atleast_3d(fitted)
    return pixels, np.array([left, top, 0, 0]), np.array([image.width / width, image.height / height] * 2)


def read(session: onnxruntime.InferenceSession, file: str) -> dict:
    notes = session.get_modelmeta().custom_metadata_map
    alphabet, preparation = json.loads(notes["alphabet"]), json.loads(notes["preparation"])
    pixels, offset, scale = prepare(file, session.get_inputs()[0].shape[1:], preparation)
    symbols, confidences, *boxes = (output[0] for output in session.run(None, {"images": pixels[None]}))
    length = int((symbols != len(alphabet)).sum())  # END closes a sequence, and its confidence counts
    return {
        "label": "".join(alphabet[symbol] for symbol in symbols[:length]),
        "confidence": float(confidences[: length + 1].prod()),
        "boxes": ((boxes[0][:length] - offset) * scale).round(1).tolist() if boxes else None,
    }


if __name__ == "__main__":
    agent = onnxruntime.InferenceSession(sys.argv[1])
    for name in sys.argv[2:]:
        print(json.dumps({"image": name} | read(agent, name)))
