"""Proofs about symmetric matrices (Rump, Verification of positive definiteness, 2006).

A Cholesky factorisation of A that runs to its end gives L L' = A + E with
|E_ab| <= gamma(n + 1) sqrt(A_aa A_bb), so that E lies between -/+ n gamma(n + 1) diag(A)
(lemma 6). A matrix here is a `Ball`, or an exact matrix of `rational`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from cvxmetric.proof import rational
from cvxmetric.proof.ball import TINY, Array, Ball, gamma
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import fmpq_mat

POLYNOMIAL_SIDE = 16  # up to here, the characteristic polynomial is the quickest exact test
MOST_WHITENINGS = 12  # each gains about 14 digits of the condition number


def cholesky_error(side: int) -> float:
    """The multiple of its diagonal within which a factorisation stays of its matrix."""
    return side * gamma(side + 4)


def margin(matrix: Ball) -> Array:
    """A diagonal that outweighs both the radii and the rounding of a factorisation."""
    side, sizes = len(matrix.mid), np.abs(np.diagonal(matrix.mid))
    scale = np.sqrt(sizes + np.diagonal(matrix.radii) + TINY)
    # A symmetric E with |E| <= R lies between -/+ diag(s_a sum_b R_ab / s_b), for any s > 0.
    # LAPACK reads one triangle, whose radii then stand for the other too.
    radii: Any = 0.0
    if np.any(matrix.rad):
        radii = scale * (np.maximum(matrix.radii, matrix.radii.T) @ (1 / scale))
    underflow = side * (side + 2) * TINY * (1 + scale.max())
    return (radii + underflow + cholesky_error(side) * (sizes + radii)) * (1 + gamma(side + 8))


def lower_factor(matrix: Ball) -> Array | None:
    """A triangular L with L L' below every symmetric matrix in the ball, which proves them PD."""
    return _shifted_factor(matrix.mid, -margin(matrix))


def upper_factor(matrix: Ball) -> Array | None:
    """A triangular L with L L' above every symmetric matrix in the ball."""
    return _shifted_factor(matrix.mid, 2 * margin(matrix))


def _shifted_factor(matrix: Array, shift: Array) -> Array | None:
    checkpoint(len(matrix) ** 3 / 3)
    if not np.isfinite(matrix).all():
        return None
    shifted = np.array(matrix)
    shifted.flat[:: len(matrix) + 1] += shift
    factor, failed = linalg.lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)
    return None if failed or not np.isfinite(np.diagonal(factor)).all() else factor


def is_psd(matrix: Any) -> bool:
    """Whether it is proved. A ball can only prove a definite matrix."""
    if isinstance(matrix, Ball):
        return lower_factor(matrix) is not None
    if matrix.nrows() <= POLYNOMIAL_SIDE:
        # The roots are real, so none is negative if the coefficients alternate in sign.
        coefficients = matrix.numer_denom()[0].charpoly().coeffs()[::-1]
        return all(c * (-1) ** k >= 0 for k, c in enumerate(coefficients))
    checkpoint(rational.FLOPS_A_PRODUCT * matrix.nrows() ** 4)
    # On independent rows, a PSD matrix is definite; and they determine the others.
    kept = rational.independent_columns(matrix)
    part = fmpq_mat([[matrix[a, b] for b in kept] for a in kept])
    return not kept or whitened(part) is not None


def whitened(definite: Any, *others: Any) -> list[Ball] | None:
    """Exact matrices after an exact congruence that takes the first near I, if that is definite."""
    matrices = [definite, *others]
    for _ in range(MOST_WHITENINGS):
        first = rational.enclosure(matrices[0])
        scale = np.sqrt(np.maximum(np.diagonal(first.mid), 0))
        if not (scale.all() and np.isfinite(first.mid).all()):
            return None
        values, vectors = np.linalg.eigh(first.mid / scale / scale[:, None])
        if values[0] > 1e-2 and is_psd(first):
            return [first, *map(rational.enclosure, matrices[1:])]
        if values[0] < -1e-9:
            return None
        checkpoint(rational.FLOPS_A_PRODUCT * len(matrices) * len(scale) ** 3)
        basis = rational.matrix(vectors / np.sqrt(np.maximum(values, 1e-14)) / scale[:, None])
        matrices = [basis.transpose() * exact * basis for exact in matrices]
    return None


