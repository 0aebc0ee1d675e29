"""Tables as text, HTML, CSV, LaTeX and JSON. A string is always text, never a formula or markup.

A cell is a string, a number or None. None and NaN are missing values.
"""

from __future__ import annotations

import csv
import html
import io
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Cell = str | float | None
Rows = Iterable[Sequence[Cell]]

ROOMY_COLUMNS = 7  # more than these overrun a page at the normal size
FORMULA_STARTS = ("=", "+", "-", "@")
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def csv_text(header: Sequence[str], rows: Rows) -> str:
    """Numbers keep every digit. Text that a spreadsheet would run gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in (header, *rows))
    return text.getvalue()


def latex_text(header: Sequence[str], rows: Rows, caption: str | None = None) -> str:
    """A `tabular` that needs no package, inside a `table` if there is a caption."""
    head, *body = (
        " & ".join(_shown(cell).translate(LATEX) for cell in row) + r" \\"
        for row in (header, *rows)
    )
    lines = [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\hline", head, r"\hline"]
    lines += [*body, r"\hline", r"\end{tabular}"]
    if caption is not None:
        title = rf"\caption{{{_shown(caption).translate(LATEX)}}}"
        tight = [r"\scriptsize\setlength{\tabcolsep}{2pt}"] if len(header) > ROOMY_COLUMNS else []
        lines = [r"\begin{table}", r"\centering", title, *tight, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def plain_text(header: Sequence[str], rows: Rows, align: str = "") -> str:
    """Columns for a terminal, each aligned as its "<" or ">" in `align` says. No cell is cut."""
    table = [[_shown(cell) for cell in row] for row in (header, *rows)]
    columns = zip(*table, strict=True)
    sides = align.ljust(len(header), "<")
    styles = [f"{side}{max(map(len, cells))}" for side, cells in zip(sides, columns, strict=True)]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in table)


def html_text(header: Sequence[str], rows: Rows, caption: str, notes: Iterable[str] = ()) -> str:
    """A table for a notebook, with a paragraph below it for each note."""

    def each(tag: str, cells: Iterable[Cell]) -> str:
        return "".join(f"<{tag}>{html.escape(_shown(cell))}</{tag}>" for cell in cells)

    head = f"{each('caption', [caption])}<thead><tr>{each('th', header)}</tr></thead>"
    body = "".join(f"<tr>{each('td', row)}</tr>" for row in rows)
    return f"<table>{head}<tbody>{body}</tbody></table>{each('p', notes)}"


def json_text(document: Any) -> str:
    return json.dumps(json_ready(document), indent=2)


def json_ready(value: Any, not_finite: Callable[[float], Any] = lambda _: None) -> Any:
    """JSON has no NaN or infinity, so each becomes None, however deep in dicts and lists."""
    if isinstance(value, dict):
        return {name: json_ready(part, not_finite) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(part, not_finite) for part in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else not_finite(value)
    return value


def number(value: float, style: str) -> str:
    """A number in this format, or a dash if it is not finite."""
    return format(value, style) if math.isfinite(value) else "-"


def printable(text: str) -> str:
    """One line, with nothing in it that would control a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _missing(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return "'" + cell
    return None if _missing(cell) else cell


def _shown(cell: Cell) -> str:
    if _missing(cell):
        return "-"
    return printable(f"{cell:.3g}" if isinstance(cell, float) else str(cell))
