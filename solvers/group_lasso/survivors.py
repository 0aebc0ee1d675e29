"""The rows of A that screening has left, and the cheapest way to their gradient."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.kernels import READ_COST, STORED_ENTRIES
from cvxmetric.solvers.group_lasso.screening import Estimate
from cvxmetric.solvers.group_lasso.watch import Watch
from cvxmetric.solvers.group_lasso.working_set import WorkingSet
from cvxmetric.solvers.solver import Candidate


class Survivors:
    """All rows at first, through the kernels; once few are left, through their Gram matrices.

    Points are rows x views. Kernels and lam are divided by `unit`, and A is multiplied by it.
    """

    def __init__(self, problem: GroupLasso, watch: Watch) -> None:
        self.problem, self.watch = problem, watch
        self.set = WorkingSet(problem.operator, problem.shape[0], cached=0)
        self.unit = self.set.unit
        self.lam = problem.lam / self.unit
        self.rows: Indices = np.arange(problem.shape[0])
        self.column_norms = problem.operator.column_norms
        self.targets: Array | None = None  # K' z on the rows, once the Gram matrices are in use

    def safe_step(self) -> float:
        """At most 1 / L, as no kernel stretches more than its Frobenius norm."""
        return 0.5 / (float(np.sum((self.column_norms / self.unit) ** 2)) or 1.0)

    def stacked(self, A: Array) -> Array:
        """A on top of its correlations K' (z - K A)."""
        if self.targets is None:
            return np.stack([A, self.problem.operator.adjoint(self._residuals(A)) / self.unit])
        return np.stack([A, self.targets - self.set.gram_times(A.T.copy()).T])

    def _whole(self, A: Array) -> Array:
        whole = self.problem.initial_point()
        whole[self.rows] = A / self.unit
        return whole

    def _residuals(self, A: Array) -> Array:
        return self.problem.z[:, None] - self.problem.operator.apply(self._whole(A))

    def candidate(self, A: Array) -> Candidate:
        return Candidate(self._whole(A))

    def estimate(self, A: Array) -> Estimate:
        residuals = self._residuals(A)
        correlations = self.problem.operator.adjoint(residuals)
        return Estimate.of(self.problem, self._whole(A), residuals, correlations)

    def screen(self, estimate: Estimate) -> Indices | None:
        """Drop the rows proved to be zero, if that pays; return the others' old positions."""
        keep = ~estimate.proved_zero(self.column_norms, self.rows)
        count = int(keep.sum())
        if self.targets is None:
            entries = self.problem.shape[1] * count**2
            if entries > STORED_ENTRIES or READ_COST * entries > 1.5 * self.problem.operator.cost:
                return None
            kept = np.flatnonzero(keep)
            self.set.replace(np.empty(0, dtype=bool), kept, self.watch)
        elif count < 0.9 * len(keep):
            kept = self.set.replace(keep, np.empty(0, dtype=np.intp), self.watch)
        else:
            return None
        self.rows, self.column_norms = self.set.rows, self.set.column_norms()
        self.targets = self.problem.target_correlations[self.rows] / self.unit
        return kept
