"""The dense and iterative linear algebra that the specialised solvers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.linalg import lapack

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.proof.deadline import checkpoint

Map = Callable[[Array], Array]

# Shares of the diagonal. Repeated rows make a Gram matrix singular to rounding, which the first
# shifts cure. The last is for a Jacobian that comes from finite differences.
SHIFTS = (0.0, 1e-14, 1e-12, 1e-10, 1e-4)
POWER_STEPS = 50  # a well separated largest eigenvalue takes about five


def cholesky(matrix: Array, added: Array | float = 0.0) -> Array:
    """The lower factor of matrix + diag(added), with a larger diagonal if rounding needs one.

    It overwrites the matrix's diagonal, and reads its upper triangle alone.
    """
    checkpoint(len(matrix) ** 3 / 3)
    diagonal = np.diagonal(matrix) + added
    for shift in SHIFTS:
        np.fill_diagonal(matrix, diagonal * (1 + shift))
        factor, failed = lapack.dpotrf(matrix.T, lower=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("the Newton system is not definite")


def definite_solver(matrix: Array, added: Array | float = 0.0) -> Map:
    """The inverse of matrix + diag(added), through `cholesky`."""
    if not len(matrix):
        return np.copy
    factor = cholesky(matrix, added)
    return lambda right: lapack.dpotrs(factor, right, lower=True)[0]


def conjugate_gradients(
    product: Map,
    precondition: Map,
    right: Array,
    is_small: Callable[[Array], bool] | None = None,
    limit: int = 300,
) -> tuple[Array, bool]:
    """Solve product(x) = right by preconditioned conjugate gradients (Hestenes and Stiefel, 1952).

    Returns x, and whether the residual `is_small` within `limit` products. By default a fiftieth
    of it may be left, which suits a Newton step that a line search follows.
    """
    x = np.zeros_like(right)
    residual = right.copy()
    direction = precondition(residual)
    first = size = float(np.vdot(residual, direction))
    for _ in range(limit):
        if not size > 0:
            return x, True
        checkpoint()
        image = product(direction)
        curvature = float(np.vdot(direction, image))
        if not curvature > 0:  # only rounding can bring this about
            return (x if x.any() else direction), False
        x += size / curvature * direction
        residual -= size / curvature * image
        if is_small is not None and is_small(residual):
            return x, True
        preconditioned = precondition(residual)
        previous = size
        size = float(np.vdot(residual, preconditioned))
        if is_small is None and size <= first / 50**2:
            return x, True
        direction = preconditioned + size / previous * direction
    return x, False


def largest_eigenvalue(product: Map, start: Array) -> float:
    """Of a PSD map, from below and to about three digits, by power iteration."""
    x = product(start)
    estimate = 0.0
    for _ in range(POWER_STEPS):
        length = float(np.linalg.norm(x))
        if not length:
            return 0.0
        x = product(x / length)
        previous = estimate
        estimate = float(np.linalg.norm(x))
        if estimate - previous <= 1e-3 * estimate:
            break
    return estimate


def smallest(values: Array, count: int) -> Indices:
    """The rows of the `count` smallest values, in row order."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(values, count)[:count])


def union(*rows: Indices) -> Indices:
    """Sorted, each once. Merging sorted runs is many times quicker than `np.union1d`."""
    merged = np.sort(np.concatenate(rows), kind="stable")
    return merged[np.diff(merged, prepend=-1) > 0]


def joined(arrays: Sequence[Array]) -> Array:
    """All their entries as one vector."""
    return np.concatenate([array.ravel() for array in arrays])


def split_like(vector: Array, like: Sequence[Array]) -> list[Array]:
    """The inverse of `joined`."""
    parts = []
    start = 0
    for array in like:
        parts.append(vector[start : start + array.size].reshape(array.shape))
        start += array.size
    return parts


def packed_size(sides: Sequence[int]) -> int:
    """The free entries of symmetric matrices with these sides."""
    return sum(side * (side + 1) // 2 for side in sides)


@cache
def triangle(side: int) -> tuple[Indices, Array, Indices]:
    """The upper triangle's flat positions, weights that keep lengths, and each entry's place."""
    i, j = np.triu_indices(side)
    places = np.empty((side, side), dtype=np.intp)
    places[i, j] = places[j, i] = np.arange(len(i))
    return i * side + j, np.where(i == j, 1.0, np.sqrt(2)), places


def pack(matrices: Array) -> Array:
    """A symmetric matrix, or each of a stack, as a vector with the same inner products."""
    side = matrices.shape[-1]
    positions, weights, _ = triangle(side)
    packed = matrices.reshape(*matrices.shape[:-2], side * side).take(positions, axis=-1)
    packed *= weights
    return packed


def unpack(packed: Array, side: int) -> Array:
    """The inverse of `pack`."""
    _, weights, places = triangle(side)
    return (packed / weights).take(places, axis=-1)
