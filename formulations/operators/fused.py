"""Passes over many pairs that gather, subtract and sum in one loop, with no temporary arrays."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.proof import compiled

MOST_SHARES = 4  # memory is the limit by then
SHARED_NUMBERS = 1 << 25  # in the shares' sums together: 256 MiB


def squared_distances(points: Array, pairs: Indices) -> Array:
    """|z_i - z_j|^2 for each pair (i, j) of rows."""
    return compiled.for_each_pair(_distances, pairs, points)


def laplacian_product(points: Array, pairs: Indices, weights: Array) -> Array:
    """L Z for the Laplacian L = sum_p w_p (e_i - e_j)(e_i - e_j)'.

    Each share of the pairs is summed apart, so the number of threads does not change the result.
    """
    numbers = len(pairs) * points.shape[1]
    count = min(MOST_SHARES, numbers // max(2 * points.size, compiled.NUMBERS_A_THREAD))
    count = max(min(count, SHARED_NUMBERS // max(points.size, 1)), 1)
    points, sums = compiled.read_only(points), [np.zeros(points.shape) for _ in range(count)]
    pairs, weights = compiled.read_only(pairs), compiled.read_only(weights)
    for batch in compiled.batches(len(pairs), points.shape[1]):
        shares = zip(compiled.shares(batch, count), sums, strict=True)
        compiled.in_threads(_laplacian, [(pairs[s], weights[s], points, own) for s, own in shares])
    for other in sums[1:]:
        sums[0] += other
    return sums[0]


def _distances(pairs: Indices, values: Array, points: Array) -> None:
    for p in range(len(pairs)):
        first = points[pairs[p, 0]]
        second = points[pairs[p, 1]]
        total = 0.0
        for a in range(len(first)):
            total += (first[a] - second[a]) ** 2
        values[p] = total


def _laplacian(pairs: Indices, weights: Array, points: Array, sums: Array) -> None:
    for p in range(len(pairs)):
        weight = weights[p]
        if weight != 0:
            i, j = pairs[p, 0], pairs[p, 1]
            for a in range(points.shape[1]):  # taking each row as a view would triple the time
                stretch = weight * (points[i, a] - points[j, a])
                sums[i, a] += stretch
                sums[j, a] -= stretch
