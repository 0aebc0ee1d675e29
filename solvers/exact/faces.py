"""From an approximate point or dual to one that is exactly feasible.

A vector is moved onto its equalities by an exact solve (Peyrl and Parrilo, 2008). That is enough
well inside the cones. To land on their boundary, it is also moved onto the face that it seems to
tend to, if that face has a rational basis that continued fractions recognise (as by Cohn, de Laat
and Leijenhorst, 2024). Every face of a linear cone has one. The checker judges each result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof import checker, rational
from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.conic.cones import side_of, triangle_places
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import fmpq, midpoints
from cvxmetric.solvers.exact.enclosure import Bound
from cvxmetric.solvers.exact.equations import Equations, Row, times, transposed

Vector = list[Any]  # of fmpq

CONVINCING = 64  # times: a fraction is recognised if it is this much closer than chance allows
CENTRES = {
    "second-order": (1,),
    "rotated": (1, 1),
    "exponential": (-1, 1, 1),
    "power": (1, 1),
}


class Sight(NamedTuple):
    """How sharply an approximate vector shows its face."""

    floors: Vector  # for each row, the size below which a slack or a multiplier counts as zero
    tolerance: Any  # of the ratios that describe a face


class Face(NamedTuple):
    equations: Equations
    right: Vector

    def holding(self, v: Vector) -> Vector:
        return self.equations.moved(v, self.right)


@dataclass(frozen=True, eq=False)
class Side:
    """The points of a conic form, or its duals. With `of_rays`, the rays of either."""

    given: Conic
    is_dual: bool
    of_rays: bool = False

    @cached_property
    def _constants(self) -> Vector:
        constants = self.given.cost if self.is_dual else self.given.b
        return [fmpq(0)] * len(constants) if self.of_rays else constants

    def bound(self, v: Vector) -> Bound | None:
        """What the checker says that it proves. It also refuses what is too large to check."""
        checkpoint()
        try:
            if self.of_rays:
                (checker.check_conflict if self.is_dual else checker.check_ray)(self.given, v)
                return Bound(math.inf if self.is_dual else -math.inf, v)
            value = (checker.dual_value if self.is_dual else checker.point_value)(self.given, v)
        except (checker.NotProved, ValueError):
            return None
        return Bound(rational.fraction(value), v)

    @cached_property
    def _equalities(self) -> tuple[list[Row], Vector]:
        if self.is_dual:
            return transposed(self.given.A, len(self.given.cost)), self._constants
        rows = [start for start, cone in self._cones() if cone.kind == "zero"]
        return [self.given.A[i] for i in rows], [-self._constants[i] for i in rows]

    @cached_property
    def whole(self) -> Face:
        """The equalities alone."""
        rows, right = self._equalities
        return Face(Equations(rows), right)

    def _cones(self) -> Iterator[tuple[int, Cone]]:
        start = 0
        for cone in self.given.cones:
            yield start, cone
            start += cone.size

    def face_of(self, v: Vector, sight: Sight, must_be_whole: bool = False) -> Face | None:
        """A cone whose face is not recognised adds no equation."""
        values = v
        if not self.is_dual:
            values = [a + b for a, b in zip(times(self.given.A, v), self._constants, strict=True)]
        rows, right = map(list, self._equalities)
        for start, cone in self._cones():
            checkpoint()
            own = values[start : start + cone.size]
            found = _face(cone, own, self.is_dual, sight.floors[start], sight.tolerance)
            if found is None and must_be_whole:
                return None
            for factors in found or ():
                row, constant = self._combined({start + k: f for k, f in factors.items() if f})
                rows.append(row)
                right.append(-constant)
        return Face(Equations(rows), right)

    def _combined(self, factors: Row) -> tuple[Row, Any]:
        """A sum of slacks or multipliers, in the unknowns."""
        if self.is_dual:
            return factors, fmpq(0)
        row: Row = {}
        for i, factor in factors.items():
            for k, entry in self.given.A[i].items():
                row[k] = row.get(k, 0) + factor * entry
        constant = sum(factor * self._constants[i] for i, factor in factors.items())
        return {k: entry for k, entry in row.items() if entry}, constant

    def towards(self, inner: Vector, v: Vector, bits: int) -> Bound | None:
        """Nearly the first feasible point from v to a feasible one. 2^-bits of the way is none."""

        def at(share: Any) -> Bound | None:
            return self.bound([a + share * (b - a) for a, b in zip(v, inner, strict=True)])

        return self.bound(v) or at(exact.least(lambda share: bool(at(share)), -bits, 0, 0))


def simplified(v: Vector, bits: int, least: Any) -> Vector:
    """The simplest fractions within 2^-bits of these numbers, or within `least`."""
    share = exact.power_of_two(-bits)
    margins = (abs(entry) * share + least for entry in v)
    return [rational.simplest(a - e, a + e) for a, e in zip(v, margins, strict=True)]


def recognised(number: Any, tolerance: Any) -> Any:
    """The simple fraction that a number of size about 1 seems to be, or None."""
    number = exact.rational(number)
    found = rational.simplest(number - tolerance, number + tolerance)
    return found if CONVINCING * found.q**2 * tolerance < 1 else None


def _face(cone: Cone, v: Vector, is_dual: bool, floor: Any, tolerance: Any) -> list[Row] | None:
    """Combinations of a cone's rows that vanish on the face. None if it is not recognised."""
    if cone.kind == "zero":
        return []
    if max(map(abs, v)) <= floor:
        return [{k: fmpq(1)} for k in range(cone.size)]
    if cone.kind == "nonnegative":
        return []
    if cone.kind == "semidefinite":
        return _semidefinite_face(v, is_dual, floor, tolerance)
    lowered = list(v)
    for k, entry in enumerate(CENTRES[cone.kind]):
        lowered[k] -= entry * floor
    if (checker.in_dual_cone if is_dual else checker.in_cone)(cone, lowered):
        return []
    if cone.kind in ("exponential", "power"):
        vanishing = [k for k, entry in enumerate(v) if abs(entry) <= floor]
        flat = {"exponential": 0 if is_dual else 1, "power": 2}[cone.kind]
        if flat in vanishing:  # a flat part of the boundary
            return [{k: fmpq(1)} for k in vanishing]
    return _ray(cone, v, is_dual, floor, tolerance)


