"""A solver for small problems whose answer does not depend on how float64 conditions them."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.exact.work import (
    LARGEST_SIDE,
    MOST_WORK,
    QUICK_WORK,
    is_plain,
    is_small,
    work,
)
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver, SolverError

NO_FLOAT = "float64 cannot hold or prove an answer this close; solve_exactly gives more digits"


@dataclass(frozen=True)
class HighPrecision(Solver):
    """An interior-point method in multi-precision arithmetic, for any small convex problem.

    It reads the data as exact rationals and takes as many bits as each step needs, so far rows,
    nearly equal columns, vast weights and barely feasible constraints do not stop it. It is about a
    hundred times slower than the float64 solvers, and ignores a warm start.
    """

    name = "high-precision"
    iteration_limit = 3000
    _by_default = False

    def accepts(self, problem: Problem) -> bool:
        if not is_plain(problem):
            return is_small(problem)
        if isinstance(problem, GroupLasso) and not problem.lam:  # no rounded dual is feasible
            return False
        if isinstance(problem, MetricStep) and problem.d > LARGEST_SIDE:
            return False
        return work(problem) <= QUICK_WORK

    def iterates(self, problem: Any, request: Request) -> Generator[Iterate, None, str]:
        from cvxmetric.solvers.exact.candidates import candidates  # few runs need all this

        if not problem.convex:
            raise SolverError(f"{self.name} solves convex problems, not {problem!r}")
        if is_plain(problem) and work(problem) > MOST_WORK:
            raise TooLargeError(f"{problem!r} is too large for {self.name}: use {request.instead}")
        has_bound = False
        for iterate in candidates(problem, request.tol):
            has_bound |= isinstance(iterate, Candidate) and iterate.dual is not None
            yield iterate
        # An earlier stage has said why a conic form has no bound, and what to try.
        is_explained = isinstance(problem, ConicProblem) and request.x is not None and not has_bound
        return "" if is_explained else NO_FLOAT
