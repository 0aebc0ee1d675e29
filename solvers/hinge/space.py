"""A hinge problem in the units where every solver does best, and the way back.

In the variables N_k, with M_k = T_k N_k T_k', the problem is

    min  sum_k <C_k, N_k> + sum_p c_p loss(A(N)_p - b_p) + sum_j h_j(T N T') / price

over PSD N_k. T_k whitens C_k + sum_p c_p |A_pk|, the offsets b_p reach 1, the weights c_p average
1, and the loss has a slope of about 1. Only an M-step has penalties h_j, or another loss than the
hinge.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import signed_factors, whitener
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.formulations.triplets import TripletProblem
from cvxmetric.proof.definite import Factored
from cvxmetric.proof.terms import Ramp
from cvxmetric.solvers.envelopes import PenaltyTerm
from cvxmetric.solvers.solver import Candidate

FAR = 1e3  # times the typical squared length: real pairs stay within a few tens
WIDE_SIDE = 500  # from here on, proving a given matrix PSD takes longer than scoring it
SAMPLED_HINGES = 1000  # any basis is exact, so a sample is enough to choose a good one
STRENGTHS = [1e3**k for k in range(1, 11)]  # up to the inverse of rounding, squared
REMNANT = 1e-3  # of the largest entry, both in their own units: a larger one is never set to zero


@dataclass(frozen=True, eq=False)
class ScaledLoss:
    """The function r -> loss(unit r) / (unit slope), where `slope` is a typical one."""

    loss: Loss
    unit: float = 1.0
    slope: float = 1.0

    @classmethod
    def of(cls, loss: Loss, unit: float) -> ScaledLoss:
        if type(loss) is Hinge:  # it has no unit
            return cls(loss)
        slopes = loss.envelope(np.array([unit, -unit]), 1e-3 * unit)
        return cls(loss, unit, float(np.abs(slopes).max()) or 1.0)

    def value(self, r: Array) -> Array:
        if self.unit == self.slope == 1:
            return self.loss.value(r)
        return self.loss.value(self.unit * r) / (self.unit * self.slope)

    def subgradient(self, r: Array) -> Array:
        return self.loss.subgradient(self.unit * r) / self.slope

    def envelope(self, r: Array, step: Any) -> Array:
        """The derivative of the Moreau envelope with this step."""
        if self.unit == self.slope == 1:
            return self.loss.envelope(r, step)
        return self.loss.envelope(self.unit * r, step * (self.unit / self.slope)) / self.slope

    def curvature(self, r: Array, step: Any) -> Array:
        """The derivative of `envelope`."""
        ratio = self.unit / self.slope
        return self.loss.curvature(self.unit * r, step * ratio) * ratio

    @cached_property
    def smoothness(self) -> float:
        """The least width over which the slope grows by 1: zero at a kink."""
        if isinstance(self.loss, Ramp) and self.loss.is_ours:
            return self.loss._width * self.slope / self.unit
        return 4 * self.slope / self.unit if self.loss.smooth else 0.0

    @cached_property
    def bend(self) -> tuple[float, float]:
        """The loss is zero below this interval, and linear above it."""
        if isinstance(self.loss, Ramp) and self.loss.is_ours:
            return 0.0, self.loss._width * self.loss._steepest / self.unit
        return 0.0 if self.loss.one_sided else -math.inf, math.inf

    @property
    def is_curved_throughout(self) -> bool:
        """Then no hinge can be left out of a working set."""
        return self.bend[0] == -math.inf

    @property
    def last_slope(self) -> float:
        """The slope above the `bend`, or zero if there is nothing above it."""
        return self.loss.slopes[1] / self.slope if self.bend[1] < math.inf else 0.0

    def distances(self, r: Array) -> Array:
        """How far each r is from the `bend`; within it, zero or less."""
        low, high = self.bend
        return np.abs(r) if low == high else np.maximum(low - r, r - high)


@dataclass(frozen=True, eq=False)
class Program(HingeProgram):
    """A `HingeProgram` with any loss in the place of the hinge."""

    loss: ScaledLoss

    def residuals(self, factors: Sequence[Array]) -> Array:
        """A(F F') - b."""
        return self.operator.forward(factors) - self.offsets

    def objective(self, factors: Sequence[Array], residuals: Array) -> float:
        """Without any penalty."""
        return self.factored_cost(factors) + float(self.weights @ self.loss.value(residuals))

    def sample(self, size: int) -> Program:
        """Random hinges as a program of their own, weighted to stand for all."""
        if size >= len(self):
            return self
        rows = sample_rows(len(self), size)
        weights = self.weights[rows] * (len(self) / size)
        return Program(self.costs, self.operator.take(rows), self.offsets[rows], weights, self.loss)


def sample_rows(count: int, size: int) -> Indices:
    """At most `size` distinct rows, the same on every run."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False, shuffle=False))


def is_plain(problem: HingeProblem) -> bool:
    """Whether it is a `HingeProgram` and no more: hinges or hard constraints, and no penalty."""
    return not problem.penalties and (type(problem.loss) is Hinge or problem.program.hard)


def require_plain(problem: HingeProblem, solver: str) -> None:
    if not is_plain(problem):
        raise ValueError(f"{solver} does not solve a variant with another loss or a penalty")


def penalty_weights(problem: HingeProblem) -> Array:
    """What it costs to move each hinge by 1. A multiple of it makes a hard constraint a hinge."""
    program = problem.narrowed[0]
    whitened = program.operator.congruent(program.cost_whiteners)
    sizes = whitened.take(np.arange(len(program))).row_sizes()
    return 1 / np.where(sizes > 0, sizes, _typical(sizes))


def growing_weights(problem: HingeProblem) -> Iterator[Array]:
    """The problem's weights, cut off ever higher until none is.

    A hinge whose multiplier stays below its limit is met exactly, so this is the exact penalty
    method for hard constraints.
    """
    weights = problem.program.weights
    units = penalty_weights(problem)
    for strength in STRENGTHS:
        if (weights <= strength * units).all():
            return
        yield np.minimum(weights, strength * units)


@dataclass(frozen=True, eq=False)
class Whitened:
    """The whitened `program` of a problem, and the maps between their points and multipliers."""

    problem: HingeProblem
    program: Program
    bases: list[Array]  # the T_k
    dual_unit: float = 1.0  # a multiplier of the problem over that of the program
    price: float = 1.0  # the problem's objective over the program's
    spans: list[Array] | None = None  # orthonormal columns for those of T_k, if these are fewer

    @classmethod
    def of(cls, problem: HingeProblem, weights: Array | None = None) -> Whitened:
        """`weights` replaces the problem's own, which must otherwise be finite."""
        given, spans = problem.narrowed
        weights = given.weights if weights is None else weights
        unit = float(max(given.offsets.max(), -given.offsets.min())) or 1.0
        loss = ScaledLoss.of(Hinge() if given.hard else problem.loss, unit)
        mean_weight = float(weights.mean()) or 1.0
        dual_unit = mean_weight * loss.slope
        weights = _divided(weights, mean_weight)
        costs = tuple(C / dual_unit for C in given.costs)

        bases = _whiteners(HingeProgram(costs, given.operator, given.offsets, weights))
        costs = tuple(T.T @ C @ T for C, T in zip(costs, bases, strict=True))
        operator = given.operator.congruent(bases)
        program = Program(costs, operator, _divided(given.offsets, unit), weights, loss)
        bases = [T * math.sqrt(unit) for T in bases]
        if spans is not None:
            bases = [Q @ T for Q, T in zip(spans, bases, strict=True)]
        return cls(problem, program, bases, dual_unit, dual_unit * unit, spans)

    @classmethod
    def identity(cls, problem: HingeProblem) -> Whitened:
        """The problem in its own units, for a method that must run as published."""
        given = problem.program
        loss = ScaledLoss(problem.loss)
        program = Program(given.costs, given.operator, given.offsets, given.weights, loss)
        return cls(problem, program, [np.eye(side) for side in problem.sides])

    def factors(self, x: Point) -> list[Array]:
        """A point of the problem, as factors F_k of the N_k = F_k F_k'."""
        blocks = list(zip(self.bases, self.problem.blocks(x), strict=True))
        if self.spans is not None:
            blocks = [(Q.T @ T, Q.T @ M @ Q) for Q, (T, M) in zip(self.spans, blocks, strict=True)]
        return [np.linalg.solve(T, signed_factors(M)[0]) for T, M in blocks]

    def multipliers(self, dual: Any, rows: Indices | slice = slice(None)) -> Array:
        """These hinges' part of a dual point of the problem."""
        lam = np.asarray(dual["pairs"] if isinstance(dual, Mapping) else dual)[rows]
        loss = self.program.loss
        weights = self.program.weights[rows]
        slopes = np.divide(lam / self.dual_unit, weights, np.zeros(len(lam)), where=weights > 0)
        return weights * np.clip(slopes, *np.divide(loss.loss.slopes, loss.slope))

    def penalty_terms(self, dual: Any = None) -> list[PenaltyTerm]:
        """The h_j as functions of N, with the multipliers of this dual point."""
        penalties = self.problem.penalties
        if not penalties:
            return []
        (T,) = self.bases
        Zs = dual.get("penalties") if isinstance(dual, Mapping) else None
        Zs = Zs or [np.zeros((len(T), len(T))) for _ in penalties]
        # N has a trace near 1, and the hinges' curvature in it is about their number.
        scale = len(self.program) * len(T) / float(np.sum((T.T @ T) ** 2))
        return [
            PenaltyTerm(h, np.asarray(Z) / self.price, scale, T, self.price)
            for h, Z in zip(penalties, Zs, strict=True)
        ]

    def point(self, factors: Sequence[Array], proxes: Sequence[Array] = ()) -> Point:
        """A point of the problem, with the zeros of the penalties' `proxes` if they are given."""
        roots = [T @ F for T, F in zip(self.bases, factors, strict=True)]
        if not self.problem.penalties:
            is_wide = max(self.problem.sides) > WIDE_SIDE
            return Factored(roots) if is_wide else self.problem.point([L @ L.T for L in roots])
        M = roots[0] @ roots[0].T
        if not np.isfinite(M).all():
            return M
        kept = np.all([(p != 0) & (p.T != 0) for p in proxes], axis=0)
        if not kept.all():
            M = with_zeros(M, kept, np.sum(self.bases[0] ** 2, axis=1))
        # Constraints are met only in the limit, so the last step inside them is ours to take.
        return self.problem.project(M)

    def candidate(
        self,
        factors: Sequence[Array],
        lam: Any = None,
        Zs: Sequence[Array] = (),
        proxes: Sequence[Array] = (),
        steps: int = 1,
    ) -> Candidate:
        """Without `lam` no bound is claimed, which spares its proof. It may be sparse."""
        if lam is None:
            is_vast = isinstance(self.problem, TripletProblem)
            lam = sparse.coo_array((len(self.program),)) if is_vast else np.zeros(len(self.program))
        dual = lam * self.dual_unit
        if Zs:
            dual = {"pairs": dual, "penalties": [Z * self.price for Z in Zs]}
        return Candidate(self.point(factors, proxes), dual, steps)


def _whiteners(program: HingeProgram) -> list[Array]:
    """Of the mean of C_k / hinges + c_p |A_pk| over a sample of the hinges."""
    count = len(program.offsets)
    rows = sample_rows(count, max(SAMPLED_HINGES, 10 * max(program.operator.sides)))
    sample = program.operator.take(rows)
    # A far pair that should be far is met at no cost, so it must not set the units.
    lengths = sample.row_sizes()
    typical = _typical(lengths)
    is_excused = (program.offsets[rows] < 0) & (lengths > FAR * typical)
    shares = np.divide(typical, lengths, np.ones(len(rows)), where=is_excused)
    sizes = sample.magnitude(program.weights[rows] * shares / len(rows))
    return [whitener(C / count + S) for C, S in zip(program.costs, sizes, strict=True)]


def _typical(sizes: Array) -> float:
    """The lower median of those that are not zero, which far pairs cannot move."""
    positive = np.sort(sizes[sizes > 0])
    return float(positive[(len(positive) - 1) // 2]) if len(positive) else 1.0


def _divided(values: Array, unit: float) -> Array:
    """One number that is broadcast to millions of triplets stays one number."""
    return values / unit if any(values.strides) else np.broadcast_to(values[0] / unit, values.shape)


def with_zeros(M: Array, kept: Array, units: Array) -> Array:
    """M with zeros outside `kept`, and a slightly larger diagonal that keeps it PSD."""
    scales = np.sqrt(np.outer(units, units))
    sizes = np.abs(M) / scales
    # A feature in large units has entries that matter to the pairs, yet that no penalty can feel.
    kept = kept | (sizes > REMNANT * sizes.max())
    used = np.diagonal(kept)
    M = M * (kept & np.outer(used, used))
    if used.any():
        values = np.linalg.eigvalsh((M / scales)[np.ix_(used, used)])
        M += np.diag(used * units * (max(-values[0], 0.0) + 1e-12 * values[-1]))
    return M
