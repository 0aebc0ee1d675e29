"""Newton steps on one weight a row, over a growing working set."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.deadline import TimeIsUpError
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.kernels import READ_COST, row_norms
from cvxmetric.solvers.group_lasso.ridge import Factors, Fit, Ridge
from cvxmetric.solvers.group_lasso.screening import Estimate
from cvxmetric.solvers.group_lasso.step import newton_step
from cvxmetric.solvers.group_lasso.watch import Watch
from cvxmetric.solvers.group_lasso.working_set import WorkingSet
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

FIRST_ROWS = 48  # about the support at a tenth of lam_max
GROWTH = 1.5  # rows that may enter in a round, for each row of the support
MOST_STEPS = 8  # in a round
MARGIN = 0.02  # rows this close to breaking the dual constraint may enter too
SETTLED = 0.1  # with no violation above this, a round aims at the final accuracy
SHOWN_EVERY = 30  # products with the kernels, of which a certificate costs about six
PATIENCE = 6  # rounds without progress
SMALLEST_SAFE_RATIO = 1e-10  # of lam to lam_max; below it rounding may stop the first steps
ROUNDING = "rounding stops further progress"


@dataclass(frozen=True)
class Newton(Solver):
    """Exact answers to the group lasso, at a cost that follows the size of the support.

    An iteration adds the rows that break the dual constraint most to a working set, takes
    Newton steps there (see `ridge`), and measures every row of the whole problem again.
    Gap-safe screening bars the rows that it proves to be zero from coming back.
    """

    solves = GroupLasso
    iteration_limit = 500

    @property
    def name(self) -> str:
        return "newton"

    def iterates(self, problem: GroupLasso, request: Request) -> Generator[Iterate, None, str]:
        if problem.lam >= problem.lam_max:
            yield Candidate(problem.initial_point(), steps=0)
            return ROUNDING
        safe_lam = SMALLEST_SAFE_RATIO * problem.lam_max
        start = request.x
        if problem.lam < safe_lam:
            search = _Search(problem.at(safe_lam), start, request)
            yield from search.iterates()
            start = search.candidate().x
            if problem.lam < 1e-20 * safe_lam:
                return _too_small(problem)
        reason = yield from _Search(problem, start, request).iterates()
        return _too_small(problem) if problem.lam < safe_lam else reason


def _too_small(problem: GroupLasso) -> str:
    if problem.lam == 0:
        return "at lam = 0 no rounded dual point is feasible, so no gap can be proved: raise lam"
    return (
        f"rounding hides the gap at lam = {problem.lam / problem.lam_max:.2g} lam_max: "
        "scale the views alike, or raise lam"
    )


class _Search:
    """The state of a run. A, the weights and mu are in the working set's units."""

    def __init__(self, problem: GroupLasso, start: Array | None, request: Request) -> None:
        self.problem, self.tol, self.watch = problem, request.tol, Watch(request)
        doublets = problem.shape[0]
        self.set = WorkingSet(problem.operator, doublets)
        self.mu = problem.lam / 2 / self.set.unit
        A = self._usable(start)
        # Residuals are updated, not recomputed, so the dual keeps digits that A cannot hold.
        self.residuals = problem.residuals(A)
        self.A = A * self.set.unit
        self.weights = row_norms(self.A) / self.mu
        self.barred = np.zeros(doublets, dtype=bool)
        self.factors: Factors | None = None

    def _usable(self, start: Array | None) -> Array:
        """A warm start without the remnants that other solvers leave for zero, if it helps."""
        zero = self.problem.initial_point()
        if start is None:
            return zero
        norms = row_norms(start)
        A = start * (norms > 1e-9 * norms.max())[:, None]
        fits = np.count_nonzero(A.any(axis=1)) <= self.set.most_rows
        return A if fits and self.problem.objective(A) < self.problem.objective(zero) else zero

    def candidate(self, steps: int = 1) -> Candidate:
        return Candidate(self.A / self.set.unit, 2 * self.residuals, steps)

    def iterates(self) -> Generator[Iterate, None, str]:
        try:
            reason = yield from self._rounds()
        except TimeIsUpError:
            reason = "its time ran out"
        yield self.candidate(steps=0)
        return reason

    def _rounds(self) -> Generator[Iterate, None, str]:
        correlations, estimate = self._measure()
        lowest = smallest_gap = certified_gap = math.inf
        idle, work = 0, 0.0
        while idle < PATIENCE:
            gram_cost = len(self.A) * len(self.set.rows) ** 2
            with blas_threads_for(max(self.problem.operator.cost, gram_cost)):
                if not self._improve(correlations, estimate):
                    break
                correlations, estimate = self._measure()
            work += self.problem.operator.cost + len(self.residuals.T) * len(self.set.rows) ** 3
            due = (
                work >= SHOWN_EVERY * self.problem.operator.cost
                and estimate.gap < certified_gap / 20
            )
            if estimate.gap <= self.tol or due:
                certified_gap, work = estimate.gap, 0.0
                yield self.candidate()
            else:
                yield partial(self.candidate)
            progress = estimate.objective < lowest * (1 - 1e-12) or estimate.gap < smallest_gap / 2
            idle = 0 if progress and estimate.gap > 0 else idle + 1
            lowest, smallest_gap = min(lowest, estimate.objective), min(smallest_gap, estimate.gap)
            if self._outgrown(correlations):
                return f"the support outgrew its limit of {self.set.most_rows:,} rows: raise lam"
        return ROUNDING

    def _outgrown(self, correlations: Array) -> bool:
        """Whether the set is all but full, and has no room for the rows that should enter."""
        used, limit = self.weights > 0, self.set.most_rows
        wanted = used | (row_norms(correlations) > self.mu)
        return bool(used.sum() >= 0.98 * limit and wanted.sum() > limit)

    def _measure(self) -> tuple[Array, Estimate]:
        correlations = self.problem.operator.adjoint(self.residuals)
        estimate = Estimate.of(self.problem, self.A / self.set.unit, self.residuals, correlations)
        return correlations / self.set.unit, estimate

    def _improve(self, correlations: Array, estimate: Estimate) -> bool:
        """One round; False if no step could be taken."""
        outside = self._renew_set(row_norms(correlations), estimate)
        rows = self.set.rows
        anchor = self.A[rows].T.copy()
        ridge = Ridge(self.set, anchor, correlations[rows].T.copy(), self.mu, self.watch)
        with blas_threads_for(len(rows) ** 3 / 3):
            fit = self._descend(ridge, outside)
        if fit is None:
            return False
        self.factors = fit.factors
        self.weights[rows] = fit.weights
        self.A[rows] += fit.change.T
        self.residuals = self.residuals - self.set.apply(fit.change)
        return True

    def _descend(self, ridge: Ridge, outside: float) -> Fit | None:
        """Newton steps, until measuring the whole problem is worth more than another."""
        weights = self.weights[self.set.rows]
        fit = ridge.fit(weights) if self.factors is None else ridge.fit_with(weights, self.factors)
        goal = outside / 2 if outside > SETTLED else self.tol / 2
        for _ in range(MOST_STEPS):
            if fit is None or (better := newton_step(ridge, fit, goal)) is None:
                break
            fit, size = better, len(better.factors.support)
            step_cost = len(ridge.anchor) * (2 * size**3 + 10 * READ_COST * size**2)
            if fit.error <= goal or step_cost > self.problem.operator.cost:
                break
        return fit

    def _renew_set(self, reach: Array, estimate: Estimate) -> float:
        """Returns the worst relative violation of the dual constraint off the support."""
        rows = self.set.rows
        self.barred[rows] |= estimate.proved_zero(self.set.column_norms(), rows)

        wanted = self.weights > 0
        size = np.count_nonzero(wanted)
        excess = np.where(wanted | self.barred, -math.inf, reach / self.mu - 1)
        count = min(max(FIRST_ROWS, int(GROWTH * size)), self.set.most_rows - size)
        worst = np.argsort(-excess)[:count]
        wanted[worst[excess[worst] > -MARGIN]] = True

        near = excess[rows] > -0.1  # already paid for, and may yet enter
        with_near = np.count_nonzero(wanted) + np.count_nonzero(near & ~wanted[rows])
        keep = wanted[rows] | (near & (with_near <= self.set.most_rows))
        wanted[rows] = False
        order = self.set.replace(keep, np.flatnonzero(wanted), self.watch)
        if self.factors is not None:
            position = np.empty(len(rows), dtype=np.intp)
            position[order] = np.arange(len(order))
            self.factors = replace(self.factors, support=position[self.factors.support])
        return float(excess.max(initial=0.0))
