"""Linear solves for Newton steps, which may be inexact: a line search follows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint

RESIDUAL_SHARE = 0.02  # that conjugate gradients leave
MOST_PRODUCTS = 300

Map = Callable[[Array], Array]


def cholesky(matrix: Array, damping: float = 0.0) -> Array:
    """The lower factor, after a shift if rounding or finite differences have made that needed."""
    checkpoint(len(matrix) ** 3 / 3)
    diagonal = np.diagonal(matrix) + damping
    for shift in (0.0, 1e-13, 1e-10, 1e-7, 1e-4, 1e-1, 1e2):
        np.fill_diagonal(matrix, diagonal + shift * np.abs(diagonal).max())
        factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("the Newton system is not definite")


def definite_solver(matrix: Array, damping: float = 0.0) -> Map:
    factor = cholesky(matrix, damping)
    return lambda right: linalg.lapack.dpotrs(factor, right, lower=True)[0]


def conjugate_gradients(product: Map, inverse: Map, right: Array) -> Array:
    """`inverse` is the preconditioner."""
    x, residual = np.zeros_like(right), right.copy()
    direction = inverse(residual)
    first = size = float(np.vdot(residual, direction))
    for _ in range(MOST_PRODUCTS):
        checkpoint()
        image = product(direction)
        if not (curvature := float(np.vdot(direction, image))) > 0:
            break
        x += size / curvature * direction
        residual -= size / curvature * image
        guess, before = inverse(residual), size
        if (size := float(np.vdot(residual, guess))) <= RESIDUAL_SHARE**2 * first:
            break
        direction = guess + size / before * direction
    return x if x.any() else direction
