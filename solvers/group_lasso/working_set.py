"""The rows of A that a solver works on, with their Gram matrices and a count of the work.

Every solver of the lasso and its variants keeps its rows here. A row that enters costs its inner
products with the others, and nothing is formed again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.kernels import Kernels, binary_unit
from cvxmetric.solvers.group_lasso.columns import SPARE_ROOM, Columns
from cvxmetric.solvers.solver import Request

STEP_ENTRIES = 1 << 29  # 4 GiB: a Newton step holds three square matrices a view, and five more
CACHED_ENTRIES = 1 << 26  # kernel columns are kept up to 512 MiB, and recomputed beyond
ORDINARY_UNIT = 1e6  # kernels this near to 1 are far from overflow, and are not scaled


def require_plain(problem: GroupLasso, solver: str) -> None:
    if not problem._is_plain:
        raise ValueError(f"{solver} does not solve a variant with weights, penalties or psd=True")


class Passes:
    """One pass is a product of every view's N x N kernel with a vector, in whatever form.

    It counts on the request, after any solver that ran before. Factorisations are not counted.
    """

    def __init__(self, n_doublets: int, request: Request | None = None) -> None:
        self.n_doublets = n_doublets
        self.request = request or Request(0.0)
        if math.isnan(self.request.passes):
            self.request.passes = 0.0

    def add(self, rows: int | None = None, columns: int | None = None) -> None:
        """A product with a block of this shape in every view. A side is N by default."""
        n = self.n_doublets
        entries = (n if rows is None else rows) * (n if columns is None else columns)
        self.request.passes += int(entries) / n**2

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self.request.passes
        try:
            yield
        finally:
            self.request.passes = before


class WorkingSet:
    """G_m = K_m[:, rows]' K_m[:, rows] for every view, with the kernels divided by `unit`.

    It books its products with kernels and Gram matrices on a count of passes.
    """

    def __init__(self, kernels: Kernels, passes: Passes, cached: int = CACHED_ENTRIES) -> None:
        self.passes = passes
        n_doublets = passes.n_doublets
        unit = binary_unit(np.array(kernels.largest_entry))
        self.unit = 1.0 if 1 / ORDINARY_UNIT < unit < ORDINARY_UNIT else unit
        views = len(kernels.each)
        self.most_rows = min(math.isqrt(STEP_ENTRIES // (3 * views + 5)), n_doublets)
        self.rows: Indices = np.empty(0, dtype=np.intp)
        self._gram = np.empty((views, 0, 0))
        self._columns = [Columns(K, n_doublets, self.unit, cached // views) for K in kernels.each]

    @property
    def grams(self) -> Array:
        return self._gram[:, : len(self.rows), : len(self.rows)]

    @property
    def diagonals(self) -> Array:
        return np.einsum("mii->mi", self.grams)

    @property
    def by_moments(self) -> bool:
        """Whether a row enters at a cost that is free of the number of doublets."""
        return all(columns.moments is not None for columns in self._columns)

    def column_norms(self) -> Array:
        """For each row, the greatest length of its column in any view, in the problem's units."""
        return self.unit * np.sqrt(self.diagonals.max(axis=0))

    def submatrices(self, rows: Indices, columns: Indices) -> Iterator[Array]:
        """G_m[rows][:, columns] as a new array, one view at a time."""
        size = len(self.rows)
        if all(np.array_equal(chosen, np.arange(size)) for chosen in (rows, columns)):
            return (gram.copy() for gram in self.grams)
        positions = rows[:, None] * self._gram.shape[2] + columns
        return (gram.take(positions) for gram in self._gram)

    def gram_times(self, coefficients: Array) -> Array:
        """G_m times row m of the views x rows coefficients."""
        size = len(self.rows)
        used = np.flatnonzero(coefficients.any(axis=0))
        self.passes.add(size, len(used))
        rows = used if 4 * len(used) < size else slice(size)
        return (coefficients[:, None, rows] @ self._gram[:, rows, :size])[:, 0]

    def apply(self, coefficients: Array) -> Array:
        """K_m[:, rows] times row m of the coefficients, as doublets x views."""
        self.passes.add(columns=len(self.rows))
        views = zip(self._columns, coefficients, strict=True)
        return np.column_stack([columns.times(self.rows, a) for columns, a in views])

    def adjoint(self, theta: Array) -> Array:
        """K_m[:, rows]' times column m of theta, as views x rows."""
        self.passes.add(columns=len(self.rows))
        views = zip(self._columns, theta.T.copy(), strict=True)
        return np.array([columns.adjoint(self.rows, t) for columns, t in views])

    def replace(self, keep: NDArray[np.bool_], new: Indices) -> Indices:
        """Keep the marked rows and append new ones. Returns the kept rows' old positions."""
        order = self._close_holes(keep)
        self.rows = np.concatenate([self.rows[order], new])
        kept = len(order)
        size = len(self.rows)
        self._make_room(kept, size)
        for gram, columns in zip(self._gram, self._columns, strict=True) if len(new) else ():
            columns.extend(self.rows, kept, gram[kept:size, :size])
            gram[:kept, kept:size] = gram[kept:size, :kept].T
        self.passes.add(columns=size * len(new))
        return order

    def _close_holes(self, keep: NDArray[np.bool_]) -> Indices:
        """Move the last rows into the places of those that leave, so that few have to move."""
        kept = int(keep.sum())
        order = np.arange(kept)
        holes = np.flatnonzero(~keep[:kept])
        order[holes] = moved = kept + np.flatnonzero(keep[kept:])
        self._gram[:, holes, : len(keep)] = self._gram[:, moved, : len(keep)]
        self._gram[:, :kept, holes] = self._gram[:, :kept, moved]
        for columns in self._columns:
            columns.move(moved, holes)
        return order

    def _make_room(self, kept: int, size: int) -> None:
        if size > self._gram.shape[1]:
            side = max(size, min(SPARE_ROOM * self._gram.shape[1], self.most_rows))
            gram = np.empty((len(self._gram), side, side))
            gram[:, :kept, :kept] = self._gram[:, :kept, :kept]
            self._gram = gram
