"""The pairs' term of a step variant, on stored rows where they fit and matrix-free beyond."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import chunks
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.solvers.variants.composite import Block

STORED_ENTRIES = 1 << 26  # 512 MiB
WIDEST_STORED = 16  # times the views: past this side, a row costs more to read than to compute


@cache
def triangle(side: int) -> tuple[Indices, Array, Indices]:
    """The upper triangle's flat positions, weights that keep lengths, and each entry's place."""
    i, j = np.triu_indices(side)
    places = np.empty((side, side), dtype=np.intp)
    places[i, j] = places[j, i] = np.arange(len(i))
    return i * side + j, np.where(i == j, 1.0, np.sqrt(2)), places


def pack(matrices: Array) -> Array:
    positions, weights, _ = triangle(matrices.shape[-1])
    return matrices.reshape(*matrices.shape[:-2], -1).take(positions, axis=-1) * weights


def unpack(packed: Array, side: int) -> Array:
    _, weights, places = triangle(side)
    return (packed / weights).take(places, axis=-1)


class PairTerm(Block):
    """sum_p c_p loss(y_p dist_p - offset_p). Without a loss, none may be above 0."""

    def __init__(
        self, pairs: Differences, signs: Array, offsets: Array, weights: Array, loss: Loss | None
    ) -> None:
        self.pairs, self.signs, self.offsets = pairs, signs, offsets
        self.weights, self.loss = weights, loss
        self.smooth = loss is not None and loss.smooth
        self.y, self.rows = np.zeros(len(signs)), None
        size = len(triangle(pairs.side)[0])
        if len(pairs) * size <= STORED_ENTRIES and pairs.side**2 <= 4 * WIDEST_STORED * pairs.width:
            rows = np.empty((len(pairs), size))
            for part in chunks(len(pairs), pairs.side**2):
                rows[part] = self._rows(part)
            self.rows = rows

    def _rows(self, chosen: slice | Indices) -> Array:
        if self.rows is not None:
            return self.rows[chosen]
        u = self.pairs.vectors(chosen)
        return pack(u.mT @ (u * self.signs[chosen, None, None]))

    def forward(self, x: Array) -> Array:
        return self.signs * self.pairs.inner(x) if self.rows is None else self.rows @ pack(x)

    def adjoint(self, y: Array) -> Array:
        if self.rows is None:
            return self.pairs.weighted_sum(self.signs * y)
        used = np.flatnonzero(y)
        packed = y[used] @ self.rows[used] if 8 * len(used) < len(y) else y @ self.rows
        return unpack(packed, self.pairs.side)

    def hessian(self, curvatures: Array) -> Array:
        """Of the packed x."""
        used, size = np.flatnonzero(curvatures), len(triangle(self.pairs.side)[0])
        total = np.zeros((size, size))
        for part in chunks(len(used), size, least=1024):
            rows = self._rows(used[part])
            rows *= np.sqrt(curvatures[used[part], None])
            total += rows.T @ rows
        return total

    def multiplier(self, v: Array, sigma: Any) -> Array:
        if self.loss is None:
            return sigma * np.maximum(v - self.offsets, 0)
        return self.weights * self.loss.envelope(v - self.offsets, self.weights / sigma)

    def jacobian(self, v: Array, sigma: Any) -> Array:
        if self.loss is None:
            return sigma * (v > self.offsets)
        return self.weights * self.loss.curvature(v - self.offsets, self.weights / sigma)

    def value(self, v: Array) -> float:
        return 0.0 if self.loss is None else float(self.weights @ self.loss.value(v - self.offsets))
