"""Reads Pascal VOC's XML, a file for each image."""

from xml.etree import ElementTree

from ..examples import LabelSettings
from .conventions import to_box
from .sheets import Row, Sheet


def read_voc(pairs: dict[str, str], settings: LabelSettings) -> Sheet | None:
    """`pairs` gives each image's XML file. None if they are not VOC's."""
    rows = []
    for image, file in pairs.items():
        try:
            root = ElementTree.parse(file).getroot()
            if root.tag != "annotation":
                if not rows:
                    return None
                raise ValueError("it has no <annotation>")
            width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
            empty = Row(image, "", size=(width, height) if width > 0 and height > 0 else None)
            rows.append(empty)
            for found in root.iterfind("object"):
                corners = [found.findtext(f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")]
                if not (name := found.findtext("name", "").strip()):
                    raise ValueError("an object has no <name>")
                wanted = any(corners) and settings.box_format != "ignore"
                rows.append(
                    empty._replace(label=name, boxes=to_box(corners, "xyxy", flat=True) if wanted else ())
                )
        except (ElementTree.ParseError, ValueError, LookupError, OSError, OverflowError) as error:
            rows.append(Row(image, "", fault=f"it cannot be read as Pascal VOC ({error})"))
    boxed = any(row.boxes for row in rows)
    return Sheet(f"{len(pairs):,} VOC files", rows, "classes", boxed, True, files=pairs)
