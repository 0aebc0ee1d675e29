"""The steps of the poster's Algorithm 1, on a given set of rows."""

from __future__ import annotations

import math

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.group_lasso.rows import Rows
from cvxmetric.solvers.group_lasso.shrinkage import lengths, shrunk, shrunk_by_entry

STEP_GROWTH = 1.03  # the loss is flatter on a sparse support; faster growth wastes more trials
MOST_GROWTH = 1e15  # over the safe step, along a direction in which the loss is flat


class Momentum:
    """The iterate A and the search point V, each stacked on its correlations K' (z - K A).

    The gradient is minus twice the correlations, which extrapolate along with the point. An entry's
    step size is `length` / (2 `metric`), where the metric is one number or one for each entry.
    """

    def __init__(
        self, rows: Rows, start: Array, step: float | None, restart: bool, precondition: bool
    ) -> None:
        self.rows, self.step, self.restart, self.precondition = rows, step, restart, precondition
        self.t, self.length = 0, math.inf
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
            size, curvature = float(np.vdot(move, pull)), float(np.vdot(move, V[1] - new[1]))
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