class Pencil:
    """The matrices base + t change, for two balls or two exact matrices."""

    def __init__(self, base: Any, change: Any) -> None:
        self._base, self._change = base, change
        self._decided: dict[float, bool] = {}

    @cached_property
    def balls(self) -> list[Ball] | None:
        """A congruent pencil. None if the base is exact and not proved definite."""
        if isinstance(self._base, Ball):
            return [self._base, self._change]
        return whitened(self._base, self._change)

    def is_psd_at(self, t: float) -> bool:
        if t not in self._decided:
            self._decided[t] = math.isfinite(t) and self._decide(t)
        return self._decided[t]

    def _decide(self, t: float) -> bool:
        if t == 0:
            return is_psd(self._base)
        if t == 1:
            return is_psd(self._base + self._change)
        return self.balls is not None and is_psd(self.balls[0] + t * self.balls[1])


def is_psd_as_given(matrix: Array) -> bool:
    """Whether a float matrix is symmetric and PSD, as the exact rationals that it holds."""
    if not _is_symmetric(matrix):
        return False
    used = np.flatnonzero(matrix.any(axis=0))
    part = matrix if len(used) == len(matrix) else matrix[np.ix_(used, used)]
    if not len(used) or is_psd(Ball(part)):
        return True
    return len(used) <= rational.LARGEST_SIDE and is_psd(rational.matrix(part))


@dataclass(frozen=True, eq=False)
class Factored:
    """A point given as the F_k of M_k = F_k F_k', which spares a wide matrix its factorisation."""

    factors: list[Array]

    @cached_property
    def matrices(self) -> list[Array]:
        return [gram(factor) for factor in self.factors]


def gram(factor: Array) -> Array:
    """F F', with the diagonal raised so that it is PSD in spite of its rounding (lemma 7)."""
    factor = np.asarray(factor, dtype=np.float64)
    side, rank = factor.shape
    checkpoint(side * side * rank)
    matrix = factor @ factor.T  # NumPy computes one triangle, and mirrors it
    raised = np.diagonal(matrix) * (1 + side * gamma(rank + 4)) + side * rank * TINY
    np.fill_diagonal(matrix, raised * factor.any(axis=1))
    return matrix


def are_psd(blocks: Sequence[Array], source: Any = None) -> bool:
    """Whether all are. If they are the `matrices` of the source, no factorisation is needed."""
    made = source.matrices if isinstance(source, Factored) else []
    return all(
        _is_symmetric(M) if any(np.array_equal(M, G) for G in made) else is_psd_as_given(M)
        for M in blocks
    )


def _is_symmetric(matrix: Array) -> bool:
    return bool(np.isfinite(matrix).all()) and linalg.issymmetric(matrix)


def log_determinant(matrix: Any) -> Ball | None:
    """None unless the matrix is proved definite."""
    if not isinstance(matrix, Ball):
        checkpoint(rational.FLOPS_A_PRODUCT * matrix.nrows() ** 4)
        determinant = matrix.det()
        return rational.logarithm(determinant) if determinant > 0 and is_psd(matrix) else None
    lower, upper = lower_factor(matrix), _shifted_factor(matrix.mid, margin(matrix))
    if lower is None or upper is None:
        return None
    below, above = (2 * Ball(np.diagonal(factor)).log().sum() for factor in (lower, upper))
    return Ball.between(below.lower, above.upper)


def distance_from_identity(matrix: Ball) -> float:
    """An upper bound, in the Frobenius norm."""
    return float((matrix - np.eye(len(matrix.mid))).norms().upper)


def eigenvalue_ceilings(matrix: Ball) -> Array:
    """Upper bounds, none negative, on the rising eigenvalues (lemma 8)."""
    if not np.isfinite(matrix.mid).all():
        return np.full(len(matrix.mid), np.inf)
    checkpoint(16 * len(matrix.mid) ** 3)
    values, V = np.linalg.eigh(matrix.mid)
    residual = (matrix - (Ball(V) * values) @ V.T).norms().upper
    stretch = 1 + Ball.of(distance_from_identity(Ball(V.T) @ V))
    return (np.maximum(values, 0) * stretch + residual).upper
