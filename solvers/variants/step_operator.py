"""The pairs' term of a step variant, on stored rows where they fit and matrix-free beyond."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.proof.deadline import chunks
from cvxmetric.solvers.envelopes import (
    Term,
)
from cvxmetric.solvers.linalg import (
    pack,
    triangle,
    unpack,
)

STORED_ENTRIES = 1 << 26  # 512 MiB
WIDEST_STORED = 16  # times the views: past this side, a row costs more to read than to compute
STALE = 0.1  # of a curvature: with smaller errors, a Newton step still gains a digit or more
MOST_TURNOVER = 10.0  # times a running sum: its updates then cost one digit at most


class RunningSum:
    """sum_p w_p S_p, updated where few weights have changed. `sizes` are the norms of the S_p."""

    def __init__(self, sizes: Array) -> None:
        self.sizes = sizes
        self.weights = np.zeros(len(sizes))
        self.total: Any = 0.0
        self.turnover = 0.0  # of all that was added or taken away, which the rounding follows

    def at(self, weights: Array, summed: Callable[[Array], Array]) -> Array:
        change = weights - self.weights
        size = float(np.abs(weights) @ self.sizes)
        self.turnover += float(np.abs(change) @ self.sizes)
        few = 2 * np.count_nonzero(change) < np.count_nonzero(weights)
        if few and self.turnover <= MOST_TURNOVER * size:
            self.total += summed(change)
        else:
            self.total = summed(weights)
            self.turnover = size
        self.weights = weights.copy()
        return self.total.copy()


class PairTerm(Term):
    """sum_p c_p loss(y_p dist_p - offset_p). Without a loss, none may be above 0."""

    def __init__(
        self, pairs: Differences, signs: Array, offsets: Array, weights: Array, loss: Loss | None
    ) -> None:
        self.pairs = pairs
        self.signs = signs
        self.offsets = offsets
        self.weights = weights
        self.loss = loss
        self.smooth = loss is not None and loss.smooth
        self.y = np.zeros(len(signs))
        self.rows = None
        self.traces = pairs.traces() * np.abs(signs)
        self._gradient, self._hessian = RunningSum(self.traces), RunningSum(self.traces**2)
        size = len(triangle(pairs.side)[0])
        if len(pairs) * size <= STORED_ENTRIES and pairs.side**2 <= 4 * WIDEST_STORED * pairs.width:
            rows = np.empty((len(pairs), size))
            for part in chunks(len(pairs), pairs.side**2):
                rows[part] = self._rows(part)
            self.rows = rows

    def _rows(self, chosen: slice | Indices) -> Array:
        if self.rows is not None:
            return self.rows[chosen]
        u = self.pairs.vectors(chosen)
        return pack(u.mT @ (u * self.signs[chosen, None, None]))

    def forward(self, x: Array) -> Array:
        return self.signs * self.pairs.inner(x) if self.rows is None else self.rows @ pack(x)

    def adjoint(self, y: Array) -> Array:
        return self._gradient.at(y, self._weighted_sum)

    def hessian(self, curvatures: Array) -> Array:
        """Of the packed x, with each curvature right to within `STALE`."""
        known = self._hessian.weights
        will_do = np.abs(curvatures - known) <= STALE * curvatures
        return self._hessian.at(np.where(will_do, known, curvatures), self._weighted_squares)

    def _weighted_sum(self, y: Array) -> Array:
        if self.rows is None:
            return self.pairs.weighted_sum(self.signs * y)
        used = np.flatnonzero(y)
        packed = y[used] @ self.rows[used] if 8 * len(used) < len(y) else y @ self.rows
        return unpack(packed, self.pairs.side)

    def _weighted_squares(self, weights: Array) -> Array:
        size = len(triangle(self.pairs.side)[0])
        total = np.zeros((size, size))
        for sign in (1.0, -1.0):
            used = np.flatnonzero(sign * weights > 0)
            for part in chunks(len(used), size, least=1024):
                rows = self._rows(used[part])
                rows *= np.sqrt(sign * weights[used[part], None])
                total += sign * (rows.T @ rows)
        return total

    def multiplier(self, v: Array, sigma: Any) -> Array:
        if self.loss is None:
            return sigma * np.maximum(v - self.offsets, 0)
        return self.weights * self.loss.envelope(v - self.offsets, self.weights / sigma)

    def jacobian(self, v: Array, sigma: Any) -> Array:
        if self.loss is None:
            return sigma * (v > self.offsets)
        return self.weights * self.loss.curvature(v - self.offsets, self.weights / sigma)

    def value(self, p: Array) -> float:
        return 0.0 if self.loss is None else float(self.weights @ self.loss.value(p - self.offsets))
