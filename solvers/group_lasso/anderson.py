"""Anderson's extrapolation of a converging sequence (Walker and Ni, 2011)."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from cvxmetric.formulations.checks import Array

MEMORY = 10  # points; twice as many save under a tenth of the steps
RIDGE = 1e-10  # on a unit diagonal: the moves soon become dependent


class Anderson:
    """The affine combination of the latest points that makes that of their moves shortest."""

    def __init__(self) -> None:
        self.points = self.moves = np.empty((MEMORY, 0))
        self.products = np.empty((MEMORY, MEMORY))
        self.count = 0

    def add(self, point: Array, move: Array) -> None:
        """A point, and how the iteration would move it, which vanishes at the limit."""
        if not self.count:
            self.points = np.empty((MEMORY, *point.shape))
            self.moves = np.empty((MEMORY, move.size))
        slot = self.count % MEMORY
        self.count = self.count + 1
        self.points[slot] = point
        self.moves[slot] = move.ravel()
        held = slice(self.count)
        self.products[slot, held] = self.products[held, slot] = self.moves[held] @ self.moves[slot]

    def extrapolated(self) -> Array:
        """Where rounding leaves no combination, it is the latest point."""
        held = min(self.count, MEMORY)
        products = self.products[:held, :held].copy()
        products.flat[:: held + 1] *= 1 + RIDGE
        _, weights, failed = lapack.dposv(products, np.ones(held))
        if failed or not 0 < (total := weights.sum()) < np.inf:
            return self.points[(self.count - 1) % MEMORY].copy()
        combined = (weights / total) @ self.points[:held].reshape(held, -1)
        return combined.reshape(self.points.shape[1:])
