"""What several runs on one problem prove together, so that every tool judges by the same bound."""

from __future__ import annotations

import math
import time
from contextlib import suppress

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.problem import Dual, Problem
from cvxmetric.solvers.driver import best_provable
from cvxmetric.solvers.judge import Certificate, Outcome, Verdict, judge
from cvxmetric.solvers.registry import has_exact_solver
from cvxmetric.solvers.score import relative_gap
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import SolverError

TOO_LITTLE_TIME = (
    "it breaks a hard constraint, and the time ran out before a bound could judge that"
)


class Evidence:
    """The best bound and the best feasible point. Where they leave a doubt, it solves once more."""

    def __init__(self, problem: Problem, max_time: float | None = None) -> None:
        self.problem, self.max_time = problem, max_time
        self.dual: Dual | None = None
        self.bound = -math.inf
        self.feasible: Solution | None = None
        self.fault = ""  # how the problem's bounds were shown to be wrong; none counts after that
        self.strongest: Solution | None = None
        self.may_solve = has_exact_solver(problem)
        self.seconds = 0.0  # spent on that solve

    def add_bound(self, dual: Dual | None, bound: float) -> None:
        if not self.fault and (bound > self.bound or (self.dual is None and bound == self.bound)):
            self.dual, self.bound = dual, bound

    def add(self, solution: Solution) -> None:
        self.add_bound(solution.dual, solution.lower_bound)
        if not solution.violation and solution.objective < self.ceiling:
            self.feasible = solution
        self.fault = self.fault or next(iter(solution.faults), "")
        if not self.fault and self.feasible is not None:
            certificate = self._certificate(self.feasible, as_given=False)
            if certificate.infeasible or certificate.gap < 0:
                self.fault = (
                    f"the bound {self.bound:.9g} of {type(self.problem).__name__} is wrong, as a "
                    f"feasible point has the objective {self.ceiling:.9g}: check its dual_bound"
                )
        if self.fault:
            self.dual, self.bound = None, -math.inf

    @property
    def ceiling(self) -> float:
        """The least objective of a feasible point so far."""
        return math.inf if self.feasible is None else self.feasible.objective

    def is_beaten(self, solution: Solution, tol: float) -> bool:
        """Whether another point is so much better that no bound could pass this one."""
        return relative_gap(self.problem, solution.objective, self.ceiling) > tol

    def strengthen(self, tol: float) -> None:
        """Find the best bound that we can prove, unless that has been tried."""
        if self.may_solve and not self.fault and self.bound < math.inf:
            self.may_solve, began = False, time.perf_counter()
            with suppress(SolverError, TooLargeError):
                self.strongest = best_provable(self.problem, self.max_time, tol)
                self.add(self.strongest)
            self.seconds = time.perf_counter() - began

    def decide(self, solution: Solution, tol: float, as_given: bool) -> tuple[Certificate, Verdict]:
        """The verdict on a run that has been added. It is on the point, whatever its own dual.

        A weak bound would fail a right answer, and would pass one that undercuts the optimum by
        breaking a constraint.
        """
        outcome = judge(self._certificate(solution, as_given), tol).outcome
        if solution.violation or (outcome is Outcome.GAP and not self.is_beaten(solution, tol)):
            self.strengthen(tol)
        certificate = self._certificate(solution, as_given)
        if self.fault:
            return certificate, Verdict(Outcome.BOUND, self.fault)
        verdict = judge(certificate, tol)
        cut_short = self.strongest is not None and self.strongest.status is Status.TIME_LIMIT
        if verdict.passed and solution.violation and cut_short and not solution.converged:
            verdict = Verdict(Outcome.FEASIBILITY, TOO_LITTLE_TIME)
        return certificate, verdict

    def _certificate(self, solution: Solution, as_given: bool) -> Certificate:
        return Certificate.of_run(self.problem, solution, self.dual, self.bound, as_given)
