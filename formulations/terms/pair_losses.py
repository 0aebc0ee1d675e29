"""The losses of the LogDet template and their convex conjugates.

A loss is a sum over pairs of f_p(d_p). Its multiplier is lam_p = y_p a_p with a_p >= 0, and
f_p(d) >= lam_p d - f*_p(lam_p) for every d.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import optimize, special

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.verified.ball import Ball, negative_entropy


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

    balanced: ClassVar[bool] = False  # whether the multipliers must sum to zero
    smooth: ClassVar[bool] = True

    @property
    @abstractmethod
    def barrier(self) -> Barrier:
        """The far end of each a_p's range."""

    @abstractmethod
    def values(self, distances: Array) -> Array:
        """f_p(d_p)."""

    @abstractmethod
    def slopes(self, distances: Array) -> Array:
        """A subgradient of the loss."""

    @abstractmethod
    def conjugates(self, a: Array) -> Array:
        """f*_p(y_p a_p)."""

    @abstractmethod
    def conjugate_derivatives(self, a: Array) -> tuple[Array, Array]:
        """The first two derivatives in a of the conjugate, less its barrier's term."""

    @abstractmethod
    def enclosure(self, distances: Ball) -> Ball:
        """sum_p f_p(d_p), with its rounding."""

    @abstractmethod
    def conjugate_enclosure(self, a: Array) -> Ball:
        """sum_p f*_p(y_p a_p) for an admissible a, with its rounding."""

    def gaps(self, distances: Array, lam: Array) -> Array:
        """f_p(d_p) + f*_p(lam_p) - lam_p d_p, which is zero where lam_p is a slope at d_p."""
        return self.values(distances) + self.conjugates(self.labels * lam) - lam * distances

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

    @property
    def barrier(self) -> Barrier:
        return Barrier(self.gamma / self.targets, self.labels, self.gamma)

    def _ratios(self, distances: Array) -> Array:
        ratios = np.maximum(distances / self.targets, 1e-150)
        return np.where(self.labels * (ratios - 1) > 0, ratios, 1.0)

    def values(self, distances: Array) -> Array:
        ratios = self._ratios(distances)
        return self.gamma * (ratios - 1 - np.log(ratios))

    def slopes(self, distances: Array) -> Array:
        return self.barrier.cap * (1 - 1 / self._ratios(distances))

    def conjugates(self, a: Array) -> Array:
        return -self.gamma * np.log1p(-self.labels * a / self.barrier.cap)

    def enclosure(self, distances: Ball) -> Ball:
        similar = self.labels > 0
        ratios = (distances / self.targets).clip(1.0 * similar, np.where(similar, np.inf, 1.0))
        return self.gamma * (ratios - 1 - ratios.log()).sum()

    def conjugate_enclosure(self, a: Array) -> Ball:
        used = np.flatnonzero(a)
        shares = Ball((self.labels * a)[used]) * self.targets[used] / self.gamma
        return -self.gamma * (-shares).monotone(np.log1p).sum()

    def conjugate_derivatives(self, a: Array) -> tuple[Array, Array]:
        return np.zeros_like(a), np.zeros_like(a)


@dataclass(frozen=True, eq=False)
class MarginLoss(PairLoss):
    """weight [y (d - threshold) + margin]+."""

    threshold: float
    margin: float
    weight: float  # rounded down

    smooth = False

    @property
    def barrier(self) -> Barrier:
        return Barrier(np.full_like(self.labels, self.weight), np.ones_like(self.labels))

    def excess(self, distances: Array) -> Array:
        return self.labels * (distances - self.threshold) + self.margin

    def values(self, distances: Array) -> Array:
        return self.weight * np.maximum(self.excess(distances), 0)

    def slopes(self, distances: Array) -> Array:
        return self.weight * self.labels * (self.excess(distances) > 0)

    def conjugates(self, a: Array) -> Array:
        return a * (self.labels * self.threshold - self.margin)

    def enclosure(self, distances: Ball) -> Ball:
        hinges = ((distances - self.threshold).signed(self.labels) + self.margin).clip(0.0)
        return Ball(self.weight, np.spacing(self.weight)) * hinges.sum()

    def conjugate_enclosure(self, a: Array) -> Ball:
        return (a * (Ball(self.labels * self.threshold) - self.margin)).sum()

    def conjugate_derivatives(self, a: Array) -> tuple[Array, Array]:
        return self.labels * self.threshold - self.margin, np.zeros_like(a)


@dataclass(frozen=True, eq=False)
class LogisticLoss(PairLoss):
    """log(1 + exp(y (d - b))) at the best b, which is why the multipliers sum to zero."""

    balanced = True

    @property
    def barrier(self) -> Barrier:
        return Barrier(np.ones_like(self.labels), np.ones_like(self.labels))

    def bias(self, distances: Array) -> float:
        """The b at which the slopes sum to zero."""
        y, reach = self.labels, np.log(len(self.labels)) + 1 + 1e-9 * distances.max()
        low, high = distances.min() - reach, distances.max() + reach
        return float(
            optimize.brentq(
                lambda b: y @ special.expit(y * (distances - b)), low, high, xtol=1e-14, disp=False
            )
        )

    def _margins(self, distances: Array) -> Array:
        return self.labels * (distances - self.bias(distances))

    def values(self, distances: Array) -> Array:
        return np.logaddexp(0, self._margins(distances))

    def slopes(self, distances: Array) -> Array:
        return self.labels * special.expit(self._margins(distances))

    def gaps(self, distances: Array, lam: Array) -> Array:
        return super().gaps(distances - self.bias(distances), lam)

    def conjugates(self, a: Array) -> Array:
        return special.xlogy(a, a) + special.xlog1py(1 - a, -a)

    def enclosure(self, distances: Ball) -> Ball:
        """The loss is convex in b, so its least value lies above its tangent at the b found."""
        if not np.isfinite(distances.upper).all():
            return Ball(np.inf, np.inf)
        bias = self.bias(distances.mid)

        def slope(b: float) -> Ball:
            shares = (distances - b).signed(self.labels).monotone(special.expit, 1e-14)
            return -shares.signed(self.labels).sum()

        value = (distances - bias).signed(self.labels).softplus().sum()
        here = slope(bias)
        for reach in (1 + abs(bias)) * 1e3 ** np.arange(-3.0, 6):
            if slope(bias - reach).upper <= 0 <= slope(bias + reach).lower:
                return value + Ball(0.0, 2 * reach * (abs(here.mid) + here.rad))
        return Ball(value.mid, value.upper)  # the loss is not negative

    def conjugate_enclosure(self, a: Array) -> Ball:
        return negative_entropy(a).sum()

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
