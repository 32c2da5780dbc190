"""Reads COCO's JSON: images, categories, and an annotation for each object."""

from pathlib import Path
from typing import Any

from ...usage.errors import UsageError
from ..examples import LabelSettings
from .conventions import are_shares, convention, to_box
from .sheets import NoLabels, OnlyNames, Row, Sheet


def read_coco(file: Path, coco: dict[str, Any], settings: LabelSettings) -> Sheet:
    """Numbers in `coco` are text."""
    try:
        names = {kind["id"]: (kind.get("name") or kind["id"]).strip() for kind in coco.get("categories", ())}
        images = {image["id"]: _empty_row(image) for image in coco["images"]}
        if len(images) < len(coco["images"]):
            raise ValueError("two images have one id")
        if not any("category_id" in annotation for annotation in coco.get("annotations", ())):
            refusal = NoLabels if coco.get("annotations") else OnlyNames
            raise refusal(f"{file} gives no labels: no annotation has a category")
        rows = list(images.values())
        for annotation in coco["annotations"]:
            image, kind = annotation["image_id"], annotation["category_id"]
            if image not in images:
                rows.append(Row("", "", fault=f"an annotation has the image {image}, which is not listed"))
                continue
            try:
                if names and kind not in names:
                    raise ValueError(f"the category {kind} is not listed")
                given = settings.box_format != "ignore" and annotation.get("bbox")
                boxes = to_box(given, convention(settings), flat=True) if given else ()
                rows.append(images[image]._replace(label=names.get(kind, kind), boxes=boxes))
            except ValueError as error:
                rows.append(images[image]._replace(fault=str(error)))
    except NoLabels:
        raise
    except KeyError as error:
        raise UsageError(f"{file} is not complete COCO: an entry has no {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UsageError(f"{file} cannot be read as COCO: {error}") from None
    boxed = any(row.boxes for row in rows)
    shares = boxed and settings.box_format != "auto" and are_shares(rows)
    return Sheet(file.name, rows, "classes", boxed, True, shares, {name: id for id, name in names.items()})


def _empty_row(image: dict[str, Any]) -> Row:
    width, height = (int(float(image.get(side) or 0)) for side in ("width", "height"))
    return Row(image["file_name"].strip(), "", size=(width, height) if width > 0 and height > 0 else None)
