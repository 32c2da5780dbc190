"""Draws the pictures of docs/concepts.md, from generated scenes and with the real sensor."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from pages import ROOT
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from glimpsegym.attention import Sensor, SummedArea, to_boxes, to_windows
from glimpsegym.envs import Scenes, make_task
from glimpsegym.envs.drawing import to_picture
from glimpsegym.runners.reporting.figures import INK, figure

OUT = ROOT / "docs/images"
COLOURS = "#D55E00", "#0072B2", "#009E73"


def captcha() -> Scenes:
    """The first test scene with four characters."""
    scenes = make_task("captcha", scenes=24).load("test")
    assert scenes.boxes is not None
    return scenes.take(((scenes.boxes[..., 2] > 0).sum(1) == 4).nonzero()[0])


def show(axes: Axes, picture: Image.Image, title: str = "") -> None:
    axes.imshow(picture, extent=(0, picture.width, picture.height, 0), interpolation="nearest")
    axes.set(xticks=[], yticks=[], xlim=(0, picture.width), ylim=(picture.height, 0))
    axes.set_title(title, fontsize=11)
    axes.spines[:].set_visible(True)


def outline(axes: Axes, box: Tensor | tuple[float, ...], colour: str = COLOURS[0]) -> None:
    left, top, width, height = map(float, box)
    axes.add_patch(Rectangle((left, top), width, height, fill=False, edgecolor=colour, linewidth=2))


def save(drawn: Figure, file: Path) -> None:
    drawn.savefig(file, dpi=100, facecolor="white", bbox_inches="tight")


def soft_and_hard(scene: Scenes) -> None:
    """A sketch: the weights and the windows come from the true boxes, and not from an agent."""
    assert scene.boxes is not None
    pixels = np.asarray(to_picture(scene.images[0]), float)
    y, x = np.mgrid[: pixels.shape[0], : pixels.shape[1]] // 8 * 8 + 4  # the cells of a feature map
    with figure(10, 2.4) as drawn:
        for step, (soft, hard) in enumerate(drawn.subplots(2, 3).T):
            left, top, width, height = box = scene.boxes[0, step].tolist()
            across, down = (x - left) / width - 0.5, (y - top) / height - 0.5
            weights = 0.25 + 0.75 * np.exp(-2.5 * (across**2 + down**2))
            inside = np.zeros(pixels.shape[:2])
            inside[round(top) : round(top + height), round(left) : round(left + width)] = 1
            for axes, share in ((soft, weights), (hard, inside)):
                show(axes, Image.fromarray((pixels * share[..., None]).astype(np.uint8)))
            outline(hard, tuple(box))
            soft.set_title(f"step {step + 1}", fontsize=11)
        drawn.axes[0].set_ylabel("soft")
        drawn.axes[3].set_ylabel("hard")
        save(drawn, OUT / "soft-and-hard.png")


def glimpse(scene: Scenes) -> None:
    assert scene.boxes is not None
    sensor, (height, width) = Sensor(patch=16, scales=2, zoom=(2.4, 1.4)), scene.images.shape[2:]
    centre = to_windows(scene.boxes[:, 1], width, height)[:, :2]
    sizes = sensor.sizes(torch.tensor([[40 / width, 40 / height]]))
    patches = SummedArea(scene.images).read(centre, sizes, sensor.patch, sensor.patch)[0].chunk(sensor.scales)
    with figure(10, 2) as drawn:
        whole, *parts = drawn.subplots(1, 3, width_ratios=[width / height, 1, 1])
        show(whole, to_picture(scene.images[0]), f"the scene, {width}×{height}")
        for axes, patch, size, colour, name in zip(
            parts, patches, sizes[0], COLOURS, ("fine", "wide"), strict=False
        ):
            outline(whole, to_boxes(torch.cat([centre[0], size]), width, height), colour)
            show(axes, to_picture((255 * patch).byte()), f"{name} scale, {sensor.patch}×{sensor.patch}")
            axes.spines[:].set(color=colour, linewidth=3)
        save(drawn, OUT / "glimpse.png")


def loop() -> None:
    boxes = {
        "sensor": (1, 1),
        "reader": (3.3, 1),
        "memory": (5.6, 1),
        "classifier": (7.9, 1),
        "policy": (3.3, 0),
    }
    arrows = [
        ((1.6, 1), (2.7, 1), "glimpse"),
        ((3.9, 1), (5.0, 1), "features"),
        ((6.25, 1), (7.2, 1), "state"),
        ((8.6, 1), (9.6, 1), "answer"),
        ((-0.6, 1), (0.4, 1), "image"),
    ]
    with figure(9, 1.9) as drawn:
        axes = drawn.add_subplot(xlim=(-0.7, 9.7), ylim=(-0.35, 1.4))
        axes.set_axis_off()
        for name, place in boxes.items():
            colour = {"policy": COLOURS[0], "sensor": INK}.get(name, COLOURS[1])
            frame = {"boxstyle": "round,pad=0.6", "facecolor": "white", "edgecolor": colour, "linewidth": 2}
            axes.text(*place, name, ha="center", va="center", bbox=frame)
        arrow = {"arrowstyle": "->", "color": INK}
        for start, end, words in arrows:
            axes.annotate("", end, start, arrowprops=arrow)
            axes.text((start[0] + end[0]) / 2, 1.1, words, ha="center", fontsize=10)
        axes.annotate(
            "", (3.85, 0), (5.6, 0.75), arrowprops=arrow | {"connectionstyle": "angle,angleA=90,angleB=0"}
        )
        axes.annotate(
            "", (1, 0.75), (2.75, 0), arrowprops=arrow | {"connectionstyle": "angle,angleA=0,angleB=90"}
        )
        axes.text(4.75, 0.1, "state", ha="center", fontsize=10)
        axes.text(1.9, 0.1, "next window", ha="center", fontsize=10)
        save(drawn, OUT / "loop.png")


def surface(width: int, height: int) -> Image.Image:
    """Mottled grey, like a machined part."""
    grain = np.random.default_rng(0).normal(170, 60, (height, width)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(grain).filter(ImageFilter.GaussianBlur(2)).convert("RGB")


def recipes(scene: Scenes) -> None:
    assert scene.boxes is not None
    thing, part = surface(128, 128), surface(400, 240)
    ImageDraw.Draw(thing).regular_polygon((68, 66, 42), 5, fill=COLOURS[2])
    ImageDraw.Draw(part).line([(282, 60), (290, 69), (287, 75), (297, 84)], fill=INK, width=2)
    with figure(10, 2) as drawn:
        one, search, text = drawn.subplots(1, 3, width_ratios=[1, 400 / 240, 200 / 64])
        show(one, thing, "object")
        outline(one, (22, 18, 92, 92))
        show(search, part, "search")
        outline(search, (271, 54, 36, 36))
        show(text, to_picture(scene.images[0]), "text")
        for box in scene.boxes[0, :4]:
            outline(text, box)
        save(drawn, OUT / "recipes.png")


if __name__ == "__main__":
    example = captcha()
    soft_and_hard(example)
    glimpse(example)
    loop()
    recipes(example)
