"""Distances and scatters of many pairs, from products of the samples themselves.

A pair costs d flops a view here, not d^2. The price is an error in proportion to the samples'
distance from the centre, not to the pair's length. Each bound says so, and callers go back to the
differences where it is too wide.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.proof.ball import Array, Ball, Indices, gamma
from cvxmetric.proof.compiled import for_each_pair
from cvxmetric.proof.deadline import checkpoint, chunks

ROWS_A_PRODUCT = 512  # the error of a sum grows with its length, so long ones go in two stages


@dataclass(frozen=True, eq=False)
class Forms:
    """<B_p, M> = (q_i + q_j) / 2 - c_i'y_j, with y = (M + M')c and q = c'y over all views."""

    centred: Array  # the c_i, one rounding from exact
    mapped: Array  # the y_i
    halves: Array  # the q_i / 2
    lengths: Array  # the terms of pair (i, j) sum to at most (lengths[i] + lengths[j])^2
    error: float
    underflow: float

    def of(self, pairs: Indices) -> Ball:
        first, second = pairs.T
        values = self.halves[first] + self.halves[second]
        values -= for_each_pair(_products, pairs, self.centred, self.mapped)
        sizes = (self.lengths[first] + self.lengths[second]) ** 2
        return Ball(values, self.error * sizes + self.underflow)


@dataclass(frozen=True, eq=False)
class CentredSamples:
    views: Sequence[Array]
    centres: Sequence[Array]
    underflow: float  # of one term

    @cached_property
    def _centred(self) -> Array:
        centred = np.empty((len(self.views[0]), len(self.views), self.views[0].shape[1]))
        for k, (view, centre) in enumerate(zip(self.views, self.centres, strict=True)):
            np.subtract(view, centre, out=centred[:, k])
        return centred

    def forms(self, matrix: Array, envelope: Array) -> Forms:
        """For |M_ab| <= envelope_a envelope_b."""
        n, views, side = self._centred.shape
        checkpoint(2 * self._centred.size * side)
        rows, flat = self._centred.reshape(-1, side), self._centred.reshape(n, -1)
        mapped = (rows @ (matrix + matrix.T)).reshape(n, -1)
        sizes = np.concatenate([np.abs(rows[part]) @ envelope for part in chunks(len(rows), side)])
        lengths = np.sqrt((sizes**2).reshape(n, views).sum(axis=1))
        # Two roundings centre, one adds M', then come two products and two sums (lemma 9).
        error = gamma(side + views * side + 6)
        underflow = 4 * views * side * side * self.underflow
        return Forms(flat, mapped, np.vecdot(flat, mapped) / 2, lengths, error, underflow)

    def scatter(self, pairs: Indices, weights: Array) -> Ball:
        """sum_p w_p B_p = sum_k C_k' (D - W - W') C_k for w > 0, where D holds the degrees."""
        n, views, side = self._centred.shape
        flat, (first, second) = self._centred.reshape(n, -1), pairs.T
        degrees = np.bincount(first, weights, n) + np.bincount(second, weights, n)
        most_terms = int(np.bincount(first).max() + np.bincount(second).max())
        sums = flat * (degrees / 2)[:, None]
        runs = list(chunks(len(pairs), 1, least=max(8 * n, 1 << 19)))
        for run in runs:
            checkpoint(20 * len(weights[run]) * flat.shape[1])
            sums -= sparse.csr_array((weights[run], (first[run], second[run])), (n, n)) @ flat
        rows, sums, half = flat.reshape(-1, side), sums.reshape(-1, side), np.zeros((side, side))
        starts = range(0, len(rows), ROWS_A_PRODUCT)
        for start in starts:
            checkpoint()
            half += rows[start : start + ROWS_A_PRODUCT].T @ sums[start : start + ROWS_A_PRODUCT]
        # By Cauchy and Schwarz, the terms of entry (a, b) sum to at most 2 lengths_a lengths_b
        # (lemma 10).
        underflow = 4 * (len(pairs) + n) * views * self.underflow * (1 + degrees.max())
        squares = np.einsum("n,nka,nka->a", degrees, self._centred, self._centred)
        lengths = np.sqrt(squares + underflow)
        error = 2 * gamma(most_terms + len(runs) + ROWS_A_PRODUCT + len(starts) + 8)
        return Ball(half + half.T, np.outer(error * lengths, lengths) + underflow)


def _products(pairs: Indices, values: Array, left: Array, right: Array) -> None:
    for p in range(len(pairs)):
        first, second, total = left[pairs[p, 0]], right[pairs[p, 1]], 0.0
        for a in range(len(first)):
            total += first[a] * second[a]
        values[p] = total
