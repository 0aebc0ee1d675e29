"""What several runs on one problem prove together, so that every tool judges by the same bounds."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.problem import Problem
from cvxmetric.proof.verdict import Outcome
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.judge import Certificate, Score, Verdict, judge
from cvxmetric.solvers.loop import WITHOUT_OPTIMUM, best_provable
from cvxmetric.solvers.reference import NO_OPTIMUM
from cvxmetric.solvers.registry import has_exact_solver
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import SolverError
from cvxmetric.validation.tables import outwards


class Evidence(Best):
    """The runs' best bounds. Where those leave a doubt, it solves the problem once more."""

    def __init__(
        self, problem: Problem, max_time: float | None = None, floor: float | None = None
    ) -> None:
        super().__init__(problem, 0.0, floor)
        self.max_time = max_time
        self.ours: Solution | None = None  # that further run
        self.may_solve = has_exact_solver(problem)

    def is_beaten(self, solution: Solution, tol: float) -> bool:
        """Whether a feasible point is so much better that no bound could pass this one."""
        certificate = self._certificate_of(solution, as_given=False)
        return certificate.figures().floor.gap(solution.objective, self.ceiling.value) > tol

    def strengthen(self, tol: float) -> Solution | None:
        """Find the best bounds that we can prove, unless that has been tried. Return that run."""
        if self.may_solve and not self.fault and self.bound < math.inf:
            self.may_solve = False
            with suppress(SolverError, TooLargeError):
                self.ours = best_provable(self.problem, self.max_time, tol, self.floor)
                self.add_run(self.ours)
        return self.ours

    def decide(self, solution: Solution, tol: float, as_given: bool) -> tuple[Certificate, Verdict]:
        """The verdict on a run that has been added. It is on the point, whatever its own dual."""
        figures = self._certificate_of(solution, as_given).figures()
        outcome = figures.outcome(tol)
        may_be_right = outcome is Outcome.GAP and not self.is_beaten(solution, tol)
        may_be_infeasible = outcome is Outcome.FEASIBILITY and self.ceiling.value == math.inf
        is_open = outcome is Outcome.UPPER or figures.is_provisional
        if may_be_right or may_be_infeasible or is_open or has_no_point(solution):
            self.strengthen(tol)
        certificate = self._certificate_of(solution, as_given)
        if self.fault:
            return certificate, Verdict(Outcome.BOUND, self.fault)
        verdict = judge(certificate, tol)
        reasons = [verdict.reason]
        if has_no_point(solution) and not (verdict.passed and solution.converged):
            reasons = ["it gave no point"]
        if is_refuted(solution.claim, certificate, tol):
            reasons.insert(0, _refutation(solution.claim, certificate))
        return certificate, Verdict(verdict.outcome, "; ".join(filter(None, reasons)))

    def _certificate_of(self, solution: Solution, as_given: bool) -> Certificate:
        score = Score.of_run(self.problem, solution, as_given)
        # A backend is lent our proof, which counts for it only if it claimed as much.
        is_claimed = not solution.claim or solution.claim.startswith(NO_OPTIMUM)
        has_own_proof = solution.status in WITHOUT_OPTIMUM and is_claimed
        stationarity = 0.0 if solution.status is Status.STATIONARY else math.inf
        return replace(self.certificate(score, has_own_proof), stationarity=stationarity)


def has_no_point(solution: Solution) -> bool:
    """Whether the solver gave none, so that `x` is only the problem's initial point."""
    return not solution.trace


def is_refuted(claim: str, certificate: Certificate, tol: float) -> bool:
    """A backend that calls its point inaccurate has promised no tolerance."""
    return claim != "optimal_inaccurate" and certificate.figures(tol).upholds(claim, tol) is False


def _refutation(claim: str, c: Certificate) -> str:
    if c.infeasible or c.upper_bound == -math.inf:
        state = "infeasible" if c.infeasible else "unbounded"
        return f"it claimed {claim}, but the problem is proved {state}"
    low, high = c.lower_bound, c.upper_bound
    if c.maximised:
        low, high = 0.0 - high, 0.0 - low
    return f"it claimed {claim}, but the optimum lies in [{', '.join(outwards(low, high))}]"
