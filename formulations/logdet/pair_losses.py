"""The losses of ITML, PMML and LDML as our solvers need them. The kernel defines each."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import optimize, special

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge, ItakuraSaito, Logistic
from cvxmetric.proof import logdet
from cvxmetric.proof.ball import Ball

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
class PairLoss(logdet.PairLoss):
    term: ClassVar[Loss]
    balanced: ClassVar[bool] = False  # whether the multipliers must sum to zero
    smooth: ClassVar[bool] = True

    @abstractmethod
    def arguments(self, distances: Array) -> Array:
        """What `term` is applied to."""

    @property
    def barrier(self) -> Barrier:
        """The far end of each a_p's range."""
        return Barrier(np.full_like(self.labels, self._weight), np.ones_like(self.labels))

    def bracket(self, distances: Ball) -> logdet.Bracket:
        """Where the best bias lies, if the loss has one."""
        return 0.0, 0.0

    def values(self, distances: Array) -> Array:
        """f_p(d_p)."""
        return self._weight * self.term.value(self.arguments(distances))

    def slopes(self, distances: Array) -> Array:
        """A subgradient of the loss."""
        return self._weight * self.term.subgradient(self.arguments(distances)) / self._units

    def conjugate_derivatives(self, a: Array) -> tuple[Array, Array]:
        """The first two derivatives in a of the conjugate, less its barrier's term."""
        return self._intercepts.mid, np.zeros_like(a)

    def gaps(self, distances: Array, lam: Array) -> Array:
        """f_p(d_p) + f*_p(lam_p) - lam_p d_p, which is zero where lam_p is a slope at d_p."""
        return self.values(distances) + self.conjugates(self.labels * lam).mid - lam * distances

    def admissible(self, a: Array) -> Array:
        """A nearby point of the conjugate's domain."""
        barrier = self.barrier
        most = barrier.cap * (1 - 1e-14 if barrier.weight else 1)
        a = np.clip(a, 0, np.where(barrier.side > 0, most, np.inf))
        if self.balanced:
            a = _balanced(a, self.labels > 0)
        return a


@dataclass(frozen=True, eq=False)
class RatioLoss(logdet.RatioLoss, PairLoss):
    term = ItakuraSaito()

    @property
    def barrier(self) -> Barrier:
        return Barrier(self.gamma / self.targets, self.labels, self.gamma)

    def arguments(self, distances: Array) -> Array:
        ratios = np.maximum(distances / self.targets, LEAST_RATIO)
        return np.where(self.labels * (ratios - 1) > 0, ratios, 1.0)


@dataclass(frozen=True, eq=False)
class MarginLoss(logdet.MarginLoss, PairLoss):
    term = Hinge()
    smooth = False

    def arguments(self, distances: Array) -> Array:
        return self.labels * (distances - self.threshold) + self.margin


@dataclass(frozen=True, eq=False)
class LogisticLoss(logdet.LogisticLoss, PairLoss):
    term = Logistic()
    balanced = True

    def bias(self, distances: Array) -> float:
        """The b at which the slopes sum to zero."""
        y = self.labels
        margin = np.log(len(self.labels)) + 1 + 1e-9 * distances.max()
        low = distances.min() - margin
        high = distances.max() + margin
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

    def bracket(self, distances: Ball) -> logdet.Bracket:
        bias = self.bias(distances.mid) if np.isfinite(distances.upper).all() else 0.0
        brackets = [(bias, (1 + abs(bias)) * 1e3**k) for k in range(-3, 6)]
        return next((each for each in brackets if self.brackets(distances, each)), brackets[0])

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
