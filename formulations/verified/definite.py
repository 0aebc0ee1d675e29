"""Proofs about symmetric matrices (Rump, Verification of positive definiteness, 2006).

A Cholesky factorisation of A that runs to its end gives L L' = A + E with
|E_ab| <= gamma(n + 1) sqrt(A_aa A_bb), so that E lies between -/+ n gamma(n + 1) diag(A).
A matrix here is a `Ball`, or an exact matrix of `rational`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from flint import fmpq_mat
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball, gamma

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
    radii = scale * (matrix.radii @ (1 / scale)) if np.any(matrix.rad) else 0.0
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
    kept = independent_columns(matrix)
    part = fmpq_mat([[matrix[a, b] for b in kept] for a in kept])
    return not kept or whitened(part) is not None


def independent_columns(matrix: Any) -> list[int]:
    echelon, _, rank = matrix.numer_denom()[0].rref()
    return [next(k for k, entry in enumerate(row) if entry) for row in echelon.tolist()[:rank]]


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


def largest_step(base: Any, change: Any, most: float = 1.0) -> tuple[float, float]:
    """A t <= most with base + t change proved PSD, or 0; and the t that rounding may be hiding."""
    if not isinstance(base, Ball):
        if most == 1 and is_psd(base + change):
            return 1.0, 1.0
        if (balls := whitened(base, change)) is None:
            return 0.0, 0.0
        base, change = balls
    if most == 1 and is_psd(base + change):
        return 1.0, 1.0
    hoped = _boundary(base, change, 0.0, most) or most
    for caution in (1.5, 8.0, 100.0):  # the eigenvalue has rounding of its own
        step = _boundary(base, change, caution, most)
        if step and is_psd(base + step * change):
            return step, max(hoped, step)
    return 0.0, hoped


def _boundary(base: Ball, change: Ball, caution: float, most: float) -> float:
    """Where base + t change turns singular, once each has lost `caution` times its margin."""
    side = len(base.mid)
    checkpoint(4 * side**3)
    first, second = (M.mid - np.diag(caution * margin(M)) for M in (base, change))
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return 0.0
    try:
        ratios = linalg.eigvalsh(-second, first, check_finite=False, driver="gv")
    except linalg.LinAlgError:
        return 0.0
    worst = ratios[-1] + caution * side * UNIT * np.abs(ratios).max()
    return min(1 / worst, most) if worst > 0 else most * math.isfinite(most)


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
    """Upper bounds, none negative, on the rising eigenvalues (Weyl's and Ostrowski's theorems)."""
    if not np.isfinite(matrix.mid).all():
        return np.full(len(matrix.mid), np.inf)
    checkpoint(16 * len(matrix.mid) ** 3)
    values, V = np.linalg.eigh(matrix.mid)
    residual = (matrix - (Ball(V) * values) @ V.T).norms().upper
    stretch = 1 + Ball.of(distance_from_identity(Ball(V.T) @ V))
    return (np.maximum(values, 0) * stretch + residual).upper
