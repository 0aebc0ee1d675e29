"""From any solver's answer to proposals that the kernel accepts.

A solver's point and dual lie on the cones' boundaries, and meet their equations only roughly. Each
is moved a little inside, and then projected on its equations in the metric of the cones' barrier,
which spares the entries that are near a boundary. Entries that the projection still pushes out are
held at zero, and the projection is repeated on that face.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import faces
from cvxmetric.formulations.conic.faces import Face
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.independence import System, systems
from cvxmetric.formulations.conic.newton import NewtonSystem
from cvxmetric.proof.ball import UNIT, Ball, quietly
from cvxmetric.proof.conic.bounds import Bounds, Proposal
from cvxmetric.proof.conic.equations import Equations
from cvxmetric.proof.verdict import Ceiling, Witnessed

# Margins are relative to the entries themselves, plus this share of a typical entry.
TYPICAL_SHARE = 1e-2
WIDEST_MARGIN = 1e-5  # a wider one costs accuracy, and is no easier to prove
NARROWEST_MARGIN = 1e-13  # of a nonlinear cone: the kernel's own rounding is not much less
METRIC_MARGIN = 1e-4  # where the barrier is taken, which keeps the equations well conditioned
VANISHING = 1e-6  # of a typical entry: a smaller one in a blocked cone is taken for a zero
NOISE = 1e-14  # of a typical entry
MOST_ROUNDS = 12  # of projecting and holding; few problems need more than four
CANCELLATION = 1e-13  # of a bound's terms: what their rounding may cost, if they cancel
MOST_DELETIONS = 10  # constraints of a conflict that are worth a projection each
MOST_HOLDS = 4  # the same, once the equations are met to twice the working precision
MOST_BUDGETS = 20  # that a repair may cost before another is tried
MOST_IMPLIED = 500  # rows whose rounding is spread over the others, at one solve each
NO_EQUATIONS = Equations(np.empty(0, dtype=np.intp), np.empty(0), 0.5)


class Inside(NamedTuple):
    """A point or a dual that meets its equations to rounding, and the rows of its face."""

    vector: Array
    is_kept: Array


class Repair:
    def __init__(self, checks: Bounds, bases: dict[int, Array] | None = None) -> None:
        self.checks, self.bases = checks, bases or {}
        self.own = checks.in_bases(self.bases) or checks
        self.program = self.own.program
        self.form = ConicForm.of(self.program)

    # Duals

    @quietly
    def dual(
        self,
        y: Array,
        x: Array | None,
        budget: float,
        cutoff: float = math.inf,
        is_kept: Array | None = None,
    ) -> Witnessed | None:
        """The best dual that is found near y. Its margins may cost about the budget.

        x is a good point, and the cutoff is above the optimum.
        """
        form, best, highest = self.form, None, -math.inf
        s = None if x is None else form.A @ x + form.b
        terms = np.abs(form.b) @ np.abs(y) + abs(form.offset)
        hoped = form.offset + min(-form.b @ y, math.inf if x is None else form.c @ x)
        origin = x if CANCELLATION * terms > budget else None
        for found in self._duals(form, y, s, budget, cutoff, is_kept):
            found = Witnessed(found.x, replace(found.witness, origin=origin))
            bound = self.checks.lower(found.witness)
            if bound > highest:
                best, highest = found, bound
            if bound >= hoped - MOST_BUDGETS * budget - CANCELLATION * terms:
                break
        return best

    @quietly
    def farkas(self, y: Array, is_kept: Array | None = None) -> Witnessed | None:
        """A proof of infeasibility near y, which uses few of the constraints."""
        sizes = np.abs(y / self.form.units[0])
        large = faces.support(self.form, sizes > VANISHING * sizes.max(initial=0.0), dual=True)
        for kept in (large, np.ones(len(y), dtype=bool)) if is_kept is None else (is_kept,):
            found = self._farkas_on(y, kept)
            if found is not None:
                return self._sparsest(found, kept)
        return None

    def _farkas_on(self, y: Array, is_kept: Array) -> Witnessed | None:
        form = _with(self.form, c=0 * self.form.c, offset=0.0)
        y = y / (np.abs(y / form.units[0]).max(initial=0.0) or 1.0)
        if not form.b @ (y * is_kept) < 0:
            return None
        budget = 0.1 * abs(float(form.b @ y))
        duals = self._duals(form, y, np.abs(form.b), budget, math.inf, is_kept)
        return next((found for found in duals if self.checks.refutes(found.witness)), None)

    def _sparsest(self, proof: Witnessed, is_kept: Array) -> Witnessed:
        """Leave out each constraint in turn, if a proof remains (Chinneck's deletion filter)."""
        owners = self.program.rows.owners
        used = np.unique(owners[(proof.x != 0) & (owners >= 0)])
        for owner in used if 1 < len(used) <= MOST_DELETIONS else ():
            fewer = is_kept & ((owners != owner) | self.form.equalities)
            if (fewer == is_kept).all():
                continue
            found = self._farkas_on(self._in_bases(proof.x), fewer)
            if found is not None:
                proof, is_kept = found, fewer
        return proof

    @quietly
    def just_inside(self, y: Array) -> Proposal:
        """y in the dual cone, with its residual left as it is."""
        form = self.form
        typical = typical_size(form.c * form.units[1], y / form.units[0])
        margins = _margins(form, y, typical, np.ones(len(y)), 0.0, dual=True)
        inside = form.moved_inside(y, TYPICAL_SHARE * typical, margins, dual=True)
        return Proposal(inside, 0 * y, NO_EQUATIONS)

    def _in_bases(self, y: Array) -> Array:
        return faces.changed(self.form, y, self.bases, dual=True, back=False)

    def _duals(
        self,
        form: ConicForm,
        y: Array,
        s: Array | None,
        budget: float,
        cutoff: float,
        is_kept: Array | None,
    ) -> Iterator[Witnessed]:
        typical = typical_size(form.c * form.units[1], y / form.units[0])
        prices = np.abs(form.b) + form.units[0] ** -1 if s is None else np.abs(s)
        typical = _affordable(form, typical, prices, budget, dual=True)
        if is_kept is None:
            margins = _margins(form, y, typical, prices, 0.0, dual=True)
            quick = form.moved_inside(y, TYPICAL_SHARE * typical, margins, dual=True)
            charged, is_charged = self._charged(form, quick, budget, cutoff, in_all=True)
            if is_charged.all():
                yield self._witnessed(
                    quick, Proposal(charged, 0 * y, NO_EQUATIONS, self.bases, cutoff)
                )
        for inside in _projections(
            form, np.empty(0), y, typical, prices, budget, is_kept, dual=True
        ):
            charged, is_charged = self._charged(form, inside.vector, budget, cutoff)
            for proposal in self._balanced(form, charged, is_charged, typical, cutoff):
                yield self._witnessed(inside.vector, proposal)

    def _balanced(
        self, form: ConicForm, y: Array, is_charged: Array, typical: float, cutoff: float
    ) -> Iterator[Proposal]:
        """Proposals near y that leave no residual in the columns that are not charged.

        If that turns a multiplier negative, it is held at zero. If it leaves a column a residual
        for which its bounds cannot pay, that column's equation is met as well.
        """
        lower, upper = self.checks.ranges(cutoff)
        is_signed = self.program.is_linear & ~form.equalities
        for _ in range(MOST_HOLDS):
            proposals = self._solving(form, y, np.flatnonzero(~is_charged), typical, cutoff)
            first = next(proposals, None)
            if first is None:
                return
            yield first
            residual = -first.image(self.program.A.T, Ball(-form.c))
            moved = abs(form.transposed) @ first.equations.weights
            noise = residual.radii + UNIT**1.5 * moved
            may_rise, may_fall = residual.mid - noise < 0, residual.mid + noise > 0
            is_unpaid = is_charged & (may_rise & np.isinf(upper) | may_fall & np.isinf(lower))
            is_negative = is_signed & (y != 0) & (y + first.correction < UNIT**0.5 * np.abs(y))
            if not (is_unpaid.any() or is_negative.any()):
                break
            y, is_charged = y * ~is_negative, is_charged & ~is_unpaid
        yield from proposals

    def _solving(
        self, form: ConicForm, y: Array, columns: Indices, typical: float, cutoff: float
    ) -> Iterator[Proposal]:
        matrix = self.program.A.T[columns]
        is_vague = bool(matrix.rad.nnz or self.program.c.rad.any())
        cost = Ball(form.c, self.program.c.rad * form.c.any())
        residual = -matrix.times(y, -cost[columns])
        for system in systems(matrix, self._dual_weights(y, typical, is_vague)):
            yield Proposal(y, *system.solved(residual, columns), self.bases, cutoff)

    def _witnessed(self, y: Array, proposal: Proposal) -> Witnessed:
        return Witnessed(faces.changed(self.form, y, self.bases, dual=True, back=True), proposal)

    @cached_property
    def _is_bound(self) -> Array:
        """The linear rows that hold one column."""
        return self.program.is_linear & (np.diff(self.program.A.largest.indptr) == 1)

    def _charged(
        self, form: ConicForm, y: Array, budget: float, cutoff: float, in_all: bool = False
    ) -> tuple[Array, Array]:
        """y without the rows of some bounds, and the columns whose residuals those can pay for."""
        ranges, bounds = self.checks.ranges(cutoff), y * self._is_bound
        reduced = form.c - form.transposed @ (y - bounds)
        error = 8 * UNIT * (np.abs(form.c) + abs(form.transposed) @ np.abs(y - bounds))
        ends = [
            np.where(r == 0, 0.0, r * end)
            for r in (reduced - error, reduced + error)
            for end in ranges
        ]
        owners = (
            form.A.indices[np.minimum(form.A.indptr[:-1], form.A.nnz - 1)] if form.A.nnz else 0 * y
        )
        owners = owners.astype(np.intp)
        losses = -np.bincount(owners, form.b * bounds, len(reduced)) - np.min(ends, axis=0)
        is_charged = losses <= budget / len(losses)
        if in_all and np.maximum(losses, 0).sum() <= budget:
            is_charged[:] = True
        return y - bounds * is_charged[owners], is_charged

    def _dual_weights(self, y: Array, typical: float, is_vague: bool) -> Array:
        """Where the data has radii, some residual always remains, so small entries need care."""
        form = self.form
        units = form.units[0] * typical
        depths = np.where(self.program.is_linear, np.abs(y) / units, 1e-6)
        depths[form.equalities] = 1.0
        is_movable = faces.support(form, y != 0, dual=True) & (depths > NOISE)
        return is_movable * units * (np.clip(np.sqrt(depths), 1e-3, 1.0) if is_vague else 1.0)

    # Points

    @quietly
    def point(
        self, x: Array, y: Array | None, budget: float, is_kept: Array | None = None
    ) -> tuple[Array, Proposal | None]:
        """A point of the conic form near x, and the proposal that proves most of it."""
        best: tuple[Array, Proposal | None] = x, None
        lowest = Ceiling()
        for inside in self._feasible_points(x, y, budget, is_kept):
            for proposal in self._points(inside, self.program.b, may_round=True):
                ceiling = self.checks.upper(proposal)
                if (ceiling.upper_bound, ceiling.value) < (lowest.upper_bound, lowest.value):
                    best, lowest = (proposal.ball.mid, proposal), ceiling
                if ceiling.upper_bound < math.inf:
                    break
            if lowest.value <= self.form.c @ x + self.form.offset + MOST_BUDGETS * budget:
                break
        return best

    @cached_property
    def _constraints(self) -> Face:
        """The kernel evaluates the objective's atoms, so a point need not meet their cones."""
        program, form = self.program, self.form
        is_stated = np.isin(program.rows.registers, program.model.registers)
        is_stated |= form.equalities & program.is_affine
        is_needed = faces.constraining(form, is_stated, len(program.model.variables))
        return Face.of(form, is_needed, dual=True)

    def _feasible_points(
        self, x: Array, y: Array | None, budget: float, is_kept: Array | None
    ) -> Iterator[Inside]:
        face, everywhere = self._constraints, np.ones(len(self.form.b), dtype=bool)
        form = face.form
        s = form.A @ x + form.b
        if is_kept is None and not form.equalities.any() and form.holds(s):
            yield Inside(x, everywhere)
        typical = typical_size(form.b * form.units[0], s * form.units[0])
        steepest = np.abs(form.c * form.units[1]).max()
        prices = form.units[0] * steepest if y is None else np.abs(y[face.rows])
        typical = _affordable(form, typical, prices, budget, dual=False)
        kept = None if is_kept is None else is_kept[face.rows]
        for inside in _projections(form, x, s, typical, prices, budget, kept, dual=False):
            is_kept = everywhere.copy()
            is_kept[face.rows] = inside.is_kept
            yield Inside(inside.vector, is_kept)

    @quietly
    def ray(self, direction: Array) -> Proposal | None:
        """A proof of unboundedness near this direction."""
        form = _with(self.form, b=0 * self.form.b)
        sizes = np.abs(direction / form.units[1])
        direction = np.where(sizes > 1e-9 * sizes.max(), direction, 0.0) / (sizes.max() or 1.0)
        s = form.A @ direction
        large = faces.support(form, np.abs(s * form.units[0]) > VANISHING, dual=False)
        prices = form.units[0] * np.abs(form.c * form.units[1]).max()
        for kept in (large, None):
            budget = 0.1 * abs(float(form.c @ direction))
            for inside in _projections(form, direction, s, 1.0, prices, budget, kept, dual=False):
                x = np.where(np.abs(inside.vector / form.units[1]) > NOISE, inside.vector, 0.0)
                for proposal in self._points(
                    inside._replace(vector=x), Ball(form.b), may_round=False
                ):
                    if self.checks.is_ray(proposal):
                        return proposal
        return None

    def _points(self, inside: Inside, b: Ball, may_round: bool) -> Iterator[Proposal]:
        """If meeting the equations exactly breaks an inequality, that is held as well."""
        form, program = self.form, self.program
        is_usable = program.is_affine | (not may_round)
        is_held = (form.equalities | ~inside.is_kept) & is_usable
        for _ in range(MOST_HOLDS):
            proposals = self._meeting(inside.vector, is_held, b, may_round)
            first = next(proposals, None)
            if first is None:
                return
            slacks = program.A.times(first.vector, b).mid + form.A @ first.correction
            sizes = abs(form.A) @ (np.abs(first.vector) + form.units[1])
            is_broken = program.is_linear & is_usable & ~is_held & (slacks < UNIT**1.5 * sizes)
            yield first
            if not is_broken.any():
                break
            is_held = is_held | is_broken
        yield from proposals

    def _meeting(self, x: Array, is_held: Array, b: Ball, may_round: bool) -> Iterator[Proposal]:
        """Proposals for a point near x at which these rows are zero."""
        form, program, x = self.form, self.program, x.copy()
        weights = form.units[1] * (x != 0 if not may_round else 1.0)
        # A column that one of these rows sets to a float is fixed there.
        lone = np.flatnonzero(is_held & (np.diff(form.A.indptr) == 1))
        columns = form.A.indices[form.A.indptr[lone]]
        x[columns] = -b.mid[lone] / form.A.data[form.A.indptr[lone]] + 0.0
        weights[columns[program.A[lone].times(x, b[lone]).is_zero]] = 0
        rows = np.flatnonzero(is_held)
        residual = -program.A[rows].times(x, b[rows])
        is_open = ~residual.is_zero | (program.A.largest[rows] @ weights > 0)
        rows, residual = rows[is_open], residual[is_open]
        if not len(rows):
            yield Proposal(x, 0 * x, NO_EQUATIONS, self.bases)
            return
        for number, system in enumerate(systems(program.A[rows], weights)):
            yield Proposal(x, *system.solved(residual, rows), self.bases)
            if may_round and not number and 0 < len(system.proposal.implied) <= MOST_IMPLIED:
                yield from self._to_rounding(x, rows, residual, system)
            if not len(system.proposal.implied) and system.proposal.shift > 1e-9:
                return

    def _to_rounding(
        self, x: Array, rows: Indices, residual: Ball, system: System
    ) -> Iterator[Proposal]:
        """Spread the dependent rows' inconsistency over all the rows whose data was rounded."""
        allowance, proposal = self.own.rounding_allowance(x)[rows], system.proposal
        null = np.zeros((len(proposal.implied), len(rows)))
        null[:, proposal.independent] = -system.combinations()
        null[np.arange(len(null)), proposal.implied] = 1
        if not (allowance.any() and np.isfinite(null).all()):
            return
        first = system.correction(residual)
        left = residual.mid - system.matrix.mid @ first
        weighted = null * allowance
        lengths = np.linalg.norm(weighted, axis=1, keepdims=True) + 1e-300
        shares = np.linalg.lstsq(weighted / lengths, (null @ left) / lengths[:, 0], rcond=1e-10)[0]
        correction = first + system.correction(Ball(left - allowance * shares))
        exact = np.flatnonzero(allowance == 0)
        if not len(exact):
            yield Proposal(x, correction, NO_EQUATIONS, self.bases)
        for own in systems(system.matrix[exact], proposal.weights) if len(exact) else ():
            yield Proposal(x, correction, own.among(rows[exact]), self.bases)
            return


def _with(form: ConicForm, **changes: Array | float) -> ConicForm:
    other = replace(form, **changes)  # type: ignore[arg-type]
    vars(other).update(units=form.units, cones=form.cones, transposed=form.transposed)
    return other


def typical_size(data: Array, entries: Array) -> float:
    """The size of a scaled slack or multiplier, as the data suggests it."""
    sizes = np.abs(data[data != 0])
    return float(np.median(sizes) if len(sizes) else np.abs(entries).max(initial=0.0)) or 1.0


def _affordable(form: ConicForm, typical: float, prices: Array, budget: float, dual: bool) -> float:
    """The typical size, lowered until the narrowest margins cost less than the budget."""
    units = form.units[0] ** (1 if dual else -1)
    cost = NARROWEST_MARGIN * TYPICAL_SHARE * (units @ prices)
    return min(typical, budget / cost) if budget and cost else typical


def _margins(
    form: ConicForm, v: Array, typical: float, prices: Array, budget: float, dual: bool
) -> list[Array]:
    """For each cone, the margin that costs its share of the budget."""
    margins = []
    directions = form.inward(v, TYPICAL_SHARE * typical, dual)
    for cone, direction in zip(form.cones, directions, strict=True):
        costs = np.vecdot(np.abs(direction), prices[cone.rows]) * len(form.kinds)
        least = NARROWEST_MARGIN * cone.degree / len(cone.rows) if cone.rows.shape[1] > 1 else 0.0
        margins.append(np.clip(np.nan_to_num(budget / costs, nan=0.0), least, WIDEST_MARGIN))
    return margins


def _projections(
    whole: ConicForm,
    x: Array,
    v: Array,
    typical: float,
    prices: Array,
    budget: float,
    is_kept: Array | None,
    dual: bool,
) -> Iterator[Inside]:
    """First in a moderate metric, and then in that of v itself, if v is inside the cones."""
    is_kept = np.ones(len(v), dtype=bool) if is_kept is None else is_kept
    for moderate in (True, False):
        with suppress(np.linalg.LinAlgError):
            found = _projected(whole, x, v, typical, prices, budget, is_kept, dual, moderate)
            if found is not None:
                yield found


def _projected(
    whole: ConicForm,
    x: Array,
    v: Array,
    typical: float,
    prices: Array,
    budget: float,
    is_kept: Array,
    dual: bool,
    moderate: bool,
) -> Inside | None:
    floor, metric_margin = TYPICAL_SHARE * typical, METRIC_MARGIN
    for _ in range(MOST_ROUNDS):
        face = Face.to_solve(whole, is_kept, dual)
        form, start = face.form, face.restricted(v)
        if not form.cones:
            return Inside(0 * v if dual else x, is_kept)
        margins = _margins(form, start, typical, prices[face.rows], budget, dual)
        margins = margins if moderate else [np.minimum(margin, 1e-12) for margin in margins]
        target = form.moved_inside(start, typical * TYPICAL_SHARE, margins, dual)
        wide = [np.maximum(margin, metric_margin) for margin in margins]
        centre = form.moved_inside(start, floor, wide, dual) if moderate else target
        if dual:
            system = NewtonSystem(form, form.gradient(centre), centre)
            moved = target + system.solve(form.c - form.transposed @ target, 0 * target).y
        else:
            system = NewtonSystem(form, centre, form.conjugate(centre))
            missing = np.where(form.equalities, 0.0, target) - (form.A @ x + form.b)
            x = x + system.solve(0 * x, system.scaled(missing)).x
            moved = form.A @ x + form.b
        is_blocked = _blocked(form, moved, target, typical, margins, dual)
        if not is_blocked.any():
            return Inside(face.extended(moved, len(v)) if dual else x, is_kept)
        units = form.units[0] ** (1 if dual else -1) * typical
        is_linear = np.repeat(form.sizes == 1, form.sizes)
        vanishes = is_blocked & (is_linear | (np.abs(moved) < VANISHING * units))
        was_kept = is_kept
        is_kept = faces.support(whole, is_kept & ~(face.extended(vanishes, len(v)) != 0), dual)
        is_kept &= was_kept | whole.equalities
        if (is_kept == was_kept).all():  # a curved boundary is in the way, so heed it more
            metric_margin /= 30 if moderate else 1000
            if metric_margin < NARROWEST_MARGIN * 100:
                return None
            if not moderate:
                length = min(0.9 * form.reach(target, moved - target, dual), 1.0)
                moved = target + length * (moved - target)
        v = face.extended(moved, len(v))
    return None


def _blocked(
    form: ConicForm, moved: Array, target: Array, typical: float, margins: list[Array], dual: bool
) -> Array:
    """The rows of the cones that have lost nearly all of their margins."""
    parts = []
    directions = form.inward(target, TYPICAL_SHARE * typical, dual)
    for cone, direction, margin in zip(form.cones, directions, margins, strict=True):
        least = np.maximum(
            margin / 100, NOISE / TYPICAL_SHARE if cone.rows.shape[1] == 1 else NOISE
        )
        parts.append(~(cone.shortfall(moved[cone.rows], direction, dual) < -least)[:, None])
    return form.joined(parts) > 0
