"""PSD cones. A slack holds a matrix's upper triangle, row by row and with no factor of sqrt(2).

A multiplier has twice each entry off the diagonal, so that s'y is the trace of S Y.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.cones.cone import Cone, Scaling, reciprocal
from cvxmetric.proof.deadline import checkpoint, chunks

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

    @cached_property
    def _flat(self) -> Indices:
        """Where each entry of the triangle lies in the matrix."""
        return self.triangle[0] * self.side + self.triangle[1]

    def weights(self, off_diagonal: float) -> Array:
        weights = np.full(self.rows.shape[1], float(off_diagonal))
        weights[np.diagonal(self.places)] = 1.0
        return weights

    def matrices(self, v: Array, off_diagonal: float = 1.0) -> Array:
        return (v / self.weights(off_diagonal)).take(self.places, axis=-1)

    def packed(self, matrices: Array, off_diagonal: float = 1.0) -> Array:
        entries = matrices.reshape(*matrices.shape[:-2], self.side**2)
        return entries.take(self._flat, axis=-1) * self.weights(off_diagonal)

    def centre(self) -> Array:
        return np.tile(self.weights(0.0), (len(self.rows), 1))

    def gradient(self, y: Array) -> Array:
        inverse = np.linalg.inv(np.linalg.cholesky(self.matrices(y, 2)))
        return self.packed(inverse.mT @ inverse)

    def conjugate(self, s: Array) -> Array:
        inverse = np.linalg.inv(np.linalg.cholesky(self.matrices(s)))
        return self.packed(inverse.mT @ inverse, 2)

    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        checkpoint(4 * len(v) * self.side**3)
        units = direction[:, np.diagonal(self.places)] ** -0.5
        balanced = self.matrices(v, 1 + dual) * units[:, :, None] * units[:, None, :]
        return -np.linalg.eigvalsh(balanced)[:, 0]

    def from_cvxpy(self, value: Any) -> Array:
        shape = len(self.rows), self.side, self.side
        return self.packed(np.reshape(value, shape, order="F"), 2)

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        checkpoint(8 * len(v) * self.side**3)
        inverse = np.linalg.inv(np.linalg.cholesky(self.matrices(v, 1 + dual)))
        seen = inverse @ self.matrices(change, 1 + dual) @ inverse.mT
        return reciprocal(-np.linalg.eigvalsh(seen).min())

    def scaling(self, s: Array, y: Array) -> Congruence:
        return Congruence(self, s, y)

    def gram(self, factor: Array, columns: sparse.csr_array) -> Array:
        """The traces of F Y_i F' F Y_j F', where each column holds a Y as a multiplier does.

        Sparse Ys meet through a Kronecker product, and the others are multiplied out (Fujisawa,
        Kojima and Nakata, 1997).
        """
        each, count = columns.T.tocsr(), columns.shape[1]
        light, heavy = self._split(each)
        result = np.empty((count, count))
        result[np.ix_(light, light)] = self._gathered(factor.T @ factor, each[light])
        for piece in (heavy[piece] for piece in chunks(len(heavy), self.side**2, least=8)):
            scaled = factor @ self.matrices(each[piece].toarray(), 2) @ factor.T
            traces = each @ self.packed(factor.T @ scaled @ factor).T
            result[piece], result[np.ix_(light, piece)] = traces.T, traces[light]
        return result

    def _split(self, each: sparse.csr_array) -> tuple[Indices, Indices]:
        """The sparsest Ys and the rest, cut where the work is least."""
        order = np.argsort(np.diff(each.indptr), kind="stable")
        ordered = each[order]
        firsts = np.sort(np.unique(ordered.indices, return_index=True)[1])
        used = np.searchsorted(firsts, ordered.indptr).astype(float)  # entries, by the first k Ys
        flops = GATHER_FLOPS * used**2 - 4.0 * self.side**3 * np.arange(len(used))
        cut = flops.argmin()
        return np.sort(order[:cut]), order[cut:]

    def _gathered(self, inner: Array, each: sparse.csr_array) -> Array:
        used = np.unique(each.indices)
        part, (i, j) = each[:, used], (index[used] for index in self.triangle)
        columns, left, right = part.T.tocsr(), inner[i], inner[j]
        result = np.zeros((each.shape[0], each.shape[0]))
        for piece in chunks(len(used), len(used), least=256):
            a, b = i[piece], j[piece]
            kronecker = left.take(a, axis=1) * right.take(b, axis=1)
            kronecker += left.take(b, axis=1) * right.take(a, axis=1)
            touched = np.unique((rows := columns[piece] / 2).indices)
            result[touched] += rows[:, touched].T @ (part @ kronecker).T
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
