"""LM3L by block coordinate descent: a hinge program in the maps, then the views' weights."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.lm3l.problem import LM3LPoint, LM3LProblem
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.solver import Candidate, Request, Solver

FIRST_TOLERANCE = 1e-2  # the first weights are wrong, so their Q need not be exact


@dataclass(frozen=True)
class Alternating(Solver):
    """Solve for Q with the solver of this name, then set the view weights in closed form.

    While the weights still move, Q is solved for only about as exactly as they have settled.
    """

    step_solver: str = "augmented-lagrangian"

    solves = LM3LProblem
    iteration_limit = 300

    @property
    def name(self) -> str:
        return self.step_solver

    def iterates(self, problem: LM3LProblem, request: Request) -> Generator[Candidate, None, str]:
        Q, weights, lam = problem.initial_point() if request.x is None else request.x
        tol = max(FIRST_TOLERANCE, request.tol)
        step = problem.step(weights)
        while True:
            seconds = max(request.seconds_left, 0.0)
            solved = run(step, self.step_solver, tol, max_time=seconds, start=(Q, lam))
            Q = solved.x
            lam = np.asarray(solved.dual)
            yield Candidate(LM3LPoint(Q, weights, lam))
            if not solved.converged:
                return f"its convex step ended with status {solved.status} at gap {solved.gap:.2g}"
            better = problem.best_weights(Q)
            following = problem.step(better)
            gain = 1 - following.objective(Q) / solved.objective
            if gain > 0.5 * request.tol:
                old, new = step.program.weights, following.program.weights
                lam = new * np.divide(lam, old, out=np.zeros_like(lam), where=old > 0)
                weights, step = better, following
            elif tol <= request.tol:
                return "rounding keeps it from the tolerance"
            tol = max(min(tol, gain), request.tol)
