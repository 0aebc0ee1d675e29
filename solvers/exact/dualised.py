"""A form whose PSD cones are matrices of variables, solved as its dual, which has fewer unknowns.

If row i holds only column j, the dual's equality for that column gives y_i from the other rows'
multipliers. Those are the new unknowns. The new form's own multipliers are the old slacks.
"""

from __future__ import annotations

import math
from typing import Any

from cvxmetric.proof import checker
from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.exact.enclosure import Bound, Enclosure, Unbounded
from cvxmetric.solvers.exact.equations import Row, times, transposed
from cvxmetric.solvers.exact.faces import Side, Vector, whole_cone

LEAST_ENTRIES = 100  # with fewer, a step on the form itself is quick


def unknowns(form: Conic) -> int:
    """The order of its Newton system."""
    return len(form.cost) + sum(cone.kind == "zero" for cone in form.cones)


class Dualised:
    def __init__(self, given: Conic) -> None:
        self.given = given
        self.holders: dict[int, int] = {}  # the row that stands for each eliminated column
        for cone, rows in checker.by_cone(given, list(range(len(given.b)))):
            if cone.kind == "semidefinite" and all(len(given.A[i]) == 1 for i in rows):
                own = {next(iter(given.A[i])): i for i in rows}
                if len(own) == len(rows) and not own.keys() & self.holders.keys():
                    self.holders |= own

    @property
    def is_smaller(self) -> bool:
        count = len(self.given.b) + len(self.given.cost) - 2 * len(self.holders)
        return len(self.holders) >= LEAST_ENTRIES and 2 * count < unknowns(self.given)

    def form(self) -> Conic:
        """min b'y - offset. Its rows are the other columns' equalities, and then the dual cones."""
        given, held = self.given, set(self.holders.values())
        free = [i for i in range(len(given.b)) if i not in held]
        columns = transposed([given.A[i] for i in free], len(given.cost))
        # y = Y w + y0
        self.Y: list[Row] = [{} for _ in given.b]
        self.y0 = [fmpq(0)] * len(given.b)
        for place, i in enumerate(free):
            self.Y[i] = {place: fmpq(1)}
        for j, i in self.holders.items():
            self.Y[i] = {place: -entry / given.A[i][j] for place, entry in columns[j].items()}
            self.y0[i] = given.cost[j] / given.A[i][j]

        self.others = [j for j in range(len(given.cost)) if j not in self.holders]
        self.turn: list[Row] = []  # takes y to the cones' own coordinates
        cones = [Cone("zero", 1)] * len(self.others)
        for cone, rows in checker.by_cone(given, list(range(len(given.b)))):
            turned = whole_cone(cone, is_dual=True).rows
            self.turn += [{rows[k]: entry for k, entry in row.items()} for row in turned]
            cones += [cone] * bool(turned)
        A = [columns[j] for j in self.others] + [self._combined(row) for row in self.turn]
        b = [-given.cost[j] for j in self.others] + times(self.turn, self.y0)
        cost = times(transposed(self.Y, len(free)), given.b)
        return Conic(cost, checker.dot(given.b, self.y0) - given.offset, A, b, cones)

    def _combined(self, factors: Row) -> Row:
        row: Row = {}
        for i, factor in factors.items():
            for k, entry in self.Y[i].items():
                row[k] = row.get(k, 0) + factor * entry
        return {k: entry for k, entry in row.items() if entry}

    def dual(self, found: Bound) -> Enclosure:
        """What a point of the new form, or its ray, proves of the given one."""
        is_ray = isinstance(found.witness, Unbounded)
        y = times(self.Y, found.witness.ray if is_ray else found.witness)
        y = y if is_ray else [a + b for a, b in zip(y, self.y0, strict=True)]
        return Enclosure(Side(self.given, True, is_ray).bound(y) or Bound(-math.inf))

    def point(self, z: Vector, is_ray: bool = False) -> Bound | None:
        """What a dual of the new form, or its proof of infeasibility, is in the given one."""
        given = self.given
        slacks = times(transposed(self.turn, len(given.b)), z[len(self.others) :])
        x: list[Any] = [None] * len(given.cost)
        for j, i in self.holders.items():
            x[j] = (slacks[i] - (0 if is_ray else given.b[i])) / given.A[i][j]
        for j, multiplier in zip(self.others, z, strict=False):
            x[j] = -multiplier
        return Side(given, False, is_ray).bound(x)
