"""Float matrices that are PSD as the exact rationals that they are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.operators.psd import psd_factor, signed_factors, symmetrised
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball, gamma
from cvxmetric.formulations.verified.definite import cholesky_error, is_psd

SMALL_SIDE = 6  # an exact test of this size costs no more than the NumPy calls around it


@dataclass(frozen=True, eq=False)
class Factored:
    """A point given as the F_k of M_k = F_k F_k', which spares a wide matrix its factorisation."""

    factors: list[Array]


def gram(factor: Array) -> Array:
    """F F', with the diagonal raised by what the product's rounding could take away."""
    side, rank = factor.shape
    checkpoint(side * side * rank)
    matrix = factor @ factor.T  # NumPy computes one triangle, and mirrors it
    raised = np.diagonal(matrix) * (1 + side * gamma(rank + 4)) + side * rank * TINY
    np.fill_diagonal(matrix, raised * factor.any(axis=1))
    return matrix


def nearest_psd(matrix: Array, exactly: bool = False) -> Array:
    """The projection on the PSD cone, with the diagonal raised until that is proved.

    It is raised by about d^2 roundings, or with `exactly` by as few as will do.
    """
    if not matrix.any():
        return np.zeros(matrix.shape)
    matrix = symmetrised(matrix)
    exactly = len(matrix) <= (rational.LARGEST_SIDE if exactly else SMALL_SIDE)
    if (raised := _raised(matrix, exactly)) is not None:
        return raised
    # The balanced factor keeps small columns, but is no projection of an indefinite matrix.
    factor, negative = signed_factors(matrix)
    return gram(psd_factor(matrix) if negative.size else factor)


def _raised(matrix: Array, exactly: bool) -> Array | None:
    """The matrix, with a larger diagonal if rounding alone keeps it from the cone."""
    used = np.flatnonzero(matrix.any(axis=0))
    part, enough = matrix[np.ix_(used, used)], 2 * cholesky_error(len(used))
    if is_psd(Ball(part)):
        return matrix
    if not (np.isfinite(part).all() and is_psd(Ball(_with_diagonal_raised(part, enough)))):
        return None
    shares = [0.0, *(2 * UNIT * 4**k for k in range(6))] if exactly else []
    for share in (share for share in shares if share < enough):
        if is_psd(rational.matrix(_with_diagonal_raised(part, share))):
            return _with_diagonal_raised(matrix, share)
    return _with_diagonal_raised(matrix, enough)


def _with_diagonal_raised(matrix: Array, share: float) -> Array:
    raised = matrix.copy()
    raised.flat[:: len(matrix) + 1] *= 1 + share
    return raised
