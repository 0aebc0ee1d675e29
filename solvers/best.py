"""The best point and the best bounds that are known of a problem."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from cvxmetric.formulations.problem import ACCURACY, Dual, Point, Problem
from cvxmetric.proof.verdict import Ceiling, Outcome
from cvxmetric.solvers.judge import PASSING, Certificate, Score
from cvxmetric.solvers.solution import Solution, Status

ROUNDING_SHARE = 0.05  # of tol, that the rounding of each of the two figures may take
COARSEST = 1e-9  # accuracy of an objective, however loose the tolerance
UNSTATED_ROUNDING = 1e-9  # by which a bound that rests on a user's code may be too high, relatively


class Best:
    """Has the problem check every offer. The point and each bound may come from different ones.

    `floor` replaces the problem's own floor of the gap.
    """

    def __init__(self, problem: Problem, tol: float, floor: float | None = None) -> None:
        if problem.refusal:
            raise ValueError(problem.refusal)
        self.problem, self.tol, self.floor = problem, tol, floor
        self.accuracy = max(ROUNDING_SHARE * tol, 1e-14) if tol else ACCURACY
        self.feasible: Score | None = None
        self.violating: Score | None = None  # it can undercut the optimum, so lower is not better
        self.witnessed: Score | None = None  # a violating one, beside which the ceiling is proved
        self.dual: Dual | None = None
        self.bound = problem.prior_bound()
        self.ceiling = Ceiling()
        self.ray: Point | None = None
        self.stationarity = math.inf
        self.fault = ""  # how a feasible point has shown the problem's bounds to be wrong

    @property
    def score(self) -> Score | None:
        feasible, violating = self.feasible, self.violating
        if feasible is None or violating is None:
            return feasible or violating
        if self.ray is not None or self._error(feasible) <= max(self._error(violating), self.tol):
            return feasible
        return violating

    def offer_point(self, x: Point, in_full: bool = True) -> Score:
        """Without `in_full`, the caller has yet to call `measure_stationarity`."""
        score = Score.of(self.problem, x, min(self.accuracy, COARSEST))
        self._add_ceiling(score.ceiling)
        if score.violation != 0:
            self.witnessed = score if score.ceiling is self.ceiling else self.witnessed
            self._weigh_violating(score)
        elif self.feasible is None or score.ceiling.value <= self.feasible.ceiling.value:
            self.feasible, self.stationarity = score, math.inf
            if in_full:
                self.measure_stationarity()
        return score

    def _weigh_violating(self, score: Score) -> None:
        if self.violating is None or self._error(score) <= self._error(self.violating):
            self.violating = score

    def measure_stationarity(self) -> None:
        if self.feasible is not None and not self.problem.convex:
            self.stationarity = self.problem.stationarity(self.feasible.x)

    def offer_dual(self, guess: Dual | None) -> None:
        if guess is None or self.bound == math.inf or self.fault:
            return
        proof = self.problem.infeasibility_proof(guess)
        if proof is None:
            self._add_bound(*self.problem.proved_bound(guess, self.accuracy))
        else:
            self._add_bound(proof, math.inf)

    def offer_ray(self, guess: Any) -> None:
        """It counts once a feasible point is known."""
        if guess is not None and self.ceiling.upper_bound < math.inf:
            ray = self.problem._bounded_by.unboundedness_proof(guess)
            if ray is not None:
                self.ray = ray
                self._add_ceiling(Ceiling(-math.inf))

    def add_run(self, solution: Solution) -> None:
        """Take over the bounds that a run on this problem has proved, but not its point."""
        self.fault = self.fault or next(iter(solution.faults), "")
        self.ray = self.ray if solution.ray is None else solution.ray
        self._add_bound(solution.dual, solution.lower_bound)
        self._add_ceiling(Ceiling(solution.upper_bound))
        self._add_ceiling(Ceiling(solution.upper_to_rounding, to_rounding=True))

    def _add_bound(self, dual: Dual | None, bound: float) -> None:
        if bound > self.bound or (self.dual is None and bound == self.bound):
            self.dual, self.bound = dual, float(bound)
        self._check_bounds()
        if self.witnessed is not None and self.witnessed is not self.violating:
            self._weigh_violating(self.witnessed)  # a higher bound may expose the other one

    def _add_ceiling(self, ceiling: Ceiling) -> None:
        """Once a point is proved feasible, one that is so only to rounding counts for nothing."""
        old = self.ceiling
        is_better = (ceiling.upper_bound, ceiling.value) < (old.upper_bound, old.value)
        if is_better and not ceiling.at_their_word:
            self.ceiling = ceiling
        self._check_bounds()

    def _check_bounds(self) -> None:
        upper = self.ceiling.upper_bound
        if self.bound > upper and not self.fault:
            unit = self.problem.gap_unit(upper, self.bound)
            if self.problem._is_all_ours or not self.bound - upper <= UNSTATED_ROUNDING * unit:
                remedy = "please report it" if self.problem._is_all_ours else "check its dual_bound"
                self.fault = (
                    f"the bound {self.bound:.9g} of {type(self.problem._posed).__name__} is wrong, "
                    f"as a feasible point has the objective {upper:.9g}: {remedy}"
                )
            self.bound = upper
        if self.fault:
            self.dual, self.bound = None, -math.inf

    def _error(self, score: Score) -> float:
        gap = self.certificate(score).gap
        return max(min(abs(gap), 1.0), score.relative_violation)

    def certificate(self, score: Score, own_dual: bool = True) -> Certificate:
        is_at_their_word = score.ceiling.at_their_word and score.ceiling.value < self.ceiling.value
        score = score if is_at_their_word else replace(score, ceiling=self.ceiling)
        return Certificate.of(
            self.problem, score, self.dual, self.bound, self.stationarity, own_dual, self.floor
        )

    def outcome(self) -> Outcome | None:
        """Of the best point. A run returns it repaired, so its repair is not held against it."""
        if self.score is None:
            return None
        return self.certificate(replace(self.score, repair=0.0)).figures().outcome(self.tol)

    def verdict(self) -> Status | None:
        """What is proved so far, if it is enough to stop."""
        if self.bound == math.inf:
            return Status.INFEASIBLE
        outcome = self.outcome()
        if outcome in PASSING:
            return Status.OPTIMAL
        return Status(outcome) if outcome in (Outcome.STATIONARY, Outcome.UNBOUNDED) else None

    @property
    def is_provisional(self) -> bool:
        """Whether better bounds could take the verdict `optimal` back."""
        if self.score is None or self.verdict() is not Status.OPTIMAL:
            return False
        return self.certificate(self.score).figures().is_provisional
