"""The best point and the best bound of a run so far."""

from __future__ import annotations

import math
from dataclasses import replace

from cvxmetric.formulations.problem import ACCURACY, Dual, Point, Problem
from cvxmetric.solvers.judge import Certificate, Outcome, contradicts, judge
from cvxmetric.solvers.score import Score, relative_gap
from cvxmetric.solvers.solution import Status

ROUNDING_SHARE = 0.05  # of tol, that the rounding of each of the two figures may take
COARSEST = 1e-9  # accuracy of an objective, however loose the tolerance
HEADROOM = 0.01  # of tol, by which a raised point clears the bound, so that better ones stay below


class Best:
    """Scores every offer from the problem's data. Point and bound may come from different ones."""

    def __init__(self, problem: Problem, tol: float) -> None:
        if problem.refusal:
            raise ValueError(problem.refusal)
        self.problem, self.tol = problem, tol
        self.accuracy = max(ROUNDING_SHARE * tol, 1e-14) if tol else ACCURACY
        self.feasible: Score | None = None
        self.violating: Score | None = None  # it can undercut the optimum, so lower is not better
        self.dual: Dual | None = None
        self.bound = problem.prior_bound()
        self.stationarity = math.inf
        self.fault = ""  # how a feasible point has shown the problem's bounds to be wrong

    @property
    def score(self) -> Score | None:
        feasible, violating = self.feasible, self.violating
        if feasible is None or violating is None:
            return feasible or violating
        return (
            feasible
            if self._error(feasible) <= max(self._error(violating), self.tol)
            else violating
        )

    def offer_dual(self, guess: Dual | None) -> None:
        if guess is None or self.bound == math.inf or self.fault:
            return
        dual, bound = self.problem.infeasibility_proof(guess), math.inf
        if dual is None:
            dual, bound = self.problem.proved_bound(guess, self.accuracy)
        if bound > self.bound or (self.dual is None and bound == self.bound):
            self.dual, self.bound = dual, float(bound)
            self._check_bound()

    def offer_point(self, x: Point, in_full: bool = True) -> Score:
        """Without `in_full`, the caller has yet to call `measure_stationarity`."""
        score = self._scored(x)
        if score.excess != 0:
            if self.violating is None or self._error(score) <= self._error(self.violating):
                self.violating = score
        elif self.feasible is None or score.ceiling <= self.feasible.ceiling:
            self.feasible, self.stationarity = score, math.inf
            self._check_bound()
            if in_full:
                self.measure_stationarity()
        return score

    def measure_stationarity(self) -> None:
        if self.feasible is not None and not self.problem.convex:
            self.stationarity = self.problem.stationarity(self.feasible.x)

    def _scored(self, x: Point) -> Score:
        return Score.of(self.problem, x, min(self.accuracy, COARSEST))

    def _check_bound(self) -> None:
        point = self.feasible
        if point is not None and contradicts(self.problem, point, self.bound):
            self.fault = (
                f"the bound {self.bound:.9g} of {type(self.problem).__name__} is wrong, as a "
                f"feasible point has the objective {point.objective:.9g}: check its dual_bound"
            )
            self.dual, self.bound = None, -math.inf

    def _error(self, score: Score) -> float:
        gap = abs(relative_gap(self.problem, score.ceiling, self.bound))
        return max(min(gap, 1.0), self.problem.relative_violation(score.x, score.excess))

    def certificate(self, score: Score) -> Certificate:
        return Certificate.of(self.problem, score, self.dual, self.bound, self.stationarity)

    def outcome(self, score: Score) -> Outcome:
        """A run returns the repaired point, so its repair is not held against it."""
        return judge(self.certificate(replace(score, repair=0.0)), self.tol).outcome

    def verdict(self) -> Status | None:
        """What is proved so far, if it is enough to stop."""
        if self.bound == math.inf:
            return Status.INFEASIBLE
        outcome = None if self.score is None else self.outcome(self.score)
        return Status(outcome) if outcome in (Outcome.OPTIMAL, Outcome.STATIONARY) else None

    @property
    def passes_by_violating(self) -> bool:
        """Whether the best point passes, but breaks a constraint, so may undercut the optimum."""
        score, passing = self.score, (Outcome.OPTIMAL, Outcome.NEARLY_FEASIBLE)
        return score is not None and score.excess > 0 and self.outcome(score) in passing

    def raise_to_bound(self) -> None:
        """Scale a point that undercuts the bound until it clears it, if it then still passes."""
        low = self.score
        if low is None or low.objective >= self.bound:
            return
        unit = self.problem.gap_unit(low.objective, self.bound)
        rise = self.bound + HEADROOM * self.tol * unit - low.objective
        probe = self._scored(_times(low.x, 1 + rise / unit))
        if probe.objective != low.objective:
            factor = 1 + rise / unit * rise / (probe.objective - low.objective)
            if self.outcome(raised := self._scored(_times(low.x, factor))) is Outcome.OPTIMAL:
                self.violating = replace(raised, repair=max(low.repair, abs(factor - 1)))


def _times(x: Point, factor: float) -> Point:
    if isinstance(x, dict):
        return {name: _times(part, factor) for name, part in x.items()}
    return type(x)(_times(part, factor) for part in x) if type(x) in (list, tuple) else x * factor
