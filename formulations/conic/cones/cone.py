"""What a Newton step needs of a cone, and the two linear cones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices


@dataclass(frozen=True, eq=False)
class Cone(ABC):
    """Cones of one kind and size. Their slacks s and multipliers y have the shape of `rows`."""

    rows: Indices  # of the conic form, one line a cone
    alpha: Array  # each power cone's exponent

    @property
    def degree(self) -> int:
        """Of the barrier of all of them: s'y is this times mu on the central path."""
        return self.rows.size

    @abstractmethod
    def centre(self) -> Array:
        """A y deep inside the dual cone."""

    @abstractmethod
    def gradient(self, y: Array) -> Array:
        """Minus that of the dual cone's barrier: the s that is central with y, for mu = 1."""

    def conjugate(self, s: Array) -> Array:
        """The y whose `gradient` is s. For a cone that is its own dual, that is the same map."""
        return self.gradient(s)

    def inward(self, v: Array, floor: Array, dual: bool) -> Array:
        """A direction deep inside the cone or its dual, of the size of v plus the floor."""
        return np.sign(self.centre()) * (np.abs(v) + floor)

    @abstractmethod
    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        """For each cone, the t at which v + t direction is on the boundary; negative inside."""

    def from_cvxpy(self, value: Any) -> Array:
        """The multipliers in the `dual_value` of the constraint declared for these cones."""
        parts = value if isinstance(value, list) else [value]
        return np.hstack([np.reshape(part, (len(self.rows), -1)) for part in parts])

    @abstractmethod
    def reach(self, v: Array, change: Array, dual: bool) -> float:
        """How far v, which is inside the cone or its dual, may move along `change`."""

    @abstractmethod
    def scaling(self, s: Array, y: Array) -> Scaling:
        """Raises LinAlgError, or holds NaN, unless both are strictly inside."""


class Scaling(ABC):
    """An R with R'R s = y, which takes s and y to one point (Nesterov and Todd, 1997)."""

    point: Array  # R s

    @abstractmethod
    def apply(self, v: Array) -> Array:
        """R v."""

    @abstractmethod
    def adjoint(self, v: Array) -> Array:
        """R'v."""

    @abstractmethod
    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        """R ds + R^-T dy for a step to the central path at mu, given a predictor step."""

    def factor(self) -> tuple[sparse.csr_array, Array]:
        """(F, signs) with R'R = F' diag(signs) F, for all the cones' rows in a line."""
        count, size = self.point.shape
        blocks = np.stack([self.apply(np.tile(unit, (count, 1))) for unit in np.eye(size)], axis=2)
        diagonal = sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)))
        return diagonal.tocsr(), np.ones(count * size)


def reciprocal(rate: float) -> float:
    """When something of size 1 that shrinks at this rate is gone."""
    return 1 / rate if rate > 0 else np.inf if rate <= 0 else 0.0


class Zero(Cone):
    """Equalities, whose multipliers are free."""

    degree = 0

    def centre(self) -> Array:
        return np.zeros(self.rows.shape)

    def gradient(self, y: Array) -> Array:
        return np.zeros(y.shape)

    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        return np.full(len(v), -np.inf)

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        return np.inf

    def scaling(self, s: Array, y: Array) -> Scaling:
        return _Unscaled(np.zeros(s.shape))


@dataclass
class _Unscaled(Scaling):
    point: Array

    def apply(self, v: Array) -> Array:
        return v

    adjoint = apply

    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        return self.point

    def factor(self) -> tuple[sparse.csr_array, Array]:
        """A sign of zero marks a row that must hold exactly."""
        return sparse.eye_array(self.point.size, format="csr"), self.point.ravel()


class Nonnegative(Cone):
    def centre(self) -> Array:
        return np.ones(self.rows.shape)

    def gradient(self, y: Array) -> Array:
        return 1 / y

    def shortfall(self, v: Array, direction: Array, dual: bool) -> Array:
        return -(v / direction)[:, 0]

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        return reciprocal((-change / v).max())

    def scaling(self, s: Array, y: Array) -> Scaling:
        return _Diagonal(np.sqrt(y) / np.sqrt(s), np.sqrt(s) * np.sqrt(y))


@dataclass
class _Diagonal(Scaling):
    weights: Array
    point: Array

    def apply(self, v: Array) -> Array:
        return self.weights * v

    adjoint = apply

    def target(self, mu: float, ds: Array, scaled_dy: Array) -> Array:
        return (mu - self.apply(ds) * scaled_dy) / self.point - self.point

    def factor(self) -> tuple[sparse.csr_array, Array]:
        places = np.arange(self.weights.size + 1)
        return sparse.csr_array((self.weights.ravel(), places[:-1], places)), np.ones(
            self.weights.size
        )
