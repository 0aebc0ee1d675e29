"""The checks of all of HM3L, with a lower bound that holds at every point.

Let W = L [P_1 ... P_K] with M = L'L, and t = |W|_F^2 = sum_k tr M_k.

1. tr M + gamma |P|_F^2 >= 2 sqrt(gamma) |W|_* >= 2 sqrt(gamma t), with equality only at rank 1.
2. For any 0 <= lam <= c the hinges are at least sum_p lam_p y_p (dist_p - b_p) >= g - rho t,
   where g = -sum_p lam_p y_p b_p and -rho is the least eigenvalue of any G_k(lam).

So the objective is at least 2 sqrt(gamma t) plus the upper envelope of such lines.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.proof.ball import TINY, UNIT, Array, Ball, Indices, total
from cvxmetric.proof.ball import gamma as rounding_of
from cvxmetric.proof.definite import eigenvalue_ceilings, upper_factor
from cvxmetric.proof.pairs import Pairs, centre


class Line(NamedTuple):
    """hinges >= height - price t at every point."""

    height: float
    price: float


@dataclass(frozen=True, eq=False)
class Hierarchical:
    views: Sequence[Array]
    pairs: Indices
    labels: Array
    gamma: float
    mu: float
    beta: float
    C: float
    alpha: float

    def objective(self, M: Array, Ps: Sequence[Array]) -> Ball:
        # A balanced point of low rank has few rows that matter.
        used = np.flatnonzero(M.any(axis=0) | M.any(axis=1)) if M.any() else np.arange(1)
        maps = [P[used].T for P in Ps]
        sums = Pairs(self.views, self.pairs).mapped_forms(maps, M[np.ix_(used, used)])
        similar = self.labels > 0
        r = (sums / len(Ps) - np.where(similar, self.mu, self.beta)).signed(self.labels).clip(0.0)
        hinges = self.alpha * r[similar].sum() + (1 - Ball.of(self.alpha)) * r[~similar].sum()
        size = total(Ball(P.ravel()) @ P.ravel() for P in Ps)
        return Ball(M).trace() + self.gamma * size + self.C * hinges

    def weak_line(self, lam: Array) -> Line:
        """From one pass over the centred data: |u_pk|^2 <= 2 |x_i|^2 + 2 |x_j|^2."""
        return self._line_by_trace(lam, (view - centre(view, self.pairs) for view in self.views))

    def line(self, lam: Array) -> Line:
        """From the eigenvalues. Their rounding is a small multiple of the weak line's price."""
        weak, (i, j), n = self._line_by_trace(lam, self.rows), self.pairs.T, len(self.views[0])
        w = lam * self.labels / len(self.views)
        entries = np.r_[w, w, -w, -w], (np.r_[i, j, i, j], np.r_[i, j, j, i])
        laplacian = sparse.csr_array(entries, shape=(n, n))
        lowest = max(eigenvalue_ceilings(Ball(-X.T @ (laplacian @ X)))[-1] for X in self.rows)
        # Two sums over the samples, and the Laplacian's own sums (lemma 10).
        error = rounding_of(2 * n + 2 * len(lam) + 16) * weak.price
        return Line(weak.height, float((Ball.of(lowest) + error).upper))

    def _line_by_trace(self, lam: Array, rows: Iterable[Array]) -> Line:
        similar = self.labels > 0
        if not ((lam >= 0) & (lam <= self.C * np.where(similar, self.alpha, 1 - self.alpha))).all():
            return Line(-math.inf, 0.0)
        degrees = np.bincount(self.pairs.ravel(), np.repeat(lam, 2), len(self.views[0]))
        spread = max(float(degrees @ (np.vecdot(X, X) + X.shape[1] * TINY)) for X in rows)
        terms = len(lam) + max(sum(view.shape) for view in self.views)
        # The caps were rounded, so a multiplier may pass its exact one by that much.
        height = (Ball(lam, 4 * UNIT * lam) * np.where(similar, -self.mu, self.beta)).sum().lower
        return Line(float(height), 2 * spread / len(self.views) * (1 + rounding_of(2 * terms + 8)))

    @cached_property
    def rows(self) -> list[Array]:
        """Each view, centred and in few columns."""
        return [_few_columns(view - centre(view, self.pairs), self.pairs) for view in self.views]


def lowest_point(lines: Sequence[Line], gamma: float) -> tuple[float, float]:
    """The t >= 0 that minimises 2 sqrt(gamma t) + [max over lines]+, and that minimum.

    The sum is concave between the envelope's corners, so only they need a look.
    """
    height, price = np.array([Line(0.0, 0.0), *filter(lambda x: np.isfinite(x).all(), lines)]).T
    with np.errstate(all="ignore"):
        corners = ((height[:, None] - height) / (price[:, None] - price)).ravel()
    t = np.r_[0.0, corners[np.isfinite(corners) & (corners >= 0)]]
    exact = Ball(t, 4 * UNIT * t + TINY)
    envelope = (height - exact[:, None] * price).lower.max(axis=1)
    values = (2 * (gamma * exact).sqrt() + envelope).lower
    beyond = 1e154 * math.sqrt(gamma)  # holds at any corner that has overflowed
    return float(t[values.argmin()]), max(min(float(values.min()), beyond), 0.0)


def _few_columns(centred: Array, pairs: Indices) -> Array:
    """Rows R that prove any price for the rows X: X itself, or a square R with X X' <= R R'."""
    centred[np.bincount(pairs.ravel(), minlength=len(centred)) == 0] = 0
    if centred.shape[1] <= len(centred):
        return centred
    rounded = Ball(centred, UNIT * np.abs(centred))
    factor = upper_factor(rounded @ rounded.T)
    return centred if factor is None else factor
