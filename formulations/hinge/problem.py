"""The hinge template: a linear cost on PSD blocks plus weighted hinges of linear forms."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.frozen import FrozenProblem
from cvxmetric.formulations.hinge.dual import feasible_multipliers
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import nearest_psd, numerical_rank
from cvxmetric.formulations.problem import Finding, Point


class HingeProblem(FrozenProblem):
    """A problem that is a `HingeProgram` with positive definite costs.

    A point is one matrix, or a list of them when there are several blocks.
    """

    hinge_noun = "pairs"

    @property
    @abstractmethod
    def program(self) -> HingeProgram:
        """The data as our own solvers see it. `to_cvxpy` never uses it."""

    def blocks(self, x: Point) -> list[Array]:
        """The checked blocks of a point."""
        sides = self.program.operator.sides
        if len(sides) == 1:
            return [as_floats(x, "x", shape=(sides[0], sides[0]))]
        if not isinstance(x, list | tuple | np.ndarray) or len(x) != len(sides):
            raise ValueError(f"x must be a list of {len(sides)} matrices")
        return [as_floats(x[k], f"x[{k}]", shape=(n, n)) for k, n in enumerate(sides)]

    def point(self, blocks: Sequence[Array]) -> Point:
        """The inverse of `blocks`."""
        return blocks[0] if len(blocks) == 1 else list(blocks)

    def initial_point(self) -> Point:
        return self.point([np.zeros((n, n)) for n in self.program.operator.sides])

    def project(self, x: Point) -> Point:
        return self.point([nearest_psd(M) for M in self.blocks(x)])

    def objective(self, x: Point) -> float:
        """The linear cost plus the hinges. Hard constraints count in `violation` instead."""
        program, blocks = self.program, self.blocks(x)
        if program.hard:
            return program.linear_cost(blocks)
        hinges = np.maximum(program.excess(blocks), 0)
        return program.linear_cost(blocks) + float(program.weights @ hinges)

    def violation(self, x: Point) -> float:
        if not self.program.hard:
            return 0.0
        return float(self.program.excess(self.blocks(x)).max(initial=0.0))

    @property
    def violation_unit(self) -> float:
        return float(np.abs(self.program.offsets).max()) or 1.0

    def prior_bound(self) -> float:
        return 0.0

    def dual_from(self, x: Point) -> Array:
        program = self.program
        if program.hard:
            return np.zeros(len(program.offsets))
        return program.weights * (program.excess(self.blocks(x)) > 0)

    def dual_bound(self, dual: Array) -> tuple[Array, float]:
        """Clip to [0, c], then shrink until every C_k + G_k is PSD."""
        program = self.program
        lam = np.clip(as_floats(dual, "dual", shape=program.offsets.shape), 0, program.weights)
        if program.offsets @ lam >= 0:
            return np.zeros_like(lam), 0.0
        lam = feasible_multipliers(program, lam)
        return lam, -float(program.offsets @ lam)

    def explain(self, x: Point, dual: Array) -> list[Finding]:
        """Split objective - bound into its complementarity terms.

        With r = A(M) - b it equals <C + G(lam), M> + sum (c - lam) [r]+ + sum lam [-r]+.
        """
        program, blocks = self.program, self.blocks(x)
        excess = program.excess(blocks)
        over, under = np.maximum(excess, 0), np.maximum(-excess, 0)
        misplaced = program.linear_cost(blocks) + float(dual @ (excess + program.offsets))
        findings = [
            Finding("stationarity", misplaced, "M has weight outside the dual slack's null space"),
            self._blame("complementary slackness", dual * under, "have a multiplier, yet slack"),
        ]
        if program.hard:
            return [*findings, self._blame("feasibility", over, "break their constraint")]
        unpaid = (program.weights - dual) * over
        return [*findings, self._blame("hinge multipliers", unpaid, "are violated needlessly")]

    def _blame(self, condition: str, shares: Array, complaint: str) -> Finding:
        culprits = np.flatnonzero(shares > 1e-3 * shares.max())
        worst = culprits[np.argsort(-shares[culprits])][:10]
        detail = f"{len(culprits)} of the {self.hinge_noun} {complaint}"
        return Finding(condition, float(shares.sum()), detail, tuple(worst.tolist()))

    def complexity(self, x: Point) -> tuple[str, int]:
        return "rank", sum(numerical_rank(M) for M in self.blocks(x))