def _ray(cone: Cone, v: Vector, is_dual: bool, floor: Any, tolerance: Any) -> list[Row] | None:
    """The face of a point on a curved boundary is the ray through it."""
    pivot = max(range(cone.size), key=lambda k: abs(v[k]))
    if cone.kind == "rotated":  # in a square's graph, the entry that is constant
        pivot = int(not is_dual) if abs(v[int(not is_dual)]) > floor else int(is_dual)
    ratios = [recognised(entry / v[pivot], tolerance) for entry in v]
    if cone.kind == "rotated" and None not in ratios[2:]:
        ratios[1 - pivot] = checker.dot(ratios[2:], ratios[2:]) / fmpq(2)
    if None in ratios:
        return None
    return [{k: fmpq(1), pivot: -ratio} for k, ratio in enumerate(ratios) if k != pivot]


def _semidefinite_face(v: Vector, is_dual: bool, floor: Any, tolerance: Any) -> list[Row] | None:
    """Each column of the matrix is a combination of its pivot columns."""
    side = side_of(len(v))
    places = triangle_places(side)
    weights = 1 + is_dual * np.eye(side, dtype=int)  # a multiplier has twice the other entries
    pivots: list[int] = []
    with exact.precision(128 - 3 * exact.log2(tolerance)):
        swept = midpoints(np.array(v, dtype=object)[places] * weights.astype(object))
        free = list(range(side))
        while free and swept[(k := max(free, key=lambda k: swept[k, k])), k] > floor:
            checkpoint()
            row = midpoints(swept[k] / swept[k, k])
            swept = midpoints(swept - np.outer(swept[:, k], row))
            swept[k] = row
            pivots.append(k)
            free.remove(k)
    equations = []
    for place, f in enumerate(free):
        shares = [recognised(swept[p, f], tolerance) for p in pivots]
        if None in shares:
            return None
        kernel = {f: fmpq(1)} | {p: -share for p, share in zip(pivots, shares, strict=True)}
        for i in pivots + free[place:]:
            equations.append({int(places[i, j]): k * int(weights[i, j]) for j, k in kernel.items()})
    return equations
