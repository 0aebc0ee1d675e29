"""PSD cones. A slack holds a matrix's upper triangle, row by row and with no factor of sqrt(2).

A multiplier has twice each entry off the diagonal, so that s'y is the trace of S Y.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.cones.cone import Cone, Scaling, reciprocal
from cvxmetric.proof.conic.cones import triangle_places
from cvxmetric.proof.deadline import checkpoint

ROOT = math.sqrt(2)
LEAST_SQUARE = 1e-6  # of the largest: a smaller eigenvalue of a square has lost too many digits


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

    @property
    def places(self) -> Indices:
        return triangle_places(self.side)

    @cached_property
    def flat(self) -> Indices:
        """Where each entry of the triangle lies in the matrix."""
        return self.triangle[0] * self.side + self.triangle[1]

    def weights(self, off_diagonal: float) -> Array:
        return _weights(self.side, float(off_diagonal))

    def matrices(self, v: Array, off_diagonal: float = 1.0) -> Array:
        entries = v if off_diagonal == 1 else v / self.weights(off_diagonal)
        return entries.take(self.places, axis=-1)

    def packed(self, matrices: Array, off_diagonal: float = 1.0) -> Array:
        entries = matrices.reshape(*matrices.shape[:-2], self.side**2)
        return entries.take(self.flat, axis=-1) * self.weights(off_diagonal)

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


@lru_cache(maxsize=64)
def _weights(side: int, off_diagonal: float) -> Array:
    weights = np.full(side * (side + 1) // 2, off_diagonal)
    weights[np.diagonal(triangle_places(side))] = 1.0
    return weights


class Congruence(Scaling):
    """S -> G S G', which is diagonal and equals G^-T Y G^-1."""

    def __init__(self, cone: Semidefinite, s: Array, y: Array) -> None:
        checkpoint(30 * len(s) * cone.side**3)
        primal = np.linalg.cholesky(cone.matrices(s))
        dual = np.linalg.cholesky(cone.matrices(y, 2))
        # Near the central path this product is well conditioned, so its square loses nothing.
        product = dual.mT @ primal
        squares, left = np.linalg.eigh(product @ product.mT)
        if not (squares[:, 0] > LEAST_SQUARE * squares[:, -1]).all():
            left, values, _ = np.linalg.svd(product)
            squares = values**2
        self.cone, self.values = cone, np.sqrt(squares)
        self.G = (dual @ left / np.sqrt(self.values)[:, None, :]).mT
        self._primal, self._right = primal, product.mT @ left
        self.point = cone.packed(self.values[:, None] * np.eye(cone.side))

    def apply(self, v: Array) -> Array:
        return self.cone.packed(self.G @ self.cone.matrices(v) @ self.G.mT, ROOT)

    def adjoint(self, v: Array) -> Array:
        return self.cone.packed(self.G.mT @ self.cone.matrices(v, ROOT) @ self.G, 2)

    @cached_property
    def inverse(self) -> Array:
        """Of G."""
        return self._primal @ self._right * self.values[:, None, :] ** -1.5

    def preimage(self, y: Array, k: int) -> Array:
        """R^-T y in cone k."""
        inverse = self.inverse[k]
        return self.cone.packed(inverse.T @ self.cone.matrices(y, 2) @ inverse, ROOT)

    def unscaled(self, w: Array, k: int) -> Array:
        """R^-1 w in cone k."""
        inverse = self.inverse[k]
        return self.cone.packed(inverse @ self.cone.matrices(w, ROOT) @ inverse.T)

    def reach(self, scaled_change: Array) -> float:
        """How far `point` may move along a scaled change of the slack or of the multiplier."""
        units = self.values**-0.5
        seen = self.cone.matrices(scaled_change, ROOT) * units[:, :, None] * units[:, None, :]
        return reciprocal(-np.linalg.eigvalsh(seen).min())

    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        cone = self.cone
        product = cone.matrices(self.apply(ds), ROOT) @ cone.matrices(scaled_dy, ROOT)
        wanted = 2 * mu * np.eye(cone.side) - product - product.mT
        sums = self.values[:, :, None] + self.values[:, None, :]
        return cone.packed(wanted / sums, ROOT) - self.point
