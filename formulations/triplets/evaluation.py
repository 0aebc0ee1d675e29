"""The triplet problems' hinges and dual slack, with their rounding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import chunks
from cvxmetric.formulations.verified.ball import TINY, Ball, gamma, total
from cvxmetric.formulations.verified.pairs import Pairs, Precision, envelope

TRIPLETS_AT_ONCE = 1 << 20  # bounds the memory, and lets many triplets share each pair


def distances(
    views: Sequence[Array], metrics: Sequence[Array], pairs: Indices, precision: Precision
) -> Ball:
    """Each pair's squared distance, summed over the views. A repeated pair is measured once."""
    distinct, places = _distinct(pairs, len(views[0]))
    blocks = zip(views, metrics, strict=True)
    return total(Pairs([view], distinct).forms(M, precision) for view, M in blocks)[places]


def listed_hinges(
    views: Sequence[Array], metrics: Sequence[Array], triplets: Indices, precision: Precision
) -> Ball:
    """The sum of [1 + d(i, j) - d(i, l)]+ over these rows (i, j, l)."""
    hinges = Ball.of(0.0)
    for part in chunks(len(triplets), 1, least=TRIPLETS_AT_ONCE):
        near, far = (
            distances(views, metrics, triplets[part][:, [0, k]], precision) for k in (1, 2)
        )
        hinges += (1 + near - far).clip(0.0).sum()
    return hinges


def class_hinges(
    views: Sequence[Array],
    metrics: Sequence[Array],
    neighbours: Indices,
    classes: Indices,
    precision: Precision,
) -> Ball:
    """The same over every sample l of another class.

    A table of inner products rules most triplets out. Its own values do for the others in plain
    precision; beyond that they are listed.
    """
    near = 1 + distances(views, metrics, neighbours, precision)
    hinges, reach = Ball.of(0.0), near.upper
    for rows, table, errors in _distance_tables(views, metrics, neighbours[:, 0]):
        anchors = neighbours[rows, 0]
        # The errors have room to spare for the rounding of this comparison.
        clear = table >= (reach[rows] + errors[anchors])[:, None] * (1 + gamma(4)) + 2 * errors
        pair, impostor = np.nonzero(~clear & (classes[anchors, None] != classes))
        if precision is Precision.PLAIN:
            far = Ball(table[pair, impostor], errors[anchors[pair]] + errors[impostor])
            hinges += (near[rows][pair] - far).clip(0.0).sum()
        elif len(pair):
            listed = np.column_stack([neighbours[rows][pair], impostor])
            hinges += listed_hinges(views, metrics, listed, precision)
    return hinges


def _distance_tables(
    views: Sequence[Array], metrics: Sequence[Array], anchors: Indices
) -> Iterator[tuple[slice, Array, Array]]:
    """d(i, l) for some anchors and all samples, each within errors[i] + errors[l]."""
    centred = [view - np.median(view, axis=0) for view in views]
    blocks = list(zip(centred, metrics, strict=True))
    points, mapped = np.hstack(centred), np.hstack([X @ (M + M.T) for X, M in blocks])
    lengths, width = np.vecdot(points, mapped) / 2, points.shape[1]
    sizes = sum((np.abs(X) @ envelope(M)) ** 2 for X, M in blocks)
    underflow = 8 * width * width * TINY * (1 + np.abs(points).max())
    errors = 2 * gamma(2 * width + 8) * sizes + underflow
    for rows in chunks(len(anchors), len(points), least=256):
        table = lengths[anchors[rows], None] - mapped[anchors[rows]] @ points.T
        yield rows, np.add(table, lengths, out=table), errors


def pair_weights(triplets: Indices, lam: Array, n: int) -> list[tuple[Indices, Array]]:
    """The neighbour pairs with their summed multipliers rounded down; the impostors' rounded up.

    Each has room for one more rounding of every multiplier.
    """
    sums = []
    for column, sign in ((1, -1), (2, 1)):
        pairs, places = _distinct(triplets[:, [0, column]], n)
        weights = np.bincount(places, lam) * (1 + sign * gamma(np.bincount(places) + 4))
        sums.append((pairs, weights))
    return sums


def _distinct(pairs: Indices, n: int) -> tuple[Indices, Indices]:
    codes, places = np.unique(pairs.min(axis=1) * n + pairs.max(axis=1), return_inverse=True)
    return np.column_stack(np.divmod(codes, n)), places
