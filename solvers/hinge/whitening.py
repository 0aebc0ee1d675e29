"""A hinge program in units where every solver does best, and the way back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import psd_factor, signed_factors, whitener
from cvxmetric.formulations.problem import Point
from cvxmetric.solvers.solver import Candidate

SAMPLED_HINGES = 1000  # any basis is exact, so a sample is enough to choose a good one


def sample_rows(count: int, size: int) -> Indices:
    """About `size` distinct rows, the same on every run."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def penalties(program: HingeProgram, strength: float) -> Array:
    """Finite weights for hard constraints: `strength` times what it costs to move each by 1."""
    whitened = program.operator.congruent(program.cost_whiteners)
    sizes = whitened.take(np.arange(len(program.offsets))).row_sizes()
    typical = sizes.mean() or 1.0
    return strength / np.where(sizes > 1e-24 * typical, sizes, typical)


@dataclass(frozen=True, eq=False)
class Whitened:
    """The program in N_k, where M_k = T_k N_k T_k' and T_k whitens C_k + sum_p c_p |A_pk|.

    Its offsets reach 1, its weights average 1, and its mean |A_pk| is at most the identity.
    """

    problem: HingeProblem
    program: HingeProgram
    bases: list[Array]
    dual_unit: float

    @classmethod
    def of(cls, problem: HingeProblem, weights: Array | None = None) -> Whitened:
        """`weights` replaces the problem's own, which must otherwise be finite."""
        given = problem.program
        weights = given.weights if weights is None else weights
        dual_unit = float(weights.mean()) or 1.0
        weights = weights / dual_unit
        costs = [C / dual_unit for C in given.costs]

        rows = sample_rows(len(weights), max(SAMPLED_HINGES, 10 * max(given.operator.sides)))
        sizes = given.operator.take(rows).magnitude(weights[rows] / len(rows))
        bases = [whitener(C / len(weights) + S) for C, S in zip(costs, sizes, strict=True)]
        unit = float(np.abs(given.offsets).max()) or 1.0
        scaled = HingeProgram(tuple(costs), given.operator, given.offsets / unit, weights)
        return cls(problem, scaled.congruent(bases), [T * np.sqrt(unit) for T in bases], dual_unit)

    def factors(self, x: Point) -> list[Array]:
        """A point of the problem, as factors of the N_k."""
        blocks = zip(self.bases, self.problem.blocks(x), strict=True)
        return [np.linalg.solve(T, signed_factors(M)[0]) for T, M in blocks]

    def multipliers(self, dual: Array) -> Array:
        return np.clip(np.asarray(dual) / self.dual_unit, 0, self.program.weights)

    def candidate(self, factors: Sequence[Array], lam: Array, steps: int = 1) -> Candidate:
        roots = (T @ F for T, F in zip(self.bases, factors, strict=True))
        return Candidate(self.problem.point([L @ L.T for L in roots]), lam * self.dual_unit, steps)


def factors_of(blocks: Sequence[Array]) -> list[Array]:
    return [psd_factor(N) for N in blocks]
