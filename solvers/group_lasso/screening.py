"""Gap-safe screening (Ndiaye, Fercoq, Gramfort and Salmon, JMLR 2017)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso, best_on_ray
from cvxmetric.formulations.operators.kernels import row_norms

ROUNDING = 1e-13  # of the objective: a computed gap may be too small by this much


@dataclass(frozen=True, eq=False)
class Estimate:
    """A solver's own view of its progress. The driver certifies apart from it."""

    lam: float
    objective: float
    bound: float
    reach: Array  # the row lengths of K' residuals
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
        reach = row_norms(correlations)
        linear = float(np.sum(problem.z @ residuals))
        multiple, bound = best_on_ray(linear, loss, float(reach.max()), problem.lam)
        return cls(problem.lam, objective, bound, reach, multiple)

    @property
    def gap(self) -> float:
        return (self.objective - self.bound) / (self.objective or 1.0)

    def proved_zero(self, column_norms: Array, rows: Indices) -> NDArray[np.bool_]:
        """Which of these rows are zero in every optimal A, given bounds on their columns.

        The dual is strongly concave, so |theta - theta*|^2 <= 4 (objective - bound). A row is
        zero if its dual constraint is slack throughout that ball.
        """
        radius = 2 * math.sqrt((max(self.gap, 0.0) + ROUNDING) * self.objective)
        return self.multiple * self.reach[rows] + radius * column_norms < self.lam
