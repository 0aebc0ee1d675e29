"""The constraint that a view's D = sum_i a_i u_i u_i' is PSD, for its exact differences u_i."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball
from cvxmetric.formulations.verified.definite import eigenvalue_ceilings, is_psd
from cvxmetric.formulations.verified.pairs import Pairs

RANK_CUTOFF = 1e-9  # a direction this much shorter than the longest is lost to rounding in a proof
HEADROOMS = (1e-13, 1e-11, 1e-9, 1e-7)  # of the largest a_i, tried in turn above a singular D


def span(vectors: Array) -> Array:
    """A T for which `vectors` T has orthonormal columns and the same span, rounding aside."""
    scale = np.abs(vectors).max(axis=0, initial=0.0)
    if not scale.any():
        return np.zeros((len(scale), 0))
    scale[scale == 0] = np.inf
    checkpoint(10 * vectors.size * min(vectors.shape))
    _, lengths, right = linalg.svd(vectors / scale, full_matrices=False, lapack_driver="gesvd")
    kept = lengths > RANK_CUTOFF * lengths[0]
    return right[kept].T / lengths[kept] / scale[:, None]


class ViewMetric:
    def __init__(self, view: Array, pairs: Indices) -> None:
        self.view, self.pairs = view, Pairs([view], pairs)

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

    def _support(self, a: Array) -> Indices:
        return np.flatnonzero((a != 0) & (self.ends[:, 0] != self.ends[:, 1]))

    def _rank_is_at_most(self, rank: int, rows: Indices, u: Array) -> bool:
        """Differences span no more directions than a spanning forest of their graph has edges."""
        nodes = int(self.ends.max()) + 1
        graph = sparse.coo_array((np.ones(len(rows)), tuple(self.ends[rows].T)), (nodes, nodes))
        forest = nodes - csgraph.connected_components(graph, directed=False)[0]
        if min(forest, np.count_nonzero(u.any(axis=0))) <= rank:
            return True
        if rank > rational.LARGEST_SIDE or not self.pairs.can_be_exact(20 * len(rows)):
            return False
        return bool(rational.scaled(*self.pairs.exact_differences(rows)).rank() <= rank)

    def _in_span(self, rows: Indices) -> tuple[Ball, bool]:
        """Q = U T, and whether a definite Q' diag(a) Q proves D PSD: Q then has U's rank."""
        u = self.vectors(rows)
        basis = span(u.mid)
        return u @ basis, self._rank_is_at_most(basis.shape[1], rows, u.mid)

    def project(self, a: Array) -> Array:
        """The nearer of two repairs: dropping what is negative, and raising the whole support."""
        rows = self._support(a)
        if not (a[rows] < 0).any():
            return a
        (Q, provable), raised = self._in_span(rows), a.copy()
        clipped = a.copy()
        clipped[rows] = np.maximum(a[rows], 0)
        if Q.mid.shape[1] == len(rows):  # independent doublets allow nothing negative
            return clipped
        lowest, size = np.linalg.eigvalsh((Q.mid.T * a[rows]) @ Q.mid)[0], np.abs(a[rows]).max()
        if lowest > 0 and (not provable or is_psd(_product(Q, a[rows]))):
            return a
        for headroom in HEADROOMS:
            raised[rows] = a[rows] + (max(-lowest, 0.0) + headroom * size)
            if not provable or is_psd(_product(Q, raised[rows])):
                break
        return min(clipped, raised, key=lambda b: float(np.abs(b - a).sum()))

    def violation(self, a: Array) -> float:
        """An upper bound on -lambda_min(D), with the columns scaled so that each has the sum
        sum_i |a_i| u_i^2 near 1. It is zero if D is proved PSD.
        """
        rows = self._support(a)
        if not (a[rows] < 0).any():
            return 0.0
        Q, provable = self._in_span(rows)
        if provable and is_psd(_product(Q, a[rows])):
            return 0.0
        u = self.vectors(rows)
        scale = np.sqrt(np.abs(a[rows]) @ u.mid**2)
        balanced = u[:, scale > 0] / scale[scale > 0]
        return max(float(eigenvalue_ceilings(-_product(balanced, a[rows]))[-1]), TINY)


def _product(vectors: Ball, a: Array) -> Ball:
    """sum_i a_i u_i u_i', exactly symmetric."""
    product = (vectors.T * a) @ vectors
    return (product + product.T) / 2
