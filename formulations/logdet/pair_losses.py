"""How ITML, PMML and LDML each apply one of the losses of `terms` to the pairs' distances.

f_p(d) = weight loss(k_p d + o_p). Its multiplier is lam_p = y_p a_p with a_p >= 0, and
f_p(d) >= lam_p d - f*_p(lam_p) with f*_p(lam) = weight loss*(lam / (weight k_p)) - lam o_p / k_p.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import optimize, special

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge, ItakuraSaito, Logistic
from cvxmetric.formulations.verified.ball import Ball

LEAST_RATIO = 1e-150  # keeps a solver's trial point finite where a distance has vanished


@dataclass(frozen=True, eq=False)
class Barrier:
    """Where a conjugate's domain ends: slack = cap - side * a must not be negative.

    The conjugate holds the term -weight * log(slack / cap).
    """

    cap: Array
    side: Array
    weight: float = 0.0


@dataclass(frozen=True, eq=False)
class PairLoss(ABC):
    labels: Array

    term: ClassVar[Loss]
    balanced: ClassVar[bool] = False  # whether the multipliers must sum to zero
    smooth: ClassVar[bool] = True

    @property
    def _weight(self) -> float:
        return 1.0

    @property
    def _units(self) -> Array:
        """1 / k_p."""
        return self.labels

    @property
    def _intercepts(self) -> Ball:
        """-y_p o_p / k_p: the slope in a_p of the conjugate's linear part."""
        return Ball(np.zeros_like(self.labels))

    @abstractmethod
    def arguments(self, distances: Array) -> Array:
        """What `term` is applied to."""

    @abstractmethod
    def enclosure(self, distances: Ball) -> Ball:
        """sum_p f_p(d_p), with its rounding."""

    @property
    def barrier(self) -> Barrier:
        """The far end of each a_p's range."""
        return Barrier(np.full_like(self.labels, self._weight), np.ones_like(self.labels))

    def values(self, distances: Array) -> Array:
        """f_p(d_p)."""
        return self._weight * self.term.value(self.arguments(distances))

    def slopes(self, distances: Array) -> Array:
        """A subgradient of the loss."""
        return self._weight * self.term.subgradient(self.arguments(distances)) / self._units

    def _conjugates(self, a: Array) -> Ball:
        shares = Ball(self.labels * a) * self._units / self._weight
        return self._weight * Ball(self.term.conjugate_ceiling(shares)) + a * self._intercepts

    def conjugate_ceiling(self, a: Array) -> Any:
        """An upper bound on sum_p f*_p(y_p a_p), for an admissible a."""
        return self._conjugates(a)[a != 0].sum().upper  # each loss has the infimum 0

    def conjugate_derivatives(self, a: Array) -> tuple[Array, Array]:
        """The first two derivatives in a of the conjugate, less its barrier's term."""
        return self._intercepts.mid, np.zeros_like(a)

    def gaps(self, distances: Array, lam: Array) -> Array:
        """f_p(d_p) + f*_p(lam_p) - lam_p d_p, which is zero where lam_p is a slope at d_p."""
        return self.values(distances) + self._conjugates(self.labels * lam).mid - lam * distances

    def admissible(self, a: Array) -> Array:
        """A nearby point of the conjugate's domain."""
        barrier = self.barrier
        most = barrier.cap * (1 - 1e-14 if barrier.weight else 1)
        a = np.clip(a, 0, np.where(barrier.side > 0, most, np.inf))
        if self.balanced:
            a = _balanced(a, self.labels > 0)
        return a


