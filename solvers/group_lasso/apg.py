"""MT-SRML's Algorithm 1: accelerated proximal gradient steps (Beck and Teboulle, 2009).

For min sum_m |z - K_m a_m|^2 + lam sum_n |a^n|, with the step eta, an iteration is

    A+ = V + 2 eta K' (z - K V), with each row then shortened by lam eta
    V+ = A+ + momentum (A+ - A).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_count, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.group_lasso import pricing
from cvxmetric.solvers.group_lasso.anderson import Anderson
from cvxmetric.solvers.group_lasso.pricing import Estimate
from cvxmetric.solvers.group_lasso.rows import Rows, gap_on_rows, projected
from cvxmetric.solvers.group_lasso.shrinkage import lengths, shrunk, shrunk_by_entry
from cvxmetric.solvers.group_lasso.working_set import require_plain
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

SAMPLE_EVERY = 10  # iterations between the points that are extrapolated
CHECK_SHARE = 0.15  # of the iterations so far, until all rows are measured again
NEARLY_DONE = 10  # times tol; that share of the iterations gains about this factor
LEAVING = 0.1  # share of the rows that must leave for a change of the set to pay
CALL_COST = 2e6  # of an iteration's calls to NumPy, in flops
SHOWN_EVERY = 300  # products with stored kernels, of which a certificate costs up to thirty

STEP_GROWTH = 1.03  # the loss is flatter on a sparse support; faster growth wastes more trials
MOST_GROWTH = 1e15  # over the safe step, along a direction in which the loss is flat


@dataclass(frozen=True)
class APG(Solver):
    """Accelerated proximal gradient steps: Algorithm 1 of MT-SRML (Wu, Zhou, Zhu, Hu and Shi).

    An iteration takes a gradient step of size eta from the search point V, shortens each row by
    ``lam eta``, and moves V on past the new point. The poster's own rule is
    ``APG(step=0.002, restart=False, screening=False)``; everything else here is ours.

    Parameters
    ----------
    step : float, optional
        The poster's fixed eta. By default each step is found by backtracking.
    restart : bool, default True
        Drop the momentum when it points uphill (O'Donoghue and Candes, 2015).
    screening : bool, default True
        Leave out rows that are proved zero (Ndiaye, Fercoq, Gramfort and Salmon, 2017).
    patience : int, optional
        Give up after this many iterations in which the gap fell by less than a tenth.
    precondition : bool, optional
        Give each entry of A its own step size, inverse to its absolute row sum in ``K_m' K_m``.
        A fixed `step` is then the shortest of them.
    working_set : bool, optional
        Move only the rows that are in use or break the dual constraint, and measure the others
        from time to time.
    extrapolate : bool, optional
        Also try as a dual the residuals of an extrapolation of the latest iterates, after
        Massias, Gramfort and Salmon (2018). The iterates stay as they are.
    project : bool, optional
        Near the end, also try the best dual within the linearised constraints, if the rows are
        few enough for Gram matrices. It takes a linear solve, and the iterates stay as they are.

    See Also
    --------
    Newton : Faster wherever its working set fits in memory.

    Notes
    -----
    The last four settings are on by default, and off by default if `step` is given.

    Examples
    --------
    >>> import cvxmetric as cm
    >>> cm.solve(cm.instance("lasso-S"), cm.solvers.APG(working_set=False)).converged
    True
    """

    step: float | None = None
    restart: bool = True
    screening: bool = True
    patience: int | None = None
    precondition: bool | None = None
    working_set: bool | None = None
    extrapolate: bool | None = None
    project: bool | None = None

    solves = GroupLasso
    first_order = True

    def __post_init__(self) -> None:
        if self.step is not None:
            as_number(self.step, "step", positive=True)
        if self.patience is not None:
            as_count(self.patience, "patience")

    @property
    def name(self) -> str:
        return "apg"

    def threads(self, problem: GroupLasso) -> AbstractContextManager[object]:
        return blas_threads_for(problem.product_flops, only_numpy=True)

    def _on(self, setting: bool | None) -> bool:
        return self.step is None if setting is None else setting

    def iterates(self, problem: GroupLasso, request: Request) -> Generator[Iterate, None, None]:
        require_plain(problem, type(self).__name__)
        if problem.lam >= problem.lam_max:
            yield Candidate(problem.initial_point(), steps=0)
            return
        start = problem.initial_point() if request.x is None else request.x
        with request.building():
            rows = Rows(problem, request)
            barred = np.zeros(len(start), dtype=bool)
            if self._on(self.working_set):
                point = rows.stacked(start.T * rows.unit)
                self._renew(rows, rows.measured(point, point)[0], start, barred)
            steps = Momentum(rows, start, self.step, self.restart, self._on(self.precondition))
        history = Anderson()
        at_zero = problem.shape[1] * float(problem.z @ problem.z)
        check_at = SAMPLE_EVERY
        marked_gap = math.inf
        marked_at = 0
        work = 0.0
        for iteration in itertools.count(1):
            sample = steps.advance()
            if self._on(self.extrapolate) and iteration % SAMPLE_EVERY == 0:
                history.add(*sample)
            if iteration < check_at:
                yield partial(self._candidate, rows, steps.A, history, request.tol)
                continue
            A = rows.whole(steps.A[0])
            estimate, dual = rows.measured(
                steps.A, self._dual_point(rows, steps.A, history, request.tol)
            )
            # Measuring should take less time than the iterations do.
            iteration_cost = rows.cost + CALL_COST
            product_cost = problem.operator.cost + CALL_COST
            # A projected dual follows the iterate closely, so its gap shows that the end is near.
            ending = self._on(self.project) and estimate.gap < NEARLY_DONE * request.tol
            share = CHECK_SHARE / 3 if ending else CHECK_SHARE
            wait = max(2 * SAMPLE_EVERY, share * iteration, 2 * product_cost / iteration_cost)
            check_at = iteration + int(wait)
            work = work + wait * iteration_cost
            if estimate.gap < 0.9 * marked_gap:
                marked_gap = estimate.gap
                marked_at = iteration
            ended = estimate.gap <= 0 or iteration - marked_at > (self.patience or math.inf)
            done_or_diverging = estimate.gap <= request.tol or not estimate.objective <= at_zero
            if ended or done_or_diverging or work > SHOWN_EVERY * product_cost:
                work = 0.0
                yield Candidate(A, dual)
            else:
                yield partial(Candidate, A, dual)
            if ended:
                return
            V = rows.whole(steps.V[0])
            if self._renew(rows, estimate, np.hstack([A, V]), barred):
                steps.resume(A, V)
                history = Anderson()

    def _candidate(self, rows: Rows, point: Array, history: Anderson, tol: float) -> Candidate:
        """The passes that it takes are the judge's, not the method's."""
        with rows.passes.uncounted():
            dual = rows.measured(point, self._dual_point(rows, point, history, tol))[1]
        return Candidate(rows.whole(point[0]), dual)

    def _dual_point(self, rows: Rows, point: Array, history: Anderson, tol: float) -> Array:
        gap = partial(gap_on_rows, rows, point)
        best = min([point, history.extrapolated()], key=gap) if history.count > 1 else point
        # Projecting about squares the gap.
        if self._on(self.project) and tol < gap(best) < 3 * math.sqrt(tol):
            with blas_threads_for(len(rows) ** 3 / 3):
                best = min([best, projected(rows, best)], key=gap)
                if tol < gap(best) < 3 * NEARLY_DONE * tol:  # the linearisation may be all it lacks
                    best = min([best, projected(rows, best)], key=gap)
        return best

    def _renew(self, rows: Rows, estimate: Estimate, points: Array, barred: Array) -> bool:
        """Let rows leave and enter, if that pays. Rows that the points use must stay."""
        problem, present = rows.problem, rows.indices
        if self.screening:
            barred |= estimate.proved_zero(problem.operator.column_norms, np.arange(len(barred)))
        keep = ~barred[present]
        new = present[:0]
        if self._on(self.working_set):
            keep, new = _working_set(rows, estimate, np.asarray(points.any(axis=1)), barred)
        leaving = np.count_nonzero(~keep) > LEAVING * len(keep)
        reduces = self.screening or self._on(self.working_set)
        to_grams = reduces and rows.grams is None and rows.suit_grams(int(keep.sum()))
        if not (len(new) or (keep.any() and (leaving or to_grams))):
            return False
        rows.replace(keep, new)
        return True


def _working_set(
    rows: Rows, estimate: Estimate, used: Array, barred: Array
) -> tuple[Array, Indices]:
    """Which rows stay, and which enter."""
    problem, present = rows.problem, rows.indices
    violations = np.where(barred, -math.inf, estimate.dual_norms - problem.lam / 2) / (
        problem.lam / 2 or 1.0
    )
    wanted = used & ~barred
    size = int(used.sum())
    if rows.grams is not None or len(present) < len(used):
        wanted[present[violations[present] > -pricing.NEAR]] = True
    violations[wanted] = -math.inf
    if violations.max() > 0:
        count = max(pricing.FEWEST_ROWS, size // 2) if size else pricing.first_rows(problem)
        wanted[pricing.entering(problem, violations, count)] = True
    keep = wanted[present]
    wanted[present] = False
    return keep, np.flatnonzero(wanted)


class Momentum:
    """The iterate A and the search point V, each stacked on its correlations K' (z - K A).

    The gradient is minus twice the correlations, which extrapolate along with the point. An entry's
    step size is `length` / (2 `metric`), where the metric is one number or one for each entry.
    """

    def __init__(
        self, rows: Rows, start: Array, step: float | None, restart: bool, precondition: bool
    ) -> None:
        self.rows = rows
        self.step = step
        self.restart = restart
        self.precondition = precondition
        self.t = 0
        self.length = math.inf
        self.resume(start, start)

    def resume(self, A: Array, V: Array) -> None:
        """From these points of the problem, after the rows have changed."""
        rows = self.rows
        self.A, self.V = (rows.stacked(x[rows.indices].T * rows.unit) for x in (A, V))
        self.norms = lengths(self.A[0])
        self.metric: Array | float = rows.row_sums() if self.precondition else 1.0
        if self.step is not None:
            self.length = self.safe = 2 * self.step * rows.unit * rows.unit * np.max(self.metric)
        elif self.precondition:
            self.length = self.safe = 1.0
        else:
            self.safe = 1 / rows.trace()
            self.length = max(min(self.length, len(rows) * self.safe), self.safe)

    def advance(self) -> tuple[Array, Array]:
        """One iteration. Returns the search point, and its step in the units of the gradient."""
        A, V = self.A, self.V
        while True:
            new = self.rows.stacked(self._proximal_step())
            move = new[0] - V[0]
            pull = self.metric * move
            # A step longer than |move|^2 / |K move|^2 has underrated the loss's curvature.
            size = float(np.vdot(move, pull))
            curvature = float(np.vdot(move, V[1] - new[1]))
            if self.length <= self.safe or not self.length * curvature > size:
                break
            self.length = max(min(self.length / 2, size / curvature), self.safe)
            checkpoint()
        mapping = pull / self.length
        # Without restarts, the method's guarantee needs steps that do not grow.
        if self.restart and self.step is None:
            self.length = min(self.length * STEP_GROWTH, MOST_GROWTH * self.safe)
        progress = new - A
        if self.restart and np.vdot(pull, progress[0]) < 0:
            self.t = 0
        self.V, self.A, self.t = new + _momentum(self.t) * progress, new, self.t + 1  # line 8
        return V, mapping

    def _proximal_step(self) -> Array:
        steps = self.length / self.metric
        moved = self.V[0] + steps * self.V[1]  # line 5
        if not isinstance(steps, np.ndarray):
            return shrunk(moved, self.rows.mu * steps)  # line 6
        new, self.norms = shrunk_by_entry(moved, self.rows.mu * steps, self.norms)
        return new


def _momentum(t: int) -> float:
    """alpha_(t+1) (1 - alpha_t) / alpha_t, with alpha_0 = 1 and alpha_(t+1) = 2 / (t + 2)."""
    alpha = 2 / (t + 1) if t else 1.0
    return 2 / (t + 2) * (1 - alpha) / alpha
