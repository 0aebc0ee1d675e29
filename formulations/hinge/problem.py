"""The hinge template: a linear cost on PSD blocks plus weighted hinges of linear forms."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_blocks
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import numerical_rank
from cvxmetric.formulations.problem import Finding, Point
from cvxmetric.formulations.repairs import nearest_psd
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.formulations.verified_problem import VerifiedProblem
from cvxmetric.proof.ball import quietly
from cvxmetric.proof.definite import Factored, are_psd


class HingeProblem(VerifiedProblem):
    """A problem that is a `HingeProgram` with positive definite costs.

    A point is one matrix, or a list of them when there are several blocks.
    """

    hinge_noun = "pairs"
    loss: Loss = Hinge()  # only a variant of the M-step has another, or penalties
    penalties: tuple[Penalty, ...] = ()
    _checks: Any  # the kernel's, on this problem's data

    @property
    @abstractmethod
    def program(self) -> HingeProgram:
        """The data as our own solvers see it. Neither `to_cvxpy` nor a verdict uses it."""

    @property
    def narrowed(self) -> tuple[HingeProgram, list[Array] | None]:
        """The program in N_k, for orthonormal Q_k such that an optimum is Q_k N_k Q_k'; and those.

        They are None where the data leaves no direction unused.
        """
        return self.program, None

    @property
    @abstractmethod
    def sides(self) -> tuple[int, ...]:
        """The side of each block."""

    def blocks(self, x: Point) -> list[Array]:
        """The checked blocks of a point."""
        return as_blocks(x, "x", self.sides, listed=len(self.sides) > 1)

    def point(self, blocks: Sequence[Array]) -> Point:
        """The inverse of `blocks`."""
        return blocks[0] if len(blocks) == 1 else list(blocks)

    def initial_point(self) -> Point:
        return self.point([np.zeros((n, n)) for n in self.sides])

    def initial_dual(self) -> Array | None:
        return self.dual_from(self.initial_point())

    @quietly
    def project(self, x: Point) -> Point:
        if isinstance(x, Factored):
            return self.point(x.matrices)
        return self.point([nearest_psd(M, self._is_delicate(M)) for M in self.blocks(x)])

    def _is_in_domain(self, x: Point, source: Any) -> bool:
        return are_psd(self.blocks(x), source)

    def _is_delicate(self, M: Array) -> bool:
        """Whether a few roundings on M's diagonal could change what it is worth."""
        return False

    def prior_bound(self) -> float:
        return self._checks.least

    def explain(self, x: Point, dual: Array) -> list[Finding]:
        """Split objective - bound into its complementarity terms.

        With r = A(M) - b it equals <C + G(lam), M> + sum (c - lam) [r]+ + sum lam [-r]+.
        """
        program = self.program
        blocks = self.blocks(x)
        residuals = program.excess(blocks)
        over = np.maximum(residuals, 0)
        under = np.maximum(-residuals, 0)
        stationarity = program.linear_cost(blocks) + float(dual @ (residuals + program.offsets))
        findings = [
            Finding(
                "stationarity", stationarity, "M has weight outside the dual slack's null space"
            ),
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
