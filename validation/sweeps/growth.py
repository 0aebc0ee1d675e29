"""Which instances of a sweep form a series of sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.summary import grouped


@dataclass(frozen=True)
class Series:
    title: str
    axis: str
    sizes: dict[float, list[Row]]


def size_series(rows: Sequence[Row]) -> Iterator[Series]:
    """One for each parameter that varies alone; the other instances go by their unknowns."""
    placed = set()
    for name in dict.fromkeys(name for row in rows for name in row.parameters):
        for title, sizes in _along(name, rows).items():
            if len(sizes) > 1:
                placed |= {row.instance for group in sizes.values() for row in group}
                yield Series(title, name, sizes)
    others = [row for row in rows if row.instance not in placed and row.unknowns]
    for problem, group in grouped(others, lambda row: row.problem).items():
        if len({row.instance for row in group}) > 1:
            sizes = grouped(group, lambda row: float(row.unknowns))
            if len(sizes) > 1:
                yield Series(problem, "unknowns, primal and dual", sizes)


def _along(name: str, rows: Sequence[Row]) -> dict[str, dict[float, list[Row]]]:
    def title(row: Row) -> str:
        fixed = ", ".join(f"{k}={value}" for k, value in row.parameters.items() if k != name)
        return f"{row.family}({fixed})" if fixed else row.family

    def size(row: Row) -> float:
        try:
            return float(row.parameters.get(name, "nan"))
        except ValueError:
            return math.nan

    sized = (row for row in rows if 0 < size(row) < math.inf)
    return {key: grouped(group, size) for key, group in grouped(sized, title).items()}
