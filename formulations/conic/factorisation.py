"""A symmetric indefinite matrix that is sparse but for a few rows and blocks, factored by parts."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu

from cvxmetric.formulations.checks import Array, Indices, TooLargeError
from cvxmetric.proof.deadline import checkpoint, interruptibly

ALL_DENSE = 500  # up to this order, a dense factorisation is the quickest, and it is the stablest
LARGEST_DENSE = 12_000  # 1.2 GB
ENTRIES_AT_ONCE = 1 << 22
PIVOT_THRESHOLD = 0.1  # of its column's largest entry: the usual balance of fill and stability

Block = tuple[Indices, Array]  # a dense term, and the rows and columns to which it is added


def refuse_dense(order: int) -> None:
    if order > LARGEST_DENSE:
        raise TooLargeError(
            f"the conic form's Newton equations have a dense part of order {order:,}, and the "
            f"limit is {LARGEST_DENSE:,}"
        )


def _sparse_lu(matrix: sparse.csr_array) -> SuperLU:
    """It must pivot: L D L' in a fixed order loses every digit on a degenerate linear program."""
    try:
        return interruptibly(lambda: splu(matrix.T, "COLAMD", PIVOT_THRESHOLD), matrix.nnz)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None


class Factorisation:
    """SuperLU takes the sparse part, and LAPACK its Schur complement.

    `shifts` are added to that complement's diagonal in proportion to it.
    """

    def __init__(self, matrix: sparse.csr_array, blocks: list[Block], weak: Array, shift: float):
        """The `weak` rows have no diagonal to speak of."""
        order = matrix.shape[0]
        degrees = np.diff(matrix.indptr)
        is_dense = (degrees > max(3 * math.sqrt(order), 50)) | (order <= ALL_DENSE)
        if is_dense.sum() > LARGEST_DENSE / 2:
            is_dense &= weak
        for where, _ in blocks:
            is_dense[where] = True
        is_dense |= weak & (degrees > 1) & (abs(matrix.sign()) @ (1.0 - is_dense) <= 1)
        self.dense, self.rest = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
        refuse_dense(len(self.dense))
        checkpoint(len(self.dense) ** 3)
        self.border = matrix[self.dense][:, self.rest]
        schur = matrix[self.dense][:, self.dense].toarray()
        for where, block in blocks:
            places = np.searchsorted(self.dense, where)
            schur[np.ix_(places, places)] += block
        if len(self.rest):
            self.inner = _sparse_lu(matrix[self.rest][:, self.rest])
            self._eliminate(schur)
        if len(schur):
            schur.flat[:: len(schur) + 1] *= 1 + shift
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
            solved = self.inner.solve(self.border[piece].toarray().T)
            schur[np.ix_(touched, piece)] -= border @ solved

    def solve(self, right: Array) -> Array:
        result, rest = np.zeros(len(right)), right[self.rest]
        if len(self.dense):
            head = right[self.dense] - (self.border @ self.inner.solve(rest) if len(rest) else 0)
            solved = linalg.lapack.dgetrs(*self.outer, self.unit * head, trans=1)[0]
            result[self.dense] = self.unit * solved
        if len(rest):
            result[self.rest] = self.inner.solve(rest - self.border.T @ result[self.dense])
        return result
