"""Sparse products to twice the working precision. A result that is exact has no radius."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.proof.ball import OUTWARD, TINY, Array, Ball, Indices, gamma
from cvxmetric.proof.deadline import checkpoint

SPLITTER = 2.0**27 + 1  # cuts a float into two halves whose products are exact (Dekker, 1971)
NO_UNDERFLOW = 2.0**-900  # the halves of a larger product lose nothing
EXTRACTIONS = 3  # each takes about 40 more bits of a sum exactly
ENTRIES_AT_ONCE = 1 << 20


def affine(matrix: sparse.csr_array, x: Any, constant: Any = 0.0) -> Ball:
    """matrix x + constant, where x and the constant may be balls."""
    x, constant, count = Ball.of(x), Ball.of(constant), matrix.shape[0]
    offsets, lengths = np.broadcast_to(constant.mid, count), np.diff(matrix.indptr)
    cuts = np.searchsorted(matrix.indptr, np.arange(ENTRIES_AT_ONCE, matrix.nnz, ENTRIES_AT_ONCE))
    parts = []
    for first, last in zip([0, *cuts], [*cuts, count], strict=True):
        held = slice(matrix.indptr[first], matrix.indptr[last])
        rows = np.repeat(np.arange(last - first), lengths[first:last])
        parts.append(
            _sums(matrix.data[held], x.mid[matrix.indices[held]], rows, offsets[first:last])
        )
    total = Ball.joined(parts)
    spread = magnified(matrix, x.radii) if np.any(x.rad) else 0.0
    return Ball(total.mid, (total.rad + spread + constant.rad) * OUTWARD)


def magnified(matrix: Any, sizes: Array) -> Array:
    """An upper bound on |matrix| sizes."""
    magnitudes, terms = abs(matrix), matrix.shape[1]
    underflow = terms * TINY * (magnitudes @ (sizes > 0) > 0)
    return (magnitudes @ sizes + underflow) * (1 + gamma(terms + 2))


def exact_product(left: Any, right: Any) -> sparse.csr_array | None:
    """left right, unless some entry of that is not a float."""
    right = sparse.coo_array(right)
    terms = sparse.csc_array(left)[:, right.row].tocoo()
    places = terms.row.astype(np.int64) * right.shape[1] + right.col[terms.col]
    entries, sums = np.unique(places, return_inverse=True)
    total = _sums(terms.data, right.data[terms.col], sums, np.zeros(len(entries)))
    if np.any(total.rad):
        return None
    shape = left.shape[0], right.shape[1]
    product = sparse.csr_array((total.mid, np.divmod(entries, shape[1])), shape)
    product.eliminate_zeros()
    return product


def _sums(left: Array, right: Array, sums: Indices, offsets: Array) -> Ball:
    """offsets[k] plus the products for which `sums` is k (lemma 4)."""
    checkpoint()
    count, products = len(offsets), left * right
    (a, b), (c, d) = _halves(left), _halves(right)
    errors = b * d - (((products - a * c) - b * c) - a * d)
    lost = (np.abs(products) < NO_UNDERFLOW) & (left != 0) & (right != 0)
    radius = 8 * TINY * np.bincount(sums[lost], minlength=count)
    terms = np.concatenate([products, errors, offsets])
    sums = np.concatenate([sums, sums, np.arange(count)])
    total = np.zeros(count)
    for _ in range(EXTRACTIONS):
        terms, sums = terms[terms != 0], sums[terms != 0]
        # Adding a large power of two leaves each term's leading bits, and these add up exactly.
        size = 4 * np.bincount(sums, np.abs(terms), count)
        shift = np.where(size < 1e300, np.ldexp(1.0, np.frexp(size)[1]), np.nan)[sums]
        leading = (terms + shift) - shift
        terms, part = terms - leading, np.bincount(sums, leading, count)
        rounded = total + part
        taken = rounded - total
        radius = radius + np.abs((total - (rounded - taken)) + (part - taken))
        total = rounded
    radius = (radius + np.bincount(sums, np.abs(terms), count)) * (1 + gamma(len(terms) + 8))
    return Ball(total, np.where(np.isfinite(total + radius), radius, np.inf))


def _halves(values: Array) -> tuple[Array, Array]:
    spread = SPLITTER * values
    high = spread - (spread - values)
    return high, values - high
