"""The equations of a Newton step in multi-precision arithmetic.

With E the equalities' rows of A, and H the other cones' scaling, their matrix is

    [A'H A  E']
    [E      0 ].

Unknowns with few neighbours, such as slack variables, are eliminated first. FLINT solves the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import arb, arb_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Balls, midpoints
from cvxmetric.solvers.exact.balanced import Balanced
from cvxmetric.solvers.exact.cones import FLINT_SPEEDUP, Block, Cones

DENSE_SHARE = 0.3  # of the unknowns that are left: one with more neighbours is left to FLINT
SMALL_ORDER = 24  # with no more unknowns left, a sparse pivot's overhead outweighs its gain
FLOPS_A_BIT = 5  # what one multiplication in FLINT costs in float64 operations, for each bit


class _Piece(NamedTuple):
    """The rows and the columns of A that one cone uses, or that some linear cones do."""

    group: int
    cones: Any  # one number, or those of the linear cones
    rows: Indices  # within the cone
    columns: Indices
    B: Block


class Pattern:
    """What all the Newton systems of a form share."""

    def __init__(self, form: Balanced) -> None:
        self.form = form
        self.equalities = np.flatnonzero(form.is_equality)
        self.order = len(form.c) + len(self.equalities)
        self._ends = np.searchsorted(form.entry_rows, np.arange(len(form.b) + 1))
        self._layouts = [
            layout for number in range(len(form.groups)) for layout in self._layouts_of(number)
        ]
        self._in_equalities = form.is_equality[form.entry_rows]
        ranks = np.searchsorted(self.equalities, form.entry_rows[self._in_equalities])
        self.border = len(form.c) + ranks, form.entry_columns[self._in_equalities]
        self.pivots, self.dense_order = self._elimination_order()
        self.bits = 0

    def _entries(self, rows: Indices) -> Indices:
        first, last = self._ends[rows], self._ends[rows + 1]
        return np.concatenate([np.arange(*run) for run in zip(first, last, strict=True)])

    def _layouts_of(self, number: int) -> list[tuple[int, Any, Indices]]:
        """(the group, its cones, their entries of A) for each piece."""
        group = self.form.groups[number]
        each = [(number, k, self._entries(rows)) for k, rows in enumerate(group.rows)]
        each = [layout for layout in each if len(layout[2])]
        if group.kind is not Kind.NONNEGATIVE:
            return each
        long = [layout for layout in each if len(layout[2]) > 2]
        if not long:
            return each
        entries = np.concatenate([layout[2] for layout in long])
        width = len(np.unique(self.form.entry_columns[entries]))
        if FLINT_SPEEDUP * sum(len(layout[2]) ** 2 for layout in long) < len(long) * width**2:
            return each
        short = [layout for layout in each if len(layout[2]) <= 2]
        return [*short, (number, np.array([layout[1] for layout in long]), entries)]

    def _elimination_order(self) -> tuple[list[tuple[int, Indices]], int]:
        """By minimum degree. An equality waits until a pivot has given it a diagonal entry."""
        linked = np.zeros((self.order, self.order), dtype=bool)
        for _, cones, entries in self._layouts:
            rows, columns = self.form.entry_rows[entries], self.form.entry_columns[entries]
            parts = [columns]
            if np.ndim(cones):
                parts = np.split(columns, np.flatnonzero(np.diff(rows)) + 1)
            for part in map(np.unique, parts):
                linked[np.ix_(part, part)] = True
        linked[self.border] = linked[self.border[::-1]] = True
        degrees = linked.sum(axis=1)
        pivots = []
        for left in range(self.order, SMALL_ORDER, -1):
            checkpoint()
            k = int(np.argmin(np.where(np.diagonal(linked), degrees, self.order + 1)))
            if not linked[k, k] or degrees[k] > DENSE_SHARE * left:
                break
            linked[k, k] = False
            neighbours = np.flatnonzero(linked[k])
            linked[k] = linked[neighbours, k] = False
            linked[np.ix_(neighbours, neighbours)] = True
            degrees[neighbours] = linked[neighbours].sum(axis=1)
            pivots.append((k, neighbours))
        return pivots, self.order - len(pivots)

    @property
    def work(self) -> float:
        """About the multiplications in one step. One made from Python counts as many."""
        form = self.form
        work: float = self.dense_order**3
        work += FLINT_SPEEDUP * sum(len(n) ** 2 for _, n in self.pivots)
        for _, _, entries in self._layouts:
            height = len(np.unique(form.entry_rows[entries]))
            width = len(np.unique(form.entry_columns[entries]))
            work += width * (height + FLINT_SPEEDUP) * (width + FLINT_SPEEDUP)
        for group in form.groups:
            work += 100 * FLINT_SPEEDUP * group.rows.size
            if group.kind is Kind.SEMIDEFINITE:
                work += 30 * group.degree**3 / len(group.rows) ** 2
        return work

    def round_data(self) -> None:
        """To the current precision, unless it is as precise already."""
        if exact.current_bits() <= self.bits:
            return
        form, self.bits = self.form, 2 * exact.current_bits()
        with exact.precision(self.bits):
            self.values, self.b, self.c = map(midpoints, (form.values, form.b, form.c))
        self.border_values = self.values[self._in_equalities]
        self.pieces = []
        for number, cones, entries in self._layouts:
            rows, i = np.unique(form.entry_rows[entries], return_inverse=True)
            columns, j = np.unique(form.entry_columns[entries], return_inverse=True)
            B = Block(i, j, self.values[entries])
            within = rows - form.groups[number].rows[cones, 0]
            self.pieces.append(_Piece(number, cones, within, columns, B))

    def forward(self, x: Balls) -> Balls:
        """A x."""
        result = exact.zeros(len(self.b))
        np.add.at(result, self.form.entry_rows, self.values * x[self.form.entry_columns])
        return result

    def adjoint(self, y: Balls) -> Balls:
        """A'y."""
        result = exact.zeros(len(self.c))
        np.add.at(result, self.form.entry_columns, self.values * y[self.form.entry_rows])
        return result


