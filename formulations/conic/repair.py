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
MOST_IMPLIED = 500  # rows whose rounding is spread over the others, at one solve each
NO_EQUATIONS = Equations(np.empty(0, dtype=np.intp), np.empty(0), 0.5)


class Inside(NamedTuple):
    """Slacks or multipliers that meet their equations to rounding, and their face."""

    x: Array  # of a point
    v: Array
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
        s: Array | None,
        budget: float,
        cutoff: float = math.inf,
        is_kept: Array | None = None,
    ) -> Witnessed | None:
        """The best dual that is found near y. Its margins may cost about the budget.

        s has the slacks of a good point, and the cutoff is above the optimum.
        """
        best, highest = None, -math.inf
        hoped = self.form.offset - self.form.b @ y
        for found in self._duals(self.form, y, s, budget, cutoff, is_kept):
            bound = self.checks.lower(found.witness)
            if bound > highest:
                best, highest = found, bound
            if (
                bound
                >= min(hoped, self.form.offset - self.form.b @ self._in_bases(found.x)) - 2 * budget
            ):
                break
        return best

    @quietly
    def farkas(self, y: Array, is_kept: Array | None = None) -> Witnessed | None:
        """A proof of infeasibility near y. The face of its large entries names fewer constraints."""
        form = _with(self.form, c=0 * self.form.c, offset=0.0)
        sizes = np.abs(y / form.units[0])
        y = y / (sizes.max(initial=0.0) or 1.0)
        budget = 0.1 * abs(form.b @ y)
        large = faces.support(form, sizes > VANISHING * sizes.max(initial=0.0), dual=True)
        for kept in (large, None) if is_kept is None else (is_kept,):
            for found in self._duals(form, y, np.abs(form.b), budget, math.inf, kept):
                if self.checks.refutes(found.witness):
                    return found
        return None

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
        if is_kept is None:
            margins = _margins(form, y, typical, prices, 0.0, dual=True)
            quick = form.moved_inside(y, typical, margins, dual=True)
            charged, is_charged = self._charged(form, quick, budget, cutoff, in_all=True)
            if is_charged.all():
                yield self._witnessed(
                    quick, Proposal(charged, 0 * y, NO_EQUATIONS, self.bases, cutoff)
                )
        for inside in _projections(
            form, np.empty(0), y, typical, prices, budget, is_kept, dual=True
        ):
            charged, is_charged = self._charged(form, inside.v, budget, cutoff)
            columns = np.flatnonzero(~is_charged)
            matrix = self.program.A.T[columns]
            weights = self._dual_weights(
                charged, typical, matrix.rad.nnz > 0 or self.program.c.rad.any()
            )
            residual = -matrix.times(charged, -form.c[columns])
            for system in systems(matrix, weights):
                correction, equations = system.correction(residual), system.among(columns)
                yield self._witnessed(
                    inside.v, Proposal(charged, correction, equations, self.bases, cutoff)
                )

    def _witnessed(self, y: Array, proposal: Proposal) -> Witnessed:
        return Witnessed(faces.changed(self.form, y, self.bases, dual=True, back=True), proposal)

    @cached_property
    def _is_bound(self) -> Array:
        """The linear rows that hold one column."""
        return self.program.is_linear & (np.diff(self.program.A.largest.indptr) == 1)

    def _charged(
        self, form: ConicForm, y: Array, budget: float, cutoff: float, in_all: bool = False
    ) -> tuple[Array, Array]:
        """The columns whose residuals their bounds can pay for, and y without those bounds' rows."""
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
        """Where the data has radii, no correction removes the residual, so small entries need care."""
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
        form = self.form
        s = form.A @ x + form.b
        typical = typical_size(form.b * form.units[0], s * form.units[0])
        prices = form.units[0] * np.abs(form.c * form.units[1]).max() if y is None else np.abs(y)
        best: tuple[Array, Proposal | None] = x, None
        lowest = Ceiling()
        for inside in _projections(form, x, s, typical, prices, budget, is_kept, dual=False):
            for proposal in self._points(inside, self.program.b, may_round=True):
                ceiling = self.checks.upper(proposal)
                if (ceiling.upper_bound, ceiling.value) < (lowest.upper_bound, lowest.value):
                    best, lowest = (proposal.ball.mid, proposal), ceiling
                if ceiling.upper_bound < math.inf:
                    return best
            if lowest.value < math.inf:
                break
        return best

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
            budget = 0.1 * abs(form.c @ direction)
            for inside in _projections(form, direction, s, 1.0, prices, budget, kept, dual=False):
                x = np.where(np.abs(inside.x / form.units[1]) > NOISE, inside.x, 0.0)
                for proposal in self._points(inside._replace(x=x), Ball(form.b), may_round=False):
                    if self.checks.is_ray(proposal):
                        return proposal
        return None

    def _points(self, inside: Inside, b: Ball, may_round: bool) -> Iterator[Proposal]:
        form, program, x = self.form, self.program, inside.x.copy()
        is_held = form.equalities | ~inside.is_kept
        is_held &= program.is_affine | (not may_round)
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
            proposal = Proposal(x, system.correction(residual), system.among(rows), self.bases)
            yield proposal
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
        face = Face.of(whole, is_kept, dual)
        form, start = face.form, face.restricted(v)
        if not form.cones:
            return Inside(x, 0 * v, is_kept)
        margins = _margins(form, start, typical, prices[face.rows], budget, dual)
        margins = margins if moderate else [np.minimum(margin, 1e-12) for margin in margins]
        target = form.moved_inside(start, typical * TYPICAL_SHARE, margins, dual)
        wide = [np.maximum(margin, metric_margin) for margin in margins]
        centre = form.moved_inside(start, floor, wide, dual) if moderate else target
        if dual:
            system = NewtonSystem(form, form.gradient(centre), centre)
            step = system.solve(form.c - form.transposed @ target, 0 * target)[1]
            moved = target + system.multipliers(step)
        else:
            system = NewtonSystem(form, centre, form.conjugate(centre))
            missing = np.where(form.equalities, 0.0, target) - (form.A @ x + form.b)
            x = x + system.solve(0 * x, system.scaled(missing))[0]
            moved = form.A @ x + form.b
        is_blocked = _blocked(form, moved, target, typical, margins, dual)
        if not is_blocked.any():
            return Inside(x, face.extended(moved, len(v)), is_kept)
        units = form.units[0] ** (1 if dual else -1) * typical
        is_linear = np.repeat(form.sizes == 1, form.sizes)
        vanishes = is_blocked & (is_linear | (np.abs(moved) < VANISHING * units))
        was_kept = is_kept
        is_kept = faces.support(whole, is_kept & ~(face.extended(vanishes, len(v)) != 0), dual)
        is_kept &= was_kept | whole.equalities
        if (is_kept == was_kept).all():  # a curved boundary is in the way, so heed it more
            metric_margin /= 30
            if not moderate:
                moved = target + min(0.9 * form.reach(target, moved - target, dual), 1.0) * (
                    moved - target
                )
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
