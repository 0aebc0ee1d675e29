"""Pairs of samples from class labels. A pair's label is +1 (same class) or -1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.estimators.budget import FEWEST_SAMPLES, FLOPS_AN_ENTRY, Budget
from cvxmetric.estimators.inputs import warn
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import chunks

MOST_PAIRS, MOST_DOUBLETS = 5_000_000, 500_000  # that an estimator or a command takes
SELECTION_PASSES = 2  # over a table of distances, to find the nearest of both kinds
MOST_SCANS = 10  # up to this many neighbours, a scan for each is quicker than a partition
FEWEST_ANCHORS = 128  # at a time: with fewer, reading the views takes longer than the products


def random_pairs(y: ArrayLike, count: int, rng: np.random.Generator) -> tuple[Indices, Array]:
    """`count` pairs drawn with replacement, half of them similar if the classes allow it."""
    _, classes, sizes = np.unique(np.asarray(y), return_inverse=True, return_counts=True)
    n = len(classes)
    if n < 2:
        raise ValueError(f"pairs need two samples or more, not {n} sample")
    order = np.argsort(classes, kind="stable")
    size = sizes[classes[order]]
    begin = (np.cumsum(sizes) - sizes)[classes[order]]
    n_similar = count if len(sizes) == 1 else count // 2 if sizes.max() > 1 else 0

    # Positions count along `order`, where each class is one run.
    a = rng.choice(np.flatnonzero(size > 1), n_similar)
    partner = begin[a] + (a - begin[a] + rng.integers(1, size[a])) % size[a]
    b = rng.integers(n, size=count - n_similar)
    stranger = (begin[b] + size[b] + rng.integers(n - size[b])) % n

    pairs = order[np.column_stack([np.r_[a, b], np.r_[partner, stranger]])]
    labels = np.r_[np.ones(len(a)), -np.ones(len(b))]
    shuffled = rng.permutation(count)
    return pairs[shuffled], labels[shuffled]


def each_once(pairs: Indices, labels: Array) -> tuple[Indices, Array]:
    """The pairs without their repeats, in either order."""
    codes = pairs.min(axis=1) * (pairs.max() + 1) + pairs.max(axis=1)
    kept = np.sort(np.unique(codes, return_index=True)[1])
    return pairs[kept], labels[kept]


def ranks_in_groups(groups: Indices, rng: np.random.Generator) -> Indices:
    """Each member's place in a random order of its group."""
    order = rng.permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    sizes = np.bincount(groups)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[groups[order]]
    return ranks


def stratified_sample(groups: Indices, count: int, rng: np.random.Generator) -> Indices:
    """About `count` members, in the groups' proportions but two of each at least."""
    shares = np.maximum(np.bincount(groups) * count / len(groups), 2)
    return np.flatnonzero(ranks_in_groups(groups, rng) < shares[groups])


def all_pairs(y: Indices) -> tuple[Indices, Array]:
    first, second = np.triu_indices(len(y), 1)
    return np.column_stack([first, second]), np.where(y[first] == y[second], 1.0, -1.0)


def neighbour_pairs(
    views: Sequence[Array],
    y: Indices,
    k: int,
    most: int,
    rng: np.random.Generator,
    budget: Budget | None = None,
) -> tuple[Indices, Array]:
    """Samples with their k nearest of the same class and of other classes, each pair once.

    If that could make more than `most` pairs, or take a third of the time left, a random subset
    of the samples takes part.
    """
    wanted = count = min(max(most // (2 * k), 1), len(y))
    if budget is not None:
        each = len(y) * (
            2 * sum(view.shape[1] for view in views) + SELECTION_PASSES * FLOPS_AN_ENTRY
        )
        count = budget.most(wanted, FEWEST_SAMPLES, lambda count: count * each, share=1 / 3)
        if count < wanted:
            budget.cuts.append(f"the neighbours of {count:,} samples")
    anchors = np.sort(rng.permutation(len(y))[:count])
    pairs = np.unique(np.sort(np.vstack(nearest_neighbours(views, y, k, anchors)), axis=1), axis=0)
    return pairs, np.where(y[pairs[:, 0]] == y[pairs[:, 1]], 1.0, -1.0)


def nearest_neighbours(
    views: Sequence[Array], y: Indices, k: int, anchors: Indices | None = None
) -> tuple[Indices, Indices]:
    """Rows (anchor, neighbour): the k nearest of the anchor's class, and of the other classes.

    Distances are Euclidean on the centred views side by side. A small class gives what it has.
    """
    sizes = np.bincount(y)
    if small := np.count_nonzero((sizes > 1) & (sizes <= k)):
        warn(
            f"{small} of the classes in y have too few samples for {k} neighbours each; "
            "using the pairs that exist"
        )
    anchors = np.arange(len(y)) if anchors is None else anchors
    anchors = anchors[np.argsort(y[anchors], kind="stable")]  # a class is then a run of rows
    members = np.split(np.argsort(y, kind="stable"), np.cumsum(sizes)[:-1])
    lengths = sum(np.vecdot(view, view) for view in views)
    friends, strangers = [], []
    for part in chunks(len(anchors), len(y), least=FEWEST_ANCHORS):
        rows = anchors[part]
        distances = -2 * views[0][rows] @ views[0].T
        for view in views[1:]:
            distances += -2 * view[rows] @ view.T
        distances += lengths
        distances[np.arange(len(rows)), rows] = np.inf
        classes, starts = np.unique(y[rows], return_index=True)
        for c, run in zip(classes, map(slice, starts, [*starts[1:], None]), strict=True):
            row, column = _smallest(distances[run].take(members[c], axis=1), k)
            friends.append(np.column_stack([rows[run][row], members[c][column]]))
            distances[run, members[c]] = np.inf
        row, column = _smallest(distances, k)
        strangers.append(np.column_stack([rows[row], column]))
    return _in_order(np.vstack(friends)), _in_order(np.vstack(strangers))


def _smallest(table: Array, k: int) -> tuple[Indices, Indices]:
    """The rows and columns of each row's k smallest finite entries. `table` is overwritten."""
    k = min(k, table.shape[1])
    every = np.arange(len(table))
    if k > MOST_SCANS:
        columns = np.argpartition(table, k - 1, axis=1)[:, :k]
        values = np.take_along_axis(table, columns, axis=1)
    else:
        columns, values = np.empty((len(table), k), np.intp), np.empty((len(table), k))
        for rank in range(k):
            columns[:, rank] = nearest = table.argmin(axis=1)
            values[:, rank], table[every, nearest] = table[every, nearest], np.inf
    rows, ranks = np.nonzero(np.isfinite(values))
    return rows, columns[rows, ranks]


def _in_order(pairs: Indices) -> Indices:
    return pairs[np.lexsort(pairs.T[::-1])]
