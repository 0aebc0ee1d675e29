"""A primal-dual interior-point method for ITML, PMML and LDML.

For min rho sum_k (tr M_k - logdet M_k) + sum_p f_p(d_p), it takes Newton steps on

    M_k S_k = I,    S_k = I + G_k(lam) / rho,    lam_p a slope of f_p at d_p,

with Nesterov-Todd scaling of each (M_k, S_k), and a barrier on the ends of each multiplier's range.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.logdet.problem import LogDetProblem
from cvxmetric.formulations.operators.psd import symmetrised
from cvxmetric.solvers.logdet.newton_system import NewtonSystems, ScaledPairs
from cvxmetric.solvers.nesterov_todd import Scaling
from cvxmetric.solvers.solver import Candidate, Request, Solver

TO_BOUNDARY = 0.95  # of the way that a step may go
INEXACTNESS = 0.3  # of the complementarity, that a linear solve may leave as residual
LARGEST_DIFFERENCES = 100_000_000  # pairs times features, of which a step holds three copies


@dataclass(frozen=True)
class LogDetInteriorPoint(Solver):
    """Newton's method on the optimality conditions, with Nesterov-Todd scaling.

    With S_k = I + G_k / rho, the condition M_k S_k = I is that of an SDP's central path, so the
    usual step applies with a target that stops at I and does not fall to 0. Only the
    complementarity of the pairs' multipliers is driven to zero. It takes no warm start.
    """

    solves = LogDetProblem
    iteration_limit = 200

    @property
    def name(self) -> str:
        return "interior-point"

    def accepts(self, problem: LogDetProblem) -> bool:
        return len(problem.pairs) * sum(problem.sides) <= LARGEST_DIFFERENCES

    def iterates(self, problem: LogDetProblem, request: Request) -> Iterator[Candidate]:
        if not self.accepts(problem):
            raise TooLargeError(
                f"{len(problem.pairs):,} pairs of {sum(problem.sides):,} features are past the "
                f"interior-point method's limit of {LARGEST_DIFFERENCES:,}: use solver='lbfgs'"
            )
        with request.building():
            path = _Path(problem)
        last_resort = 1e-17 * path.complementarity
        step = 0.7
        while path.complementarity > last_resort and step > 1e-8:
            try:
                step = path.advance(centring=min(max((1 - step) ** 2, 0.03), 0.8))
            except np.linalg.LinAlgError:
                return  # rounding has reached the boundary of a cone
            metrics = [scaling.factor @ scaling.factor.T for scaling in path.scalings]
            yield Candidate(problem.point(metrics), problem.labels * path.a)


class _Path:
    """The iterate: scalings, the multipliers a, and the prices of their two bounds.

    For each pair, y (d - b) = psi(a) - below + side * above, where psi is the slope of the
    conjugate without its barrier, below * a = 0 and above * slack = the barrier's weight.
    """

    def __init__(self, problem: LogDetProblem) -> None:
        self.problem = problem
        self.loss = problem.loss
        self.barrier = problem.loss.barrier
        self.systems = NewtonSystems(problem.differences, self.loss.balanced)
        self.a = self.loss.admissible(self.barrier.cap / 2)
        self.slack = self.barrier.cap - self.barrier.side * self.a
        distances = problem.distances(problem.initial_point())
        mu = float(np.mean(self.a * distances) + self.loss.values(distances).mean()) / 2
        self.below, self.above = mu / self.a, max(mu, self.barrier.weight) / self.slack
        size = math.sqrt(max(1.0, mu / problem.rho))
        self.scalings = [
            Scaling(np.eye(n) / math.sqrt(size), np.full(n, size)) for n in problem.sides
        ]

    @property
    def complementarity(self) -> float:
        mean = float(np.mean(self.a * self.below))
        return mean if self.barrier.weight else (mean + float(np.mean(self.slack * self.above))) / 2

    def advance(self, centring: float) -> float:
        """Step towards `centring` times the complementarity; return the step's length."""
        y = self.problem.labels
        rho = self.problem.rho
        a = self.a
        slack = self.slack
        mu = centring * self.complementarity
        barrier_target = max(mu, self.barrier.weight)
        block_target = max(1.0, mu / rho)
        # In these units the Hessian of the log-determinants is A A', and d = sqrt(rho) A(M).
        root = math.sqrt(rho)
        unit = 1 / math.sqrt(root * len(self.scalings))
        blocks = [
            ScaledPairs(block.congruent(unit * scaling.R))
            for block, scaling in zip(self.problem.differences, self.scalings, strict=True)
        ]
        dual_residuals, targets = [], []  # I + G / rho - S, and where M would go if a stood still
        for block, scaling in zip(blocks, self.scalings, strict=True):
            S = scaling.R.T @ scaling.R + symmetrised(block.adjoint(y * a / root))
            dual_residuals.append(S - np.diag(scaling.e))
            targets.append(np.diag(block_target / scaling.e) - dual_residuals[-1])
        distances = root * sum(b.forward(target) for b, target in zip(blocks, targets, strict=True))

        slope, curvature = self.loss.conjugate_derivatives(a)
        rhs = distances + y * (mu / a - slope - self.barrier.side * barrier_target / slack)
        diagonal = curvature + self.below / a + self.above / slack
        allowed = INEXACTNESS * mu / np.minimum(a, slack)
        lam_change = self.systems.solve(blocks, diagonal, rhs, allowed)

        a_change = y * lam_change
        slack_change = -self.barrier.side * a_change
        below_change = (mu - self.below * (a + a_change)) / a
        above_change = (barrier_target - self.above * (slack + slack_change)) / slack
        scalars = [
            (a, a_change), (slack, slack_change),
            (self.below, below_change), (self.above, above_change),
        ]  # fmt: skip
        overshoot = max(float(np.max(-change / value)) for value, change in scalars)
        moves = []
        for block, scaling, dual_residual, target in zip(
            blocks, self.scalings, dual_residuals, targets, strict=True
        ):
            G_change = symmetrised(block.adjoint(lam_change / root))
            primal = target - G_change - np.diag(scaling.e)
            dual = dual_residual + G_change
            overshoot = max(overshoot, -scaling.lowest_rates(primal, dual).min())
            moves.append((scaling, primal, dual))

        step = TO_BOUNDARY / max(overshoot, TO_BOUNDARY)
        self.a, self.slack, self.below, self.above = (v + step * change for v, change in scalars)
        self.scalings = [
            scaling.moved(step * primal, step * dual) for scaling, primal, dual in moves
        ]
        return step
