"""An enclosure of the optimum of any conic form, to any number of bits.

The central path is followed until its gap is small enough, and the iterate is made exact:

1. If it is feasible but for rounding, it is moved onto the equalities.
2. It is moved onto the optimal faces, where those are recognised. Both bounds are then equal.
3. Otherwise, on a side with an interior, it is moved a little towards a point inside.
4. A side without an interior is solved again, on the face that holds all of it (facial reduction;
   Borwein and Wolkowicz, 1981).

A ray is made exact as in 2.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.proof.checker import Conic
from cvxmetric.proof.conic.cones import side_of
from cvxmetric.proof.deadline import TimeIsUpError, until
from cvxmetric.proof.rational import arb, fmpq
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.balanced import Balanced
from cvxmetric.solvers.exact.dualised import Dualised, unknowns
from cvxmetric.solvers.exact.enclosure import Bound, Enclosure, Unbounded
from cvxmetric.solvers.exact.equations import Equations, transposed
from cvxmetric.solvers.exact.faces import Face, Side, Sight, Vector, recognised, simplified
from cvxmetric.solvers.exact.newton import Pattern
from cvxmetric.solvers.exact.path import Iterate, Path, start
from cvxmetric.solvers.exact.work import refuse_long_steps, refuse_many_unknowns

LEAST_BITS = 100  # a face may show only this far down the path, however few digits are wanted
ROUNDS = 4  # each follows the path twice as far as the last
QUADRATIC_ROUNDS = 7  # a quadratic program's optimum is rational, but with long fractions
RAY_DEPTH = 100
PATIENCE = 25  # steps in which the gap must change by a factor of 16
DRIFT = 40  # bits of tau: an iterate that has grown by more suggests a side without an interior
MOST_REDUCTIONS = 2
# What vanishes falls like mu, or like its root; without an interior, like a further root.
VANISHING = (1 / 3, 1 / 6)
WIDE_SIDE = 30  # a wider PSD cone's face is sought only if the optimum looks like a simple fraction
SIMPLE_BITS = (6, 20)  # to which the free entries on a face are cut, if it stays feasible
TINY_WORK = 3e5  # a step then takes a few hundredths of a second


def enclose(form: Conic, bits: int, deadline: float = math.inf) -> Enclosure:
    """Bounds that agree to 2^-bits if that can be reached, and true ones in any case."""
    best = Enclosure()
    with suppress(TimeIsUpError), until(deadline):
        for found in enclosures(form, bits, is_hurried=deadline < math.inf):
            best = found
    return best


def enclosures(form: Conic, bits: int, is_hurried: bool = False) -> Iterator[Enclosure]:
    """Those of `Search`, on the form or on its dual."""
    dual = Dualised(form)
    if not dual.is_smaller:
        yield from Search(form).enclosures(bits, is_hurried)
        return
    best = seen = Enclosure()
    for found in Search(dual.form()).enclosures(bits, is_hurried):
        if found.upper is not seen.upper and found.upper.witness is not None:
            best |= dual.dual(found.upper)
        if found.lower is not seen.lower and found.lower.witness is not None:
            point = dual.point(found.lower.witness, is_ray=found.infeasible)
            if point and found.infeasible:  # a ray counts only with a feasible point
                best = _along(form, point.witness, bits)
            elif point:
                best |= Enclosure(upper=point)
        seen = found
        yield best


def _along(form: Conic, ray: Vector, bits: int) -> Enclosure:
    *_, found = enclosures(form._replace(cost=[fmpq(0)] * len(form.cost)), bits)
    if found.upper.witness is None:
        return found if found.infeasible else Enclosure()
    return Enclosure(upper=Bound(-math.inf, Unbounded(found.upper.witness, ray)))


class _Run:
    """One run along a form's central path."""

    def __init__(self, pattern: Pattern, from_floats: bool = True) -> None:
        self.form = pattern.form
        self.path = Path(pattern, start(pattern, from_floats))
        self.has_ended = False
        self.gaps: list[int] = []  # the exponent of each step's

    @property
    def here(self) -> Iterate:
        return self.path.here

    @property
    def value(self) -> Any:
        """The objective, in the balanced form's unit."""
        offset = self.form.given.offset / self.form.value_unit
        return sum(self.form.c * exact.rationals(self.here.x)) + offset

    def until(self, bits: int, is_relative: bool = True) -> Iterator[Iterate]:
        """Each iterate, until the gap is 2^-bits of the objective, or else of the start's gap."""
        share = exact.power_of_two(-bits)

        def wanted(here: Iterate) -> Any:
            if here.is_ray or not is_relative:
                return arb(share) / here.tau**2
            return arb(share * max(min(abs(self.value), 1), share))

        steps = self.path.follow(wanted)
        while self.here.gap > wanted(self.here) and not self.has_ended:
            self.has_ended = next(steps, None) is None
            self.gaps.append(exact.log2(self.here.gap))
            recent = self.gaps[-PATIENCE:]
            has_stalled = len(recent) == PATIENCE and max(recent) - min(recent) < 4
            self.has_ended |= has_stalled or len(self.gaps) > 100 + 2 * bits
            yield self.here

    def vector(self, side: Side) -> Vector:
        scale = self.here.tau if side.of_rays else 1
        with exact.precision(self.path.bits):
            v = (self.here.y if side.is_dual else self.here.x) * scale
        return self.form.dual(v) if side.is_dual else self.form.point(v)

    def sight(self, side: Side, vanishing: float) -> Sight:
        depth = max(self.here.depth, 1)
        growth = 0 if side.of_rays else -exact.log2(self.here.tau)
        floor = exact.power_of_two(growth - int(vanishing * depth))
        floors = [floor * unit for unit in self.form.units(side.is_dual)]
        return Sight(floors, exact.power_of_two(-int(1.35 * vanishing * depth)))

    def on_faces(self, side: Side, must_be_whole: bool = False) -> Iterator[tuple[Face, Bound]]:
        """The faces that the iterate seems to tend to, on which it is exactly feasible."""
        v = self.vector(side)
        for vanishing in VANISHING:
            face = side.face_of(v, self.sight(side, vanishing), must_be_whole)
            if not (face and face.is_met_by(face.holding(v))):
                continue
            # The objective is constant on an optimal face, so short numbers do as well as any.
            least = max(map(abs, v), default=0) * exact.power_of_two(-self.here.depth // 3)
            for bits in (*SIMPLE_BITS, None):
                bound = side.bound(face.holding(v if bits is None else simplified(v, bits, least)))
                if bound:
                    yield face, bound
                    break


class Search:
    """Each cone of the form that is linear must have one row."""

    def __init__(self, form: Conic, reductions: int = 0) -> None:
        self.form = form
        self.reductions = reductions  # that led to this form, of which only the points then matter
        self._reduced: set[bool] = set()
        refuse_many_unknowns(unknowns(form))
        self.pattern = Pattern(Balanced(form))
        self.work = self.pattern.work
        refuse_long_steps(self.work)
        self.points, self.duals = Side(form, False), Side(form, True)
        self.best = Enclosure()
        self._inner: dict[bool, tuple[Face, Bound] | None] = {}

    def enclosures(self, bits: int, is_hurried: bool = False) -> Iterator[Enclosure]:
        """The best so far, after each step. If it `is_hurried`, every iterate is made exact."""
        for _ in self._linear_conflicts():
            yield self.best
            return
        for from_floats in (True, False):
            run = _Run(self.pattern, from_floats)
            if is_hurried and not run.here.is_ray:
                self._project(run)
                yield self.best
            if run.here.is_ray:  # one that is well inside its cones needs no more digits
                self._rays(run, is_early=True)
                yield self.best
            if self.best.within(bits):
                return
            for _ in self._rounds(run, bits, is_hurried):
                yield self.best
            if self.best.within(bits) or len(run.gaps) >= PATIENCE or not run.has_ended:
                return

    def _rounds(self, run: _Run, bits: int, is_hurried: bool) -> Iterator[None]:
        for number in range(QUADRATIC_ROUNDS):
            for here in run.until(max(bits + 4, LEAST_BITS * bool(number) // 2) << number):
                if is_hurried and here.is_feasible:
                    self._project(run)
                yield
                if here.is_ray and here.depth >= RAY_DEPTH << number:
                    break
                if not (here.is_ray or self._reduced) and exact.log2(here.tau) < -DRIFT:
                    yield from self._on_smaller_faces(bits)
                    if self.best.within(bits):
                        return
            was = self.best
            if run.here.is_ray:
                self._rays(run)
                yield
            else:
                yield from self._optima(run, bits)
            if self.best.lower.value == self.best.upper.value or run.has_ended:
                return
            if not self._is_worth_more(run, bits, number + 1, was):
                return

    def _is_worth_more(self, run: _Run, bits: int, rounds: int, was: Enclosure) -> bool:
        """Whether to follow the path twice as far, after these rounds."""
        curved = {cone.kind for cone in self.form.cones} - {"zero", "nonnegative"}
        if not curved:
            return rounds < ROUNDS
        if not self.best.within(bits):
            return rounds < ROUNDS and (rounds == 1 or _gains(was, self.best))
        # Further down, a face with longer fractions shows. That is cheap if the path leaps.
        is_cheap = run.path.leaps and self.work * 2**rounds * bits < 4 * TINY_WORK * LEAST_BITS
        return is_cheap and (rounds < 3 or curved == {"rotated"})

    def _offer(self, side: Side, bound: Bound | None) -> None:
        if bound is not None:
            self.best |= Enclosure(lower=bound) if side.is_dual else Enclosure(upper=bound)

    def _project(self, run: _Run) -> None:
        for side in (self.points, self.duals):
            self._offer(side, side.bound(side.whole.holding(run.vector(side))))

    def _optima(self, run: _Run, bits: int) -> Iterator[None]:
        if run.here.is_feasible and not self.best.within(bits):
            self._project(run)
            yield
        if self._may_be_rational(run):
            self._onto_optimal_faces(run)
            yield
        for side in (self.points, self.duals):
            if not self.best.within(bits) and not self.best.infeasible:
                self.move_inside(side, run.vector(side), 2 * run.here.depth + 64)
                yield
        yield from self._on_smaller_faces(bits)

    def _on_smaller_faces(self, bits: int) -> Iterator[None]:
        for side in (self.points,) if self.reductions else (self.points, self.duals):
            if self.best.within(bits) or side.is_dual in self._reduced:
                continue
            self._reduced.add(side.is_dual)
            inner = self.inner(side)
            if not (inner and inner[0].is_proper and self.reductions < MOST_REDUCTIONS):
                continue
            with suppress(TooLargeError):
                smaller = Search(side.restricted(inner[0]), self.reductions + 1)
                for found in smaller.enclosures(bits + 1):
                    if isinstance(found.upper.value, Fraction):
                        self._offer(side, side.bound(found.upper.witness))
                    yield

    def _may_be_rational(self, run: _Run) -> bool:
        sizes = [cone.size for cone in self.form.cones if cone.kind == "semidefinite"]
        if side_of(max(sizes, default=0)) <= WIDE_SIDE:
            return True
        error = 16 * exact.rational(run.here.gap) * run.form.value_unit
        return recognised(run.value * run.form.value_unit, error) is not None

    def _onto_optimal_faces(self, run: _Run) -> None:
        for side in (self.points, self.duals):
            found = run.on_faces(side, must_be_whole=True)
            self._offer(side, next((bound for _, bound in found), None))

    def move_inside(self, side: Side, v: Vector, bits: int) -> None:
        """Offer a feasible vector near v."""
        if inner := self.inner(side):
            face, bound = inner
            self._offer(side, side.towards(bound.witness, face.holding(v), bits))

    def inner(self, side: Side) -> tuple[Face, Bound] | None:
        """The face that holds all of a side, and a vector inside it."""
        if side.is_dual not in self._inner:
            self._inner[side.is_dual] = next(self._inner_vectors(side), None)
        return self._inner[side.is_dual]

    def _inner_vectors(self, side: Side) -> Iterator[tuple[Face, Bound]]:
        """With no objective for this side, the path ends amid its feasible set."""
        name = "b" if side.is_dual else "cost"
        zeros = [fmpq(0)] * len(getattr(self.form, name))
        run = _Run(Pattern(Balanced(self.form._replace(**{name: zeros}))))
        for depth in (0, LEAST_BITS, 3 * LEAST_BITS):
            for here in run.until(depth, is_relative=False):
                if here.is_feasible:
                    break
            if bound := side.bound(side.whole.holding(run.vector(side))):
                face = side.face_of(bound.witness, run.sight(side, 1), must_be_whole=True)
                if face and not face.is_proper:
                    yield face, bound
            if depth and not run.here.is_ray:
                yield from run.on_faces(side)
            elif depth and (side.is_dual or self._conflict(run)):
                return

    def _conflict(self, run: _Run) -> bool:
        for _, bound in run.on_faces(Side(self.form, True, of_rays=True)):
            self.best = Enclosure(bound)
            return True
        return False

    def _rays(self, run: _Run, is_early: bool = False) -> None:
        if self._conflict(run):
            return
        _, ray = next(run.on_faces(Side(self.form, False, of_rays=True)), (None, None))
        if (ray or not is_early) and (inner := self.inner(self.points)):
            self._offer(self.points, inner[1])
            if ray:
                self._unbounded(inner[1].witness, ray.witness)

    def _unbounded(self, point: Vector, ray: Vector) -> None:
        self.best = Enclosure(upper=Bound(-math.inf, Unbounded(point, ray)))

    def _linear_conflicts(self) -> Iterator[None]:
        """The path does not see the equalities and the columns that were left out as dependent."""
        form, balanced = self.form, self.pattern.form
        if len(balanced.rows) < len(form.b):
            is_equality = [cone.kind == "zero" for cone in form.cones for _ in range(cone.size)]
            rows = [row if is_equality[i] else {} for i, row in enumerate(form.A)]
            costs = {i: entry for i, entry in enumerate(form.b) if entry and is_equality[i]}
            y = _falling(transposed(rows, len(form.cost)), costs, len(form.b))
            if conflict := Side(form, True, of_rays=True).bound(y):
                self.best = Enclosure(conflict)
                yield
        if len(balanced.columns) < len(form.cost):
            costs = {k: entry for k, entry in enumerate(form.cost) if entry}
            ray = _falling(form.A, costs, len(form.cost))
            if Side(form, False, of_rays=True).bound(ray):
                if inner := self.inner(self.points):
                    self._unbounded(inner[1].witness, ray)
                yield


def _falling(rows: list[Any], costs: dict[int, Any], count: int) -> Vector:
    """A v with rows v = 0 and costs'v = -1, if there is one."""
    return Equations([*rows, costs]).moved([fmpq(0)] * count, [fmpq(0)] * len(rows) + [fmpq(-1)])


def _gains(before: Enclosure, after: Enclosure) -> bool:
    """Whether the gap has fallen by a digit."""
    was, now = (each.upper.value - each.lower.value for each in (before, after))
    return now < math.inf and (was == math.inf or 10 * now < was)
