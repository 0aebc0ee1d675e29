"""A variant as our solvers see it: min <cost, x> + sum_b F_b(L_b x)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.solver import Candidate


class Block(ABC):
    """One term F(L x) and its multiplier y. By default L is the identity.

    `stiffness` is the natural ratio of y to L x: one number, or one for each entry.
    """

    stiffness: Any = 1.0
    y: Array
    smooth = False  # whether `multiplier` and `jacobian` also take an infinite sigma

    def forward(self, x: Array) -> Array:
        return x

    def adjoint(self, y: Array) -> Array:
        return y

    @abstractmethod
    def multiplier(self, v: Array, sigma: Any) -> Array:
        """The gradient of F's Moreau envelope, sigma (v - prox(v, 1 / sigma))."""

    @abstractmethod
    def jacobian(self, v: Array, sigma: Any) -> Any:
        """The derivative of `multiplier`: an array if it is diagonal, or else a linear map."""

    @abstractmethod
    def value(self, v: Array) -> float:
        """F, roughly: it only gives errors their unit."""


class Composite(ABC):
    """The first block has the identity as its map: it holds the paper's own regulariser."""

    blocks: list[Block]
    cost: Array
    x: Array
    first_level: float  # the sigma at which Newton's method begins, in units of the stiffness

    @abstractmethod
    def candidate(self, x: Array, zeros: Sequence[Array], steps: int = 1) -> Candidate:
        """In the problem's units, with the blocks' multipliers. `zeros` are the blocks' proxes."""

    @abstractmethod
    def direction(self, gradient: Array, jacobians: Sequence[Any], damping: float) -> Array:
        """Solve (damping I + sum_b L_b' J_b L_b) d = -gradient."""

    def renew(self, x: Array, proxes: Sequence[Array]) -> tuple[Array, float]:
        """Change the working set, given the blocks' proxes.

        Returns the point, and by what share of the objective the old set may have held it back.
        """
        return x, 0.0

    def refitted(self, x: Array, proxes: Sequence[Array]) -> Composite | None:
        """The same point in better coordinates, if the multipliers have outgrown these."""
        return None

    def tighten(self, x: Array, allowed: float) -> None:  # noqa: B027
        """Move hard constraints inwards, at a part of this cost, so that iterates meet them."""

    def size(self, x: Array, proxes: Sequence[Array]) -> float:
        """About the objective."""
        values = (block.value(p) for block, p in zip(self.blocks, proxes, strict=True))
        return abs(float(np.vdot(self.cost, x))) + sum(map(abs, values))

    def gradient(self, ys: Sequence[Array]) -> Array:
        return sum((b.adjoint(y) for b, y in zip(self.blocks, ys, strict=True)), self.cost)


def within_domain(problem: Problem, x: Array) -> Array:
    """Constraints are met only in the limit, so an iterate's last step inside is ours to take."""
    return problem.project(x) if np.isfinite(x).all() else x


def applied(jacobian: Any, direction: Array) -> Array:
    return jacobian * direction if isinstance(jacobian, np.ndarray) else jacobian(direction)


def prox_from(v: Array, y: Array, sigma: Any) -> Array:
    """With exact zeros where only rounding is left of v."""
    prox = v - y / sigma
    return prox * (np.abs(prox) > 1e-15 * np.abs(v))
