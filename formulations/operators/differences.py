"""Pair differences as a matrix-free operator, worked through in chunks of pairs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators import fused
from cvxmetric.formulations.operators.psd import signed_factors, symmetrised
from cvxmetric.proof import deadline
from cvxmetric.proof.compiled import MANY_PAIRS
from cvxmetric.proof.deadline import chunks

TYPICAL_PAIRS = 255  # a sample that is enough to find the centre and each column's unit
CANCELLATION = 1e4  # a pair this much shorter than its ends' distance from the centre loses digits
KEPT_ENTRIES = 1 << 22  # of the mapped differences, 32 MiB; more are formed a chunk at a time
WIDE = 40  # features, from which a pair's outer product costs more than a sparse pass over it


def incidence_matrix(pairs: Indices, n_samples: int) -> sparse.csr_array:
    """E with (E Z)[p] = Z[i] - Z[j] for pair p = (i, j)."""
    signs = np.tile([1.0, -1.0], len(pairs))
    starts = np.arange(0, 2 * len(pairs) + 1, 2)
    return sparse.csr_array((signs, pairs.ravel(), starts), shape=(len(pairs), n_samples))


@dataclass(frozen=True, eq=False)
class Differences:
    """The matrices B_p = sum_k u_pk u_pk', where u_pk = samples[i, k] - samples[j, k].

    `samples` is n x views x side. Without `pairs` it holds the differences themselves.
    `fused` chooses the compiled loops, which the parts of a large problem inherit.
    """

    samples: Array
    pairs: Indices | None = None
    fused: bool = False
    is_centred: bool = False  # so that a sum may go through the samples, and keep its digits

    @classmethod
    def centred(cls, samples: Array, pairs: Indices) -> Differences:
        """The operator of these samples, which it overwrites, safe to map before subtracting.

        Centring is enough unless some rows lie far out. A short pair of far rows then gets its
        difference as a row of its own.
        """
        n = len(samples)
        typical = pairs[:: len(pairs) // TYPICAL_PAIRS + 1]
        samples[np.bincount(pairs.ravel(), minlength=n) == 0] = samples[pairs[0, 0]]
        spans = np.abs(cls(samples, typical).vectors(slice(None))).reshape(len(typical), -1)
        units = _middle(spans)
        units = np.where(units > 0, units, spans.max(axis=0))
        scale = 1 / np.where(units > 0, units, units.max() or 1.0)
        centre = _middle(samples[typical[:, 0]])
        flat = samples.reshape(n, -1)
        offset = centre.ravel()
        radii = np.concatenate([np.abs(flat[r] - offset) @ scale for r in chunks(n, len(scale))])
        shortest = (spans @ scale).min(where=spans.any(axis=1), initial=np.inf)
        far = np.empty(0, dtype=np.intp)
        if 2 * radii.max() > CANCELLATION * min(shortest, len(scale)):
            vectors = (cls(flat[:, None], pairs).vectors(r) for r in chunks(len(pairs), len(scale)))
            lengths = np.concatenate([np.abs(u[:, 0]) @ scale for u in vectors])
            far = np.flatnonzero(radii[pairs].sum(axis=1) > CANCELLATION * lengths)
        own = cls(samples, pairs).vectors(far)
        samples -= centre
        if not len(far):
            return cls(samples, pairs, len(pairs) >= MANY_PAIRS, is_centred=True)
        pairs = pairs.copy()
        pairs[far] = np.column_stack([n + 1 + np.arange(len(far)), np.full(len(far), n)])
        samples = np.concatenate([samples, np.zeros_like(own[:1]), own])
        return cls(samples, pairs, len(pairs) >= MANY_PAIRS, is_centred=True)

    def __len__(self) -> int:
        return len(self.samples if self.pairs is None else self.pairs)

    @property
    def side(self) -> int:
        return self.samples.shape[2]

    @property
    def width(self) -> int:
        """The numbers in one pair's differences."""
        return self.samples.shape[1] * self.side

    def vectors(self, rows: slice | Indices) -> Array:
        """u_pk for these pairs, as pairs x views x side."""
        if self.pairs is None:
            return self.samples[rows]
        ends = self.pairs[rows] if isinstance(rows, slice) else self.pairs.take(rows, axis=0)
        first, second = ends.T
        vectors = self.samples.take(first, axis=0)
        vectors -= self.samples.take(second, axis=0)
        return vectors

    def span(self) -> Array | None:
        """Fewer orthonormal columns that span all differences, if rows are few or columns idle."""
        varying = np.flatnonzero(self.samples.any(axis=(0, 1)))  # centring zeroes the constant ones
        ends = np.arange(len(self)) if self.pairs is None else self.pairs.ravel()
        paired = np.flatnonzero(np.bincount(ends))
        count = min(len(self), len(paired)) * self.samples.shape[1]
        if not len(varying) or (len(varying) == self.side and 3 * count > 2 * self.side):
            return None
        basis = np.zeros((self.side, min(count, len(varying))))
        if count >= len(varying):
            basis[varying, np.arange(len(varying))] = 1
            return basis
        rows = self.vectors(slice(None)) if len(self) <= len(paired) else self.samples[paired]
        deadline.checkpoint(4 * count * count * len(varying))
        columns = rows.reshape(count, -1)[:, varying].T
        # Householder's method keeps the small features' digits if the large ones come first.
        order = np.argsort(-np.abs(columns).max(axis=1))
        basis[varying[order]] = np.linalg.qr(columns[order])[0]
        return basis

    def congruent(self, basis: Array) -> Differences:
        """The operator of basis' B_p basis."""
        return replace(self, samples=self._mapped(basis))

    def take(self, rows: Indices) -> Differences:
        """The operator of these pairs alone."""
        if self.pairs is None or len(rows) <= len(self.samples):
            return Differences(self.vectors(rows))
        return replace(self, pairs=self.pairs.take(rows, axis=0))

    def traces(self) -> Array:
        """tr B_p: each pair's squared distance."""
        if self.fused and self.pairs is not None:
            return fused.squared_distances(self.samples.reshape(len(self.samples), -1), self.pairs)
        traces = np.empty(len(self))
        for rows in chunks(len(self), self.width):
            vectors = self.vectors(rows)
            flat = vectors.reshape(len(vectors), -1)
            traces[rows] = np.vecdot(flat, flat)
        return traces

    def distances(self, factor: Array) -> Array:
        """<B_p, F F'>."""
        return Differences(self._mapped(factor), self.pairs, self.fused).traces()

    def inner(self, matrix: Array) -> Array:
        """<B_p, matrix>. For a matrix of low rank, `distances` is cheaper."""
        if self.fused and self.pairs is not None:
            parts = zip((1, -1), signed_factors(matrix), strict=True)
            signed = (sign * self.distances(F) for sign, F in parts if F.size)
            return sum(signed, np.zeros(len(self)))
        values = np.empty(len(self))
        for rows in chunks(len(self), self.width):
            vectors = self.vectors(rows)
            mapped = vectors.reshape(-1, self.side) @ matrix
            count = len(vectors)
            values[rows] = np.vecdot(mapped.reshape(count, -1), vectors.reshape(count, -1))
        return values

    def weighted_sum(self, weights: Array) -> Array:
        """sum_p w_p B_p."""
        if self.pairs is None and self.samples.size <= deadline.CHUNK_ENTRIES:
            weighted = (self.samples * weights[:, None, None]).reshape(-1, self.side)
            return symmetrised(weighted.T @ self.samples.reshape(-1, self.side))
        by_samples = self.fused or (self.is_centred and self.side >= WIDE)
        if by_samples and np.count_nonzero(weights) > len(self.samples):
            return symmetrised(self._gathered(self._laplacian_product(self.samples, weights)))
        total = np.zeros((self.side, self.side))
        for sign in (1.0, -1.0):
            used = np.flatnonzero(sign * weights > 0)
            for part in chunks(len(used), self.width, least=self.side):
                vectors = self.vectors(used[part])
                vectors *= np.sqrt(sign * weights[used[part]])[:, None, None]
                flat = vectors.reshape(-1, self.side)
                deadline.checkpoint(flat.size * self.side)
                total += sign * (flat.T @ flat)
        return total

    def weighted_product(self, weights: Array, factor: Array) -> Array:
        """(sum_p w_p B_p) factor, at a cost that follows the factor's width."""
        return self._gathered(self._laplacian_product(self._mapped(factor), weights))

    def linearised(self, factor: Array) -> tuple[Array, Callable[[Array], Array]]:
        """<B_p, F F'> for every pair, and `weighted_product` as a function of the weights."""
        points = self._mapped(factor)
        numbers = len(self) * points[0].size
        if self.pairs is not None and (self.fused or numbers > KEPT_ENTRIES):
            distances = Differences(points, self.pairs, self.fused).traces()
            return distances, lambda w: self._gathered(self._laplacian_product(points, w))
        flat = points.reshape(len(points), -1)
        vectors = flat if self.pairs is None else self._incidence @ flat

        def product(weights: Array) -> Array:
            sums = vectors * weights[:, None]
            if self.pairs is not None:
                sums = self._transposed_incidence @ sums
            return self._gathered(sums.reshape(points.shape))

        return np.vecdot(vectors, vectors), product

    @cached_property
    def _incidence(self) -> sparse.csr_array:
        return incidence_matrix(np.asarray(self.pairs), len(self.samples))

    @cached_property
    def _transposed_incidence(self) -> sparse.csc_array:
        return self._incidence.T

    def _mapped(self, basis: Array) -> Array:
        n, views, side = self.samples.shape
        deadline.checkpoint(2 * self.samples.size * basis.shape[1])
        return (self.samples.reshape(n * views, side) @ basis).reshape(n, views, basis.shape[1])

    def _laplacian_product(self, points: Array, weights: Array) -> Array:
        """E' diag(w) E times the points, which have one row for each sample."""
        if self.pairs is None:
            return points * weights[:, None, None]
        flat = points.reshape(len(points), -1)
        if self.fused:
            return fused.laplacian_product(flat, self.pairs, weights).reshape(points.shape)
        used = np.flatnonzero(weights)
        sums = np.zeros(flat.shape)
        for part in chunks(len(used), flat.shape[1], least=16 * len(flat)):
            edges = incidence_matrix(self.pairs[used[part]], len(flat))
            stretched = edges @ flat
            stretched *= weights[used[part], None]
            sums += edges.T @ stretched
        return sums.reshape(points.shape)

    def _gathered(self, sums: Array) -> Array:
        """sum_k X_k' sums_k."""
        n, views, width = sums.shape
        return self.samples.reshape(n * views, self.side).T @ sums.reshape(n * views, width)


def _middle(rows: Array) -> Array:
    """A median of each column."""
    return np.partition(rows, len(rows) // 2, axis=0)[len(rows) // 2]