class Change(NamedTuple):
    x: Balls
    s: Balls
    y: Balls


class NewtonSystem:
    """Raises ZeroDivisionError if it is singular at this precision."""

    def __init__(self, pattern: Pattern, cones: Sequence[Cones]) -> None:
        self.pattern = pattern
        self.cones = cones
        matrix = np.full((pattern.order, pattern.order), arb(0), dtype=object)
        for group, k, rows, columns, B in pattern.pieces:
            self._allow(len(B.values) * len(columns))
            matrix[columns[:, None], columns] += cones[group].gram(k, rows, B)
        matrix[pattern.border] = matrix[pattern.border[::-1]] = pattern.border_values

        self.steps: list[tuple[int, Indices, Any, Balls]] = []
        is_left = np.ones(pattern.order, dtype=bool)
        is_held = np.zeros(pattern.order, dtype=bool)  # by a pivot that was too small to take
        least = arb(2) ** -(exact.current_bits() * 2 // 3)
        for k, neighbours in pattern.pivots:
            checkpoint()
            if is_held.any():
                neighbours = np.flatnonzero(is_left & ~(matrix[k] == 0))
                neighbours = neighbours[neighbours != k]
            pivot, column = matrix[k, k].mid(), midpoints(matrix[k, neighbours])
            if not abs(pivot) > least * np.abs(column).max(initial=0):
                is_held[k] = True
                continue
            factors = column / pivot
            matrix[neighbours[:, None], neighbours] -= factors[:, None] * column
            self.steps.append((k, neighbours, pivot, factors[:, None]))
            is_left[k] = False
        self.left = np.flatnonzero(is_left)
        self.core = exact.matrix(arb_mat, matrix[np.ix_(self.left, self.left)]).mid()

    def _allow(self, multiplications: float) -> None:
        checkpoint(FLOPS_A_BIT * exact.current_bits() * multiplications)

    def each(self, method: str, *vectors: Balls) -> Balls:
        """A method of the cones, on their parts of these vectors. It is zero on the equalities."""
        result = exact.zeros(len(self.pattern.b))
        for group, cones in zip(self.pattern.form.groups, self.cones, strict=True):
            result[group.rows] = getattr(cones, method)(*(v[group.rows] for v in vectors))
        return result

    def solve(self, sides: Sequence[tuple[Any, Any, Balls]]) -> list[Change]:
        """For each (r, p, q): A dx - ds = -r, A'dy = -p and dy + H ds = q. r and p may be None."""
        pattern, count = self.pattern, len(self.pattern.c)
        rights = exact.zeros(pattern.order, len(sides))
        for k, (r, p, q) in enumerate(sides):
            rights[:count, k] = pattern.adjoint(q if r is None else q - self.each("scaled", r))
            if r is not None:
                rights[:count, k] += p
                rights[count:, k] = -r[pattern.equalities]
        changes = []
        for (r, _, q), solved in zip(sides, self._solved(rights).T, strict=True):
            dx = solved[:count]
            ds = midpoints(pattern.forward(dx) + (0 if r is None else r))
            ds[pattern.equalities] = arb(0)
            dy = midpoints(q - self.each("scaled", ds))
            dy[pattern.equalities] = -solved[count:]
            changes.append(Change(dx, ds, dy))
        return changes

    def _solved(self, v: Balls) -> Balls:
        for k, neighbours, _, factors in self.steps:
            v[k] = midpoints(v[k])
            v[neighbours] -= factors * v[k]
        if len(self.left):
            self._allow(len(self.left) ** 3 / 3)
            right = exact.matrix(arb_mat, v[self.left]).mid()
            v[self.left] = exact.entries(exact.solved(self.core, right))
        for k, neighbours, pivot, factors in reversed(self.steps):
            v[k] = midpoints(v[k] / pivot - (factors * v[neighbours]).sum(axis=0))
        return v
