"""A bound in spite of rows of weight zero, whose dual constraint (K' theta)_n = 0 no float meets.

What is left of it is charged at the most that a good point could gain by it. Such a point has a
bounded fit K_F a_F on the free rows F, so the charge is the length of that fit times the length
of the part of theta in the span of K_F.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from flint import fmpq_mat

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.variants.lasso_metric import ViewMetric
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.definite import distance_from_identity
from cvxmetric.formulations.verified.kernels import GivenKernel, VerifiedKernel
from cvxmetric.formulations.verified.pairs import Precision

MOST_ENTRIES = 4_000_000  # of one view's free columns, which take a few seconds to enclose
RANK_CUTOFF = 1e-12  # below it, the free columns cannot be told from dependent ones


@dataclass(frozen=True, eq=False)
class FreeColumns:
    """K_F of one view: B = K_F W has its span, and B'B is within a half of I."""

    whitener: Array
    basis: Array  # B, rounded
    independent: bool

    @classmethod
    def of(
        cls, K: VerifiedKernel, free: Indices, count: int, metric: ViewMetric | None
    ) -> FreeColumns | None:
        """None if that cannot be proved."""
        if len(free) * count > MOST_ENTRIES:
            return None
        every = np.arange(count)
        columns = Ball.joined(
            (K.times(1.0 * (every == n), every, Precision.SPLIT) for n in free), np.column_stack
        )
        scale = np.abs(columns.mid).max(axis=0)
        scale[scale == 0] = np.inf
        if not np.isfinite(columns.mid).all():
            return None
        checkpoint(10 * count * len(free) ** 2)
        _, lengths, right = np.linalg.svd(columns.mid / scale, full_matrices=False)
        kept = lengths > RANK_CUTOFF * lengths[0]
        W, rank = right[kept].T / lengths[kept] / scale[:, None], int(kept.sum())
        if rank < len(free) and not _rank_is_at_most(rank, K, free, metric):
            return None
        B = columns @ W
        if rank and not distance_from_identity(B.T @ B) < 0.5:
            return None
        return cls(W, B.mid, rank == len(free))

    def correction(self, residual: Array) -> Array:
        """The shortest vector whose products with the free columns are `residual`."""
        return self.basis @ (residual @ self.whitener)

    def price(self, residual: Ball) -> Ball:
        """The most that <residual, a_F> can be for a fit of length 1. The residual must be a
        product K_F' v, unless the columns are independent.
        """
        return (self.whitener.T @ residual).norms() * math.sqrt(2.001)


def _rank_is_at_most(
    rank: int, K: VerifiedKernel, free: Indices, metric: ViewMetric | None
) -> bool:
    """Column n is linear in u_n u_n', so equal doublets and narrow views lower the rank."""
    exact: fmpq_mat | None = None
    small = rank <= rational.LARGEST_SIDE
    if metric is not None:
        ends = np.sort(metric.ends[free], axis=1)
        distinct = len(np.unique(ends[ends[:, 0] != ends[:, 1]], axis=0))
        width = int(np.count_nonzero(metric.vectors(free).mid.any(axis=0)))
        if min(distinct, width * (width + 1) // 2) <= rank:
            return True
        if small and len(free) <= 2 * rational.LARGEST_SIDE:
            u, unit = metric.pairs.exact_differences(free)
            exact = rational.scaled(rational.product(u, u.T) ** 2, unit)
    elif isinstance(K, GivenKernel) and small and len(free) * len(K.matrix) <= 100_000:
        exact = rational.matrix(K.matrix[:, free])
    return exact is not None and exact.rank() <= rank


def column_lengths(K: VerifiedKernel, metric: ViewMetric | None) -> Array:
    """An upper bound on the length of each column of K."""
    if metric is None:
        assert isinstance(K, GivenKernel)
        return Ball(K.matrix).norms(axis=0).upper
    u = metric.vectors()
    squares = (u * u).sum(axis=1)
    return (squares * squares.norms()).upper  # K_in <= |u_i|^2 |u_n|^2
