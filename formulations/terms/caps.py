"""Our constraints on the size of a metric. Both bound it, since a metric is also PSD."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.operators.psd import EPSILON, psd_factor, symmetrised
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof import terms


@dataclass(frozen=True, eq=False, repr=False)
class Cap(terms.Cap, Penalty):
    c: float

    symmetric = True

    def __post_init__(self) -> None:
        vars(self)["c"] = as_number(self.c, "c")

    def in_units(self, unit: float, price: float) -> Penalty:
        return type(self)(self.c / unit) if self.is_ours else super().in_units(unit, price)


@dataclass(frozen=True, eq=False, repr=False)
class SpectralCap(terms.SpectralCap, Cap):
    """The constraint M <= c I: no eigenvalue of the metric is above c.

    It applies to the M-step alone. Its conjugate is c tr z on the PSD cone.

    Parameters
    ----------
    c : float
        The cap, from zero up.
    """

    def value(self, x: Array) -> float:
        values = np.linalg.eigvalsh(x)
        return 0.0 if values[-1] <= self.c + _noise(values) else math.inf

    def prox(self, x: Array, step: float) -> Array:
        values, vectors = np.linalg.eigh(symmetrised(x))
        return symmetrised((vectors * np.minimum(values, self.c)) @ vectors.T)

    def conjugate(self, z: Array) -> float:
        values = np.linalg.eigvalsh(z)
        return self.c * float(values.sum()) if values[0] >= -_noise(values) else math.inf

    def expression(self, x: Any) -> Any:
        return x << self.c * np.eye(x.shape[0])

    def subgradient(self, x: Array, step: float) -> Array:
        return self.admissible(x - self.c * np.eye(len(x))) / step

    def inside(self, x: Array) -> Array:
        """Taking the excess away keeps the small entries that a new product would round off."""
        return x - self.subgradient(x, 1.0)

    def admissible(self, z: Array) -> Array:
        factor = psd_factor(z)
        return factor @ factor.T


@dataclass(frozen=True, eq=False, repr=False)
class DiagonalCap(terms.DiagonalCap, Cap):
    """The constraint diag M <= c: no feature has a weight above c.

    It applies to the M-step alone. Its conjugate is c tr z for a diagonal z >= 0.

    Parameters
    ----------
    c : float
        The cap, from zero up.
    """

    entrywise = True

    def value(self, x: Array) -> float:
        return 0.0 if np.diagonal(x).max() <= self.c else math.inf

    def prox(self, x: Array, step: float) -> Array:
        return np.where(np.eye(len(x), dtype=bool), np.minimum(x, self.c), x)

    def conjugate(self, z: Array) -> float:
        is_slope = np.array_equal(z, np.diag(np.abs(np.diagonal(z))))
        return self.c * float(np.trace(z)) if is_slope else math.inf

    def expression(self, x: Any) -> Any:
        return x[np.diag_indices(x.shape[0])] <= self.c

    def inside(self, x: Array) -> Array:
        """Scaling the rows and columns keeps the matrix PSD."""
        weights = np.diagonal(x)
        scale = np.sqrt(np.divide(self.c, weights, out=np.ones(len(x)), where=weights > self.c))
        return x * np.outer(scale, scale)

    def admissible(self, z: Array) -> Array:
        return np.diag(np.maximum(np.diagonal(z), 0))


def _noise(eigenvalues: Array) -> float:
    return 8 * len(eigenvalues) * EPSILON * float(np.abs(eigenvalues).max())
