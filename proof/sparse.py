"""Sparse products to twice the working precision. Short numbers add up with no radius."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.proof.ball import OUTWARD, TINY, Array, Ball, Indices, gamma, sum_remainder
from cvxmetric.proof.deadline import checkpoint

SPLITTER = 2.0**27 + 1  # cuts a float into two halves whose products are exact (lemma 4)
NO_UNDERFLOW = 2.0**-900  # the halves of a larger product lose nothing
EXTRACTIONS = 3  # each takes about 40 more bits of a sum exactly


@dataclass(frozen=True, eq=False)
class BallMatrix:
    """A sparse matrix whose entries lie within `rad` of `mid`."""

    mid: sparse.csr_array
    rad: sparse.csr_array

    @classmethod
    def of(cls, values: Ball, rows: Indices, columns: Indices, shape: Any) -> BallMatrix:
        """An entry that may be zero is given the midpoint zero, so that solvers see no noise."""
        is_noise = np.abs(values.mid) <= values.rad
        parts = np.where(is_noise, 0.0, values.mid), values.radii * (1 + is_noise)
        mid, rad = (
            sparse.csr_array((part[part != 0], (rows[part != 0], columns[part != 0])), shape)
            for part in parts
        )
        return cls(mid, rad)

    @classmethod
    def exact(cls, matrix: Any) -> BallMatrix:
        return cls(sparse.csr_array(matrix), sparse.csr_array(matrix.shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.mid.shape

    @cached_property
    def T(self) -> BallMatrix:
        return BallMatrix(self.mid.T.tocsr(), self.rad.T.tocsr())

    @cached_property
    def largest(self) -> sparse.csr_array:
        """An upper bound on each entry's absolute value."""
        return (abs(self.mid) + self.rad) * OUTWARD if self.rad.nnz else abs(self.mid)

    def __getitem__(self, rows: Any) -> BallMatrix:
        mid = self.mid[rows]
        return BallMatrix(mid, self.rad[rows] if self.rad.nnz else sparse.csr_array(mid.shape))

    def entries(self) -> tuple[Indices, Indices, Ball]:
        """Their rows, columns and values, sorted by row."""
        both = (self.mid + 1j * self.rad if self.rad.nnz else self.mid).tocoo()
        return both.row, both.col, Ball(both.data.real, both.data.imag)

    def __matmul__(self, other: BallMatrix) -> BallMatrix:
        """In working precision (lemma 3)."""
        terms = int(np.diff(self.largest.indptr).max(initial=0))
        checkpoint(50 * terms * other.mid.nnz)
        errors = gamma(terms) * other.largest
        errors.data += TINY
        spread = self.largest @ (errors + other.rad) + self.rad @ other.largest
        spread.data = (spread.data + 4 * terms * TINY) * (1 + gamma(terms + 8))
        pattern = self.largest.astype(bool) @ other.largest.astype(bool)
        return BallMatrix(self.mid @ other.mid, spread + 4 * terms * TINY * pattern)

    def times(self, x: Any, constant: Any = 0.0) -> Ball:
        """matrix x + constant, where x and the constant may be balls."""
        x, count = Ball.of(x), self.shape[0]
        constant = Ball.of(constant)
        rows = np.repeat(np.arange(count), np.diff(self.mid.indptr))
        offsets = np.broadcast_to(constant.mid, count)
        total = _sums(self.mid.data, x.mid[self.mid.indices], rows, offsets)
        spread = total.rad + constant.rad
        if np.any(x.rad):
            spread = spread + magnified(self.largest, x.radii)
        if self.rad.nnz:
            spread = spread + magnified(self.rad, np.abs(x.mid))
        return Ball(total.mid, spread * OUTWARD)


def magnified(magnitudes: Any, sizes: Array) -> Array:
    """An upper bound on the product of a matrix and a vector that hold no negative number."""
    terms = magnitudes.shape[1]
    is_touched = magnitudes @ (1.0 * (sizes != 0)) != 0
    return (magnitudes @ sizes + terms * TINY * is_touched) * (1 + gamma(terms + 2))


def sums_of_products(left: Ball, right: Ball, sums: Indices, count: int) -> Ball:
    """For each k below `count`, the sum of the products for which `sums` is k."""
    total = _sums(left.mid, right.mid, sums, np.zeros(count))
    vague = np.flatnonzero(left.radii + right.radii)
    if not len(vague):
        return total
    left, right = left[vague], right[vague]
    spreads = np.abs(left.mid) * right.rad + left.rad * (np.abs(right.mid) + right.rad) + 4 * TINY
    spreads[left.is_zero | right.is_zero] = 0
    spread = total.rad + np.bincount(sums[vague], spreads, count)
    return Ball(total.mid, spread * (1 + gamma(len(vague) + 8)))


def _sums(left: Array, right: Array, sums: Indices, offsets: Array) -> Ball:
    """offsets[k] plus the products for which `sums` is k (lemma 4)."""
    checkpoint()
    count, products = len(offsets), left * right
    rounded = np.flatnonzero(
        (np.abs(left) != 1) & (np.abs(right) != 1) & (left != 0) & (right != 0)
    )
    errors = _product_errors(left[rounded], right[rounded], products[rounded])
    underflows = rounded[np.abs(products[rounded]) < NO_UNDERFLOW]
    radius = 8 * TINY * np.bincount(sums[underflows], minlength=count)
    terms = np.concatenate([products, errors, offsets])
    sums = np.concatenate([sums, sums[rounded], np.arange(count)])
    total = np.zeros(count)
    for _ in range(EXTRACTIONS):
        used = np.flatnonzero(terms)
        terms, sums = terms[used], sums[used]
        if np.bincount(sums).max(initial=0) <= 1:  # nothing is left to add up
            part, terms = np.bincount(sums, terms, count), np.zeros(len(terms))
        else:
            # Adding a large power of two leaves each term's leading bits, which add up exactly.
            size = 4 * np.bincount(sums, np.abs(terms), count)
            shift = np.where(size < 1e300, np.ldexp(1.0, np.frexp(size)[1]), np.nan)[sums]
            leading = (terms + shift) - shift
            part, terms = np.bincount(sums, leading, count), terms - leading
        radius = radius + np.abs(sum_remainder(total, part))
        total = total + part
        if not terms.any():
            break
    radius = (radius + np.bincount(sums, np.abs(terms), count)) * (1 + gamma(len(terms) + 8))
    return Ball(total, np.where(np.isfinite(total + radius), radius, np.inf))


def _product_errors(left: Array, right: Array, products: Array) -> Array:
    (a, b), (c, d) = _halves(left), _halves(right)
    return b * d - (((products - a * c) - b * c) - a * d)


def _halves(values: Array) -> tuple[Array, Array]:
    spread = SPLITTER * values
    high = spread - (spread - values)
    return high, values - high
