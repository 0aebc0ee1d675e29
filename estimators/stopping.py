"""Choosing HM3L's number of iterations on training data that the iterations do not see."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cvxmetric.estimators.pairs import ranks_in_groups
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric

Hits = NDArray[np.bool_]  # for each held-out case, whether it came out right

HELD_SHARE = 0.2  # as in five-fold cross-validation
GROWTH = 3  # closer counts differ by less than the held-out data can show
TRIALS = 4  # the last runs 27 times as long as the first, and all together 40 times


def held_out(groups: Indices, most: int, spared: int, rng: np.random.Generator) -> list[Indices]:
    """Rows to train on and rows to hold out, `most` in all; each group trains on `spared` or more.

    A group that is smaller than that trains on all it has.
    """
    place = ranks_in_groups(groups, rng)
    used = np.bincount(groups)[groups] * min(most / len(groups), 1.0)
    kept = np.maximum(np.rint((1 - HELD_SHARE) * used), spared)
    return [np.flatnonzero(place < kept), np.flatnonzero((place >= kept) & (place < used))]


def clear_best(first: int, hits_after: Callable[[int], Hits | None]) -> int:
    """The last of first, 3 first, 9 first, ... that beats the one before by over a standard error.

    The error is that of a sign test on the cases where the two differ. `hits_after` gives None
    when its time is up.
    """
    count, hits = first, hits_after(first)
    for _ in range(TRIALS - 1):
        if hits is None or np.count_nonzero(~hits) <= 1:
            break
        if (longer := hits_after(GROWTH * count)) is None:
            break
        gained, lost = np.count_nonzero(longer & ~hits), np.count_nonzero(hits & ~longer)
        if gained - lost <= math.sqrt(gained + lost):
            break
        count, hits = GROWTH * count, longer
    return count


def neighbour_hits(
    problem: HierarchicalMetric, y: Indices, unseen: Sequence[Array], unseen_y: Indices, W: Array
) -> Hits:
    """Whether each unseen sample's nearest sample in the problem has its class."""
    points = problem.hinges.embed(W).reshape(len(y), -1)
    queries = replace(problem.hinges, views=tuple(unseen)).embed(W).reshape(len(unseen_y), -1)
    nearest = (np.vecdot(points, points) - 2 * queries @ points.T).argmin(axis=1)
    return y[nearest] == unseen_y


def pair_hits(problem: HierarchicalMetric, pairs: Indices, labels: Array, W: Array) -> Hits:
    """Whether each unseen pair lies on its side of the thresholds' midpoint."""
    distances = replace(problem.hinges, pairs=pairs).distances(problem.hinges.embed(W))
    return (distances < (problem.mu + problem.beta) / 2) == (labels > 0)
