"""A convex penalty on a matrix, and all that follows from its four defining methods."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import symmetrised
from cvxmetric.formulations.repairs import largest_share
from cvxmetric.formulations.terms.term import LARGE_STEP, PROBING_STEPS, Term
from cvxmetric.proof import terms
from cvxmetric.proof.ball import Ball


class Penalty(Term, terms.Penalty):
    """A convex function h of the M-step's M, or of the group lasso's A.

    A subclass defines `value`, `prox`, `conjugate` and `expression`. `cvxmetric.check_term`
    tests them against each other. A constraint is a penalty whose value is 0 or infinity.
    A bound rests on `value` and `conjugate`, whose relative error is taken to be at most `error`.

    Attributes
    ----------
    symmetric : bool
        Set it if h is defined on symmetric matrices alone. The group lasso then refuses it.
    entrywise : bool
        Set it if h is a sum of functions of one entry each. Newton's steps are then cheaper.
    error : float
        1e-13 unless you set it.
    """

    symmetric: ClassVar[bool] = False
    entrywise: ClassVar[bool] = False

    @abstractmethod
    def value(self, x: Array) -> float:
        """h(x)."""

    @abstractmethod
    def prox(self, x: Array, step: float) -> Array:
        """The p that minimises step h(p) + |p - x|_F^2 / 2."""

    @abstractmethod
    def conjugate(self, z: Array) -> float:
        """The supremum of <z, x> - h(x) over x: infinity where there is none."""

    @abstractmethod
    def expression(self, x: Any) -> Any:
        """h of a CVXPY matrix: an expression, a constraint, or a list of both kinds."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The only shape of x that it takes, if there is one."""
        return None

    def subgradient(self, x: Array, step: float) -> Array:
        """One at prox(x, step)."""
        return (x - self.prox(x, step)) / step

    def in_units(self, unit: float, price: float) -> Penalty:
        """The function h(unit x) / price."""
        return _InUnits(self, unit, price)

    def inside(self, x: Array) -> Array:
        """A nearby point where h is finite, up to rounding."""
        return self.prox(x, 1e-30)

    def admissible(self, z: Array) -> Array:
        """A nearby point of the conjugate's domain."""
        z = symmetrised(z) if self.symmetric else z
        if self._has_slope(z):
            return z
        projected = z - self.prox(LARGE_STEP * z, LARGE_STEP) / LARGE_STEP
        shrunk = [self._shrunk_into_domain(y) for y in (z, projected)]
        return min(shrunk, key=lambda y: float(np.abs(y - z).sum()))

    def _shrunk_into_domain(self, z: Array) -> Array:
        return largest_share(lambda t: self._has_slope(t * z)) * z

    def _has_slope(self, z: Array) -> bool:
        return math.isfinite(self.conjugate(z))

    def conjugate_ceiling(self, z: Ball) -> float:
        """An upper bound on `conjugate` over the ball."""
        ceiling = super().conjugate_ceiling(z)
        for step in PROBING_STEPS if math.isfinite(ceiling) else ():
            x = self.prox(step * z.mid, step)
            self._refuse_contradiction(np.vdot(z.mid, x), self.value(x), ceiling)
        return ceiling


@dataclass(frozen=True, eq=False, repr=False)
class _InUnits(Penalty):
    penalty: Penalty
    unit: float
    price: float

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        return self.penalty.symmetric

    def value(self, x: Array) -> float:
        return self.penalty.value(self.unit * x) / self.price

    def prox(self, x: Array, step: float) -> Array:
        return self.penalty.prox(self.unit * x, step * self.unit**2 / self.price) / self.unit

    def conjugate(self, z: Array) -> float:
        return self.penalty.conjugate(z * (self.price / self.unit)) / self.price

    def expression(self, x: Any) -> Any:
        costs, constraints = declared(self.penalty, self.unit * x)
        return [costs / self.price, *constraints]


def declared(penalty: Penalty, x: Any) -> tuple[Any, list[Any]]:
    """A penalty's CVXPY cost and its constraints."""
    import cvxpy as cp

    given = penalty.expression(x)
    parts = list(given) if isinstance(given, list | tuple) else [given]
    costs = (part for part in parts if not isinstance(part, cp.Constraint))
    return sum(costs, cp.Constant(0.0)), [part for part in parts if isinstance(part, cp.Constraint)]
