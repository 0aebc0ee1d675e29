"""PSD cones. A slack holds a matrix's upper triangle, row by row and with no factor of sqrt(2).

A multiplier has twice each entry off the diagonal, so that s'y is the trace of S Y.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.cones.cone import Cone, Scaling, reciprocal
from cvxmetric.formulations.deadline import checkpoint, chunks

ROOT = math.sqrt(2)
GATHER_FLOPS = 300  # what one entry of a Kronecker product costs, in flops of a dense product


class Semidefinite(Cone):
    @property
    def side(self) -> int:
        return math.isqrt(2 * self.rows.shape[1])

    @property
    def degree(self) -> int:
        return len(self.rows) * self.side

    @cached_property
    def triangle(self) -> tuple[Indices, Indices]:
        return np.triu_indices(self.side)

    @cached_property
    def places(self) -> Indices:
        """Where each entry of the matrix lies in the triangle."""
        (i, j), places = self.triangle, np.empty((self.side, self.side), dtype=np.intp)
        places[i, j] = places[j, i] = np.arange(len(i))
        return places

    def weights(self, off_diagonal: float) -> Array:
        return np.where(np.equal(*self.triangle), 1.0, off_diagonal)

    def matrices(self, v: Array, off_diagonal: float = 1.0) -> Array:
        return (v / self.weights(off_diagonal))[..., self.places]

    def packed(self, matrices: Array, off_diagonal: float = 1.0) -> Array:
        return matrices[..., *self.triangle] * self.weights(off_diagonal)

    def centre(self) -> Array:
        return np.tile(self.weights(0.0), (len(self.rows), 1))

    def gradient(self, y: Array) -> Array:
        inverse = np.linalg.inv(np.linalg.cholesky(self.matrices(y, 2)))
        return self.packed(inverse.mT @ inverse)

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        checkpoint(8 * len(v) * self.side**3)
        inverse = np.linalg.inv(np.linalg.cholesky(self.matrices(v, 1 + dual)))
        seen = inverse @ self.matrices(change, 1 + dual) @ inverse.mT
        return reciprocal(-np.linalg.eigvalsh(seen).min())

    def scaling(self, s: Array, y: Array) -> Congruence:
        return Congruence(self, s, y)

    def gram(self, factor: Array, columns: sparse.csr_array) -> Array:
        """The traces of F Y_i F' F Y_j F', where each column holds a Y as a multiplier does."""
        used, count = np.flatnonzero(np.diff(columns.indptr)), columns.shape[1]
        inner, part = factor.T @ factor, columns[used].T.tocsr()
        i, j = (index[used] for index in self.triangle)
        result = np.zeros((count, count))
        if GATHER_FLOPS * len(used) ** 2 < 4 * count * self.side**3 + GATHER_FLOPS * part.nnz:
            left, right = inner[i], inner[j]
            for piece in chunks(len(used), len(used), least=256):
                a, b = i[piece], j[piece]
                kronecker = (left[:, a] * right[:, b] + left[:, b] * right[:, a]) / 2
                touched = np.unique((rows := columns[used[piece]]).indices)
                result[touched] += rows[:, touched].T @ (part @ kronecker).T
            return result
        each = columns.T.tocsr()
        for piece in chunks(count, self.side**2, least=8):
            scaled = factor @ self.matrices(each[piece].toarray(), 2) @ factor.T
            result[piece] = (part @ (factor.T @ scaled @ factor)[:, i, j].T).T
        return result


class Congruence(Scaling):
    """S -> G S G', which is diagonal and equals G^-T Y G^-1."""

    def __init__(self, cone: Semidefinite, s: Array, y: Array) -> None:
        checkpoint(30 * len(s) * cone.side**3)
        primal, dual = np.linalg.cholesky(cone.matrices(s)), np.linalg.cholesky(cone.matrices(y, 2))
        left, self.values, right = np.linalg.svd(dual.mT @ primal)
        root = np.sqrt(self.values)[:, None, :]
        self.cone, self.G, self.inverse = cone, (dual @ left / root).mT, primal @ right.mT / root
        self.point = cone.packed(self.values[:, None] * np.eye(cone.side))

    def apply(self, v: Array) -> Array:
        return self.cone.packed(self.G @ self.cone.matrices(v) @ self.G.mT, ROOT)

    def adjoint(self, v: Array) -> Array:
        return self.cone.packed(self.G.mT @ self.cone.matrices(v, ROOT) @ self.G, 2)

    def slack_for(self, y: Array, k: int) -> Array:
        """(R'R)^-1 y in cone k."""
        inverse = self.inverse[k]
        return self.cone.packed(
            inverse @ (inverse.T @ self.cone.matrices(y, 2) @ inverse) @ inverse.T
        )

    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        cone = self.cone
        product = cone.matrices(self.apply(ds), ROOT) @ cone.matrices(scaled_dy, ROOT)
        wanted = 2 * mu * np.eye(cone.side) - product - product.mT
        sums = self.values[:, :, None] + self.values[:, None, :]
        return cone.packed(wanted / sums, ROOT) - self.point
