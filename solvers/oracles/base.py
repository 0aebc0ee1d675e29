"""What the oracles of all problems share: checks, the count of passes, the norm, penalties."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, eigsh

from cvxmetric.formulations.checks import Array, Indices, as_floats, as_number
from cvxmetric.formulations.problem import Point, flatten
from cvxmetric.solvers.lbfgs import split_like

MOST_SWEEPS = 10_000  # of Dykstra's method, which usually needs tens
SETTLED = 1e-13  # of the point's length: a few roundings


class Oracles(ABC):
    """A problem as min g(x) + sum_p weights_p loss(forward(x)_p - offsets_p).

    For an M-step, g is tr M on the PSD cone, forward(M)_p is y_p dist_p and the loss is the hinge.
    For a group lasso, g is lam times the rows' lengths, column m of forward(A) is K_m a_m, and the
    loss is the square. A variant's penalties are part of g. `cvxmetric.oracles` makes one.

    Attributes
    ----------
    rows : int
        The number of pairs, triplets or doublets.
    offsets, weights : array
        As above.
    passes : float
        Over the data so far. A call that reads every row counts 1, and one on some rows their
        share. You may set it back to 0.
    """

    offsets: Array
    weights: Array

    def __init__(self, problem: Any) -> None:
        self._problem, self.rows, self.passes = problem, len(self.offsets), 0.0

    def forward(self, x: Point) -> Array:
        """The linear operator at x, which need not be feasible."""
        values = self._forward(self._blocks(x))
        self.passes += 1
        return values

    def adjoint(self, w: ArrayLike) -> Point:
        """The point with <adjoint(w), x> = <w, forward(x)>."""
        blocks = self._adjoint(as_floats(w, "w", self.offsets.shape, copy=False))
        self.passes += 1
        return _point(blocks)

    def subgradient(self, x: Point, rows: ArrayLike | None = None) -> Point:
        """A subgradient of the sum of the losses, without g.

        With `rows`, the sum is over those alone, and a row given twice counts twice. Multiply by
        `self.rows / len(rows)` for an unbiased estimate from a random batch.
        """
        chosen = None if rows is None else self._checked_rows(rows)
        gradient = self._subgradient(self._blocks(x), chosen)
        self.passes += 1 if chosen is None else len(chosen) / self.rows
        return _point(gradient)

    def prox(self, x: Point, step: float) -> Point:
        """The p that minimises step g(p) + |p - x|^2 / 2. It does not read the data."""
        step, blocks = as_number(step, "step", positive=True), self._blocks(x)
        if not (penalties := getattr(self._problem, "penalties", ())):
            return _point(self._prox(blocks, step))
        proxes: list[Callable[[Array, float], Array]] = [h.prox for h in penalties]
        proxes.append(lambda v, step: self._prox(self._blocks(v), step)[0])
        return _prox_of_sum(proxes, blocks[0], step)

    @cached_property
    def norm(self) -> float:
        """The largest |forward(x)| over |x| = 1, by Lanczos steps that `passes` leaves out."""
        like = self._blocks(self._problem.initial_point())

        def image(v: Array) -> Array:
            return self._forward(self._blocks(_point(split_like(v.ravel(), like))))

        noise = np.random.default_rng(0).normal(size=len(flatten(like)))
        unit = float(np.abs(image(noise)).max())  # keeps the squares within range
        if not unit:
            return 0.0
        if len(noise) == 1:
            return unit * float(np.linalg.norm(image(np.ones(1)) / unit))
        normal = LinearOperator(
            (len(noise),) * 2, lambda v: flatten(self._adjoint(image(v) / unit)) / unit, dtype=float
        )
        return unit * math.sqrt(eigsh(normal, 1, v0=noise, tol=1e-12)[0][0])

    def _checked_rows(self, rows: Any) -> Indices:
        chosen = np.arange(self.rows)[rows] if isinstance(rows, slice) else np.asarray(rows)
        if chosen.ndim != 1 or not len(chosen) or chosen.dtype.kind not in "iu":
            raise ValueError("rows must be a non-empty list of row numbers")
        if chosen.min() < 0 or chosen.max() >= self.rows:
            raise ValueError(f"rows must lie between 0 and {self.rows - 1}")
        return chosen

    @abstractmethod
    def _blocks(self, x: Point) -> list[Array]: ...

    @abstractmethod
    def _forward(self, blocks: list[Array]) -> Array: ...

    @abstractmethod
    def _adjoint(self, w: Array) -> list[Array]: ...

    @abstractmethod
    def _subgradient(self, blocks: list[Array], rows: Indices | None) -> list[Array]: ...

    @abstractmethod
    def _prox(self, blocks: list[Array], step: float) -> list[Array]: ...


def _point(blocks: list[Array]) -> Point:
    return blocks[0] if len(blocks) == 1 else blocks


def _prox_of_sum(proxes: Sequence[Callable[[Array, float], Array]], x: Array, step: float) -> Array:
    """Dykstra's method (Bauschke and Combettes, 2008): coordinate ascent on the prox's dual."""
    corrections, size = [np.zeros_like(x) for _ in proxes], np.linalg.norm(x)
    for _ in range(MOST_SWEEPS):
        moved = 0.0
        for j, prox in enumerate(proxes):
            before, x = x, prox(given := x + corrections[j], step)
            corrections[j], moved = given - x, moved + float(np.linalg.norm(x - before))
        if moved <= SETTLED * max(size, np.linalg.norm(x)):
            break
    return x
