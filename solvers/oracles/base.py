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
from cvxmetric.solvers.linalg import split_like
from cvxmetric.solvers.solver import RUNNING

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
        share. You may set it back to 0. While cvxmetric runs your solver, they are also counted
        in the run's trace.
    """

    offsets: Array
    weights: Array
    _shapes: list[tuple[int, ...]]  # of a point's blocks

    def __init__(self, problem: Any) -> None:
        self._problem = problem
        self.rows = len(self.offsets)
        self.passes = 0.0

    def forward(self, x: Point) -> Array:
        """The linear operator at x, which need not be feasible."""
        values = self._forward(self._blocks(x))
        self._count(1)
        return values

    def adjoint(self, w: ArrayLike) -> Point:
        """The point with <adjoint(w), x> = <w, forward(x)>."""
        blocks = self._adjoint(as_floats(w, "w", self.offsets.shape, copy=False))
        self._count(1)
        return as_point(blocks)

    def zero(self) -> Point:
        """The point whose entries are all 0."""
        return as_point([np.zeros(shape) for shape in self._shapes])

    @cached_property
    def operator(self) -> LinearOperator:
        """`forward` and `adjoint` as a SciPy `LinearOperator`. Each product counts as a pass.

        It acts on the raveled point, or on its raveled blocks one after another.
        """
        return LinearOperator(
            (self.offsets.size, len(flatten(self.zero()))),
            matvec=lambda v: self.forward(self._unraveled(v)).ravel(),
            rmatvec=lambda w: flatten(self.adjoint(w.reshape(self.offsets.shape))),
            dtype=float,
        )

    def subgradient(self, x: Point, rows: ArrayLike | None = None) -> Point:
        """A subgradient of the sum of the losses, without g.

        With `rows`, the sum is over those alone, and a row given twice counts twice. Multiply by
        `self.rows / len(rows)` for an unbiased estimate from a random batch.
        """
        chosen = None if rows is None else self._checked_rows(rows)
        gradient = self._subgradient(self._blocks(x), chosen)
        self._count(1 if chosen is None else len(chosen) / self.rows)
        return as_point(gradient)

    def prox(self, x: Point, step: float) -> Point:
        """The p that minimises step g(p) + |p - x|^2 / 2. It does not read the data."""
        step = as_number(step, "step", positive=True)
        blocks = self._blocks(x)
        penalties = self._penalties
        if not penalties:
            return as_point(self._prox(blocks, step))
        proxes: list[Callable[[Array, float], Array]] = [h.prox for h in penalties]
        proxes.append(lambda v, step: self._prox(self._blocks(v), step)[0])
        return _prox_of_sum(proxes, blocks[0], step)

    def loss_prox(self, values: ArrayLike, step: float) -> Array:
        """The z that minimises step sum_p weights_p loss(z_p - offsets_p) + |z - values|^2 / 2.

        With hard constraints, it is the projection on z <= offsets. It does not read the data.
        """
        step = as_number(step, "step", positive=True)
        return self._loss_prox(as_floats(values, "values", self.offsets.shape, copy=False), step)

    def linear_minimiser(self, direction: Point, radius: float) -> Point:
        """The s that minimises <direction, s> + g(s) over g(s) <= radius, as Frank-Wolfe needs.

        For an M-step, that set is the PSD matrices with a trace of at most `radius`. It holds the
        optimum if `radius` is the objective of any point. The call does not read the data.
        """
        self._refuse_penalties("linear_minimiser")
        radius = as_number(radius, "radius")
        vertex = self._steepest_vertex(self._blocks(direction))
        # Along a vertex with g = 1, the function falls only if the direction outweighs g.
        falls = flatten(vertex) @ flatten(direction) < -1
        return as_point([radius * block for block in vertex]) if falls else self.zero()

    def whitened(self) -> Oracles:
        """The oracles of the same problem in the variables that our own solvers use.

        Each matrix is M = T N T', where T makes the pairs' mean squared difference about the
        identity, so first-order methods need far fewer steps. The objective, the offsets and the
        weights stay as they are. `restore(N)` gives M.
        """
        raise ValueError("a group lasso cannot be whitened, as that would mix the rows of A")

    def restore(self, x: Point) -> Point:
        """The problem's own point for x. It differs from x only for `whitened` oracles."""
        return as_point(self._blocks(x))

    @cached_property
    def norm(self) -> float:
        """The largest |forward(x)| over |x| = 1, by Lanczos steps that `passes` leaves out."""

        def image(v: Array) -> Array:
            return self._forward(self._blocks(self._unraveled(v)))

        noise = np.random.default_rng(0).normal(size=self.operator.shape[1])
        unit = float(np.abs(image(noise)).max())  # keeps the squares within range
        if not unit:
            return 0.0
        if len(noise) == 1:
            return unit * float(np.linalg.norm(image(np.ones(1)) / unit))
        normal = LinearOperator(
            (len(noise),) * 2, lambda v: flatten(self._adjoint(image(v) / unit)) / unit, dtype=float
        )
        return unit * math.sqrt(eigsh(normal, 1, v0=noise, tol=1e-12)[0][0])

    @property
    def _penalties(self) -> Sequence[Any]:
        return getattr(self._problem, "penalties", ())

    def _refuse_penalties(self, method: str) -> None:
        if self._penalties:
            raise ValueError(f"{method} is not available for a variant with penalties")

    def _count(self, passes: float) -> None:
        self.passes += passes
        request = RUNNING.get()
        if request is not None:
            request.passes = passes + (0.0 if math.isnan(request.passes) else request.passes)

    def _unraveled(self, vector: Array) -> Point:
        return as_point(split_like(vector.ravel(), [np.empty(shape) for shape in self._shapes]))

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

    @abstractmethod
    def _loss_prox(self, values: Array, step: float) -> Array: ...

    @abstractmethod
    def _steepest_vertex(self, blocks: list[Array]) -> list[Array]:
        """The s with g(s) = 1 that minimises <blocks, s>, or zero if none makes that negative."""


def as_point(blocks: list[Array]) -> Point:
    return blocks[0] if len(blocks) == 1 else blocks


def _prox_of_sum(proxes: Sequence[Callable[[Array, float], Array]], x: Array, step: float) -> Array:
    """Dykstra's method (Bauschke and Combettes, 2008): coordinate ascent on the prox's dual."""
    corrections = [np.zeros_like(x) for _ in proxes]
    size = np.linalg.norm(x)
    for _ in range(MOST_SWEEPS):
        moved = 0.0
        for j, prox in enumerate(proxes):
            before, x = x, prox(given := x + corrections[j], step)
            corrections[j] = given - x
            moved = moved + float(np.linalg.norm(x - before))
        if moved <= SETTLED * max(size, np.linalg.norm(x)):
            break
    return x
