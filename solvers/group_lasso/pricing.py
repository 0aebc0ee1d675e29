"""Which rows enter a working set."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso

MARGIN = 0.02  # rows this close to breaking the dual constraint may enter too
NEAR = 0.1  # rows this close are already paid for and may yet be needed, so they stay
FEWEST_ROWS = 24  # that may enter in a round; fewer take more rounds, and each has a fixed cost
MOST_FIRST_ROWS = 512  # a wrong guess at the support should stay cheap
POOL = 64  # candidates for each row that may enter


def first_rows(problem: GroupLasso) -> int:
    """A guess at the support: on scaled views it was 0.3 to 2 times lam_max / lam."""
    guess = problem.lam_max / 2 / problem.lam if problem.lam else np.inf
    return int(np.clip(guess, FEWEST_ROWS, MOST_FIRST_ROWS))


def entering(problem: GroupLasso, excess: Array, count: int) -> Indices:
    """At most `count` rows that break the dual constraint by much, relatively, and are unlike.

    The doublets of one outlying sample have nearly the same column, and would fill the places.
    So a doublet's excess is divided by the square of its rank among those that share a sample.
    """
    rows = np.flatnonzero(excess > -MARGIN)
    if len(rows) <= count:
        return rows
    if len(rows) > POOL * count > 0:
        rows = rows[np.argpartition(-excess[rows], POOL * count)[: POOL * count]]
    rows = rows[np.argsort(-excess[rows])]
    if problem.pairs is not None:
        merit = (excess[rows] + MARGIN) / (1 + _repeats(problem.pairs[rows])) ** 2
        # Only rows that do break the constraint are sure to bring progress.
        rows = rows[np.lexsort((-merit, excess[rows] <= 0))]
    return rows[:count]


def _repeats(pairs: Indices) -> Indices:
    """For each pair, how often the commoner of its samples occurs in the pairs before it."""
    order = np.argsort(pairs.ravel(), kind="stable")
    ends, before = pairs.ravel()[order], np.empty_like(order)
    before[order] = np.arange(len(ends)) - np.searchsorted(ends, ends)
    return np.maximum(before[::2], before[1::2])
