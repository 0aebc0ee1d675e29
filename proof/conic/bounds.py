"""Both bounds on a model's optimum, and the proofs that it has none.

From below: take any y in the dual cone, and let r = c - A'y. For every feasible x and any z,

    c'x + offset  >=  c'z + offset - (A z + b)'y + r'(x - z).

With z near the optimum, these terms do not cancel. Some entries of r are made exactly zero, by a
small change in y that is proved to exist. The others are charged to their columns' bounds (Neumaier
and Shcherbina, 2004).

From above: a point that meets the equalities exactly is proved to exist in a small box, and the
model's own atoms are evaluated over that box (Jansson, Chaykin and Keil, 2007).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from cvxmetric.proof import rational
from cvxmetric.proof.ball import UNIT, Array, Ball, quietly, sum_remainder
from cvxmetric.proof.conic.cones import Kind, contains
from cvxmetric.proof.conic.equations import Equations, exact_rank, has_rank_at_most, solution_radii
from cvxmetric.proof.conic.folding import CONSTANT, ExactRow, IrrationalError
from cvxmetric.proof.conic.program import Program
from cvxmetric.proof.conic.ranges import Range, column_ranges
from cvxmetric.proof.sparse import BallMatrix, magnified
from cvxmetric.proof.verdict import Ceiling

# The exception for data that is infeasible only by rounding: see docs/certificates.md.
ROUNDINGS = 8
SHORT_BITS = 45  # a number with no more was not rounded to 53, bar one time in 256
LARGEST_POINT = 1e6  # times the data's own size


@dataclass(frozen=True, eq=False)
class Proposal:
    """A dual or a point, as the sum of two float vectors, and how to make its equations exact."""

    vector: Array
    correction: Array
    equations: Equations
    bases: Mapping[int, Array] = field(default_factory=dict)  # see `Program.in_bases`
    cutoff: float = math.inf  # of a dual: points with a larger objective need no thought
    origin: Array | None = None  # of a dual: the z at which its bound is worked out, if not zero

    @property
    def ball(self) -> Ball:
        remainder = sum_remainder(self.vector, self.correction)
        return Ball(self.vector + self.correction, np.abs(remainder))

    def image(self, matrix: BallMatrix, constant: Ball) -> Ball:
        """matrix (vector + correction) + constant."""
        first = matrix.times(self.vector, constant)
        return matrix.times(self.correction, first) if self.correction.any() else first


class Bounds:
    """The checks on one program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._ranges: dict[float, Range] = {}
        # A proposer asks first, and the driver asks again.
        self._lowers: WeakKeyDictionary[Proposal, float] = WeakKeyDictionary()
        self._uppers: WeakKeyDictionary[Proposal, Ceiling] = WeakKeyDictionary()
        self._in_bases: tuple[bytes, Bounds | None] = (b"", self)

    @quietly
    def ranges(self, cutoff: float = math.inf) -> Range:
        if cutoff not in self._ranges:
            self._ranges[cutoff] = column_ranges(self.program, cutoff)
        return self._ranges[cutoff]

    def in_bases(self, bases: Mapping[int, Array]) -> Bounds | None:
        """The last one is remembered, since a proposer has asked for it before."""
        key = b"".join(b"%d:" % first + V.tobytes() for first, V in bases.items())
        if key and key != self._in_bases[0]:
            program = self.program.in_bases(bases)
            self._in_bases = key, None if program is None else Bounds(program)
        return self._in_bases[1] if key else self

    @cached_property
    @quietly
    def least(self) -> float:
        """The lower bound that needs no dual."""
        program = self.program
        if program.c.is_zero.all():
            return float(program.offset.lower)
        return 0.0 if program.model.curvature.nonnegative[program.model.objective] else -math.inf

    @quietly
    def lower(self, dual: Proposal) -> float:
        checks = self.in_bases(dual.bases)
        if checks is None or math.isnan(dual.cutoff):
            return -math.inf
        if dual not in self._lowers:
            value = checks._dual_value(dual, self.ranges(dual.cutoff), has_cost=True)
            self._lowers[dual] = min(value, dual.cutoff)
        return self._lowers[dual]

    @quietly
    def lower_within(self, dual: Proposal, size: float) -> float:
        """A bound for the feasible points at which no variable or atom is larger than this size."""
        known = self.ranges()
        box = Range(np.maximum(known.lower, -size), np.minimum(known.upper, size))
        return -math.inf if dual.bases else self._dual_value(dual, box, has_cost=True)

    @quietly
    def refutes(self, dual: Proposal) -> bool:
        """Whether no point is feasible: a cost of zero has a bound above zero (Farkas)."""
        checks = self.in_bases(dual.bases)
        return checks is not None and checks._dual_value(dual, self.ranges(), has_cost=False) > 0

    def _dual_value(self, dual: Proposal, ranges: Range, has_cost: bool) -> float:
        """A lower bound on the objective, or on zero, at the feasible points within the ranges."""
        program, equations, refused = self.program, dual.equations, -math.inf
        cost = program.c if has_cost else Ball(np.zeros(len(program.columns)))
        transposed, solved = program.A.T, equations.independent
        residual = -dual.image(transposed, -cost)
        radii = solution_radii(transposed[solved], residual[solved], equations)
        if radii is None:
            return refused
        y = Ball(dual.ball.mid, _added(dual.ball.rad, radii))
        if not all(contains(cones, y, dual=True).all() for cones in program.cones):
            return refused
        if not self._columns_follow(equations, y, cost):
            return refused
        is_charged = np.ones(len(cost.mid), dtype=bool)
        is_charged[solved] = is_charged[equations.implied] = False
        residual = Ball(residual.mid, _added(residual.rad, magnified(transposed.largest, radii)))
        z = np.zeros(len(cost.mid)) if dual.origin is None else dual.origin
        values = program.at_origin if dual.origin is None else program.at(z)
        distances = _shifted(ranges, z)
        charges = _least_products(residual[is_charged], *(ends[is_charged] for ends in distances))
        bound = charges.sum() - (values[program.rows.registers] * y).sum()
        bound = bound + values[program.model.objective] if has_cost else bound
        return float(bound.lower) if np.isfinite(bound.lower) else refused

    def _columns_follow(self, equations: Equations, y: Ball, cost: Ball) -> bool:
        """Whether the implied columns and their cost depend on the support, in the rows in use."""
        if not len(equations.implied):
            return True
        rows = np.flatnonzero(~y.is_zero | (equations.weights > 0))
        columns = np.union1d(equations.support, equations.implied)
        part, has_cost = self.program.A.largest[rows][:, columns], not cost.is_zero.all()
        pattern = sparse.vstack([part, sparse.csr_array(cost.largest[None, columns])])

        def exact() -> list[ExactRow]:
            found = self.program.exact(rows[np.diff(part.indptr) > 0], with_cost=has_cost)
            kept = set(columns.tolist())
            return [{k: value for k, value in row.items() if k in kept} for row in found]

        return _follow(equations, pattern, exact)

    @quietly
    def upper(self, point: Proposal) -> Ceiling:
        checks = self.in_bases(point.bases)
        if point not in self._uppers:
            self._uppers[point] = Ceiling() if checks is None else checks._ceiling(point)
        return self._uppers[point]

    def _ceiling(self, point: Proposal) -> Ceiling:
        program, model = self.program, self.program.model
        enclosure = self._enclosure(point, program.b)
        if enclosure is None:
            return Ceiling()
        x, slacks = enclosure
        # The definitions of affine atoms are equalities of the form, but not of the model.
        is_stated = np.isin(program.rows.registers, model.registers)
        is_equality = np.repeat(program.rows.kinds == Kind.ZERO, program.rows.sizes)
        are_defined = slacks.is_zero[is_equality & program.is_affine & ~is_stated].all()
        is_known = program.is_affine & (program.rows.registers < model.tape.count) & are_defined
        # Of a register in several rows, the narrowest ball is written last.
        rows = np.flatnonzero(is_known)[np.argsort(-slacks.radii[is_known], kind="stable")]
        values = model.values(
            x[: len(model.variables)], (program.rows.registers[rows], slacks[rows])
        )
        objective, violations = float(values[model.objective].upper), model.violations(values)
        if not violations.any():
            return Ceiling(objective)
        allowed = np.zeros(program.tape.count)
        allowed[program.rows.registers] = self.rounding_allowance(x.mid)
        is_within = (violations <= allowed[model.registers]).all()
        return Ceiling(objective, to_rounding=True) if is_within else Ceiling()

    def _enclosure(self, point: Proposal, b: Ball) -> tuple[Ball, Ball] | None:
        """Enclosures of an x that meets the proposal's equations exactly, and of its A x + b."""
        A, equations = self.program.A, point.equations
        solved = equations.independent
        slacks = point.image(A, b)
        radii = solution_radii(A[solved], slacks[solved], equations)
        if radii is None:
            return None
        x = Ball(point.ball.mid, _added(point.ball.rad, radii))
        if len(equations.implied) and self._rows_follow(equations, x, b):
            solved = np.append(solved, equations.implied)
        slacks = Ball(slacks.mid, _added(slacks.rad, magnified(A.largest, radii)))
        return x, slacks.replaced(solved, Ball(0.0))

    def _rows_follow(self, equations: Equations, x: Ball, b: Ball) -> bool:
        """Whether the implied rows depend on the support, once the fixed columns are put in."""
        rows = np.union1d(equations.support, equations.implied)
        is_fixed = (x.radii == 0) & ~(equations.weights > 0)
        moving = self.program.A.largest[rows][:, np.flatnonzero(~is_fixed)]
        constants = self.program.A[rows].times(np.where(is_fixed, x.mid, 0.0), b[rows])
        pattern = sparse.hstack([moving, sparse.csr_array(constants.largest[:, None])])

        def exact() -> list[ExactRow]:
            found = self.program.exact(rows)
            for row in found:
                constant = row.pop(CONSTANT, 0) * (not b.is_zero.all())
                for k in [k for k in row if is_fixed[k]]:
                    constant += row.pop(k) * rational.number(x.mid[k])
                row.update({CONSTANT: constant} if constant else {})
            return found

        return _follow(equations, pattern, exact)

    def rounding_allowance(self, x: Array) -> Array:
        """By how much the rounding of its data may have moved each linear row, at this point."""
        program = self.program
        rows, columns, values = program.A.entries()
        sizes = np.minimum(np.abs(x), LARGEST_POINT * self.data_size)
        terms = np.bincount(rows, _if_rounded(values) * sizes[columns], len(program.b.mid))
        is_eligible = program.is_linear & program.is_affine
        # The rounding of a huge coefficient must not set a small one's variable free (big-M rows).
        smallest = np.full(len(terms), np.inf)
        np.minimum.at(smallest, rows, np.where(values.mid == 0, np.inf, np.abs(values.mid)))
        most = smallest * LARGEST_POINT * self.data_size
        return ROUNDINGS * UNIT * np.minimum(terms + _if_rounded(program.b), most) * is_eligible

    @cached_property
    def data_size(self) -> float:
        """The lower median, over the rows that have a constant, of |b_i| / max_j |A_ij|."""
        A, b = self.program.A.largest, np.abs(self.program.b.mid)
        peaks = A.max(axis=1).toarray() if A.nnz else np.zeros(len(b))
        is_telling = (peaks > 0) & (b > 0)
        ratios = np.sort(b[is_telling] / peaks[is_telling])
        return float(ratios[(len(ratios) - 1) // 2]) if len(ratios) else 1.0

    @quietly
    def is_ray(self, direction: Proposal) -> bool:
        """Whether the objective falls without limit from any feasible point: A d in K, c'd < 0."""
        checks = self.in_bases(direction.bases)
        if checks is None or not self.program.model.is_dcp:
            return False
        program = checks.program
        enclosure = checks._enclosure(direction, Ball(np.zeros(len(program.b.mid))))
        if enclosure is None:
            return False
        d, slopes = enclosure
        is_inside = all(contains(cones, slopes).all() for cones in program.cones)
        return is_inside and self._keeps_quadratics(d) and (program.c * d).sum().upper < 0

    def _keeps_quadratics(self, d: Ball) -> bool:
        """The form only bounds a `quad_form` from below, so its argument must not move."""
        moved = [step.inputs[0].ravel() for step in self.program.steps if step.name == "quad_form"]
        return not moved or self.program.coefficients(np.concatenate(moved)).times(d).is_zero.all()


def _follow(equations: Equations, pattern: Any, exact: Any) -> bool:
    """The support is independent, so the implied ones follow if they add nothing to its rank."""
    support = np.unique(equations.support)
    if (support < 0).any():
        return False
    if not np.isin(support, equations.independent).all() or (equations.implied < 0).any():
        return False
    try:
        return has_rank_at_most(pattern, len(support)) or exact_rank(exact()) <= len(support)
    except IrrationalError:
        return False


def _added(first: Array, second: Array) -> Array:
    return (first + second) * (1 + 4 * UNIT)


def _shifted(ranges: Range, z: Array) -> Range:
    """The ranges of x - z."""
    lower = np.where(
        np.isinf(ranges.lower) | (z == 0), ranges.lower, (Ball(ranges.lower) - z).lower
    )
    upper = np.where(
        np.isinf(ranges.upper) | (z == 0), ranges.upper, (Ball(ranges.upper) - z).upper
    )
    return Range(lower, upper)


def _least_products(r: Ball, lower: Array, upper: Array) -> Ball:
    """The least r x over the balls and the ranges, where zero times infinity is zero."""
    least = np.full(len(lower), np.inf)
    for factor in (r.lower, r.upper):
        for end in (lower, upper):
            product = np.where(np.isinf(end), factor * end, (Ball(factor) * end).lower)
            least = np.minimum(least, np.where((factor == 0) | (end == 0), 0.0, product))
    return Ball(least)


def _if_rounded(values: Ball) -> Array:
    """The absolute values, or zero for those that are exact and too short to have been rounded."""
    digits = np.ldexp(np.frexp(values.mid)[0], SHORT_BITS)
    return np.where((digits == np.rint(digits)) & (values.radii == 0), 0.0, values.largest)
