"""A hinge program in units where every solver does best, and the way back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import psd_factor, signed_factors, whitener
from cvxmetric.formulations.problem import Point
from cvxmetric.proof.definite import Factored
from cvxmetric.solvers.hinge.restriction import sample_rows
from cvxmetric.solvers.solver import Candidate

FAR = 1e3  # times the typical squared length: real pairs stay within a few tens
WIDE_SIDE = 500  # from here on, proving a given matrix PSD takes longer than scoring it
SAMPLED_HINGES = 1000  # any basis is exact, so a sample is enough to choose a good one


def penalties(program: HingeProgram, strength: float) -> Array:
    """Finite weights for hard constraints: `strength` times what it costs to move each by 1."""
    whitened = program.operator.congruent(program.cost_whiteners)
    sizes = whitened.take(np.arange(len(program.offsets))).row_sizes()
    return strength / np.where(sizes > 0, sizes, _typical(sizes))


def _typical(sizes: Array) -> float:
    """The lower median of those that are not zero, which far pairs cannot move."""
    positive = np.sort(sizes[sizes > 0])
    return float(positive[(len(positive) - 1) // 2]) if len(positive) else 1.0


@dataclass(frozen=True, eq=False)
class Whitened:
    """The program in N_k, where M_k = T_k N_k T_k' and T_k whitens C_k + sum_p c_p |A_pk|.

    Its offsets reach 1, its weights average 1, and its mean |A_pk| is at most the identity.
    """

    problem: HingeProblem
    program: HingeProgram
    bases: list[Array]
    dual_unit: float
    spans: list[Array] | None = None  # orthonormal columns for those of T_k, if these are fewer

    @classmethod
    def of(cls, problem: HingeProblem, weights: Array | None = None) -> Whitened:
        """`weights` replaces the problem's own, which must otherwise be finite."""
        given, spans = problem.narrowed
        weights = given.weights if weights is None else weights
        dual_unit = float(weights.mean()) or 1.0
        weights = weights / dual_unit
        costs = [C / dual_unit for C in given.costs]

        rows = sample_rows(len(weights), max(SAMPLED_HINGES, 10 * max(given.operator.sides)))
        sample = given.operator.take(rows)
        # A far pair that should be far is met at no cost, so it must not set the units.
        lengths = sample.row_sizes()
        excused = (given.offsets[rows] < 0) & (lengths > FAR * (typical := _typical(lengths)))
        shares = weights[rows] * np.divide(typical, lengths, np.ones(len(rows)), where=excused)
        sizes = sample.magnitude(shares / len(rows))
        bases = [whitener(C / len(weights) + S) for C, S in zip(costs, sizes, strict=True)]
        unit = float(np.abs(given.offsets).max()) or 1.0
        scaled = HingeProgram(tuple(costs), given.operator, given.offsets / unit, weights)
        program, bases = scaled.congruent(bases), [T * np.sqrt(unit) for T in bases]
        if spans is not None:
            bases = [Q @ T for Q, T in zip(spans, bases, strict=True)]
        return cls(problem, program, bases, dual_unit, spans)

    def factors(self, x: Point) -> list[Array]:
        """A point of the problem, as factors of the N_k."""
        blocks = list(zip(self.bases, self.problem.blocks(x), strict=True))
        if self.spans is not None:
            blocks = [(Q.T @ T, Q.T @ M @ Q) for Q, (T, M) in zip(self.spans, blocks, strict=True)]
        return [np.linalg.solve(T, signed_factors(M)[0]) for T, M in blocks]

    def multipliers(self, dual: Array) -> Array:
        return np.clip(np.asarray(dual) / self.dual_unit, 0, self.program.weights)

    def point(self, factors: Sequence[Array]) -> Point:
        roots = [T @ F for T, F in zip(self.bases, factors, strict=True)]
        wide = max(self.problem.sides) > WIDE_SIDE
        return Factored(roots) if wide else self.problem.point([L @ L.T for L in roots])

    def candidate(
        self, factors: Sequence[Array], lam: Array | None = None, steps: int = 1
    ) -> Candidate:
        """Without `lam` no bound is claimed, which spares the proof of one."""
        lam = np.zeros_like(self.program.weights) if lam is None else lam
        return Candidate(self.point(factors), lam * self.dual_unit, steps)


def factors_of(blocks: Sequence[Array]) -> list[Array]:
    return [psd_factor(N) for N in blocks]
