"""The best point and the best bound of a run so far."""

from __future__ import annotations

import math
from dataclasses import replace

from cvxmetric.formulations.problem import Dual, Point, Problem
from cvxmetric.solvers.judge import Certificate, Outcome, judge
from cvxmetric.solvers.score import Score, relative_gap
from cvxmetric.solvers.solution import Status

STATUSES = {
    Outcome.OPTIMAL: Status.OPTIMAL,
    Outcome.NEARLY_FEASIBLE: Status.OPTIMAL,
    Outcome.STATIONARY: Status.STATIONARY,
}


class Best:
    """Scores every offer from the problem's data. Point and bound may come from different ones."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol = problem, tol
        self.score: Score | None = None
        self.dual: Dual | None = None
        self.bound = problem.prior_bound()
        self.stationarity = math.inf

    def offer_dual(self, guess: Dual | None) -> None:
        if guess is None or self.bound == math.inf:
            return
        proof = self.problem.infeasibility_proof(guess)
        dual, bound = self.problem.dual_bound(guess) if proof is None else (proof, math.inf)
        if bound > self.bound or (self.dual is None and bound == self.bound):
            self.dual, self.bound = dual, float(bound)

    def offer_point(self, x: Point) -> Score:
        score = Score.of(self.problem, x)
        if self.score is None or self._beats(score, self.score):
            self.score = score
            if not self.problem.convex:
                self.stationarity = self.problem.stationarity(score.x)
        return score

    def _beats(self, new: Score, old: Score) -> bool:
        if new.excess == old.excess == 0:
            return new.objective <= old.objective or math.isnan(old.objective)
        # A point that breaks a constraint can undercut the optimum, so lower is not better.
        return self._error(new) <= self._error(old)

    def _error(self, score: Score) -> float:
        gap = abs(relative_gap(self.problem, score.objective, self.bound))
        return max(min(gap, 1.0), score.excess / self.problem.violation_unit)

    @property
    def gap(self) -> float:
        if self.score is None or self.bound == math.inf:
            return math.inf
        return relative_gap(self.problem, self.score.objective, self.bound)

    def verdict(self) -> Status | None:
        """What is proved so far, if it is enough to stop."""
        if self.bound == math.inf:
            return Status.INFEASIBLE
        if self.score is None:
            return None
        # The run returns the repaired point, so its repair is not held against it.
        returned = replace(self.score, repair=0.0)
        certificate = Certificate.of(
            self.problem, returned, self.dual, self.bound, self.stationarity
        )
        return STATUSES.get(judge(certificate, self.tol).outcome)
