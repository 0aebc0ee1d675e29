"""Two checks of the group lasso that rest on the rank of its doublets.

One proves a view's metric D = sum_i a_i u_i u_i' PSD, though it is singular as a rule. The other
serves rows of weight zero, whose dual constraint (K' theta)_n = 0 no float meets.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from cvxmetric.proof import rational
from cvxmetric.proof.ball import TINY, UNIT, Array, Ball, Indices
from cvxmetric.proof.definite import distance_from_identity, eigenvalue_ceilings, is_psd
from cvxmetric.proof.kernels import DoubletKernel, GivenKernel, VerifiedKernel
from cvxmetric.proof.pairs import Pairs, Precision

MOST_EXACT_ENTRIES = 100_000  # of a given kernel's columns, whose exact rank takes about a second


class ViewMetric:
    """The doublets u_i of one view."""

    def __init__(self, view: Array, pairs: Indices) -> None:
        self.view = view
        self.pairs = Pairs([view], pairs)

    def vectors(self, rows: slice | Indices = slice(None)) -> Ball:
        u = self.pairs.differences(self.view, rows)
        return Ball(u, UNIT * np.abs(u))

    @cached_property
    def ends(self) -> Indices:
        """The doublets, with one number for all the samples that are equal in this view."""
        used, renumbered = np.unique(self.pairs.pairs, return_inverse=True)
        numbers = np.unique(self.view[used], axis=0, return_inverse=True)[1]
        return numbers.ravel()[renumbered.reshape(-1, 2)]

    def forms(self, factor: Array) -> Ball:
        """u_i' F F' u_i for every doublet."""
        mapped = self.vectors() @ factor
        return (mapped * mapped).sum(axis=1)

    def support(self, a: Array) -> Indices:
        """The doublets that add anything to D."""
        return np.flatnonzero((a != 0) & (self.ends[:, 0] != self.ends[:, 1]))

    def rank_is_at_most(self, rank: int, rows: Indices) -> bool:
        """Differences span no more directions than a spanning forest of their graph has edges."""
        nodes = int(self.ends.max()) + 1
        graph = sparse.coo_array((np.ones(len(rows)), tuple(self.ends[rows].T)), (nodes, nodes))
        forest = nodes - csgraph.connected_components(graph, directed=False)[0]
        columns = np.count_nonzero(self.vectors(rows).mid.any(axis=0))
        if min(forest, columns) <= rank:
            return True
        if rank > rational.LARGEST_SIDE or not self.pairs.can_be_exact(20 * len(rows)):
            return False
        return bool(rational.scaled(*self.pairs.exact_differences(rows)).rank() <= rank)

    def violation(self, a: Array, basis: Array | None) -> float:
        """Zero if D is proved PSD: T' D T is definite, and the basis T has the doublets' rank.

        Otherwise it bounds -lambda_min(D), in columns scaled so that sum_i |a_i| u_i^2 is near 1.
        """
        rows = self.support(a)
        if (a[rows] >= 0).all():
            return 0.0
        u = self.vectors(rows)
        is_definite = basis is not None and is_psd(weighted_gram(u @ basis, a[rows]))
        if basis is not None and is_definite and self.rank_is_at_most(basis.shape[1], rows):
            return 0.0
        scale = np.sqrt(np.abs(a[rows]) @ u.mid**2)
        balanced = u[:, scale > 0] / scale[scale > 0]
        return max(float(eigenvalue_ceilings(-weighted_gram(balanced, a[rows]))[-1]), TINY)


def weighted_gram(vectors: Ball, a: Array) -> Ball:
    """sum_i a_i u_i u_i', exactly symmetric."""
    product = (vectors.T * a) @ vectors
    return (product + product.T) / 2


@dataclass(frozen=True, eq=False)
class FreeColumns:
    """The columns K_F of one view's kernel for the rows F, and what a whitener W shows of them."""

    kernel: VerifiedKernel
    rows: Indices
    whitener: Array
    columns: Ball

    @classmethod
    def of(cls, kernel: VerifiedKernel, rows: Indices, count: int) -> FreeColumns:
        """Without a whitener yet."""
        every = np.arange(count)
        each = (kernel.times(1.0 * (every == n), every, Precision.SPLIT) for n in rows)
        return cls(kernel, rows, np.empty((len(rows), 0)), Ball.joined(each, np.column_stack))

    @property
    def independent(self) -> bool:
        return self.whitener.shape[1] == len(self.rows)

    @cached_property
    def is_whitened(self) -> bool:
        """Whether B = K_F W has the span of K_F, and B'B is within a half of I."""
        rank = self.whitener.shape[1]
        B = self.columns @ self.whitener
        if rank and not distance_from_identity(B.T @ B) < 0.5:
            return False
        return self.independent or self._rank_is_at_most(rank)

    def price(self, residual: Ball) -> Ball:
        """The most that <residual, a_F> can be for a fit K_F a_F of length 1.

        The residual must be a product K_F' v, unless the columns are independent.
        """
        if not self.is_whitened:
            return Ball(np.inf, np.inf)
        return (self.whitener.T @ residual).norms() * math.sqrt(2.001)

    def _rank_is_at_most(self, rank: int) -> bool:
        """Column n is linear in u_n u_n', so equal doublets and narrow views lower the rank."""
        K, rows = self.kernel, self.rows
        is_small = rank <= rational.LARGEST_SIDE
        if isinstance(K, GivenKernel):
            is_small = is_small and len(rows) * len(K.matrix) <= MOST_EXACT_ENTRIES
            return is_small and rational.matrix(K.matrix[:, rows]).rank() <= rank
        assert isinstance(K, DoubletKernel)
        metric = ViewMetric(K.view, K.pairs.pairs)
        ends = np.sort(metric.ends[rows], axis=1)
        distinct = len(np.unique(ends[ends[:, 0] != ends[:, 1]], axis=0))
        width = int(np.count_nonzero(metric.vectors(rows).mid.any(axis=0)))
        if min(distinct, width * (width + 1) // 2) <= rank:
            return True
        if not is_small or len(rows) > 2 * rational.LARGEST_SIDE:
            return False
        u, unit = K.pairs.exact_differences(rows)
        return bool(rational.scaled(rational.product(u, u.T) ** 2, unit).rank() <= rank)


def column_lengths(K: VerifiedKernel) -> Array:
    """An upper bound on the length of each column of K."""
    if isinstance(K, GivenKernel):
        return Ball(K.matrix).norms(axis=0).upper
    assert isinstance(K, DoubletKernel)
    u = ViewMetric(K.view, K.pairs.pairs).vectors()
    squares = (u * u).sum(axis=1)
    return (squares * squares.norms()).upper  # K_in <= |u_i|^2 |u_n|^2
