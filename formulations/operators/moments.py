"""Fourth moments of pair differences: F' F, where row p of F is the upper triangle of u_p u_p'."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.proof.deadline import chunks

ENTRY_COST = 25  # of a term of a sparse product or of a feature, in the flops of a dense product
CANCELLATION = 16  # ends' fourth powers over their differences', which costs about two digits
MOST_ENTRIES = 1 << 23  # of the work arrays through the samples, 64 MiB each


def features(vectors: Array) -> Array:
    """The F with (F F')_pq = (u_p' u_q)^2."""
    coordinates = vectors.T.copy()
    first, second = np.triu_indices(len(coordinates))
    products = coordinates[first]
    products *= coordinates[second]
    products *= _weights(first, second)[:, None]
    return products.T


def moments_cost(differences: Differences) -> float:
    """In flops."""
    return min(_costs(differences))


def moments(differences: Differences, unit: float) -> Array:
    """F' F / unit, for the differences of one view."""
    by_pairs, by_samples = _costs(differences)
    scale = unit**-0.25
    if differences.pairs is not None and by_samples < by_pairs:
        found = _by_samples(differences.samples[:, 0], differences.pairs, scale)
        if found is not None:
            return found
    rank = math.comb(differences.side + 1, 2)
    total = np.zeros((rank, rank))
    for part in chunks(len(differences), rank, least=2 * rank):
        F = features(scale * differences.vectors(part)[:, 0])
        total += F.T @ F
    return total


def _costs(differences: Differences) -> tuple[float, float]:
    rank = math.comb(differences.side + 1, 2)
    n = len(differences.samples)
    by_samples = 2 * n * rank * (rank + 10 * ENTRY_COST) + ENTRY_COST * len(differences) * rank
    possible = differences.pairs is not None and (n + 4 * rank) * rank <= MOST_ENTRIES
    return len(differences) * rank * (rank + 4 * ENTRY_COST), by_samples if possible else math.inf


def _by_samples(samples: Array, pairs: Indices, scale: float) -> Array | None:
    """None if pairs are so short, beside their ends, that digits would cancel.

    As symmetric tensors, (x - y)^4 is x^2 (x^2 - 4 x y) + y^2 (y^2 - 4 x y) + 6 x^2 y^2.
    """
    links = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(samples),) * 2)
    degrees = np.bincount(pairs.ravel(), minlength=len(samples))
    x = np.zeros(samples.shape)
    paired = samples[degrees > 0]
    paired -= paired[0]  # the mean alone would leave its rounding in a constant column
    x[degrees > 0] = scale * (paired - paired.mean(axis=0))
    a, b = np.triu_indices(samples.shape[1])
    odd = degrees[:, None] * x / 2 - 2 * (links @ x + links.T @ x)
    squares = x.take(a, axis=1) * x.take(b, axis=1)
    half = np.zeros((len(a), len(a)))
    for part in chunks(len(x), 2 * len(a), least=256):
        factors = 6 * (links[part] @ squares)
        factors += x[part].take(a, axis=1) * odd[part].take(b, axis=1)
        factors += odd[part].take(a, axis=1) * x[part].take(b, axis=1)
        half += squares[part].T @ factors
    # The mean over all orders of the four indices.
    both = half + half.T
    place = np.empty((samples.shape[1],) * 2, dtype=np.intp)
    place[a, b] = place[b, a] = np.arange(len(a))
    crossed = both[place[a][:, a], place[b][:, b]] + both[place[a][:, b], place[b][:, a]]
    tensor = (both + crossed) / 6
    if not np.all(degrees @ squares[:, a == b] ** 2 <= CANCELLATION * tensor.diagonal()[a == b]):
        return None
    return tensor * _weights(a, b) * _weights(a, b)[:, None]


def _weights(first: Indices, second: Indices) -> Array:
    return np.where(first == second, 1.0, math.sqrt(2))
