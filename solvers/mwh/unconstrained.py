"""MWH by L-BFGS, in coordinates that remove the constraint |W|_2 < 1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.mwh.problem import MWHProblem
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver


@dataclass(frozen=True)
class UnconstrainedMWH(Solver):
    """Minimise over U, where W = U L^-T and L L' = I + U'U.

    Every U is feasible, and the barrier's curvature, which grows as the squared variance of
    the data in W, stays bounded.
    """

    solves = MWHProblem
    iteration_limit = 20_000

    @property
    def name(self) -> str:
        return "lbfgs"

    def iterates(self, problem: MWHProblem, request: Request) -> Iterator[Iterate]:
        W = problem.initial_point() if request.x is None else request.x
        left, gains, _ = np.linalg.svd(W, full_matrices=False)
        U = left * gains / np.sqrt(1 - gains**2)
        first_length = 0.1 * float(np.linalg.norm(U) or 1.0)
        for here in LBFGS(unit=1.0).descend(partial(_evaluate, problem), U, first_length):
            W, gradient = here.W, here.gradient_in_W
            close = problem.relative_size(W, gradient) <= request.tol
            yield Candidate(W) if close else partial(Candidate, W)
        yield Candidate(W)


@dataclass(frozen=True, eq=False)
class _State(Evaluation):
    W: Array
    gradient_in_W: Array


def _evaluate(problem: MWHProblem, U: Array) -> _State:
    inverse = np.linalg.inv(np.linalg.cholesky(np.eye(U.shape[1]) + U.T @ U))
    W = U @ inverse.T
    value, gradient = problem.value_and_gradient(W)
    return _State(U, value, (gradient - W @ (W.T @ gradient)) @ inverse, W, gradient)
