"""The proximal map of the penalty. Arrays here are views x rows."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array

TINY = 1e-300  # keeps a row of zeros from dividing by zero
MOST_STEPS = 50  # one or two do from a good guess; far thresholds can take tens
SETTLED = 1e-2  # a Newton step of this relative size leaves about its square


def lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("mn,mn->n", rows, rows))


def shrunk(rows: Array, thresholds: Array | float) -> Array:
    """Each row shortened by its threshold, or zero if it is shorter than that."""
    norms = lengths(rows)
    return rows * (np.maximum(norms - thresholds, 0) / (norms + TINY))


def shrunk_by_entry(rows: Array, thresholds: Array, guess: Array) -> tuple[Array, Array]:
    """The a that minimises |a| + sum_m (a_m - y_m)^2 / (2 t_m) for each row y, and its length r.

    It is a = y r / (r + t), where |y / (r + t)| = 1 or r = 0. The inverse of that norm is concave
    in r, so Newton's method converges from any guess, as for a trust region's radius.
    """
    r = guess
    thresholds = thresholds + TINY
    ones = np.ones(len(rows))
    for _ in range(MOST_STEPS):
        shifted = r + thresholds
        squares = np.square(rows / shifted)
        total = ones.dot(squares)  # on arrays this small, a third of the time of a sum
        step = (np.sqrt(total) - 1) * total / (ones.dot(squares / shifted) + TINY)
        before = r
        r = np.maximum(r + step, 0)
        if not np.count_nonzero(np.abs(r - before) > SETTLED * r):
            break
    return rows * (r / (r + thresholds)), r
