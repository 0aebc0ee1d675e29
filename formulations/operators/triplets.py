"""Triplet hinges: A(M)_t = d(i, j) - d(i, l) for an anchor i, its neighbour j and an impostor l."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences, incidence_matrix
from cvxmetric.formulations.operators.hinges import HingeOperator, PairHinges
from cvxmetric.formulations.operators.psd import symmetrised
from cvxmetric.proof.deadline import chunks
from cvxmetric.proof.triplets import class_triplets


def listed_triplets(views: Sequence[Array], triplets: Indices) -> PairHinges:
    """The operator of these rows (i, j, l). A pair that many of them share is measured once."""
    n = len(views[0])
    count = len(triplets)
    anchors, partners = triplets[:, :1], triplets[:, 1:]
    codes = np.minimum(anchors, partners) * n + np.maximum(anchors, partners)
    distinct, columns = np.unique(codes.ravel(), return_inverse=True)
    pairs = np.column_stack(np.divmod(distinct, n))
    mixing = incidence_matrix(columns.reshape(count, 2), len(pairs))
    blocks = (Differences(view[:, None], pairs, is_centred=True) for view in views)
    return PairHinges(tuple(blocks), mixing)


@dataclass(frozen=True, eq=False)
class ClassTriplets(HingeOperator):
    """Every pair of `neighbours` with every sample of another class. No triplet is stored.

    `classes` counts from zero, and `neighbours` is sorted by class. Triplets run through the
    neighbour pairs in order, and for each through its impostors in order.
    """

    views: tuple[Array, ...]
    classes: Indices
    neighbours: Indices

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(view.shape[1] for view in self.views)

    @cached_property
    def _starts(self) -> Indices:
        """The number of each neighbour pair's first triplet, and then the total."""
        impostors = len(self.classes) - np.bincount(self.classes)
        return np.r_[0, np.cumsum(impostors[self.classes[self.neighbours[:, 0]]])]

    def _tables(self) -> Iterator[tuple[slice, Indices, slice]]:
        """For each class: its neighbour pairs, its impostors, and the triplets that they make."""
        labels, first, counts = np.unique(
            self.classes[self.neighbours[:, 0]], return_index=True, return_counts=True
        )
        for label, begin, end in zip(labels, first, first + counts, strict=True):
            impostors = np.flatnonzero(self.classes != label)
            yield slice(begin, end), impostors, slice(self._starts[begin], self._starts[end])

    def triplets(self, rows: Indices) -> Indices:
        """(i, j, l) for these triplet numbers."""
        return class_triplets(self.neighbours, self.classes, rows)

    def take(self, rows: Indices) -> PairHinges:
        return listed_triplets(self.views, self.triplets(np.asarray(rows)))

    def congruent(self, bases: Sequence[Array]) -> ClassTriplets:
        return ClassTriplets(tuple(self._mapped(bases)), self.classes, self.neighbours)

    def _mapped(self, factors: Sequence[Array]) -> list[Array]:
        return [view @ factor for view, factor in zip(self.views, factors, strict=True)]

    def forward(self, factors: Sequence[Array]) -> Array:
        values = np.empty(len(self))
        for rows, piece in self.pieces(factors):
            values[rows] = piece
        return values

    def pieces(self, factors: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
        points = np.hstack(self._mapped(factors))
        lengths = np.vecdot(points, points)
        ones = np.ones(len(points))
        i, j = self.neighbours.T
        near = np.sum((points[i] - points[j]) ** 2, axis=1)
        # d(i, j) - |z_i|^2 + 2 z_i'z_l - |z_l|^2 is one inner product.
        left = np.column_stack([2 * points[i], near - lengths[i], ones[i]])
        right = np.column_stack([points, ones, -lengths])
        for pairs, impostors, rows in self._tables():
            anchors = left[pairs]
            others = right[impostors].T
            for part in chunks(len(anchors), len(impostors)):
                table = anchors[part] @ others
                first = rows.start + part.start * len(impostors)
                yield slice(first, first + table.size), table.ravel()

    def adjoint_of(self, rows: Indices, weights: Array) -> list[Array]:
        n = len(self.classes)
        laplacian = sparse.csr_array((n, n))
        for part in chunks(len(rows), 1, least=1 << 19):
            laplacian += _triplet_laplacian(self.triplets(rows[part]), weights[part], n)
        return [symmetrised(view.T @ (laplacian @ view)) for view in self.views]

    def adjoint(self, weights: Array) -> list[Array]:
        used = np.flatnonzero(weights)
        if len(used) <= len(self) // 50:  # listing a triplet costs as much as 50 in a table
            return self.adjoint_of(used, weights[used])
        return self._scatters(weights, impostor_sign=-1.0)

    def magnitude(self, weights: Array) -> list[Array]:
        return self._scatters(weights, impostor_sign=1.0)

    def _scatters(self, weights: Array, impostor_sign: float) -> list[Array]:
        """X_k' L X_k, for the Laplacian L of the graph that the weighted triplets draw."""
        near, far = self._dense_products(weights, np.hstack(self.views))
        parts = np.hsplit(near + impostor_sign * far, np.cumsum(self.sides)[:-1])
        return [symmetrised(view.T @ part) for view, part in zip(self.views, parts, strict=True)]

    def _dense_products(self, weights: Array, points: Array) -> tuple[Array, Array]:
        """L Z for the neighbour edges and for the impostor edges."""
        strengths = np.empty(len(self.neighbours))
        far = np.zeros_like(points)
        for pairs, impostors, rows in self._tables():
            anchors, owner = np.unique(self.neighbours[pairs, 0], return_inverse=True)
            table = weights[rows].reshape(len(owner), len(impostors))
            strengths[pairs] = table.sum(axis=1)
            edges = sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner))))) @ table
            inside, outside = points[anchors], points[impostors]
            far[anchors] += edges.sum(axis=1)[:, None] * inside - edges @ outside
            far[impostors] += edges.sum(axis=0)[:, None] * outside - edges.T @ inside
        return _laplacian(self.neighbours, strengths, len(points)) @ points, far


def _triplet_laplacian(triplets: Indices, weights: Array, n: int) -> sparse.csr_array:
    pairs = np.vstack([triplets[:, [0, 1]], triplets[:, [0, 2]]])
    return _laplacian(pairs, np.r_[weights, -weights], n)


def _laplacian(pairs: Indices, strengths: Array, n: int) -> sparse.csr_array:
    edges = incidence_matrix(pairs, n)
    return sparse.csr_array(edges.T @ (edges * strengths[:, None]))
