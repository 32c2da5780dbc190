"""A board as a LaTeX table that fits a page. It needs the packages booktabs and graphicx."""

import re

from ...envs.usage.console import printable
from .results import Board
from .tables import columns, text_lines

_USUAL = (
    "cer",
    "characters",
    "accuracy",
    "majority",
    "auc",
    "published",
    "glimpses",
    "flops",
    "parameters",
    "onnx_ms",
    "seeds",
)
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"†": r"\dag{}", "−": "$-$"}
)


def _escaped(text: str) -> str:
    """pdflatex stops at a letter that is not Latin, so such a one is given by its code."""
    return re.sub(r"[^\x00-\xff†−]", lambda match: f"<U+{ord(match[0]):04X}>", text).translate(_ESCAPES)


def latex(board: Board, notes: list[str], label: str) -> str:
    """The `notes` go into its caption. It shrinks only if it is wider than the line."""
    table, about = columns(board, _USUAL), f"{board.title}, on {board.scenes:,} test scenes."
    if any(len(row.results) > 1 for row in board.rows):
        about += " Means over seeds, with 95% intervals."
    header, *lines = (" & ".join(line) + r" \\" for line in text_lines(table, _escaped))
    layout = "".join("r" if column.numeric else "l" for column in table)
    return "\n".join(
        [
            r"% \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escaped(printable(' '.join([about, *notes])))}}}",
            rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label).strip('-')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{layout}}}",
            r"\toprule",
            header,
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )
