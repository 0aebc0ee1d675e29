"""Text for a terminal, and JSON. In a table's cell, None and NaN are missing values."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Cell = str | float | None
Rows = Iterable[Sequence[Cell]]


def plain_text(header: Sequence[str], rows: Rows, align: str = "") -> str:
    """Columns for a terminal, each aligned as its "<" or ">" in `align` says. No cell is cut."""
    table = [[_shown(cell) for cell in row] for row in (header, *rows)]
    columns = zip(*table, strict=True)
    sides = align.ljust(len(header), "<")
    styles = [f"{side}{max(map(len, cells))}" for side, cells in zip(sides, columns, strict=True)]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in table)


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


def _shown(cell: Cell) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "-"
    return printable(f"{cell:.3g}" if isinstance(cell, float) else str(cell))
