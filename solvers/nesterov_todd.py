"""Nesterov-Todd scaling of a pair of positive definite matrices (Nesterov and Todd, 1997).

In the basis R, the primal N and the dual S are one diagonal matrix:

    N = R diag(e) R',    R' S R = diag(e).

An interior-point step finds both changes in that basis. Updating R itself keeps the small
eigenvalues that forming N and S would lose (Todd, Toh and Tutuncu, 1998).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array


@dataclass(frozen=True, eq=False)
class Scaling:
    R: Array
    e: Array

    @property
    def factor(self) -> Array:
        """F with N = F F'."""
        return self.R * np.sqrt(self.e)

    def lowest_rates(self, primal: Array, dual: Array) -> Array:
        """For each change, -1 / t for the step t at which diag(e) + t change turns singular."""
        relative = np.stack([primal, dual]) / np.sqrt(np.outer(self.e, self.e))
        return np.linalg.eigvalsh(relative)[:, 0]

    def moved(self, primal: Array, dual: Array) -> Scaling:
        """After these changes. It raises `LinAlgError` if either leaves the cone."""
        primal_root = np.linalg.cholesky(np.diag(self.e) + primal)
        dual_root = np.linalg.cholesky(np.diag(self.e) + dual)
        _, e, Vt = np.linalg.svd(dual_root.T @ primal_root)
        return Scaling(self.R @ (primal_root @ Vt.T) / np.sqrt(e), e)
