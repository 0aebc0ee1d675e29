"""A quasi-definite matrix that is sparse but for a few rows and blocks, factored by parts.

Rows with one entry off the diagonal are eliminated first, as they cause no fill. Then the sparse
part is factored, and last its dense Schur complement.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from cvxmetric.formulations.checks import Array, Indices, TooLargeError
from cvxmetric.proof.conic.equations import ldl
from cvxmetric.proof.deadline import checkpoint, interruptibly

ALL_DENSE = 300  # up to this order, a dense factorisation is the quickest, and it is the stablest
LARGEST_DENSE = 12_000  # 1.2 GB
ENTRIES_AT_ONCE = 1 << 22
PIVOT_THRESHOLD = 0.1  # of its column's largest entry: the usual balance of fill and stability
SCHUR_SHIFT = 1e-15  # of the dense part's diagonal, for dependent rows

Block = tuple[Indices, Array]  # a dense term, and the rows and columns to which it is added


def refuse_dense(order: int) -> None:
    if order > LARGEST_DENSE:
        raise TooLargeError(
            f"the conic form's Newton equations have a dense part of order {order:,}, and the "
            f"limit is {LARGEST_DENSE:,}"
        )


class Factorisation:
    """The weak rows, whose diagonal may be zero, are those that have a `regularisation`.

    Without `pivoting`, that is added to the sparse part, and QDLDL factors it in a fixed order.
    This is quick, but may lose every digit on a degenerate problem, where SuperLU does not.
    """

    def __init__(
        self, matrix: sparse.csr_array, blocks: list[Block], regularisation: Array, pivoting: bool
    ) -> None:
        is_weak = regularisation != 0
        in_block = np.zeros(len(is_weak), dtype=bool)
        for where, _ in blocks:
            in_block[where] = True
        is_leaf = ~is_weak & ~in_block & (np.diff(matrix.indptr) <= 2)
        self.leaves = np.flatnonzero(is_leaf)
        self.pivots = matrix.diagonal()[is_leaf]
        self.stems = matrix[self.leaves].multiply(~is_leaf).tocsr()
        gains = -(1 / self.pivots) @ self.stems.power(2)
        matrix = matrix + sparse.diags_array(gains)

        is_dense = _is_dense(matrix, ~is_leaf, is_weak & (gains == 0), in_block)
        self.dense, self.rest = np.flatnonzero(is_dense), np.flatnonzero(~is_dense & ~is_leaf)
        refuse_dense(len(self.dense))
        checkpoint(len(self.dense) ** 3)
        dense_rows = matrix[self.dense]
        self.border = dense_rows[:, self.rest]
        schur = dense_rows[:, self.dense].toarray()
        for where, block in blocks:
            _add_block(schur, np.searchsorted(self.dense, where), block)
        self.is_regularised = False
        if len(self.rest):
            part = matrix[self.rest][:, self.rest]
            shifts = sparse.diags_array(regularisation[self.rest])
            self.inner: Any = None if pivoting else _without_pivoting(part + shifts)
            self.is_regularised = self.inner is not None
            self.inner = self.inner or _sparse_lu(part)
            self._eliminate(schur)
        if len(schur):
            schur.flat[:: len(schur) + 1] *= 1 + SCHUR_SHIFT
            self.unit = np.maximum(np.abs(np.diagonal(schur)), 1.0) ** -0.5
            schur *= self.unit
            schur *= self.unit[:, None]
            *self.outer, _ = linalg.lapack.dgetrf(schur.T, overwrite_a=True)

    def _eliminate(self, schur: Array) -> None:
        touched = np.flatnonzero(np.diff(self.border.indptr))
        border = self.border[touched]
        if border.nnz > 0.05 * math.prod(border.shape):
            border = border.toarray()
        width = max(ENTRIES_AT_ONCE // len(self.rest), 1)
        for start in range(0, len(touched), width):
            checkpoint()
            piece = touched[start : start + width]
            solved = np.array([*map(self.inner.solve, self.border[piece].toarray())]).T
            schur[np.ix_(touched, piece)] -= border @ solved

    def solve(self, right: Array) -> Array:
        at_leaves = right[self.leaves]
        right = right - (at_leaves / self.pivots) @ self.stems
        result, rest = np.zeros(len(right)), right[self.rest]
        if len(self.dense):
            head = right[self.dense] - (self.border @ self.inner.solve(rest) if len(rest) else 0)
            solved = linalg.lapack.dgetrs(*self.outer, self.unit * head, trans=1)[0]
            result[self.dense] = self.unit * solved
            rest = rest - result[self.dense] @ self.border
        if len(rest):
            result[self.rest] = self.inner.solve(rest)
        result[self.leaves] = (at_leaves - self.stems @ result) / self.pivots
        return result


def _is_dense(matrix: sparse.csr_array, is_left: Array, is_weak: Array, in_block: Array) -> Array:
    """The blocks, the long rows, and the weak rows that would have no pivot without those."""
    order, pattern = int(is_left.sum()), abs(matrix.sign())
    degrees = pattern @ (1.0 * is_left)
    is_dense = is_left & ((degrees > max(3 * math.sqrt(order), 50)) | (order <= ALL_DENSE))
    if is_dense.sum() > LARGEST_DENSE / 2:
        is_dense &= is_weak
    is_dense |= in_block
    sparse_degrees = pattern @ (1.0 * (is_left & ~is_dense))
    return is_dense | is_weak & (degrees > 1) & (sparse_degrees <= 1)


def _add_block(schur: Array, places: Indices, block: Array) -> None:
    is_a_run = len(places) and places[-1] - places[0] + 1 == len(places)
    run = slice(places[0], places[-1] + 1) if is_a_run else None
    schur[(run, run) if run else np.ix_(places, places)] += block


def _without_pivoting(matrix: sparse.csr_array) -> Any:
    """None if a pivot cancels to zero."""
    with suppress(np.linalg.LinAlgError):
        return ldl(matrix)
    return None


def _sparse_lu(matrix: sparse.csr_array) -> Any:
    try:
        return interruptibly(lambda: splu(matrix.T, "COLAMD", PIVOT_THRESHOLD), matrix.nnz)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None
