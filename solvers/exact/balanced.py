"""An exact conic form, as the multi-precision method works on it.

Dependent equalities and columns are left out. The rows, the columns, b and the cost are scaled by
powers of two, so that their largest entries are near 1 and nothing is rounded.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Indices
from cvxmetric.formulations.conic.form import BALANCING_ROUNDS, ConicForm
from cvxmetric.proof.checker import Conic
from cvxmetric.proof.conic.cones import Kind, side_of
from cvxmetric.proof.conic.exact import KINDS
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Balls, Exact
from cvxmetric.solvers.exact.equations import Equations

NO_ENTRY = -(10**9)  # the exponent of zero


class Group(NamedTuple):
    """Cones of one kind and size. Each linear row is a cone."""

    kind: Kind
    rows: Indices  # one line a cone
    alphas: Exact

    @property
    def degree(self) -> int:
        """s'y is this times mu on the central path."""
        if self.kind is Kind.SEMIDEFINITE:
            return len(self.rows) * side_of(self.rows.shape[1])
        is_second_order = self.kind in (Kind.SECOND_ORDER, Kind.ROTATED)
        return len(self.rows) if is_second_order else self.rows.size


class Balanced:
    """Each cone of `given` that is linear must have one row."""

    def __init__(self, given: Conic) -> None:
        self.given = given
        kinds = np.array([KINDS[cone.kind] for cone in given.cones], dtype=np.intp)
        sizes = np.array([cone.size for cone in given.cones], dtype=np.intp)
        starts = np.cumsum(sizes) - sizes
        self.columns = Equations(given.A).basic
        equalities = np.flatnonzero(kinds == Kind.ZERO)
        is_kept = kinds != Kind.ZERO
        is_kept[equalities[Equations([given.A[i] for i in starts[equalities]]).independent]] = True
        self.rows = np.flatnonzero(np.repeat(is_kept, sizes))
        self.kinds, self.sizes = kinds[is_kept], sizes[is_kept]
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.alphas = exact.rationals([cone.alpha or 0 for cone in given.cones])[is_kept]
        self.is_equality = np.repeat(self.kinds == Kind.ZERO, self.sizes)

        places = {column: place for place, column in enumerate(self.columns)}
        entries = [
            (i, places[k], entry)
            for i, row in enumerate(self.rows.tolist())
            for k, entry in given.A[row].items()
            if k in places
        ]
        self.entry_rows = np.array([i for i, _, _ in entries], dtype=np.intp)
        self.entry_columns = np.array([k for _, k, _ in entries], dtype=np.intp)
        values = exact.rationals([entry for _, _, entry in entries])
        b = exact.rationals(given.b)[self.rows]
        c = exact.rationals(given.cost)[self.columns]

        rows, columns = self._scales(_exponents(values))
        primal = _peak(_exponents(b) + rows)
        dual = _peak(_exponents(c) + columns)
        self.values = values * _powers(rows[self.entry_rows] + columns[self.entry_columns])
        self.b = b * _powers(rows - primal)
        self.c = c * _powers(columns - dual)
        # What a 1 here is in the given form.
        self.x_units = _powers(columns + primal)
        self.s_units = _powers(primal - rows)
        self.y_units = _powers(rows + dual)
        self.value_unit = exact.power_of_two(primal + dual)

    def _scales(self, exponents: Indices) -> tuple[Indices, Indices]:
        """Ruiz's equilibration, with one exponent for all the rows of a cone."""
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)[self.entry_rows]
        cones = np.zeros(len(self.sizes), dtype=np.intp)
        columns = np.zeros(len(self.columns), dtype=np.intp)
        for _ in range(2 * BALANCING_ROUNDS):
            checkpoint()
            scaled = exponents + cones[owners] + columns[self.entry_columns]
            for scales, places in ((cones, owners), (columns, self.entry_columns)):
                peaks = np.full(len(scales), NO_ENTRY)
                np.maximum.at(peaks, places, scaled)
                scales -= np.where(peaks > NO_ENTRY, peaks, 0) // 2
        return np.repeat(cones, self.sizes), columns

    @cached_property
    def spread(self) -> int:
        """The bits by which the least entry lies below 1."""
        exponents = _exponents(np.concatenate([self.values, self.b, self.c]))
        return -int(exponents[exponents > NO_ENTRY].min(initial=0))

    @cached_property
    def groups(self) -> list[Group]:
        """All but the equalities."""
        groups = []
        for kind, size in sorted({*zip(self.kinds.tolist(), self.sizes.tolist(), strict=True)}):
            chosen = (self.kinds == kind) & (self.sizes == size)
            rows = self.starts[chosen, None] + np.arange(size)
            if kind != Kind.ZERO:
                groups.append(Group(Kind(kind), rows, self.alphas[chosen]))
        return groups

    @cached_property
    def degree(self) -> int:
        return sum(group.degree for group in self.groups)

    @cached_property
    def rounded(self) -> ConicForm:
        """In float64."""
        shape = len(self.b), len(self.c)
        places = self.entry_rows, self.entry_columns
        A = sparse.csr_array((exact.floats(self.values), places), shape)
        c, b, alphas = map(exact.floats, (self.c, self.b, self.alphas))
        return ConicForm(c, 0.0, A, b, self.kinds, self.sizes, alphas)

    def point(self, x: Balls) -> list[Any]:
        """In the given form."""
        return _spread_out(exact.rationals(x) * self.x_units, self.columns, len(self.given.cost))

    def dual(self, y: Balls) -> list[Any]:
        """In the given form."""
        return _spread_out(exact.rationals(y) * self.y_units, self.rows, len(self.given.b))

    def units(self, is_dual: bool) -> list[Any]:
        """What a 1 here is, for the slack or the multiplier of each of the given rows."""
        units = self.y_units if is_dual else self.s_units
        return _spread_out(units, self.rows, len(self.given.b))


def _spread_out(values: Exact, places: Any, count: int) -> list[Any]:
    whole = np.full(count, fmpq(0), dtype=object)
    whole[places] = values
    return whole.tolist()


def _exponents(values: Exact) -> Indices:
    return np.array([exact.log2(v) if v else NO_ENTRY for v in values], dtype=np.intp)


def _peak(exponents: Indices) -> int:
    peak = int(exponents.max(initial=NO_ENTRY))
    return peak if peak > NO_ENTRY // 2 else 0


def _powers(exponents: Indices) -> Exact:
    distinct, places = np.unique(exponents, return_inverse=True)
    return np.array([*map(exact.power_of_two, distinct.tolist())], dtype=object)[places]
