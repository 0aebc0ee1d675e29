"""MT-SRML's Algorithm 1: accelerated proximal gradient steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array, as_count, as_number
from cvxmetric.formulations.deadline import TimeIsUpError
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.kernels import row_norms
from cvxmetric.solvers.group_lasso.survivors import Survivors
from cvxmetric.solvers.group_lasso.watch import Watch
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

STEP_GROWTH = 1.1  # the loss is far flatter on a sparse support than on all rows
CHECK_EVERY = 10  # iterations, or a twentieth of those so far


@dataclass(frozen=True)
class APG(Solver):
    """The poster's Algorithm 1, by default with a safe step, restarts and screening.

    `step` is the poster's fixed eta; None finds each step by backtracking. `restart` drops the
    momentum when it points uphill (O'Donoghue and Candes, 2015). `screening` leaves out rows
    that are proved to be zero. With `patience`, it gives up after that many iterations in which
    the gap fell by less than a tenth. The poster's own settings are
    `APG(step=0.002, restart=False, screening=False)`.
    """

    step: float | None = None
    restart: bool = True
    screening: bool = True
    patience: int | None = None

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

    def iterates(self, problem: GroupLasso, request: Request) -> Generator[Iterate, None, None]:
        if problem.lam >= problem.lam_max:
            yield Candidate(problem.initial_point(), steps=0)
            return
        with request.building():
            rows = Survivors(problem, Watch(request))
            safe_step = rows.safe_step()
        # In these units |K| >= 1, so 1 / L is at most 0.5.
        step = max(0.5, safe_step) if self.step is None else self.step * rows.unit * rows.unit
        # A point is stacked on its correlations K' (z - K A), which extrapolate along with it.
        start = problem.initial_point() if request.x is None else request.x
        A = V = rows.stacked(start * rows.unit)
        t, check_at, marked_gap, marked_at = 0, 1, math.inf, 0
        for iteration in itertools.count(1):
            new = _proximal_step(rows, V, step)
            if self.step is None:
                while step > max(safe_step, longest := _longest_step(V, new)):
                    if request.seconds_left <= 0:
                        yield replace(rows.candidate(A[0]), steps=0)
                        return
                    step = max(min(step / 2, longest), safe_step)
                    new = _proximal_step(rows, V, step)
                # Without restarts, the method's guarantee needs steps that do not grow.
                step = min(step * STEP_GROWTH, 1e15 * safe_step) if self.restart else step
            if self.restart and np.vdot(V[0] - new[0], new[0] - A[0]) > 0:
                t = 0
            V, A, t = new + _momentum(t) * (new - A), new, t + 1  # line 8
            if iteration < check_at:
                yield partial(rows.candidate, A[0])
                continue
            check_at = iteration + max(CHECK_EVERY, iteration // 20)
            yield rows.candidate(A[0])

            estimate = rows.estimate(A[0])
            if estimate.gap < 0.9 * marked_gap:
                marked_gap, marked_at = estimate.gap, iteration
            if estimate.gap <= 0 or iteration - marked_at > (self.patience or math.inf):
                return
            try:
                kept = rows.screen(estimate) if self.screening else None
            except TimeIsUpError:
                yield Candidate(None, steps=0)
                return
            if kept is not None:
                A, V = rows.stacked(A[0, kept]), rows.stacked(V[0, kept])


def _momentum(t: int) -> float:
    """alpha_(t+1) (1 - alpha_t) / alpha_t, with alpha_0 = 1 and alpha_(t+1) = 2 / (t + 2)."""
    alpha = 2 / (t + 1) if t else 1.0
    return 2 / (t + 2) * (1 - alpha) / alpha


def _proximal_step(rows: Survivors, V: Array, step: float) -> Array:
    moved = V[0] + 2 * step * V[1]  # line 5: the gradient is -2 K' (z - K V)
    norms = row_norms(moved)
    shrink = np.maximum(norms - rows.lam * step, 0) / np.where(norms > 0, norms, 1)  # line 6
    return rows.stacked(shrink[:, None] * moved)


def _longest_step(V: Array, new: Array) -> float:
    """|d|^2 / (2 |K d|^2) for the move d. A longer step has underrated the loss's curvature."""
    move, fall = new[0] - V[0], V[1] - new[1]
    curvature = float(np.vdot(move, fall))
    return float(np.vdot(move, move)) / (2 * curvature) if curvature > 0 else math.inf
