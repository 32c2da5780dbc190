"""The generated parts of the README and manual. Each is between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent
PART = re.compile(r"(?<=^<!-- )(?!end )([\w-]+) -->\n.*?^(?=<!-- end -->)", re.M | re.S)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> str:
    """The first `names` columns are set left, and the figures after them right."""
    rule = ["---"] * names + ["--:"] * (len(header) - names)
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *rows))


def pages(root: Path = ROOT) -> list[Path]:
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


def fill(parts: Mapping[str, str], root: Path = ROOT) -> None:
    """Rewrites the named parts, and leaves all else as it is."""
    for page in pages(root):
        old = page.read_text(encoding="utf-8")
        new = PART.sub(lambda part: f"{part[1]} -->\n{parts[part[1]]}" if part[1] in parts else part[0], old)
        if new != old:
            page.write_text(new, encoding="utf-8")
