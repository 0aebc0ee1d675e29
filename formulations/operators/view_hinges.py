"""The hinges of HM3L's eq. 5 as a function of thin factors, one a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences, incidence_matrix
from cvxmetric.proof.deadline import checkpoint

SORTING_FLOPS = 3e4  # as long as it takes to sort the four entries of one pair


@dataclass(frozen=True, eq=False)
class ViewHinges:
    """sum_p c_p [y_p (dist_p - b_p)]+, where dist_p = (1/K) sum_k |W_k u_pk|^2.

    W is [W_1 ... W_K], of any height. Nothing here stores a difference u_pk.
    """

    views: tuple[Array, ...]
    pairs: Indices
    labels: Array  # y
    thresholds: Array  # b
    weights: Array  # c

    @cached_property
    def unit(self) -> float:
        """A typical squared distance."""
        return float(self.thresholds.max()) or 1.0

    @cached_property
    def _columns(self) -> list[slice]:
        ends = np.cumsum([view.shape[1] for view in self.views]).tolist()
        return [slice(*span) for span in zip([0, *ends[:-1]], ends, strict=True)]

    @cached_property
    def _laplacian(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The pattern of E' diag(w) E, and the matrix that takes w to its entries."""
        n = len(self.views[0])
        (i, j) = self.pairs.T
        checkpoint(SORTING_FLOPS * len(i))
        places, entry = np.unique(
            np.r_[i * n + i, j * n + j, i * n + j, j * n + i], return_inverse=True
        )
        signs = np.repeat([1.0, 1.0, -1.0, -1.0], len(i))
        pair = np.tile(np.arange(len(i)), 4)
        pattern = sparse.csr_array((np.ones(len(places)), np.divmod(places, n)), shape=(n, n))
        return pattern, sparse.csr_array((signs, (entry, pair)), shape=(len(places), len(i)))

    def sample(self, rows: Indices) -> ViewHinges:
        """These pairs on their own samples, weighted to stand for all."""
        ends, pairs = np.unique(self.pairs[rows].ravel(), return_inverse=True)
        views = tuple(view[ends] for view in self.views)
        weights = self.weights[rows] * len(self.pairs) / len(rows)
        return ViewHinges(
            views, pairs.reshape(-1, 2), self.labels[rows], self.thresholds[rows], weights
        )

    def split(self, W: Array) -> list[Array]:
        return [W[:, columns] for columns in self._columns]

    def embed(self, W: Array) -> Array:
        """W_k x_k for every sample, as samples x views x rows of W."""
        points = np.empty((len(self.views[0]), len(self.views), len(W)))
        for k, (view, block) in enumerate(zip(self.views, self.split(W), strict=True)):
            checkpoint(2 * view.size * len(W))
            points[:, k] = view @ block.T
        return points

    def distances(self, points: Array) -> Array:
        if points.size == 0:
            return np.zeros(len(self.pairs))
        return Differences(points, self.pairs).traces() / len(self.views)

    def between_thresholds(self, W: Array) -> Array:
        """W scaled so that the pairs' mean distance is their mean threshold."""
        mean = self.distances(self.embed(W)).mean()
        return W * np.sqrt(self.thresholds.mean() / mean if mean else 0.0)

    def residuals(self, points: Array) -> Array:
        """y_p (dist_p - b_p): positive where a hinge is active."""
        return self.labels * (self.distances(points) - self.thresholds)

    def total(self, residuals: Array) -> float:
        return float(self.weights @ np.maximum(residuals, 0))

    def laplacian(self, lam: Array) -> sparse.csr_array:
        """A with X_k' A X_k = (1/K) sum_p lam_p y_p u_pk u_pk', which is called G_k."""
        pattern, spread = self._laplacian
        entries = spread @ (lam * self.labels / len(self.views))
        return sparse.csr_array((entries, pattern.indices, pattern.indptr), shape=pattern.shape)

    def gradient(self, lam: Array, points: Array) -> Array:
        """The gradient in W of sum_p lam_p y_p dist_p, [2 W_k G_k], from `embed(W)`."""
        flat = points.reshape(len(points), -1)
        sums = (self.laplacian(2 * lam) @ flat).reshape(points.shape)
        return np.hstack([sums[:, k].T @ view for k, view in enumerate(self.views)])

    def smoothed(self, residuals: Array, centre: Array, width: float) -> tuple[float, Array]:
        """The augmented Lagrangian of the hinges, and its slopes as shares lam_p / c_p.

        Each share climbs from 0 to 1 over a residual of `width`, and is `centre` at zero.
        """
        share = np.clip(centre + residuals / width, 0, 1)
        values = share * residuals - width / 2 * (share - centre) ** 2
        return float(self.weights @ values), share

    def differences(self, rows: Indices) -> Sequence[Array]:
        """u_pk for these pairs, one array a view."""
        edges = incidence_matrix(self.pairs[rows], len(self.views[0]))
        return [edges @ view for view in self.views]
