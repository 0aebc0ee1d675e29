"""The checks of GMML, its weighted form and EMGMML.

GMML minimises tr(S M) + tr(D M^-1) - 2 n ridge, where S and D are ridge I plus the sums of z z'
over the similar and over the dissimilar pairs.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from cvxmetric.proof import rational
from cvxmetric.proof.ball import Array, Ball
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import (
    distance_from_identity,
    lower_factor,
    upper_factor,
)
from cvxmetric.proof.pairs import Pairs, Precision

LEAST = 0.0  # no objective here is negative


@dataclass(frozen=True, eq=False)
class GMML:
    """One block."""

    pairs: Pairs
    labels: Array
    ridge: float

    @cached_property
    def _plain_sums(self) -> list[Ball]:
        return self._computed_sums(Precision.PLAIN)

    def _computed_sums(self, precision: Precision) -> list[Any]:
        kinds = (1.0 * (self.labels == y) for y in (1, -1))
        return [self.pairs.scatter(kind, precision, self.ridge) for kind in kinds]

    def _sums(self, precision: Precision) -> list[Any]:
        """S and D."""
        return self._plain_sums if precision is Precision.PLAIN else self._computed_sums(precision)

    def objective(self, M: Array, precision: Precision) -> Ball:
        """For a definite M."""
        if np.array_equal(M, np.eye(len(M))):  # every run's start, in one pass
            return self.pairs.forms(M).sum()
        S, D = self._sums(precision)
        return _loss(S, D, M, self.ridge)

    def dual_value(self, U: Array, precision: Precision) -> Ball | None:
        S, D = self._sums(precision)
        return _bound(S, D, U, self.ridge)

    @cached_property
    def _ends(self) -> tuple[Ball, Ball]:
        """S^-1 and D."""
        S, D = self._sums(Precision.SPLIT)
        return inverse(S), D

    def weighted_objective(self, M: Array, t: float) -> Ball:
        """(1 - t) dist(M, S^-1)^2 + t dist(M, D)^2, in the Riemannian distance."""
        first, second = (riemannian_distance(Ball(M), end) for end in self._ends)
        return (1 - Ball.of(t)) * first * first + t * second * second

    def weighted_bound(self, t: float) -> float:
        """By the triangle inequality, that is at least t (1 - t) dist(S^-1, D)^2."""
        apart = riemannian_distance(*self._ends)
        return max(float((t * (1 - Ball.of(t)) * apart * apart).lower), LEAST)


def over_view_weights(losses: Ball, gamma: float, w: Array) -> Ball:
    """EMGMML's least w'losses + gamma |w|^2 on the simplex, from a guess at the best w.

    It is no more than the value at w, and no less than the dual value at any price of w's sum.
    """
    if not (np.isfinite(losses.upper).all() and (w >= 0).all()):
        return Ball(np.inf, np.inf)
    shares = w / Ball(w).sum()
    above = (shares * (losses + gamma * shares)).sum()
    price = (losses.mid + 2 * gamma * w)[np.argmax(w)]
    gains = (price - losses).clip(0.0)
    below = price - (gains / gamma * gains).sum() / 4
    return Ball.between(below.lower, above.upper)


def _loss(S: Any, D: Any, M: Array, ridge: float) -> Ball:
    """tr(S M) + tr(D M^-1) - 2 n ridge."""
    if isinstance(S, Ball):
        return (S * M).sum() + (D * inverse(Ball(M))).sum() - Ball.of(ridge) * (2 * len(M))
    exact = rational.matrix(M)
    traces = rational.trace(S * exact) + rational.trace(exact.solve(D))
    return rational.enclosed([traces - 2 * len(M) * rational.number(ridge)])[0]


def _bound(S: Any, D: Any, U: Array, ridge: float) -> Ball | None:
    """A ball whose lower end is below every loss, and whose radius is what rounding costs.

    If A A' <= S, B B' <= D and M = F F', the traces are at least |F'A|^2 + |F^-1 B|^2, and so
    at least 2 <B'A, U> / |U|_2.
    """
    sums = [M if isinstance(M, Ball) else rational.enclosure(M) for M in (S, D)]
    checkpoint(12 * len(U) ** 3)
    norm = (1 + Ball.of(distance_from_identity(Ball(U.T) @ U))).sqrt().upper
    ends = []
    for factor in (lower_factor, upper_factor):
        A, B = map(factor, sums)
        if A is None or B is None:
            return None
        ends.append(2 * ((Ball(B.T) @ A) * U).sum() / norm - Ball.of(ridge) * (2 * len(U)))
    return Ball.between(ends[0].lower, max(ends[0].upper, ends[1].upper))


def inverse(matrix: Ball) -> Ball:
    """Of a definite matrix. If W M W' is within e of I, M^-1 is W'W within e / (1 - e) of it."""
    W, error = _whitening(matrix)
    product = Ball(W.T) @ W
    lengths = np.sqrt(np.diagonal(product.upper))
    return product + Ball(0.0, np.outer(error * lengths, lengths))


def riemannian_distance(first: Ball, second: Ball) -> Ball:
    """|log(first^-1/2 second first^-1/2)|_F, from a basis in which both are nearly diagonal."""
    W, _ = _whitening(first)
    mapped = W @ second.mid @ W.T
    if not np.isfinite(mapped).all():
        return Ball(np.inf, np.inf)
    values, vectors = np.linalg.eigh(mapped)
    W = vectors.T @ W
    roots = np.sqrt(np.maximum(values, 1e-300))
    near_identity = W @ first @ W.T, (W @ second @ W.T) / roots / roots[:, None]
    # Each is no further from I along a geodesic than its error, by the logarithm's series.
    errors = sum(_relative(distance_from_identity(matrix)) for matrix in near_identity)
    return ((2 * Ball(roots).log()).norms() + Ball(0.0, errors)).clip(0.0)


def _whitening(matrix: Ball) -> tuple[Array, float]:
    side = len(matrix.mid)
    checkpoint(12 * side**3)
    factor, failed = linalg.lapack.dpotrf(matrix.mid, lower=True)
    if failed or not np.isfinite(factor).all():
        return np.eye(side), np.inf
    W = linalg.solve_triangular(factor, np.eye(side), lower=True)
    return W, _relative(distance_from_identity(W @ matrix @ W.T))


def _relative(error: float) -> float:
    return 1.01 * error / (1 - error) if error < 0.9 else np.inf
