"""APG's view of its working set: the gradient there, and a dual point for an iterate.

The objective's error is of second order in the iterate's, but the residuals must be scaled down by
their worst violation, which is of first order. So a dual is taken from another point nearby.
Points here are stacked on their correlations K' (z - K A).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso, best_on_ray
from cvxmetric.formulations.operators.kernels import READ_COST, STORED_ENTRIES, Kernels
from cvxmetric.solvers.box_qp import bounded_minimum
from cvxmetric.solvers.group_lasso.pricing import Estimate
from cvxmetric.solvers.group_lasso.shrinkage import TINY, lengths
from cvxmetric.solvers.group_lasso.working_set import Passes, WorkingSet
from cvxmetric.solvers.solver import Request

SYMMETRIC_ROWS = 128  # from here on, reading half of each Gram matrix pays for a call a view

DAMPING = 1e-9  # on a unit diagonal, as columns may repeat


class Rows:
    """Products go through the kernels or, for few enough rows, through their Gram matrices.

    Points are views x rows. Kernels and mu = lam / 2 are divided by `unit`, and A is multiplied
    by it.
    """

    def __init__(self, problem: GroupLasso, request: Request | None = None) -> None:
        self.problem = problem
        self.passes = Passes(problem.shape[0], request)
        self.set = WorkingSet(problem.operator, self.passes, cached=0)
        self.unit = self.set.unit
        self.mu = problem.lam / 2 / self.unit
        self._take(np.arange(problem.shape[0]))

    def _take(self, indices: Indices) -> None:
        self.indices = indices
        # BLAS reads half of a symmetric matrix, if that is in one piece.
        self._whole_grams = None if self.grams is None else np.ascontiguousarray(self.grams)
        self.targets = self.problem.target_correlations[indices].T.copy() / self.unit

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def grams(self) -> Array | None:
        return self.set.grams if len(self.set.rows) else None

    @property
    def cost(self) -> float:
        """Of `stacked`, in flops."""
        return 2 * self.problem.operator.cost if self.grams is None else READ_COST * self.grams.size

    def stacked(self, A: Array) -> Array:
        """A on top of its correlations K' (z - K A)."""
        both = np.empty((2, *A.shape))
        both[0] = A
        if (grams := self._whole_grams) is None:
            both[1] = self._correlations(A)[1][self.indices].T / self.unit
        else:
            self.passes.add(len(self), len(self))
            if len(self) < SYMMETRIC_ROWS:
                fitted = (grams @ A[:, :, None])[:, :, 0]
            else:
                fitted = [blas.dsymv(1.0, gram.T, a) for gram, a in zip(grams, A, strict=True)]
            np.subtract(self.targets, fitted, out=both[1])
        return both

    def whole(self, A: Array) -> Array:
        """As a point of the problem."""
        whole = self.problem.initial_point()
        whole[self.indices] = A.T / self.unit
        return whole

    def _correlations(self, A: Array) -> tuple[Array, Array]:
        self.passes.add(columns=self.problem.shape[0] + len(self))
        residuals = self.problem.z[:, None] - self.problem.operator.apply(self.whole(A))
        return residuals, self.problem.operator.adjoint(residuals)

    def measured(self, point: Array, dual_point: Array) -> tuple[Estimate, Array]:
        """The whole problem's gap between two stacked points, and the second one's theta."""
        residuals, correlations = self._correlations(dual_point[0])
        surplus = float(np.vdot(dual_point[0] - point[0], dual_point[1] + point[1]))
        A = point[0].T / self.unit
        return Estimate.of(self.problem, A, residuals, correlations, surplus), 2 * residuals

    @cached_property
    def _magnitudes(self) -> Kernels:
        return Kernels(K.magnitudes() for K in self.problem.operator.each)

    def row_sums(self) -> Array:
        """The diagonal of a matrix above each view's K' K, by Gershgorin's theorem."""
        if (grams := self.grams) is not None:
            sums = np.array([np.abs(gram).sum(axis=1) for gram in grams])
        else:
            self.passes.add(columns=self.problem.shape[0] + len(self))
            spread = self._magnitudes.apply(self.whole(np.ones_like(self.targets)))
            sums = np.abs(self._magnitudes.adjoint(spread)[self.indices].T.copy()) / self.unit
        # A column of zeros takes any step.
        return np.where(sums > 0, sums, sums.max() or 1.0)

    def trace(self) -> float:
        """A bound on the largest eigenvalue of every view's K' K."""
        if self.grams is not None:
            return float(self.set.diagonals.sum(axis=1).max()) or 1.0
        norms = self.problem.operator.column_norms[self.indices] / self.unit
        return float(norms @ norms) or 1.0

    def suit_grams(self, count: int) -> bool:
        """Whether this many rows' Gram matrices fit, and beat a product with K and one with K'."""
        entries = self.problem.shape[1] * count**2
        return entries <= STORED_ENTRIES and READ_COST * entries <= 1.5 * self.problem.operator.cost

    def replace(self, keep: NDArray[np.bool_], new: Indices) -> None:
        """Keep the marked rows, in any order, and add new ones."""
        indices = np.concatenate([self.indices[keep], new])
        if not self.suit_grams(len(indices)):
            self.set = WorkingSet(self.problem.operator, self.passes, cached=0)
            return self._take(indices)
        if self.grams is None:
            keep = keep[:0]
            new = indices
        self.set.replace(keep, new)
        return self._take(self.set.rows)


def gap_on_rows(rows: Rows, point: Array, dual_point: Array) -> float:
    """The relative gap of the problem without the other rows. It takes no product."""
    at_zero = len(rows.targets) * float(rows.problem.z @ rows.problem.z)
    loss, dual_loss = (
        at_zero - float(np.vdot(a, rows.targets + c)) for a, c in (point, dual_point)
    )
    linear = at_zero - float(np.vdot(dual_point[0], rows.targets))
    bound = best_on_ray(linear, dual_loss, lengths(dual_point[1]).max(), 2 * rows.mu)[1]
    return 1 - bound / (loss + 2 * rows.mu * lengths(point[0]).sum() or 1.0)


def projected(rows: Rows, point: Array) -> Array:
    """The point whose residuals are the best that meet the dual constraints, linearised here.

    Each row moves by some t_n >= -|a^n| along its correlation c^n. That is one bounded
    least-squares problem with an unknown a row, whatever the number of views.
    """
    if (grams := rows.grams) is None:
        return point
    dual_norms = lengths(point[1])
    directions = point[1] / (dual_norms + TINY)
    H = sum(e[:, None] * gram * e for e, gram in zip(directions, grams, strict=True))
    roots = np.sqrt(np.diagonal(H)) + TINY
    H = H / roots / roots[:, None]
    np.fill_diagonal(H, 1 + DAMPING)
    step = bounded_minimum(
        H, np.where(dual_norms > 0, dual_norms - rows.mu, 0) / roots, lengths(point[0]) * roots
    )
    return point if step is None else rows.stacked(point[0] + directions * (step / roots))
