"""The M-step's objective, violation and dual slack, with their rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import checkpoint, chunks
from cvxmetric.formulations.hinge.dual import FEW, Slack
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball, gamma
from cvxmetric.formulations.verified.definite import upper_factor
from cvxmetric.formulations.verified.pairs import (
    ORDINARY,
    QUICK_ROUNDING,
    Pairs,
    Precision,
    envelope,
)

PAIRS_AT_ONCE = 1 << 18  # keeps the balls' temporary arrays small


@dataclass(frozen=True, eq=False)
class Excess:
    """r_p = y_p (dist_p - b_p) for the pairs `rows`, which are all that may be violated."""

    pairs: Pairs
    labels: Array
    thresholds: tuple[float, float]  # of similar and of dissimilar pairs
    M: Array
    rows: Indices
    values: Ball

    @classmethod
    def of(cls, pairs: Pairs, labels: Array, thresholds: tuple[float, float], M: Array) -> Excess:
        def excess_of(forms: Ball, y: Array) -> Ball:
            distances = forms / len(pairs.views) if np.any(forms.rad) else forms
            return (distances - np.where(y > 0, *thresholds)).signed(y)

        quick = pairs.samples.forms(M, envelope(M)) if pairs.samples and M.any() else None
        rows, parts = [], []
        for part in chunks(len(labels), 1, least=PAIRS_AT_ONCE):
            y, own = labels[part], pairs.take(part)
            excess = excess_of(quick.of(own.pairs) if quick else own.forms(M), y)
            possible = np.flatnonzero(excess.upper > 0)
            excess = excess[possible]
            if quick:
                wide = np.flatnonzero(~(excess.rad <= QUICK_ROUNDING * max(thresholds)))
                direct = excess_of(own.take(possible[wide]).forms(M), y[possible[wide]])
                excess.mid[wide], excess.rad[wide] = direct.mid, direct.rad
            rows.append(part.start + possible)
            parts.append(excess)
        return cls(pairs, labels, thresholds, M, np.concatenate(rows), Ball.joined(parts))

    def refine(self, chosen: Array) -> None:
        """Recompute the chosen entries exactly, unless they are too many."""
        rows = self.rows[chosen]
        if len(rows) and self.pairs.can_be_exact(len(rows)):
            sums, (mu, beta) = self.pairs.take(rows).exact_forms(self.M), self.thresholds
            exact = rational.enclosed(
                total / len(self.pairs.views) - Fraction(mu if y > 0 else beta)
                for total, y in zip(sums, self.labels[rows], strict=True)
            )
            self.values.mid[chosen] = exact.mid * self.labels[rows]
            self.values.rad[chosen] = exact.rad

    def violation(self, accuracy: float, unit: float) -> float:
        """An upper bound on the largest r_p, which is zero if the point is feasible."""
        surely = self.values.lower.max(initial=0.0)
        allowed = accuracy * max(surely, unit) if surely else 0.0
        self.refine((self.values.upper > surely) & ~(self.values.rad <= allowed))
        return float(self.values.upper.max(initial=0.0))

    def objective(self, C: float, alpha: float, accuracy: float) -> Ball:
        """tr M plus the weighted hinges."""
        similar = self.labels[self.rows] > 0
        prices = C * Ball.of(alpha), C * (1 - Ball.of(alpha))

        def summed() -> tuple[Ball, Ball]:
            hinges, value = self.values.clip(0.0), Ball(self.M).trace()
            for price, share, kind in zip(
                prices, (alpha, 1 - alpha), (similar, ~similar), strict=True
            ):
                if C and share and kind.any():
                    value += price * hinges[kind].sum()
            return value, hinges

        value, hinges = summed()
        if value.is_within(accuracy if len(self.rows) <= FEW else max(accuracy, ORDINARY)):
            return value
        allowed = accuracy * max(value.lower, 0.0) / (2 * len(self.rows) + 1)
        self.refine(~(np.where(similar, prices[0].mid, prices[1].mid) * hinges.rad <= allowed))
        return summed()[0]


def slack(pairs: Pairs, labels: Array, lam: Array, precision: Precision, cost: float = 1) -> Slack:
    """K times cost I + sum_p y_p lam_p A_p, or a smaller matrix that is PSD only if this is."""
    used, cost = np.flatnonzero(lam), cost * len(pairs.views)
    if precision is not Precision.EXACT and pairs.side > 2 * len(used) * len(pairs.views) > 0:
        return _on_the_rows(pairs.take(used), labels[used], lam[used], cost)
    identity = cost * np.eye(pairs.side)
    return Slack(
        rational.matrix(identity) if precision is Precision.EXACT else Ball(identity),
        *(pairs.scatter(lam * (labels == y), precision) for y in (1, -1)),
    )


def _on_the_rows(pairs: Pairs, labels: Array, lam: Array, cost: float) -> Slack:
    """For fewer differences than columns.

    If the weighted differences V have V V' <= R R', then V = R W with |W| <= 1, and
    cost I + V' Y V is at least W' (cost I + R' Y R) W.
    """
    V = np.vstack([pairs.differences(view, slice(None)) for view in pairs.views])
    V *= np.tile(np.sqrt(lam), len(pairs.views))[:, None]
    checkpoint(V.size * len(V))
    inner, underflow = V @ V.T, pairs.side * pairs.underflow * (1 + lam.max())
    lengths = np.sqrt(np.diagonal(inner) + underflow)
    R = upper_factor(Ball(inner, gamma(pairs.side + 6) * np.outer(lengths, lengths) + underflow))
    if R is None:
        R = np.full(inner.shape, math.nan)
    signs = np.tile(labels, len(pairs.views))
    near, far = (Ball(R[signs == y].T) @ R[signs == y] for y in (1, -1))
    return Slack(Ball(cost * np.eye(len(R))), near, far)
