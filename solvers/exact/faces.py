"""From an approximate point or dual to one that is exactly feasible.

A vector is moved onto its equalities by an exact solve (Peyrl and Parrilo, 2008). That is enough
well inside the cones. To land on their boundary, it is also moved onto the face that it seems to
tend to, if that face has a rational basis that continued fractions recognise (as by Cohn, de Laat
and Leijenhorst, 2024). Every face of a linear cone has one. The checker judges each result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof import checker, rational
from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.conic.cones import side_of, triangle_places
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import midpoints
from cvxmetric.solvers.exact.enclosure import Bound
from cvxmetric.solvers.exact.equations import Equations, Row, times, transposed

Vector = list[Any]  # of fmpq

CONVINCING = 64  # times: a fraction is recognised if it is this much closer than chance allows
MOST_DENOMINATORS = 200  # more entries share powers of two, or their common one would be long
HALF_LINE = Cone("nonnegative", 1)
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


class Part(NamedTuple):
    """One cone's face, in combinations of the cone's rows."""

    vanishing: list[Row]
    cone: Cone  # in which `rows` must lie
    rows: list[Row]


class Face(NamedTuple):
    equations: Equations
    right: Vector
    parts: Sequence[tuple[int, Part]] = ()  # of each cone, with its first row

    @property
    def is_proper(self) -> bool:
        return any(part.vanishing for _, part in self.parts)

    def is_met_by(self, v: Vector) -> bool:
        return times(self.equations.rows, v) == self.right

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
        parts = []
        for start, cone in self._cones():
            checkpoint()
            own = values[start : start + cone.size]
            part = _face(cone, own, self.is_dual, sight.floors[start], sight.tolerance)
            if part is None and must_be_whole:
                return None
            parts.append((start, part or whole_cone(cone, self.is_dual)))
            for factors in parts[-1][1].vanishing:
                row, constant = self._combined(start, factors)
                rows.append(row)
                right.append(-constant)
        return Face(Equations(rows), right, parts)

    def restricted(self, face: Face) -> Conic:
        """The problem of the best vector on a face, whose points are this side's vectors."""
        A, b = list(face.equations.rows), [-entry for entry in face.right]
        cones = [Cone("zero", 1)] * len(b)
        for start, part in face.parts:
            for factors in part.rows:
                row, constant = self._combined(start, factors)
                A.append(row)
                b.append(constant)
            cones += [part.cone] * (len(part.rows) // part.cone.size)
        if self.is_dual:
            return Conic(self.given.b, -self.given.offset, A, b, cones)
        return self.given._replace(A=A, b=b, cones=cones)

    def _combined(self, start: int, within: Row) -> tuple[Row, Any]:
        """A combination of one cone's slacks or multipliers, in the unknowns."""
        factors = {start + k: fmpq(1) * factor for k, factor in within.items() if factor}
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
    """Short fractions within 2^-bits of these numbers, or within `least`."""
    share = exact.power_of_two(-bits)
    if len(v) > MOST_DENOMINATORS:
        grains = (exact.power_of_two(exact.log2(abs(entry) * share + least) - 1) for entry in v)
        return [(a / g + fmpq(1, 2)).floor() * g for a, g in zip(v, grains, strict=True)]
    margins = (abs(entry) * share + least for entry in v)
    return [rational.simplest(a - e, a + e) for a, e in zip(v, margins, strict=True)]


def recognised(number: Any, tolerance: Any) -> Any:
    """The simple fraction that a number of size about 1 seems to be, or None."""
    number = exact.rational(number)
    found = rational.simplest(number - tolerance, number + tolerance)
    return found if CONVINCING * found.q**2 * tolerance < 1 else None


def whole_cone(cone: Cone, is_dual: bool) -> Part:
    """A dual cone is the cone itself after a change of coordinates."""
    rows: list[Row] = [{k: 1} for k in range(cone.size)]
    if cone.kind == "zero":
        rows = []
    elif is_dual and cone.kind == "semidefinite":
        for k in np.diagonal(triangle_places(side_of(cone.size))).tolist():
            rows[k] = {k: 2}
    elif is_dual and cone.kind == "exponential":
        rows[:2] = {0: 1, 1: -1}, {0: -1}
    elif is_dual and cone.kind == "power":
        rows[:2] = {0: 1 / cone.alpha}, {1: 1 / (1 - cone.alpha)}
    return Part([], cone, rows)


def _face(cone: Cone, v: Vector, is_dual: bool, floor: Any, tolerance: Any) -> Part | None:
    """None if it is not recognised."""
    whole = whole_cone(cone, is_dual)
    if cone.kind != "zero" and max(map(abs, v)) <= floor:
        return Part([{k: 1} for k in range(cone.size)], HALF_LINE, [])
    if cone.kind in ("zero", "nonnegative"):
        return whole
    if cone.kind == "semidefinite":
        return _semidefinite_face(whole, v, floor, tolerance)
    lowered = list(v)
    for k, entry in enumerate(CENTRES[cone.kind]):
        lowered[k] -= entry * floor
    if (checker.in_dual_cone if is_dual else checker.in_cone)(cone, lowered):
        return whole
    flat = {"exponential": 0 if is_dual else 1, "power": 2}.get(cone.kind)
    if flat is not None and abs(v[flat]) <= floor:  # a flat part of the boundary
        vanishing = [{k: 1} for k, entry in enumerate(v) if abs(entry) <= floor]
        signed = [{k: entry / abs(entry)} for k, entry in enumerate(v) if abs(entry) > floor]
        return Part(vanishing, HALF_LINE, signed)
    return _ray(cone, v, is_dual, floor, tolerance)


def _ray(cone: Cone, v: Vector, is_dual: bool, floor: Any, tolerance: Any) -> Part | None:
    """The face of a point on a curved boundary is the ray through it."""
    pivot = max(range(cone.size), key=lambda k: abs(v[k]))
    if cone.kind == "rotated":  # in a square's graph, the entry that is constant
        pivot = int(not is_dual) if abs(v[int(not is_dual)]) > floor else int(is_dual)
    if not v[pivot]:
        return None
    ratios = [recognised(entry / v[pivot], tolerance) for entry in v]
    if cone.kind == "rotated" and None not in ratios[2:]:
        ratios[1 - pivot] = checker.dot(ratios[2:], ratios[2:]) / fmpq(2)
    if None in ratios:
        return None
    vanishing = [{k: 1, pivot: -ratio} for k, ratio in enumerate(ratios) if k != pivot]
    return Part(vanishing, HALF_LINE, [{pivot: v[pivot] / abs(v[pivot])}])


def _semidefinite_face(whole: Part, v: Vector, floor: Any, tolerance: Any) -> Part | None:
    """Each column of the matrix is a combination of its pivot columns."""
    side = side_of(len(v))
    places = triangle_places(side)
    weights = [row[k] for k, row in enumerate(whole.rows)]
    pivots: list[int] = []
    free = list(range(side))
    with exact.precision(128 - 3 * exact.log2(tolerance)):
        swept = midpoints(times(whole.rows, v))[places]
        while free:
            checkpoint()
            k = max(free, key=lambda k: swept[k, k])
            if not swept[k, k] > floor:
                break
            row = midpoints(swept[k] / swept[k, k])
            swept = midpoints(swept - np.outer(swept[:, k], row))
            swept[k] = row
            pivots.append(k)
            free.remove(k)
    vanishing = []
    for place, f in enumerate(free):
        shares = [recognised(swept[p, f], tolerance) for p in pivots]
        if None in shares:
            return None
        kernel = {f: 1} | {p: -share for p, share in zip(pivots, shares, strict=True)}
        for row in places[pivots + free[place:]].tolist():
            vanishing.append({row[j]: entry * weights[row[j]] for j, entry in kernel.items()})
    kept = places[np.ix_(pivots, pivots)][np.triu_indices(len(pivots))]
    cone = Cone("semidefinite", len(kept)) if len(kept) > 1 else HALF_LINE
    return Part(vanishing, cone, [whole.rows[k] for k in kept])
