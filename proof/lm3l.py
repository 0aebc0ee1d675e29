"""The checks of LM3L's convex step, in the PSD matrix Q of all views' maps.

    min  <C, Q> + sum_k a_k mean_p [tau + y_p (d_pk - mu)]+

d_pk is pair p's squared distance in Q's k-th diagonal block, and C prices the views' disagreement
and the trace. Multiplier k m + p is that of view k and pair p.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy import linalg

from cvxmetric.proof import rational
from cvxmetric.proof.ball import TINY, Array, Ball, Indices, gamma, quietly
from cvxmetric.proof.hinges import HingeDual, Slack
from cvxmetric.proof.pairs import Pairs, Precision, covariance
from cvxmetric.proof.verdict import Bound


@dataclass(frozen=True, eq=False)
class LM3L:
    views: Sequence[Array]
    pairs: Indices
    labels: Array
    mu: float
    tau: float
    eta: float
    ridge: float

    least = 0.0  # no term is negative

    @cached_property
    @quietly
    def cost(self) -> Ball:
        """C."""
        K = len(self.views)
        blocks = linalg.block_diag(*(np.ones((view.shape[1],) * 2) for view in self.views))
        disagreement = (
            covariance(np.hstack(self.views)) * (K * blocks - 1) / max(math.comb(K, 2), 1)
        )
        return self.eta * disagreement + Ball.of(self.ridge) / K * np.eye(len(blocks))

    def residuals(self, Q: Array, precision: Precision = Precision.PLAIN) -> list[Ball]:
        """tau + y_p (d_pk - mu) for each view."""
        found, start = [], 0
        for view in self.views:
            span = slice(start, start + view.shape[1])
            block = np.ascontiguousarray(Q[span, span])
            distances = Pairs([view], self.pairs).forms(block, precision)
            found.append((distances - self.mu).signed(self.labels) + self.tau)
            start = span.stop
        return found

    def objective(self, Q: Array, prices: Array | Ball, precision: Precision) -> Ball:
        sums = Ball.joined(r.clip(0.0).sum() for r in self.residuals(Q, precision))
        return (sums * prices).sum() / len(self.pairs) + (self.cost * Q).sum()

    def limits(self, prices: Array) -> Array:
        """a_k / m for each multiplier, rounded down."""
        count = len(self.pairs)
        return np.repeat([rational.rounded_down(Fraction(a) / count) for a in prices], count)

    def dual(self, lam: Array, prices: Array, precision: Precision) -> HingeDual | None:
        if not ((lam >= 0) & (lam <= self.limits(prices))).all():
            return None
        y = np.tile(self.labels, len(self.views))

        def scatter(sign: int) -> Ball:
            each = zip(self.views, (lam * (y == sign)).reshape(len(self.views), -1), strict=True)
            blocks = (Pairs([view], self.pairs).scatter(w, precision) for view, w in each)
            return Ball.joined(blocks, lambda matrices: linalg.block_diag(*matrices))

        def value(scaled: Array, factor: float) -> Bound:
            return Bound(float(((self.tau - Ball(y * self.mu)) * scaled).sum().lower), scaled)

        return HingeDual(lam, y < 0, [Slack(self.cost, scatter(1), scatter(-1))], value)


def sum_to_one(weights: Array) -> bool:
    """As nearly as K weights do once they are divided by their sum."""
    return abs(math.fsum(weights) - 1) <= gamma(len(weights) + 1)


def view_prices(weights: Array, q: float) -> Ball:
    """a_k = (K w_k)^q / K. If the weights `sum_to_one`, it also holds those that do so exactly.

    The power magnifies the rounding of its base q times (lemma 2).
    """
    prices = (len(weights) * weights) ** q / len(weights)
    return Ball(prices, gamma((len(weights) + 4) * q + 20) * prices + TINY)
