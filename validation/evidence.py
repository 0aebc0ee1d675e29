"""What several runs on one problem prove together, so that every tool judges by the same bounds."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.problem import Problem
from cvxmetric.proof.verdict import Outcome
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.judge import Certificate, Score, Verdict, judge
from cvxmetric.solvers.loop import best_provable
from cvxmetric.solvers.registry import has_exact_solver
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import SolverError


class Evidence(Best):
    """The runs' best bounds. Where those leave a doubt, it solves the problem once more."""

    def __init__(
        self, problem: Problem, max_time: float | None = None, floor: float | None = None
    ) -> None:
        super().__init__(problem, 0.0, floor)
        self.max_time = max_time
        self.ours: Solution | None = None  # that further run
        self.may_solve = has_exact_solver(problem)
        self.seconds = 0.0  # spent on it

    def is_beaten(self, solution: Solution, tol: float) -> bool:
        """Whether a feasible point is so much better that no bound could pass this one."""
        certificate = self._certificate_of(solution, as_given=False)
        return certificate.figures().floor.gap(solution.objective, self.ceiling.value) > tol

    def strengthen(self, tol: float) -> None:
        """Find the best bounds that we can prove, unless that has been tried."""
        if self.may_solve and not self.fault and self.bound < math.inf:
            self.may_solve = False
            began = time.perf_counter()
            with suppress(SolverError, TooLargeError):
                self.ours = best_provable(self.problem, self.max_time, tol, self.floor)
                self.add_run(self.ours)
            self.seconds = time.perf_counter() - began

    def decide(self, solution: Solution, tol: float, as_given: bool) -> tuple[Certificate, Verdict]:
        """The verdict on a run that has been added. It is on the point, whatever its own dual."""
        figures = self._certificate_of(solution, as_given).figures()
        outcome = figures.outcome(tol)
        may_be_right = outcome is Outcome.GAP and not self.is_beaten(solution, tol)
        may_be_infeasible = outcome is Outcome.FEASIBILITY and self.ceiling.value == math.inf
        if may_be_right or may_be_infeasible or outcome is Outcome.UPPER or figures.is_provisional:
            self.strengthen(tol)
        certificate = self._certificate_of(solution, as_given)
        if self.fault:
            return certificate, Verdict(Outcome.BOUND, self.fault)
        return certificate, judge(certificate, tol)

    def _certificate_of(self, solution: Solution, as_given: bool) -> Certificate:
        score = Score.of_run(self.problem, solution, as_given)
        has_own_proof = solution.status in (Status.INFEASIBLE, Status.UNBOUNDED)
        stationarity = 0.0 if solution.status is Status.STATIONARY else math.inf
        return replace(self.certificate(score, has_own_proof), stationarity=stationarity)