@dataclass(frozen=True, eq=False)
class RatioLoss(PairLoss):
    """gamma (r - log r - 1), where r = d / target if d is on the wrong side of it, else 1."""

    targets: Array
    gamma: float

    term = ItakuraSaito()

    @property
    def _weight(self) -> float:
        return self.gamma

    @property
    def _units(self) -> Array:
        return self.targets

    @property
    def barrier(self) -> Barrier:
        return Barrier(self.gamma / self.targets, self.labels, self.gamma)

    def arguments(self, distances: Array) -> Array:
        ratios = np.maximum(distances / self.targets, LEAST_RATIO)
        return np.where(self.labels * (ratios - 1) > 0, ratios, 1.0)

    def enclosure(self, distances: Ball) -> Ball:
        similar = self.labels > 0
        ratios = (distances / self.targets).clip(1.0 * similar, np.where(similar, np.inf, 1.0))
        return self.gamma * self.term.enclosure(ratios).sum()


@dataclass(frozen=True, eq=False)
class MarginLoss(PairLoss):
    """weight [y (d - threshold) + margin]+."""

    threshold: float
    margin: float
    weight: float  # rounded down

    term = Hinge()
    smooth = False

    @property
    def _weight(self) -> float:
        return self.weight

    @property
    def _intercepts(self) -> Ball:
        return Ball(self.labels * self.threshold) - self.margin

    def arguments(self, distances: Array) -> Array:
        return self.labels * (distances - self.threshold) + self.margin

    def enclosure(self, distances: Ball) -> Ball:
        excess = (distances - self.threshold).signed(self.labels) + self.margin
        return Ball(self.weight, np.spacing(self.weight)) * self.term.enclosure(excess).sum()


@dataclass(frozen=True, eq=False)
class LogisticLoss(PairLoss):
    """log(1 + exp(y (d - b))) at the best b, which is why the multipliers sum to zero."""

    term = Logistic()
    balanced = True

    def bias(self, distances: Array) -> float:
        """The b at which the slopes sum to zero."""
        y, reach = self.labels, np.log(len(self.labels)) + 1 + 1e-9 * distances.max()
        low, high = distances.min() - reach, distances.max() + reach
        return float(
            optimize.brentq(
                lambda b: y @ self.term.subgradient(y * (distances - b)),
                low,
                high,
                xtol=1e-14,
                disp=False,
            )
        )

    def arguments(self, distances: Array) -> Array:
        return self.labels * (distances - self.bias(distances))

    def gaps(self, distances: Array, lam: Array) -> Array:
        return super().gaps(distances - self.bias(distances), lam)

    def enclosure(self, distances: Ball) -> Ball:
        """The loss is convex in b, so its least value lies above its tangent at the b found."""
        if not np.isfinite(distances.upper).all():
            return Ball(np.inf, np.inf)
        bias = self.bias(distances.mid)

        def slope(b: float) -> Ball:
            shares = (distances - b).signed(self.labels).monotone(self.term.subgradient, 1e-14)
            return -shares.signed(self.labels).sum()

        value = self.term.enclosure((distances - bias).signed(self.labels)).sum()
        here = slope(bias)
        for reach in (1 + abs(bias)) * 1e3 ** np.arange(-3.0, 6):
            if slope(bias - reach).upper <= 0 <= slope(bias + reach).lower:
                return value + Ball(0.0, 2 * reach * (abs(here.mid) + here.rad))
        return Ball(value.mid, value.upper)  # the loss is not negative

    def conjugate_derivatives(self, a: Array) -> tuple[Array, Array]:
        return special.logit(a), 1 / (a * (1 - a))


def _balanced(a: Array, similar: Array) -> Array:
    """Smaller multipliers whose two kinds have exactly the same sum."""
    sums = a[similar].sum(), a[~similar].sum()
    a = a * (min(sums) / np.where(similar, sums[0] or 1.0, sums[1] or 1.0))
    grid = 4 * np.spacing(max(min(sums), 1e-280))  # on it, every partial sum is a float
    on_grid = np.floor(a / grid) * grid
    surplus = on_grid[similar].sum() - on_grid[~similar].sum()
    heaviest = np.argmax(on_grid * (similar == (surplus > 0)))
    on_grid[heaviest] -= abs(surplus)
    return on_grid if on_grid[heaviest] >= 0 else np.zeros_like(a)
