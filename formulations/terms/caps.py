"""Our constraints on the size of a metric. Both bound it, since a metric is also PSD."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.operators.psd import EPSILON, psd_factor, symmetrised
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.definite import eigenvalue_ceilings, is_psd


@dataclass(frozen=True, eq=False, repr=False)
class Cap(Penalty):
    """`conjugate_ceiling` bounds <z, M> over the PSD M within the cap, for any z."""

    c: float

    symmetric = True

    def __post_init__(self) -> None:
        vars(self)["c"] = as_number(self.c, "c")

    def in_units(self, unit: float, price: float) -> Penalty:
        return type(self)(self.c / unit) if self.is_ours else super().in_units(unit, price)

    def enclosure(self, x: Array) -> Ball:
        return Ball.of(0.0)


@dataclass(frozen=True, eq=False, repr=False)
class SpectralCap(Cap):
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

    def violation(self, x: Array) -> float:
        if not x.any() or is_psd(self.c * np.eye(len(x)) - Ball(x)):
            return 0.0
        return max(float((Ball(eigenvalue_ceilings(Ball(x))[-1]) - self.c).upper), 0.0)

    def inside(self, x: Array) -> Array:
        """Taking the excess away keeps the small entries that a new product would round off."""
        return x - self.subgradient(x, 1.0)

    def admissible(self, z: Array) -> Array:
        factor = psd_factor(z)
        return factor @ factor.T

    def conjugate_ceiling(self, z: Ball) -> float:
        if not (np.any(z.mid) or np.any(z.rad)):
            return 0.0
        return float((self.c * Ball(eigenvalue_ceilings((z + z.T) / 2)).sum()).upper)


@dataclass(frozen=True, eq=False, repr=False)
class DiagonalCap(Cap):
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

    def violation(self, x: Array) -> float:
        return max(float((Ball(np.diagonal(x).max()) - self.c).upper), 0.0)

    def inside(self, x: Array) -> Array:
        """Scaling the rows and columns keeps the matrix PSD."""
        weights = np.diagonal(x)
        scale = np.sqrt(np.divide(self.c, weights, out=np.ones(len(x)), where=weights > self.c))
        return x * np.outer(scale, scale)

    def admissible(self, z: Array) -> Array:
        return np.diag(np.maximum(np.diagonal(z), 0))

    def conjugate_ceiling(self, z: Ball) -> float:
        """No entry of such an M is larger than c."""
        sizes = np.where(np.eye(len(z.mid)), np.maximum(z.upper, 0), np.maximum(z.upper, -z.lower))
        return float((self.c * Ball(sizes).sum()).upper) if sizes.any() else 0.0


def _noise(eigenvalues: Array) -> float:
    return 8 * len(eigenvalues) * EPSILON * float(np.abs(eigenvalues).max())
