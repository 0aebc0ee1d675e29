"""Products with the group lasso's kernels, from the caller's kernels or doublets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import checkpoint, chunks
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball, gamma
from cvxmetric.formulations.verified.pairs import Pairs, Precision, split_error, split_product

ENTRY_COST = 50  # one pass of NumPy over a number, in the flops of a matrix product
MOST_SPLIT_ENTRIES = 200_000_000  # of a kernel, which take a few seconds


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
        rounded = Ball(vector[used], UNIT * np.abs(vector[used]))
        parts = chunks(len(rows), len(used), least=128)
        return Ball.joined((self._entries(rows[part], used) * rounded).sum(1) for part in parts)

    def transposed(self) -> VerifiedKernel:
        return self

    def _can_be_exact(self, rows: int, columns: int) -> bool:
        return rows * columns <= rational.MOST_NUMBERS

    @abstractmethod
    def _plain(self, v: Array, rows: Indices, used: Indices) -> Ball: ...

    @abstractmethod
    def _entries(self, rows: Indices, columns: Indices) -> Ball:
        """K[rows, columns] to a few roundings."""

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

    def _entries(self, rows: Indices, columns: Indices) -> Ball:
        whole = len(columns) == len(self.matrix)
        return Ball(self.matrix[rows] if whole else self.matrix[np.ix_(rows, columns)])

    def _exact(self, rows: Indices, columns: Indices) -> tuple[rational.Integers, Fraction]:
        return rational.integers(self.matrix[np.ix_(rows, columns)])


class DoubletKernel(VerifiedKernel):
    """K[i, j] = (u_i' u_j)^2.

    However K v is bracketed, its rounding is within gamma |u_i|^2 sum_j |v_j| |u_j|^2.
    """

    def __init__(self, view: Array, pairs: Indices) -> None:
        self.view, self.pairs, self.width = view, Pairs([view], pairs), view.shape[1]

    def _vectors(self, rows: Indices) -> Array:
        return self.pairs.differences(self.view, rows)

    @cached_property
    def _samples(self) -> tuple[Indices, Indices]:
        used, renumbered = np.unique(self.pairs.pairs, return_inverse=True)
        return used, renumbered.reshape(-1, 2)

    def _plain(self, v: Array, rows: Indices, used: Indices) -> Ball:
        w, n = self.width, min(len(self.view), 2 * len(self.pairs.pairs))
        costs = {
            self._by_features: (len(used) + 2 * len(rows)) * w * w,
            self._by_doublets: len(rows) * len(used) * (2 * w + ENTRY_COST),
            self._by_samples: n * n * (w + 2 * n + 10 * ENTRY_COST) + ENTRY_COST * len(used) * n,
        }
        values, sizes, weight = min(costs, key=costs.__getitem__)(v, rows, used)
        roundings = 2 * w + len(used) + 2 * n + 16
        peak = 1 + self.pairs.underflow / TINY  # bounds a difference's entries
        underflow = roundings * w * w * TINY * peak**3 * (1 + np.abs(v).sum())
        return Ball(values, gamma(roundings) * weight * sizes + underflow)

    def _by_features(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array, float]:
        metric, weight = np.zeros((self.width, self.width)), 0.0
        for sign in (1.0, -1.0):
            own = np.flatnonzero(sign * v > 0)
            for part in chunks(len(own), self.width, least=self.width):
                u = self._vectors(used[own[part]])
                u *= np.sqrt(sign * v[own[part]])[:, None]
                scatter = u.T @ u
                metric += sign * scatter
                weight += np.trace(scatter)
        values, sizes = np.empty((2, len(rows)))
        for part in chunks(len(rows), self.width, least=256):
            u = self._vectors(rows[part])
            values[part], sizes[part] = np.vecdot(u @ metric, u), np.vecdot(u, u)
        return values, sizes, weight

    def _by_doublets(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array, float]:
        (values, sizes), weight = np.zeros((2, len(rows))), 0.0
        for block in chunks(len(used), self.width, least=1024):
            others = self._vectors(used[block])
            weight += np.abs(v[block]) @ np.vecdot(others, others)
            for part in chunks(len(rows), max(others.shape), least=256):
                u = self._vectors(rows[part])
                inner = u @ others.T
                values[part] += np.square(inner, out=inner) @ v[block]
                sizes[part] = np.vecdot(u, u)
        return values, sizes, weight

    def _by_samples(self, v: Array, rows: Indices, used: Indices) -> tuple[Array, Array, float]:
        """Through centred samples, so |u| is only bounded, by the lengths of its two ends."""
        samples, pairs = self._samples
        n, centred = len(samples), self.view[samples] - self.view[samples].mean(axis=0)
        checkpoint(n * n * (self.width + 2 * n))
        gram = centred @ centred.T
        sizes = np.sqrt(np.diagonal(gram))[pairs].sum(axis=1) ** 2
        (a, b), (i, j) = pairs[used].T, pairs[rows].T
        entries = np.r_[v, v, -v, -v], (np.r_[a, b, a, b], np.r_[a, b, b, a])
        inner = gram @ (sparse.csr_array(entries, shape=(n, n)) @ gram)
        values = (inner[i, i] - inner[i, j]) - (inner[j, i] - inner[j, j])
        return values, sizes[rows], 4 * float(np.abs(v) @ sizes[used])  # an entry may add 4 terms

    def _entries(self, rows: Indices, columns: Indices) -> Ball:
        left, right = self._vectors(rows), self._vectors(columns)
        lengths = (np.sqrt(np.vecdot(u, u) + self.width * TINY) for u in (left, right))
        error = (split_error(self.width) + gamma(2)) * np.outer(*lengths) + 4 * self.width * TINY
        inner = Ball(split_product(left, right), error)
        return inner * inner

    def _can_be_exact(self, rows: int, columns: int) -> bool:
        products = rows * columns * (1 + self.width / 100)
        return products <= rational.MOST_NUMBERS and self.pairs.can_be_exact(rows + columns)

    def _exact(self, rows: Indices, columns: Indices) -> tuple[rational.Integers, Fraction]:
        (left, unit), (right, other) = map(self.pairs.exact_differences, (rows, columns))
        return rational.product(left, right.T) ** 2, (unit * other) ** 2
