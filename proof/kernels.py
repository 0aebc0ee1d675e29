"""Products with the group lasso's kernels, from the caller's kernels or doublets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.proof import rational
from cvxmetric.proof.ball import TINY, UNIT, Array, Ball, Indices, gamma
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.proof.pairs import (
    Pairs,
    Precision,
    centre,
    split_error,
    split_product,
)

ENTRY_COST = 50  # one pass of NumPy over a number, in the flops of a matrix product
MOST_SPLIT_ENTRIES = 200_000_000  # of a kernel, which take a few seconds
KEPT_ENTRIES = 1 << 21  # of a view's differences, which are otherwise gathered for each product
KEPT_DOUBLETS = 512  # up to which a kernel, 2 MiB, may be formed once for all its products
SAVED_PRODUCTS = 1e7  # about a millisecond's worth
LONGER_ENDS = 4  # times the doublet's length, which costs about a digit
LEAST_LENGTH = 1e-140  # added to lengths, so that an error relative to them covers underflow

# u_i' u_j for given rows i, the lengths l, and the error relative to l_i l_j
InnerProducts = tuple[Callable[[Indices], Array], Array, float]


class VerifiedKernel(ABC):
    def times(self, vector: Array, rows: Indices, precision: Precision) -> Ball:
        """These rows of K v, in this precision or the best that their number allows.

        Short of `EXACT`, the radii also cover one rounding of each entry of v.
        """
        used = np.flatnonzero(vector)
        if not (len(used) and len(rows)):
            return Ball(np.zeros(len(rows)), np.zeros(len(rows)))
        if precision is Precision.EXACT and self._can_be_exact(len(rows), len(used)):
            (entries, unit), (v, v_unit) = self._exact(rows, used), rational.integers(vector[used])
            return rational.enclosed(entries.dot(v) * (unit * v_unit))
        if precision is Precision.PLAIN or len(rows) * len(used) > MOST_SPLIT_ENTRIES:
            return self._plain(vector[used], rows, used)
        return self._split(vector[used], rows, used)

    def transposed(self) -> VerifiedKernel:
        return self

    def _can_be_exact(self, rows: int, columns: int) -> bool:
        return rows * columns <= rational.MOST_NUMBERS

    @abstractmethod
    def _plain(self, v: Array, rows: Indices, used: Indices) -> Ball: ...

    @abstractmethod
    def _split(self, v: Array, rows: Indices, used: Indices) -> Ball:
        """With an error of a few roundings a term, however many terms there are."""

    @abstractmethod
    def _exact(self, rows: Indices, columns: Indices) -> tuple[rational.Integers, Fraction]:
        """K[rows, columns] as integers and their unit."""


class GivenKernel(VerifiedKernel):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def transposed(self) -> VerifiedKernel:
        return GivenKernel(self.matrix.T)

    def _plain(self, v: Array, rows: Indices, used: Indices) -> Ball:
        rounded = Ball(v, UNIT * np.abs(v))
        parts = chunks(len(rows), len(used))
        return Ball.joined(self._entries(rows[part], used) @ rounded for part in parts)

    def _split(self, v: Array, rows: Indices, used: Indices) -> Ball:
        rounded = Ball(v, UNIT * np.abs(v))
        parts = chunks(len(rows), len(used))
        return Ball.joined((self._entries(rows[part], used) * rounded).sum(1) for part in parts)

    def _entries(self, rows: Indices, columns: Indices) -> Ball:
        whole = len(columns) == len(self.matrix)
        return Ball(self.matrix[rows] if whole else self.matrix[np.ix_(rows, columns)])

    def _exact(self, rows: Indices, columns: Indices) -> tuple[rational.Integers, Fraction]:
        return rational.integers(self.matrix[np.ix_(rows, columns)])


class DoubletKernel(VerifiedKernel):
    """K[i, j] = (u_i' u_j)^2.

    However K v is bracketed, its rounding is within gamma |u_i|^2 sum_j |v_j| |u_j|^2 (lemma 11).
    """

    def __init__(self, view: Array, pairs: Indices) -> None:
        self.view, self.pairs, self.width = view, Pairs([view], pairs), view.shape[1]

    @cached_property
    def _kept(self) -> Array | None:
        few = len(self.pairs.pairs) * self.width <= KEPT_ENTRIES
        return self.pairs.differences(self.view, slice(None)) if few else None

    def _vectors(self, rows: Indices) -> Array:
        """The u of these doublets: a new array, or a view that the caller must not change."""
        if self._kept is None:
            return self.pairs.differences(self.view, rows)
        in_a_run = (rows[1:] - rows[:-1] == 1).all()
        return self._kept[rows[0] : rows[-1] + 1] if in_a_run else self._kept.take(rows, axis=0)

    @cached_property
    def _sizes(self) -> Array:
        """|u|^2 for every doublet."""
        if self._kept is not None:
            return np.vecdot(self._kept, self._kept)
        parts = chunks(len(self.pairs.pairs), self.width)
        vectors = (self.pairs.differences(self.view, part) for part in parts)
        return np.concatenate([np.vecdot(u, u) for u in vectors])

    @cached_property
    def _samples(self) -> tuple[Indices, Indices]:
        used, renumbered = np.unique(self.pairs.pairs, return_inverse=True)
        return used, renumbered.reshape(-1, 2)

    def _plain(self, v: Array, rows: Indices, used: Indices) -> Ball:
        w, n = self.width, min(len(self.view), 2 * len(self.pairs.pairs))
        costs: dict[Any, float] = {
            self._by_features: (len(used) + 2 * len(rows)) * w * w + 2 * ENTRY_COST * len(used) * w,
            self._by_doublets: len(rows) * len(used) * (2 * w + ENTRY_COST),
            self._by_samples: n * n * (w + 2 * n + 10 * ENTRY_COST) + ENTRY_COST * len(used) * n,
        }
        count = len(self.pairs.pairs)
        if count <= KEPT_DOUBLETS and self._kept is not None:
            # A point and a dual share the cost of forming it.
            forming = 0 if "_matrix" in vars(self) else (w + ENTRY_COST) / 2
            costs[self._by_matrix] = count * count * (forming + ENTRY_COST / 10)
        values, sizes = min(costs, key=costs.__getitem__)(v, rows, used)
        # Two inner products, the sum over v, two sums over samples, and 16 single operations.
        roundings = 2 * w + len(used) + 2 * n + 16
        spread = gamma(roundings) * (np.abs(v) @ sizes[used]) * sizes[rows]
        return Ball(values, spread + self._underflow(v, sizes, roundings))

    def _underflow(self, v: Array, sizes: Array, roundings: int) -> float:
        """Each rounding may lose TINY, which is then multiplied by at most three lengths and v."""
        peak = 5 + 4 * np.sqrt(sizes.max())
        return float(roundings * self.width**2 * TINY * peak**3 * (1 + np.abs(v).sum()))

    def _by_features(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array]:
        """Like the other ways, it gives the values, and what stands for |u|^2 in the bound."""
        metric = np.zeros((self.width, self.width))
        for sign in (1.0, -1.0):
            own = np.flatnonzero(sign * v > 0)
            for part in chunks(len(own), 4 * self.width, least=max(2 * self.width, 256)):
                u, roots = self._vectors(used[own[part]]), np.sqrt(sign * v[own[part]])
                u = np.multiply(u, roots[:, None], out=u if u.flags.owndata else None)
                metric += sign * (u.T @ u)
        values = np.empty(len(rows))
        for part in chunks(len(rows), 4 * self.width, least=256):
            u = self._vectors(rows[part])
            values[part] = np.vecdot(u @ metric, u)
        return values, self._sizes

    def _by_doublets(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array]:
        values = np.zeros(len(rows))
        for block in chunks(len(used), self.width, least=1024):
            others = self._vectors(used[block])
            for part in chunks(len(rows), max(others.shape), least=256):
                inner = self._vectors(rows[part]) @ others.T
                values[part] += np.square(inner, out=inner) @ v[block]
        return values, self._sizes

    @cached_property
    def _matrix(self) -> Array:
        u = self._vectors(np.arange(len(self.pairs.pairs)))
        inner = u @ u.T
        return np.square(inner, out=inner)

    def _by_matrix(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array]:
        """The terms that are zero add no rounding."""
        spread = np.zeros(len(self._matrix))
        spread[used] = v
        return (self._matrix @ spread)[rows], self._sizes

    def _centred(self) -> tuple[Array, Array]:
        """The paired samples less a centre, and for each doublet the sum of its ends' lengths."""
        samples, pairs = self._samples
        centred = self.view[samples]
        centred -= centre(self.view, self.pairs.pairs)
        return centred, np.sqrt(np.vecdot(centred, centred))[pairs].sum(axis=1)

    def _by_samples(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array]:
        """Through centred samples, so |u| is only bounded, by the lengths of its two ends."""
        (centred, lengths), pairs = self._centred(), self._samples[1]
        n = len(centred)
        checkpoint(n * n * (self.width + 2 * n))
        gram = centred @ centred.T
        (a, b), (i, j) = pairs[used].T, pairs[rows].T
        entries = np.r_[v, v, -v, -v], (np.r_[a, b, a, b], np.r_[a, b, b, a])
        inner = gram @ (sparse.csr_array(entries, shape=(n, n)) @ gram)
        values = (inner[i, i] - inner[i, j]) - (inner[j, i] - inner[j, j])
        return values, 2 * lengths**2  # the bound grows fourfold, as an entry may add four terms

    def _split(self, v: Array, rows: Indices, used: Indices) -> Ball:
        """An inner product p is within d = error l_i l_j, so p^2 is within 2 |p| d + d^2."""
        inner, lengths, error = self._inner_by_samples(rows, used) or self._inner_by_doublets(used)
        lengths, size, parts = lengths + LEAST_LENGTH, np.abs(v), []
        weighted = size * lengths[used]
        for part in chunks(len(rows), len(used), least=128):
            terms, slip = np.abs(inner(rows[part])), error * lengths[rows[part]]
            spread = slip * (2 * (terms @ weighted) + slip * (weighted @ lengths[used]))
            spread += gamma(3) * (np.square(terms, out=terms) @ size)
            terms *= v
            parts.append(Ball(terms).sum(1) + Ball(0.0, 1.01 * spread))
        return Ball.joined(parts) + Ball(0.0, self._underflow(v, lengths**2, 8 * len(used)))

    def _inner_by_doublets(self, used: Indices) -> InnerProducts:
        others, error = self._vectors(used), split_error(self.width) + gamma(2)
        return lambda rows: split_product(self._vectors(rows), others), np.sqrt(self._sizes), error

    def _inner_by_samples(self, rows: Indices, used: Indices) -> InnerProducts | None:
        """None unless it saves much, and most doublets are about as long as their ends."""
        samples, pairs = self._samples
        if (len(rows) * len(used) - 2 * len(samples) ** 2) * self.width < SAVED_PRODUCTS:
            return None
        centred, lengths = self._centred()
        if np.mean(lengths**2 > LONGER_ENDS**2 * self._sizes) > 0.1:
            return None
        checkpoint(6 * len(centred) * centred.size)
        gram, (a, b) = split_product(centred, centred), pairs[used].T
        across, (i, j) = gram[:, a] - gram[:, b], pairs.T
        error = split_error(self.width) + gamma(4)  # centring and subtracting round twice each
        return lambda rows: across[i[rows]] - across[j[rows]], lengths, error

    def _can_be_exact(self, rows: int, columns: int) -> bool:
        products = rows * columns * (1 + self.width / 100)
        return products <= rational.MOST_NUMBERS and self.pairs.can_be_exact(rows + columns)

    def _exact(self, rows: Indices, columns: Indices) -> tuple[rational.Integers, Fraction]:
        (left, unit), (right, other) = map(self.pairs.exact_differences, (rows, columns))
        return rational.product(left, right.T) ** 2, (unit * other) ** 2
