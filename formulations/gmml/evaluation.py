"""GMML's loss and bound, with their rounding. S and D include the ridge."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.definite import (
    distance_from_identity,
    lower_factor,
    upper_factor,
)


def loss(S: Any, D: Any, M: Array, ridge: float) -> Ball:
    """tr(S M) + tr(D M^-1) - 2 n ridge."""
    if isinstance(S, Ball):
        return (S * M).sum() + (D * inverse(Ball(M))).sum() - Ball.of(ridge) * (2 * len(M))
    exact = rational.matrix(M)
    traces = rational.trace(S * exact) + rational.trace(exact.solve(D))
    return rational.enclosed([traces - 2 * len(M) * rational.number(ridge)])[0]


def bound(S: Any, D: Any, U: Array, ridge: float) -> Ball | None:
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
    W, roots = vectors.T @ W, np.sqrt(np.maximum(values, 1e-300))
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
