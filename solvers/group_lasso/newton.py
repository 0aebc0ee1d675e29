"""MT-SRML's group lasso by an active-set method with Newton steps.

The problem is min sum_m |z - K_m a_m|^2 + lam sum_n |a^n|. A round

    - chooses a working set of rows (`pricing.py`),
    - solves the problem on it by Newton steps (`ridge.py`), or by ADMM if it is large (`admm.py`),
    - and measures every row's dual constraint and the gap.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.kernels import READ_COST, row_norms
from cvxmetric.proof.deadline import TimeIsUpError
from cvxmetric.solvers.group_lasso import pricing
from cvxmetric.solvers.group_lasso.admm import admm, first_weights, weights_near
from cvxmetric.solvers.group_lasso.pricing import Estimate
from cvxmetric.solvers.group_lasso.ridge import Factors, Fit, Ridge, newton_step
from cvxmetric.solvers.group_lasso.shrinkage import lengths
from cvxmetric.solvers.group_lasso.working_set import Passes, WorkingSet, require_plain
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

SMALLEST_SAFE_RATIO = 1e-10  # of lam to lam_max; below it rounding may stop the first steps

GROWTH = 1.5  # rows that may enter in a round, for each row of the support
NEARLY_ALL = 0.8  # of the rows; from here on, taking the rest costs less than another round
MOST_STEPS = 8  # in a round
SETTLED = 0.1  # with no violation above this, a round aims at the final accuracy
DEAR_PRODUCT = 1e8  # flops; about three Newton steps on a small set
CHEAP_ROWS = 64  # that may enter where only the measuring is dear; 128 took more rounds
ROUGH = 0.02  # ADMM's error in the rounds before, at which its support is about right
ADMM_FLOPS = 1e7  # of a Newton step; below it, ADMM's many steps cost more in calls than they save
ADMM_TRIES = 2  # rounds in which it may disappoint: the first may only have had poor penalties
SHOWN_EVERY = 100  # products with the kernels, of which a certificate costs up to ten
PATIENCE = 6  # rounds without progress
AT_ROUNDING = "rounding stops further progress"


@dataclass(frozen=True)
class Newton(Solver):
    """Exact answers to the group lasso, at a cost that follows the size of the support.

    An iteration adds rows that break the dual constraint to a working set, solves the problem
    there, and measures every row of the whole problem again. With mu = lam / 2, the penalty of a
    row is ``min over v >= 0 of |a|^2 / v + mu^2 v``. For fixed weights v each view is a ridge
    regression, whose minimum is smooth and convex in v and takes projected Newton steps.

    Parameters
    ----------
    admm : bool, default True
        On a large working set, first try ADMM with Anderson's extrapolation, which factorises
        each view once where Newton's method does so at every step. Newton steps take over when
        it is slow.

    See Also
    --------
    APG : The poster's first-order method, which needs less memory for a large support.

    Notes
    -----
    Gap-safe screening (Ndiaye, Fercoq, Gramfort and Salmon, 2017) bars rows that it proves to be
    zero from coming back. The working set is limited to 4 GiB: 4,831 rows in six views.

    Examples
    --------
    >>> import cvxmetric as cm
    >>> cm.solve(cm.instance("lasso-S"), cm.solvers.Newton(), tol=1e-10).converged
    True
    """

    admm: bool = True

    solves = GroupLasso
    iteration_limit = 500

    @property
    def name(self) -> str:
        return "newton"

    def threads(self, problem: GroupLasso) -> AbstractContextManager[object]:
        return blas_threads_for(max(problem.product_flops, problem.shape[0] ** 3 / 3))

    def iterates(self, problem: GroupLasso, request: Request) -> Generator[Iterate, None, str]:
        require_plain(problem, type(self).__name__)
        if problem.lam >= problem.lam_max:
            yield Candidate(problem.initial_point(), steps=0)
            return AT_ROUNDING
        safe_lam = SMALLEST_SAFE_RATIO * problem.lam_max
        start = request.x
        if problem.lam < safe_lam:
            search = Search(problem.at(safe_lam), start, request, self.admm)
            yield from search.iterates()
            start = search.candidate().x
            if problem.lam < 1e-20 * safe_lam:
                return _too_small(problem)
        reason = yield from Search(problem, start, request, self.admm).iterates()
        return _too_small(problem) if problem.lam < safe_lam else reason


def _too_small(problem: GroupLasso) -> str:
    if problem.lam == 0:
        return "at lam = 0 no rounded dual point is feasible, so no gap can be proved: raise lam"
    return (
        f"rounding hides the gap at lam = {problem.lam / problem.lam_max:.2g} lam_max: "
        "scale the views alike, or raise lam"
    )


class Search:
    """The state of a run. A, the weights and mu are in the working set's units."""

    def __init__(
        self, problem: GroupLasso, start: Array | None, request: Request, admm: bool
    ) -> None:
        self.problem = problem
        self.tol = request.tol
        doublets = problem.shape[0]
        self.set = WorkingSet(problem.operator, Passes(doublets, request))
        self.mu = problem.lam / 2 / self.set.unit
        A = self._usable(start)
        # Residuals are updated, not recomputed, so the dual keeps digits that A cannot hold.
        self.residuals = self.dual = problem.residuals(A)  # the dual is theta / 2
        self.set.passes.add(columns=int(A.any(axis=1).sum()))
        self.surplus = 0.0  # |residuals|^2 - |dual|^2
        self.A = A * self.set.unit
        self.weights = row_norms(self.A) / self.mu
        self.barred = np.zeros(doublets, dtype=bool)
        self.factors: Factors | None = None
        self.admm_tries = ADMM_TRIES * admm
        self.admm_error = math.inf

    def _usable(self, start: Array | None) -> Array:
        """A warm start without the remnants that other solvers leave for zero, if it helps."""
        zero = self.problem.initial_point()
        if start is None or not start.any():
            return zero
        norms = row_norms(start)
        A = start * (norms > 1e-9 * norms.max())[:, None]
        fits = np.count_nonzero(A.any(axis=1)) <= self.set.most_rows
        return A if fits and self.problem.objective(A) < self.problem.objective(zero) else zero

    def candidate(self, steps: int = 1) -> Candidate:
        return Candidate(self.A / self.set.unit, 2 * self.dual, steps)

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
        idle = 0
        work = 0.0
        product_cost = self.problem.operator.cost
        while idle < PATIENCE:
            with blas_threads_for(max(product_cost, len(self.A) * len(self.set.rows) ** 2)):
                if not self._improve(correlations, estimate):
                    break
                correlations, estimate = self._measure()
            work += product_cost + self.problem.shape[1] * len(self.set.rows) ** 3
            due = work >= SHOWN_EVERY * product_cost and estimate.gap < certified_gap / 20
            if estimate.gap <= self.tol or due:
                certified_gap = estimate.gap
                work = 0.0
                yield self.candidate()
            else:
                yield partial(self.candidate)
            progress = estimate.objective < lowest * (1 - 1e-12) or estimate.gap < smallest_gap / 2
            if progress and estimate.gap > 0:
                idle = 0
            elif self.dual is self.residuals:
                idle += 1
            else:
                self.admm_tries -= 1
            lowest, smallest_gap = min(lowest, estimate.objective), min(smallest_gap, estimate.gap)
            if self._outgrown(estimate):
                return f"the support outgrew its limit of {self.set.most_rows:,} rows: raise lam"
        return AT_ROUNDING

    def _outgrown(self, estimate: Estimate) -> bool:
        """Whether the set is all but full, and has no room for the rows that should enter."""
        used = self.weights > 0
        limit = self.set.most_rows
        wanted = used | (estimate.dual_norms > self.problem.lam / 2)
        return bool(used.sum() >= 0.98 * limit and wanted.sum() > limit)

    @property
    def _only_measuring_is_dear(self) -> bool:
        return self.set.by_moments and self.problem.operator.cost > DEAR_PRODUCT

    def _adjoint(self, theta: Array) -> Array:
        self.set.passes.add()
        return self.problem.operator.adjoint(theta)

    def _measure(self) -> tuple[Array, Estimate]:
        """K' dual in the problem's units, and the gap."""
        correlations = self._adjoint(self.dual)
        A = self.A[self.weights > 0] / self.set.unit
        return correlations, Estimate.of(self.problem, A, self.dual, correlations, self.surplus)

    def _improve(self, correlations: Array, estimate: Estimate) -> bool:
        """One round; False if no step could be taken."""
        outside = self._renew_set(estimate)
        rows = self.set.rows
        own = dual = correlations[rows].T.copy() / self.set.unit
        if self.dual is not self.residuals:
            own = self._adjoint(self.residuals)[rows].T.copy() / self.set.unit
        ridge = Ridge(self.set, self.A[rows].T.copy(), own, self.mu)
        with blas_threads_for(len(rows) ** 3 / 3):
            large = self.problem.shape[1] * len(rows) ** 3 >= ADMM_FLOPS
            if large and self.admm_tries > 0 and self._split(ridge, dual, outside):
                return True
            fit = self._descend(ridge, outside)
        if fit is not None:
            self._move(fit.change, fit.weights)
            self.factors = fit.factors
        return fit is not None

    def _move(self, change: Array, weights: Array, dual_change: Array | None = None) -> None:
        residuals = dual = self.residuals - self.set.apply(change)
        surplus = 0.0
        if dual_change is not None:
            dual = self.residuals - self.set.apply(dual_change)
            surplus = float(np.vdot(residuals - dual, residuals + dual))
        self.residuals = residuals
        self.dual = dual
        self.surplus = surplus
        self.weights[self.set.rows] = weights
        self.A[self.set.rows] += change.T

    def _split(self, ridge: Ridge, dual_correlations: Array, outside: float) -> bool:
        """A round of ADMM; False if it found nothing."""
        weights = self.weights[self.set.rows]
        whole = len(self.set.rows) == len(self.A)
        if weights.any() and (outside <= SETTLED or self.admm_tries < ADMM_TRIES):
            weights = weights_near(weights)
        else:
            weights = first_weights(ridge, math.sqrt(np.mean(self.problem.z**2)))
        goal = min(self.tol, self.admm_error / 10) if whole or outside <= SETTLED else ROUGH
        factors = ridge.factors(weights) if 0 < weights.min() <= weights.max() < math.inf else None
        split = None if factors is None else admm(ridge, factors, dual_correlations, goal)
        if split is None:
            self.admm_tries = 0
            return False
        self.admm_tries -= split.error > goal
        self.admm_error = split.error if outside <= 0 else math.inf
        self._move(split.change, lengths(ridge.anchor + split.change) / self.mu, split.dual_change)
        self.factors = None
        return True

    def _descend(self, ridge: Ridge, outside: float) -> Fit | None:
        """Newton steps, until measuring the whole problem is worth more than another."""
        weights = self.weights[self.set.rows]
        fit = ridge.fit(weights) if self.factors is None else ridge.fit_with(weights, self.factors)
        # The set may be complete already. Where measuring is dear, that is worth a few steps.
        dear = self.problem.operator.cost > DEAR_PRODUCT
        goal = self.tol / 2 if outside <= SETTLED or (dear and outside < 1) else outside / 2
        if self._only_measuring_is_dear:
            goal = min(goal, SETTLED)
        for _ in range(MOST_STEPS):
            if fit is None or (better := newton_step(ridge, fit, goal)) is None:
                break
            fit = better
            size = len(better.factors.support)
            step_cost = len(ridge.anchor) * (2 * size**3 + 10 * READ_COST * size**2)
            if fit.error <= goal or step_cost > self.problem.operator.cost:
                break
        return fit

    def _renew_set(self, estimate: Estimate) -> float:
        """Returns the worst relative violation of the dual constraint off the support."""
        rows, room = self.set.rows, self.set.most_rows
        self.barred[rows] |= estimate.proved_zero(self.set.column_norms(), rows)

        wanted = self.weights > 0
        size = int(wanted.sum())
        violations = np.where(
            wanted | self.barred, -math.inf, estimate.dual_norms / (self.problem.lam / 2) - 1
        )
        fewest = CHEAP_ROWS if self._only_measuring_is_dear else pricing.FEWEST_ROWS
        count = max(fewest, int(GROWTH * size)) if size else pricing.first_rows(self.problem)
        wanted[pricing.entering(self.problem, violations, min(count, room - size))] = True

        near = rows[violations[rows] > -pricing.NEAR]
        if np.count_nonzero(wanted) + np.count_nonzero(~wanted[near]) <= room:
            wanted[near] = True
        if NEARLY_ALL * len(wanted) <= np.count_nonzero(wanted) and len(wanted) <= room:
            wanted |= ~self.barred
        keep = wanted[rows]
        wanted[rows] = False
        order = self.set.replace(keep, np.flatnonzero(wanted))
        if self.factors is not None:
            position = np.empty(len(rows), dtype=np.intp)
            position[order] = np.arange(len(order))
            self.factors = replace(self.factors, support=position[self.factors.support])
        return float(violations.max(initial=0.0))
