"""One view's kernel columns on a working set: kept, recomputed or never formed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.kernels import READ_COST, FeatureKernel, Kernel, StoredKernel
from cvxmetric.formulations.operators.moments import moments, moments_cost
from cvxmetric.proof.deadline import checkpoint

BLOCK_ENTRIES = 1 << 19  # of the columns at a time: 4 MiB, which stay in cache
MOST_MOMENTS = 4096  # on a side of F' F, 128 MiB
CHEAP_WIDTH = 32  # features, up to which forming a column again is faster than reading it
ROUNDS = 8  # a run's cost in columns, over that of building its present set: it grows and changes
SPARE_ROOM = 4  # fresh memory is slow, so arrays grow seldom and by this factor


class Columns:
    """K[:, rows] / unit, kept while it has at most `allowance` numbers.

    A view of width w has K = F F', where F has w (w + 1) / 2 columns. Once the set is large
    enough, inner products of columns come from F' F, at a cost free of the doublets' number.
    """

    def __init__(self, kernel: Kernel, n_doublets: int, unit: float, allowance: int) -> None:
        self.kernel = kernel
        self.n_doublets = n_doublets
        self.unit = unit
        self.most_kept = min(allowance // n_doublets, n_doublets)
        self.kept: Array | None = np.empty((0, n_doublets))  # one column in each row
        if isinstance(kernel, StoredKernel) or _is_narrow(kernel):
            self.kept = None
        self.moments: Array | None = None  # F' F

    def move(self, sources: Indices, targets: Indices) -> None:
        if self.kept is not None:
            self.kept[targets] = self.kept[sources]

    def times(self, rows: Indices, coefficients: Array) -> Array:
        if self.kept is not None:
            return coefficients @ self.kept[: len(rows)]
        spread = np.zeros(self.n_doublets)
        spread[rows] = coefficients / self.unit
        return self.kernel.apply(spread)

    def adjoint(self, rows: Indices, theta: Array) -> Array:
        if self.kept is not None:
            return self.kept[: len(rows)] @ theta
        return self.kernel.adjoint(theta)[rows] / self.unit

    def extend(self, rows: Indices, old: int, products: Array) -> None:
        """Take in rows[old:], and fill in their columns' inner products with those of all rows."""
        kernel = self.kernel
        if isinstance(kernel, FeatureKernel):
            if self.moments is None and self._moments_pay(kernel, len(rows)):
                self.kept, self.moments = None, moments(kernel.given, self.unit)
            if self.moments is not None:
                features = kernel.features(rows) / math.sqrt(self.unit)
                np.matmul(features[old:] @ self.moments, features.T, out=products)
                return
        self._make_room(old, len(rows))
        blocks = self._blocks(rows, old)
        _inner_products(next(blocks), old, products)
        more = np.empty(products.shape)
        for block in blocks:
            checkpoint()
            products += _inner_products(block, old, more)

    def _moments_pay(self, kernel: FeatureKernel, size: int) -> bool:
        building = self.n_doublets * size * (size + 2 * kernel.given.side + READ_COST)
        small = kernel.rank <= min(MOST_MOMENTS, self.n_doublets // 4)
        return small and moments_cost(kernel.given) <= ROUNDS * building

    def _make_room(self, old: int, size: int) -> None:
        if self.kept is not None and size > len(self.kept):
            before = self.kept
            self.kept = None
            if size <= self.most_kept:
                room = max(size, min(SPARE_ROOM * len(before), self.most_kept))
                self.kept = np.empty((room, self.n_doublets))
                self.kept[:old] = before[:old]

    def _blocks(self, rows: Indices, old: int) -> Iterator[Array]:
        if isinstance(self.kernel, FeatureKernel) and _is_narrow(self.kernel):
            yield from map(self._scaled, self.kernel.column_tiles(rows))
            return
        step = max(BLOCK_ENTRIES // len(rows), 1024)
        for start in range(0, self.n_doublets, step):
            part = slice(start, start + step)
            if self.kept is None:
                block = self._scaled(self.kernel.columns(rows, part))
            else:
                block = self.kept[: len(rows), part]
                block[old:] = self._scaled(self.kernel.columns(rows[old:], part))
            yield block

    def _scaled(self, block: Array) -> Array:
        return block if self.unit == 1 else np.divide(block, self.unit, out=block)


def _is_narrow(kernel: Kernel) -> bool:
    return isinstance(kernel, FeatureKernel) and kernel.differences.side <= CHEAP_WIDTH


def _inner_products(block: Array, old: int, out: Array) -> Array:
    """Of block[old:] with all of the block."""
    if 2 * old > len(block):
        return np.matmul(block[old:], block.T, out=out)
    np.matmul(block[old:], block[:old].T, out=out[:, :old])
    np.matmul(block[old:], block[old:].T, out=out[:, old:])  # NumPy halves the work of this one
    return out
