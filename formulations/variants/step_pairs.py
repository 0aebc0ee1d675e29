"""The pairs' part of a step variant, sum_p c_p loss(r_p), and of its dual, with their rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import chunks
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.pairs import Pairs

PAIRS_AT_ONCE = 1 << 18  # keeps the balls' temporary arrays small


@dataclass(frozen=True, eq=False)
class WeightedPairs:
    """The pairs whose c_p is not zero. Without `prices`, each is the constraint r_p <= 0."""

    pairs: Pairs
    labels: Array
    thresholds: Array
    prices: Ball | None  # c_p
    loss: Loss

    def __len__(self) -> int:
        return len(self.labels)

    def excess(self, M: Array) -> Ball:
        """r_p = y_p (dist_p - b_p)."""
        parts = [Ball(np.empty(0))]
        for rows in chunks(len(self), 1, least=PAIRS_AT_ONCE):
            forms = self.pairs.take(rows).forms(M)
            distances = forms / len(self.pairs.views) if np.any(forms.rad) else forms
            parts.append((distances - self.thresholds[rows]).signed(self.labels[rows]))
        return Ball.joined(parts)

    def _refine(self, excess: Ball, M: Array, rows: Indices) -> None:
        """Recompute these entries exactly, unless they are too many."""
        if len(rows) and self.pairs.can_be_exact(len(rows)):
            sums = zip(self.pairs.take(rows).exact_forms(M), self.thresholds[rows], strict=True)
            exact = rational.enclosed(s / len(self.pairs.views) - Fraction(b) for s, b in sums)
            excess.mid[rows], excess.rad[rows] = exact.mid * self.labels[rows], exact.rad

    def violation(self, M: Array, accuracy: float, unit: float) -> float:
        """An upper bound on the largest r_p, which is zero if the point is feasible."""
        r = self.excess(M)
        surely = r.lower.max(initial=0.0)
        allowed = accuracy * max(surely, unit) if surely else 0.0
        self._refine(r, M, np.flatnonzero((r.upper > surely) & ~(r.rad <= allowed)))
        return float(r.upper.max(initial=0.0))

    def objective(self, M: Array, rest: Ball, accuracy: float) -> Ball:
        """`rest` plus the weighted losses."""
        r = self.excess(M)
        losses = self.loss.enclosure(r) * self.prices
        if (value := rest + losses.sum()).is_within(accuracy):
            return value
        allowed = accuracy * max(value.lower, -value.upper, 0.0) / (2 * len(self) + 1)
        self._refine(r, M, np.flatnonzero(~(losses.rad <= allowed) & (r.rad > 0)))
        return rest + (self.loss.enclosure(r) * self.prices).sum()

    @cached_property
    def _limits(self) -> tuple[Array | float, Array | float]:
        if self.prices is None:
            return 0.0, math.inf
        low, high = self.loss.slopes
        least = low if low in (0, -math.inf) else (self.prices * low).upper
        most = high if high in (0, math.inf) else (self.prices * high).lower
        return np.minimum(least, 0) if low < 0 else least, np.maximum(most, 0) if high > 0 else most

    def admissible(self, lam: Array) -> Array:
        """The nearest multipliers with lam_p / c_p in the conjugate's domain."""
        return np.clip(lam, *self._limits)

    def dual_value(self, lam: Array) -> float:
        """A lower bound on -sum_p (y_p b_p lam_p + c_p loss*(lam_p / c_p))."""
        least, most = self._limits
        if not ((least <= lam) & (lam <= most)).all():
            return -math.inf
        free_at_zero = self.prices is None or (self.loss.is_ours and self.loss.one_sided)
        used = np.flatnonzero(lam) if free_at_zero else slice(None)
        cost = Ball(lam[used]) * (self.labels * self.thresholds)[used]
        if self.prices is not None:
            prices = self.prices[used]
            cost += prices * self.loss.conjugate_ceiling(lam[used] / prices)
        return -float(cost.sum().upper)
