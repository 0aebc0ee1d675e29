"""A wide PSD cone's share of the Newton equations: the traces of W Y_i W Y_j for its columns Y.

The sparsest Ys meet through a Kronecker product, and each of the others is multiplied out on its
own rows (Fujisawa, Kojima and Nakata, 1997). What depends only on the Ys is prepared once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.cones.semidefinite import ROOT, Semidefinite
from cvxmetric.proof.deadline import checkpoint, chunks

WIDE_SIDE = 13  # from here on, a PSD cone enters through its Schur complement
PRODUCT_FLOPS = 1e6  # what Python's own work on one product costs
GATHER_FLOPS = 300  # what one entry of a Kronecker product costs, in flops of a dense product
QR_ENTRIES, QR_FLOPS = 2e7, 3e10  # of the scaled columns: a second or two an iteration
QR_PANEL = 64  # columns that LAPACK's recursive QR takes at once, which suits tall matrices


@dataclass(frozen=True, eq=False)
class WideCone:
    cone: Semidefinite
    k: int  # its number among the cones of its size
    columns: Indices  # that its rows touch
    part: sparse.csr_array  # those rows and columns of A

    @classmethod
    def of(cls, cone: Semidefinite, k: int, A: sparse.csr_array) -> WideCone:
        return cls(cone, k, *_used_columns(A[cone.rows[k]]))

    @cached_property
    def schur(self) -> SchurComplement:
        doubled = self.part.multiply(self.cone.weights(2.0)[:, None])
        return SchurComplement(self.cone, doubled)

    @cached_property
    def inverse_transpose(self) -> sparse.csr_array | None:
        """Of `part`, if each entry of the matrix is a multiple of a variable of its own."""
        part = self.part
        if part.shape != (part.nnz, part.nnz) or not np.diff(part.indptr).all():
            return None
        return sparse.csr_array((1 / part.data, part.indices, part.indptr), part.shape)

    @property
    def suits_qr(self) -> bool:
        height, width = self.part.shape
        return 0 < width < height and height * width <= min(QR_ENTRIES, QR_FLOPS / width)


class SchurComplement:
    """Each column holds a Y as a multiplier does."""

    def __init__(self, cone: Semidefinite, columns: sparse.csr_array) -> None:
        self.cone = cone
        self.each = columns.T.tocsr()
        self.light, self.heavy = self._split()
        self.kronecker = _Kronecker(cone, self.each[self.light])

    def at(self, F: Array) -> Array:
        """The traces of F Y_i F' F Y_j F'."""
        W, light, heavy = F.T @ F, self.light, self.heavy
        if not len(heavy):
            return self.kronecker.traces(W)
        result = np.empty((self.each.shape[0],) * 2)
        result[np.ix_(light, light)] = self.kronecker.traces(W)
        part, places = self._used
        for piece in chunks(len(heavy), len(places), least=16):
            products = [self._product(W, k).take(places) for k in heavy[piece]]
            traces = part @ np.array(products).T
            result[heavy[piece]] = traces.T
            result[np.ix_(light, heavy[piece])] = traces[light]
        return result

    def triangular_root(self, F: Array) -> Array:
        """A U with U'U = `at(F)`, whose condition number is the root of that matrix's."""
        W = F.T.copy()
        scaled = np.empty(self.each.shape)
        for k in range(len(scaled)):
            checkpoint(self.cone.side**3)
            scaled[k] = self.cone.packed(self._product(W, k), ROOT)
        checkpoint(2 * scaled.size * len(scaled))
        factored = linalg.lapack.dgeqrt(min(QR_PANEL, len(scaled)), scaled.T, overwrite_a=True)[0]
        return np.triu(factored[: len(scaled)])

    @cached_property
    def _used(self) -> tuple[sparse.csr_array, Indices]:
        """The entries that some Y holds, and where they lie in a matrix."""
        used, part = _used_columns(self.each)
        return part, self.cone.flat[used]

    def _product(self, W: Array, k: int) -> Array:
        """W'Y_k W."""
        each = self.each
        run = slice(each.indptr[k], each.indptr[k + 1])
        ends = np.array([index[each.indices[run]] for index in self.cone.triangle])
        rows = _distinct(ends.ravel())
        half = np.zeros((len(rows), len(rows)))
        half[*np.searchsorted(rows, ends)] = each.data[run] / 2
        return W[rows].T @ ((half + half.T) @ W[rows])

    def _split(self) -> tuple[Indices, Indices]:
        """The sparsest Ys and the rest, cut where the work is least."""
        side = self.cone.side
        lengths = np.diff(self.each.indptr)
        order = np.argsort(lengths, kind="stable")
        ordered = self.each[order]
        firsts = np.sort(np.unique(ordered.indices, return_index=True)[1])
        used = np.searchsorted(firsts, ordered.indptr).astype(float)  # entries, by the first k Ys
        rows = np.minimum(2.0 * lengths[order], side)
        saved = np.cumsum(PRODUCT_FLOPS + side**2 * (2 * rows + GATHER_FLOPS / 10))
        cut = np.argmin(GATHER_FLOPS * used**2 - np.append(0, saved))
        return np.sort(order[:cut]), order[cut:]


class _Kronecker:
    """The symmetric Kronecker product of W with itself, on the entries that these Ys hold."""

    def __init__(self, cone: Semidefinite, each: sparse.csr_array) -> None:
        used, self.part = _used_columns(each)
        self.i, self.j = (index[used] for index in cone.triangle)
        halves = self.part.T.tocsr() / 2
        self.pieces = []
        for piece in chunks(len(used), len(used), least=256):
            touched, block = _used_columns(halves[piece])
            self.pieces.append((piece, touched, block.T.tocsr()))

    def traces(self, W: Array) -> Array:
        left, right = W[self.i], W[self.j]
        result = np.zeros((self.part.shape[0],) * 2)
        for piece, touched, halves in self.pieces:
            checkpoint()
            a, b = self.i[piece], self.j[piece]
            kronecker = left.take(a, axis=1) * right.take(b, axis=1)
            kronecker += left.take(b, axis=1) * right.take(a, axis=1)
            result[touched] += halves @ (self.part @ kronecker).T
        return result


def _used_columns(matrix: sparse.csr_array) -> tuple[Indices, sparse.csr_array]:
    """The columns that hold an entry, and the matrix on those alone."""
    used = _distinct(matrix.indices)
    return used, matrix[:, used]


def _distinct(indices: Indices) -> Indices:
    """`np.unique`, in linear time."""
    return np.flatnonzero(np.bincount(indices))
