"""Our penalties that are finite everywhere. They apply to a matrix of any shape."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_floats, as_number
from cvxmetric.formulations.operators.kernels import row_norms
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof import terms
from cvxmetric.proof.ball import Ball, gamma


@dataclass(frozen=True, eq=False, repr=False)
class _Weighted(terms.Weighted, Penalty):
    rho: float

    def __post_init__(self) -> None:
        vars(self)["rho"] = as_number(self.rho, "rho")


@dataclass(frozen=True, eq=False, repr=False)
class Frobenius(terms.Frobenius, _Weighted):
    """rho / 2 |x - centre|_F^2: a ridge, or a pull towards a known answer.

    Its conjugate is |z|_F^2 / (2 rho) + <z, centre>.

    Parameters
    ----------
    rho : float
        Its strength, from zero up.
    centre : array of the shape of x, optional
        By default zero.
    """

    centre: Array | None = None

    entrywise = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.centre is not None:
            vars(self)["centre"] = centre = as_floats(self.centre, "centre")
            if centre.ndim != 2:
                raise ValueError(f"centre must be a matrix, not of shape {centre.shape}")

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if self.centre is None else self.centre.shape

    def value(self, x: Array) -> float:
        return self.rho / 2 * float(np.sum((x - self._centre) ** 2))

    def prox(self, x: Array, step: float) -> Array:
        return (x + step * self.rho * self._centre) / (1 + step * self.rho)

    def conjugate(self, z: Array) -> float:
        if not self.rho:
            return math.inf if z.any() else 0.0
        return float(np.sum(z * (z / (2 * self.rho) + self._centre)))

    def expression(self, x: Any) -> Any:
        import cvxpy as cp

        return self.rho / 2 * cp.sum_squares(x - self._centre)

    def subgradient(self, x: Array, step: float) -> Array:
        return (x - self._centre) * (self.rho / (1 + step * self.rho))

    def in_units(self, unit: float, price: float) -> Penalty:
        centre = None if self.centre is None else self.centre / unit
        return Frobenius(self.rho * unit * (unit / price), centre)

    def admissible(self, z: Array) -> Array:
        return z if self.rho else np.zeros_like(z)


@dataclass(frozen=True, eq=False, repr=False)
class L1(terms.L1, _Weighted):
    """rho times the sum of the absolute entries, which sets single entries to zero.

    Its conjugate is 0 where no entry of z is larger than rho.

    Parameters
    ----------
    rho : float
        Its strength, from zero up.
    """

    entrywise = True

    def value(self, x: Array) -> float:
        return self.rho * float(np.abs(x).sum())

    def prox(self, x: Array, step: float) -> Array:
        return x - np.clip(x, -step * self.rho, step * self.rho)

    def conjugate(self, z: Array) -> float:
        return 0.0 if np.abs(z).max() <= self.rho else math.inf

    def expression(self, x: Any) -> Any:
        import cvxpy as cp

        return self.rho * cp.sum(cp.abs(x))

    def subgradient(self, x: Array, step: float) -> Array:
        return self.admissible(x / step)

    def in_units(self, unit: float, price: float) -> Penalty:
        return L1(self.rho * (unit / price))

    def admissible(self, z: Array) -> Array:
        return np.clip(z, -self.rho, self.rho)


@dataclass(frozen=True, eq=False, repr=False)
class RowNorms(terms.RowNorms, _Weighted):
    """rho times the sum of the rows' lengths. On M it selects features; on A it adds to lam.

    Its conjugate is 0 where no row of z is longer than rho.

    Parameters
    ----------
    rho : float
        Its strength, from zero up.
    """

    def value(self, x: Array) -> float:
        return self.rho * float(row_norms(x).sum())

    def prox(self, x: Array, step: float) -> Array:
        return x - within_lengths(x, step * self.rho)

    def conjugate(self, z: Array) -> float:
        return 0.0 if row_norms(z).max() <= self.rho else math.inf

    def expression(self, x: Any) -> Any:
        import cvxpy as cp

        return self.rho * cp.sum(cp.norm(x, 2, axis=1))

    def subgradient(self, x: Array, step: float) -> Array:
        return within_lengths(x / step, self.rho)

    def in_units(self, unit: float, price: float) -> Penalty:
        return RowNorms(self.rho * (unit / price))

    def admissible(self, z: Array) -> Array:
        return provably_within_lengths(z, self.rho)


def within_lengths(x: Array, lengths: Any) -> Array:
    """Each row, shortened to its length if it is longer."""
    norms = row_norms(x)
    longer = norms > lengths
    return x * np.divide(lengths, norms, out=np.ones(len(x)), where=longer)[:, None]


def provably_within_lengths(x: Array, lengths: Any) -> Array:
    """The same, with room for the rounding here and in a later proof."""
    x = within_lengths(x, lengths * (1 - gamma(x.shape[1] + 64)))
    return x * (Ball(x).norms(axis=1).upper <= lengths)[:, None]
