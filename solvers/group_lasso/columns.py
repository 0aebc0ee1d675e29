"""One view's kernel columns on a working set: kept, recomputed or never formed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import checkpoint, chunks
from cvxmetric.formulations.operators.kernels import FeatureKernel, Kernel, StoredKernel

BLOCK_ENTRIES = 1 << 19  # of the columns at a time: 4 MiB, which stay in cache
SPARE_ROOM = 4  # fresh memory is slow, so arrays grow seldom and by this factor


class Columns:
    """K[:, rows] / unit, kept while it has at most `allowance` numbers.

    A view of width w has K = F F', where F has w (w + 1) / 2 columns. Once the set is about
    that large, inner products of columns come from F' F, at a cost free of the doublets' number.
    """

    def __init__(self, kernel: Kernel, n_doublets: int, unit: float, allowance: int) -> None:
        self.kernel, self.n_doublets, self.unit = kernel, n_doublets, unit
        self.most_kept = min(allowance // n_doublets, n_doublets)
        self.kept: Array | None = np.empty((0, n_doublets))  # one column in each row
        if isinstance(kernel, StoredKernel):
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

    def extend(self, rows: Indices, old: int) -> Array:
        """Take in rows[old:], and return their columns' inner products with those of all rows."""
        kernel = self.kernel
        if isinstance(kernel, FeatureKernel):
            if self.moments is None and kernel.rank <= min(2 * len(rows), self.n_doublets // 4):
                self.kept, self.moments = None, _moments(kernel, self.unit)
            if self.moments is not None:
                features = kernel.features(rows) / math.sqrt(self.unit)
                return features[old:] @ self.moments @ features.T
        self._make_room(old, len(rows))
        products = np.zeros((len(rows) - old, len(rows)))
        for block in self._blocks(rows, old):
            if 2 * old > len(rows):
                products += block[old:] @ block.T
            else:  # NumPy halves the work of a block times itself
                products[:, :old] += block[old:] @ block[:old].T
                products[:, old:] += block[old:] @ block[old:].T
            checkpoint()
        return products

    def _make_room(self, old: int, size: int) -> None:
        if self.kept is not None and size > len(self.kept):
            before, self.kept = self.kept, None
            if size <= self.most_kept:
                room = max(size, min(SPARE_ROOM * len(before), self.most_kept))
                self.kept = np.empty((room, self.n_doublets))
                self.kept[:old] = before[:old]

    def _blocks(self, rows: Indices, old: int) -> Iterator[Array]:
        step = max(BLOCK_ENTRIES // len(rows), 1024)
        for start in range(0, self.n_doublets, step):
            part = slice(start, start + step)
            if self.kept is None:
                block = self.kernel.columns(rows, part)
                if self.unit != 1:
                    block /= self.unit
            else:
                block = self.kept[: len(rows), part]
                np.divide(self.kernel.columns(rows[old:], part), self.unit, out=block[old:])
            yield block


def _moments(kernel: FeatureKernel, unit: float) -> Array:
    moments = np.zeros((kernel.rank, kernel.rank))
    for part in chunks(len(kernel.lengths), kernel.rank, least=2 * kernel.rank):
        features = kernel.features(part)
        features /= math.sqrt(unit)
        moments += features.T @ features
        checkpoint()
    return moments
