"""Sparse linear equations in exact rationals, which may be dependent or have many solutions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import FLOPS_A_PRODUCT, fmpq, fmpq_mat, nmod_mat

Row = dict[int, Any]  # an entry for each unknown that has one

PRIME = 2**62 - 57  # ranks are taken modulo this; a wrong one could only cost a proof
MOST_FILL = 16  # entries that one sparse pivot may change; more would lengthen the numbers


def times(rows: Sequence[Row], v: Sequence[Any]) -> list[Any]:
    return [sum((entry * v[k] for k, entry in row.items()), fmpq(0)) for row in rows]


def transposed(rows: Sequence[Row], width: int) -> list[Row]:
    columns: list[Row] = [{} for _ in range(width)]
    for i, row in enumerate(rows):
        for k, entry in row.items():
            columns[k][i] = entry
    return columns


class Equations:
    """Gaussian elimination while it stays sparse, and FLINT on a square part of the rest."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._left = {i: dict(row) for i, row in enumerate(rows) if row}
        self._holders: dict[int, set[int]] = defaultdict(set)  # the rows left, by unknown
        for i, row in self._left.items():
            for k in row:
                self._holders[k].add(i)
        self._pivots: list[tuple[int, int, Row]] = []
        self._updates: list[tuple[int, int, Any]] = []  # (row, pivot row, factor)
        for fill in (0, MOST_FILL):
            while self._sweep(fill):
                checkpoint()
        self._core_rows, self._core_unknowns = self._square_core()

    @property
    def independent(self) -> list[int]:
        """Rows of which all the others are combinations."""
        return sorted([i for i, _, _ in self._pivots] + self._core_rows)

    @property
    def basic(self) -> list[int]:
        """As many unknowns, whose columns are independent."""
        return sorted([k for _, k, _ in self._pivots] + self._core_unknowns)

    def moved(self, v: Sequence[Any], right: Sequence[Any]) -> list[Any]:
        """v with its basic unknowns changed, so that it meets the equations if anything does."""
        missing = [wanted - got for wanted, got in zip(right, times(self.rows, v), strict=True)]
        if not any(missing):
            return list(v)
        for i, pivot_row, factor in self._updates:
            missing[i] -= factor * missing[pivot_row]

        change: Row = {}
        count = len(self._core_rows)
        if count:
            checkpoint(FLOPS_A_PRODUCT * count**3)
            places = {k: place for place, k in enumerate(self._core_unknowns)}
            core = fmpq_mat(count, count)
            for place, i in enumerate(self._core_rows):
                for k in self._left[i].keys() & places.keys():
                    core[place, places[k]] = self._left[i][k]
            solved = core.solve(fmpq_mat(count, 1, [missing[i] for i in self._core_rows]))
            change = dict(zip(self._core_unknowns, solved.entries(), strict=True))
        for i, k, row in reversed(self._pivots):
            known = sum(entry * change[j] for j, entry in row.items() if j in change)
            change[k] = (missing[i] - known) / row[k]
        return [entry + change[k] if k in change else entry for k, entry in enumerate(v)]

    def _sweep(self, most_fill: int) -> bool:
        before = len(self._pivots)
        for i in list(self._left):
            row = self._left.get(i)
            if row:
                k = min(row, key=lambda k: (len(self._holders[k]), -abs(row[k])))
                if (len(row) - 1) * (len(self._holders[k]) - 1) <= most_fill:
                    self._eliminate(i, k)
        return len(self._pivots) > before

    def _eliminate(self, i: int, k: int) -> None:
        row = self._left.pop(i)
        self._pivots.append((i, k, row))
        for j in row:
            self._holders[j].remove(i)
        for number in sorted(self._holders[k]):
            other = self._left[number]
            factor = other[k] / row[k]
            self._updates.append((number, i, factor))
            for j, entry in row.items():
                other[j] = other.get(j, 0) - factor * entry
                self._holders[j].add(number)
                if not other[j]:
                    del other[j]
                    self._holders[j].remove(number)

    def _square_core(self) -> tuple[list[int], list[int]]:
        rows = [i for i, row in self._left.items() if row]
        unknowns = [k for k, holders in self._holders.items() if holders]
        if not rows:
            return [], []
        checkpoint(100 * len(rows) * len(unknowns) * min(len(rows), len(unknowns)))
        places = {k: place for place, k in enumerate(unknowns)}
        matrix = nmod_mat(len(rows), len(unknowns), PRIME)
        for place, i in enumerate(rows):
            for k, entry in self._left[i].items():
                inverse = pow(int(entry.q % PRIME) or 1, -1, PRIME)
                matrix[place, places[k]] = int(entry.p % PRIME) * inverse
        columns = _leading_columns(matrix)
        kept = range(len(rows))
        if len(columns) < len(rows):
            kept = _leading_columns(matrix.transpose())
        return [rows[i] for i in kept], [unknowns[k] for k in columns]


def _leading_columns(matrix: Any) -> Any:
    echelon, rank = matrix.rref()
    columns: list[int] = []
    for k in range(matrix.ncols()):
        if len(columns) < rank and int(echelon[len(columns), k]):
            columns.append(k)
    return columns
