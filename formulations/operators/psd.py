"""Symmetric matrices and the PSD cone."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint

EPSILON = float(np.finfo(np.float64).eps)
EIGH_FLOPS = 6  # times the side cubed


def symmetrised(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def balanced_eigh(matrix: Array) -> tuple[Array, Array, Array]:
    """(e, V, s) with matrix = diag(s) V diag(e) V' diag(s) and unit diagonal in between.

    A plain eigendecomposition loses the small columns of data whose columns differ in scale.
    """
    checkpoint(EIGH_FLOPS * len(matrix) ** 3)
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    scale[scale == 0] = scale.max() or 1.0
    values, vectors = np.linalg.eigh(symmetrised(matrix) / np.outer(scale, scale))
    return values, vectors, scale


def signed_factors(matrix: Array) -> tuple[Array, Array]:
    """(F, G) with matrix = F F' - G G'. G has no columns if it is PSD up to rounding."""
    values, vectors, scale = balanced_eigh(matrix)
    largest = np.abs(values).max()
    noise = 4 * len(values) * EPSILON * largest
    roots = scale[:, None] * vectors * np.sqrt(np.abs(values))
    raised = 2 * len(values) * (len(values) + 4) * EPSILON  # by the proof that it is PSD
    return roots[:, values > max(4 * EPSILON * largest, raised)], roots[:, values < -noise]


def psd_factor(matrix: Array) -> Array:
    """F such that F F' is the nearest PSD matrix, with no zero columns."""
    checkpoint(EIGH_FLOPS * len(matrix) ** 3)
    values, vectors = np.linalg.eigh(symmetrised(matrix))
    return vectors[:, values > 0] * np.sqrt(values[values > 0])


def whitener(matrix: Array, floor: float = 1e-13) -> Array:
    """An invertible T with T' matrix T = I, but for eigenvalues under `floor`, kept small."""
    values, vectors, scale = balanced_eigh(matrix)
    return vectors / np.sqrt(np.maximum(values, floor * max(values[-1], 1.0))) / scale[:, None]


def numerical_rank(matrix: Array, cutoff: float = 1e-5) -> int:
    """The number of eigenvalues above `cutoff` times the largest."""
    values = np.linalg.eigvalsh(matrix)
    return int(np.count_nonzero(values > cutoff * max(values[-1], 0.0)))
