"""The checks of ITML, PMML and LDML, which pay a loss on each pair near the Euclidean metric.

    min  rho sum_k (tr M_k - logdet M_k - n_k) + sum_p f_p(d_p)
    max  rho sum_k logdet(I + G_k / rho) - sum_p f*_p(lam_p)

Here d_p = (1/K) sum_k z_pk' M_k z_pk and G_k = (1/K) sum_p lam_p z_pk z_pk'. Each f_p(d) is
weight loss(k_p d + o_p), and its multiplier is lam_p = y_p a_p with a_p >= 0. So
f*_p(lam) = weight loss*(lam / (weight k_p)) - lam o_p / k_p.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from scipy import special

from cvxmetric.proof import rational, terms
from cvxmetric.proof.ball import Array, Ball, total
from cvxmetric.proof.definite import distance_from_identity, log_determinant
from cvxmetric.proof.pairs import Pairs, Precision

EXPIT_ERROR = 1e-14  # relative: an exponential, a sum and a quotient (lemma 1)

Bracket = tuple[float, float]  # a bias, and a distance within which the best one lies


@dataclass(frozen=True, eq=False)
class PairLoss(ABC):
    labels: Array

    term: ClassVar[terms.Loss]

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
    def enclosure(self, distances: Ball, bracket: Bracket) -> Ball:
        """sum_p f_p(d_p). Only a loss with a bias needs the bracket."""

    def is_admissible(self, a: Array) -> bool:
        return bool(((a >= 0) & (a <= self._weight)).all())

    def conjugates(self, a: Array) -> Ball:
        """Upper bounds on f*_p(y_p a_p), for an admissible a."""
        shares = Ball(self.labels * a) * self._units / self._weight
        return self._weight * Ball(self.term.conjugate_ceiling(shares)) + a * self._intercepts


@dataclass(frozen=True, eq=False)
class RatioLoss(PairLoss):
    """gamma (r - log r - 1), where r = d / target if d is on the wrong side of it, else 1."""

    targets: Array
    gamma: float

    term = terms.ItakuraSaito()

    @property
    def _weight(self) -> float:
        return self.gamma

    @property
    def _units(self) -> Array:
        return self.targets

    def enclosure(self, distances: Ball, bracket: Bracket) -> Ball:
        similar = self.labels > 0
        ratios = (distances / self.targets).clip(1.0 * similar, np.where(similar, np.inf, 1.0))
        return self.gamma * self.term.enclosure(ratios).sum()

    def is_admissible(self, a: Array) -> bool:
        """Past the far end of its domain, the conjugate's own value is infinite."""
        return bool(((a >= 0) & np.isfinite(a)).all())


@dataclass(frozen=True, eq=False)
class MarginLoss(PairLoss):
    """weight [y (d - threshold) + margin]+."""

    threshold: float
    margin: float
    weight: float  # rounded down

    term = terms.Hinge()

    @property
    def _weight(self) -> float:
        return self.weight

    @property
    def _intercepts(self) -> Ball:
        return Ball(self.labels * self.threshold) - self.margin

    def enclosure(self, distances: Ball, bracket: Bracket) -> Ball:
        r = (distances - self.threshold).signed(self.labels) + self.margin
        return Ball(self.weight, np.spacing(self.weight)) * self.term.enclosure(r).sum()


@dataclass(frozen=True, eq=False)
class LogisticLoss(PairLoss):
    """log(1 + exp(y (d - b))) at the best b, which is why the multipliers must sum to zero."""

    term = terms.Logistic()

    def slope(self, distances: Ball, bias: float) -> Ball:
        """The derivative of the sum in b."""
        shares = (distances - bias).signed(self.labels).monotone(special.expit, EXPIT_ERROR)
        return -shares.signed(self.labels).sum()

    def brackets(self, distances: Ball, bracket: Bracket) -> bool:
        bias, width = bracket
        before, after = self.slope(distances, bias - width), self.slope(distances, bias + width)
        return bool(before.upper <= 0 <= after.lower)

    def enclosure(self, distances: Ball, bracket: Bracket) -> Ball:
        """The loss is convex in b, so its least value lies above its tangent at the given b."""
        bias, width = bracket
        value = self.term.enclosure((distances - bias).signed(self.labels)).sum()
        if not self.brackets(distances, bracket):
            return Ball(value.mid, value.upper)  # the loss is not negative
        farthest = 2 * abs(width) + 2 * np.spacing(abs(bias))
        return value + Ball(0.0, farthest * self.slope(distances, bias).largest)

    def is_admissible(self, a: Array) -> bool:
        return super().is_admissible(a) and math.fsum(self.labels * a) == 0


@dataclass(frozen=True, eq=False)
class LogDet:
    blocks: Sequence[Pairs]
    rho: Fraction
    loss: PairLoss

    least = 0.0  # no term is negative

    def distances(self, metrics: Sequence[Array], precision: Precision) -> Ball:
        forms = (pairs.forms(M, precision) for pairs, M in zip(self.blocks, metrics, strict=True))
        return total(forms) / len(metrics)

    def objective(
        self, metrics: Sequence[Array], precision: Precision, bracket: Callable[[Ball], Bracket]
    ) -> Ball | None:
        """None unless each matrix is proved definite. `bracket` proposes from the distances."""
        divergences: list[Any] = [_divergence(M, precision) for M in metrics]
        if any(divergence is None for divergence in divergences):
            return None
        distances = self.distances(metrics, precision)
        losses = self.loss.enclosure(distances, bracket(distances))
        return rational.enclosed([self.rho])[0] * total(divergences) + losses

    def slacks(self, a: Array, precision: Precision) -> Iterator[tuple[Any, Any]]:
        """I and G_k / rho for each block."""
        scale = 1 / (self.rho * len(self.blocks))
        for pairs in self.blocks:
            near, far = (pairs.scatter(a * (self.loss.labels == y), precision) for y in (1, -1))
            identity = np.eye(pairs.side)
            if precision is Precision.EXACT:
                yield rational.matrix(identity), (near - far) * rational.number(scale)
            else:
                yield Ball(identity), (near - far) * rational.enclosed([scale])[0]

    def dual_value(self, a: Array, precision: Precision) -> Ball | None:
        """A ball whose lower end is a bound, or None if a is not proved feasible."""
        if not self.loss.is_admissible(a):
            return None
        logs: list[Any] = [log_determinant(one + G) for one, G in self.slacks(a, precision)]
        if any(log is None for log in logs):
            return None
        conjugates = self.loss.conjugates(a)[a != 0].sum().upper  # each loss has the infimum 0
        return rational.enclosed([self.rho])[0] * total(logs) - conjugates


def _divergence(M: Array, precision: Precision) -> Ball | None:
    """tr M - logdet M - n, if M is proved definite."""
    log = log_determinant(rational.matrix(M) if precision is Precision.EXACT else Ball(M))
    if log is None:
        return None
    # Near I the terms cancel, but there the divergence is at most |M - I|^2.
    distance = distance_from_identity(Ball(M))
    most = 1.01 * distance**2 if distance < 0.5 else np.inf
    return (Ball(M).trace() - len(M) - log).clip(0.0, most)
