"""Which rows enter a working set, and which never need to.

Row n is optimal at zero if its correlation |(K' theta)^n| is at most lam. The worst violators of
that condition enter. Gap-safe screening (Ndiaye, Fercoq, Gramfort and Salmon, JMLR 2017) bars the
rows that meet it for every theta which the present gap allows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso, best_on_ray
from cvxmetric.formulations.operators.kernels import row_norms

GAP_ROUNDING = 1e-13  # of the objective: a computed gap may be too small by this much

MARGIN = 0.02  # rows this close to breaking the dual constraint may enter too
NEAR = 0.1  # rows this close are already paid for and may yet be needed, so they stay
FEWEST_ROWS = 24  # that may enter in a round; fewer take more rounds, and each has a fixed cost
MOST_FIRST_ROWS = 512  # a wrong guess at the support should stay cheap
POOL = 64  # candidates for each row that may enter


@dataclass(frozen=True, eq=False)
class Estimate:
    """A solver's own view of its progress. The driver certifies apart from it."""

    lam: float
    objective: float
    bound: float
    dual_norms: Array  # the row lengths of K' residuals
    multiple: float  # of the residuals, which gives the feasible theta behind `bound`

    @classmethod
    def of(
        cls,
        problem: GroupLasso,
        A: Array,
        residuals: Array,
        correlations: Array,
        surplus: float = 0.0,
    ) -> Estimate:
        """`correlations` is K' residuals. A's loss exceeds that of the residuals by `surplus`.

        Rows of A that are zero may be left out.
        """
        loss = float(np.einsum("nm,nm->", residuals, residuals))
        objective = loss + surplus + problem.lam * float(row_norms(A).sum())
        dual_norms = row_norms(correlations)
        linear = float(np.sum(problem.z @ residuals))
        multiple, bound = best_on_ray(linear, loss, float(dual_norms.max()), problem.lam)
        return cls(problem.lam, objective, bound, dual_norms, multiple)

    @property
    def gap(self) -> float:
        return (self.objective - self.bound) / (self.objective or 1.0)

    def proved_zero(self, column_norms: Array, rows: Indices) -> NDArray[np.bool_]:
        """Which of these rows are zero in every optimal A, given bounds on their columns.

        The dual is strongly concave, so |theta - theta*|^2 <= 4 (objective - bound). A row is
        zero if its dual constraint is slack throughout that ball.
        """
        radius = 2 * math.sqrt((max(self.gap, 0.0) + GAP_ROUNDING) * self.objective)
        return self.multiple * self.dual_norms[rows] + radius * column_norms < self.lam


def first_rows(problem: GroupLasso) -> int:
    """A guess at the support: on scaled views it was 0.3 to 2 times lam_max / lam."""
    guess = problem.lam_max / 2 / problem.lam if problem.lam else np.inf
    return int(np.clip(guess, FEWEST_ROWS, MOST_FIRST_ROWS))


def entering(problem: GroupLasso, violations: Array, count: int) -> Indices:
    """At most `count` rows that break the dual constraint by much, relatively, and are unlike.

    The doublets of one outlying sample have nearly the same column, and would fill the places.
    So a doublet's violation is divided by the square of its rank among those that share a sample.
    """
    rows = np.flatnonzero(violations > -MARGIN)
    if len(rows) <= count:
        return rows
    if len(rows) > POOL * count > 0:
        rows = rows[np.argpartition(-violations[rows], POOL * count)[: POOL * count]]
    rows = rows[np.argsort(-violations[rows])]
    if problem.pairs is not None:
        merit = (violations[rows] + MARGIN) / (1 + _repeats(problem.pairs[rows])) ** 2
        # Only rows that do break the constraint are sure to bring progress.
        rows = rows[np.lexsort((-merit, violations[rows] <= 0))]
    return rows[:count]


def _repeats(pairs: Indices) -> Indices:
    """For each pair, how often the commoner of its samples occurs in the pairs before it."""
    order = np.argsort(pairs.ravel(), kind="stable")
    ends = pairs.ravel()[order]
    before = np.empty_like(order)
    before[order] = np.arange(len(ends)) - np.searchsorted(ends, ends)
    return np.maximum(before[::2], before[1::2])
