"""Convex terms F(L x) as the methods of multipliers and PDHG see them: by their Moreau envelopes.

With the penalty parameter sigma, the envelope of F at v is the least F(p) + sigma |p - v|^2 / 2.
Its gradient is y = sigma (v - p), a subgradient of F at the minimiser p. At v = L x + y_old / sigma
that is the next multiplier of either method. Newton's method also needs the derivative of y in v,
which here is the generalised Jacobian of a prox.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.kernels import row_norms
from cvxmetric.formulations.operators.psd import psd_factor, symmetrised
from cvxmetric.formulations.terms.caps import SpectralCap
from cvxmetric.formulations.terms.penalties import Frobenius, RowNorms
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof.deadline import checkpoint

PROBE = 1e-7  # of a finite difference, relatively: near the root of the rounding


class Term(ABC):
    """One term F(L x) and its multiplier y. By default L is the identity.

    `scale` is the natural ratio of y to L x, and so the unit of sigma: one number, or one an entry.
    """

    scale: Any = 1.0
    y: Array
    smooth = False  # whether `multiplier` also takes an infinite sigma

    def forward(self, x: Array) -> Array:
        return x

    def adjoint(self, y: Array) -> Array:
        return y

    @abstractmethod
    def multiplier(self, v: Array, sigma: Any) -> Array:
        """The gradient of the envelope, sigma (v - prox(v, 1 / sigma))."""

    @abstractmethod
    def jacobian(self, v: Array, sigma: Any) -> Any:
        """The derivative of `multiplier`: an array if it is diagonal, or else a linear map."""

    @abstractmethod
    def value(self, p: Array) -> float:
        """F at a prox, which only rounding can put outside a constraint."""


class Cone(Term):
    """The constraint that L x is PSD."""

    def __init__(self, side: int, scale: float) -> None:
        self.y = np.zeros((side, side))
        self.scale = scale

    def multiplier(self, v: Array, sigma: float) -> Array:
        factor = psd_factor(-v)
        return -sigma * (factor @ factor.T)

    def jacobian(self, v: Array, sigma: float) -> SpectralJacobian:
        return SpectralJacobian.at(-v, sigma)

    def value(self, p: Array) -> float:
        return 0.0


class PenaltyTerm(Term):
    """h(x) / price, or with a `basis` T, h(T x T') / price of a symmetric x."""

    def __init__(
        self, penalty: Penalty, y: Array, scale: float, basis: Any = None, price: float = 1.0
    ) -> None:
        self.penalty = penalty
        self.y = y
        self.scale = scale
        self.basis = basis
        self.price = price
        self.smooth = type(penalty) is Frobenius

    def forward(self, x: Array) -> Array:
        return x if self.basis is None else symmetrised(self.basis @ x @ self.basis.T)

    def adjoint(self, y: Array) -> Array:
        return y if self.basis is None else symmetrised(self.basis.T @ y @ self.basis)

    def multiplier(self, v: Array, sigma: float) -> Array:
        return self.penalty.subgradient(v, 1 / (sigma * self.price)) / self.price

    def value(self, p: Array) -> float:
        value = self.penalty.value(p)
        return value / self.price if math.isfinite(value) else 0.0

    def jacobian(self, v: Array, sigma: float) -> Any:
        h = self.penalty
        if type(h) is Frobenius:
            rho = h.rho / self.price
            return np.full(v.shape, rho / (1 + rho / sigma))
        if type(h) is RowNorms:
            return RowJacobian.at(v, sigma, h.rho / self.price)
        if type(h) is SpectralCap:
            return SpectralJacobian.at(v - h.c * np.eye(len(v)), sigma)
        y = self.multiplier(v, sigma)
        if not h.entrywise:
            return ProbedJacobian(self, v, sigma, y)
        widths = PROBE * (np.abs(v) + PROBE * (float(np.abs(v).max()) or PROBE))
        return np.clip((self.multiplier(v + widths, sigma) - y) / widths, 0, sigma)


def prox_from(v: Array, y: Array, sigma: Any) -> Array:
    """The prox that has the multiplier y, with exact zeros where only rounding is left of v."""
    prox = v - y / sigma
    return prox * (np.abs(prox) > 1e-15 * np.abs(v))


def applied(jacobian: Any, direction: Array) -> Array:
    """A Jacobian times a matrix, or times each of a stack of them."""
    return jacobian * direction if isinstance(jacobian, np.ndarray) else jacobian(direction)


@dataclass(frozen=True, eq=False)
class SpectralJacobian:
    """Of sigma times the projection on the PSD cone, at V diag(e) V' (Loewner's formula)."""

    vectors: Array
    ratios: Array  # the divided differences of sigma max(e, 0)

    @classmethod
    def at(cls, matrix: Array, sigma: float) -> SpectralJacobian:
        values, vectors = np.linalg.eigh(matrix)
        positive = np.maximum(values, 0)
        sizes = np.abs(values) + 1e-300
        return cls(vectors, sigma * np.add.outer(positive, positive) / np.add.outer(sizes, sizes))

    def __call__(self, direction: Array) -> Array:
        V = self.vectors
        return V @ (self.ratios * (V.T @ direction @ V)) @ V.T


@dataclass(frozen=True, eq=False)
class RowJacobian:
    """Of the projection of each row of sigma v on a ball: s_n I - w_n w_n' in row n."""

    diagonal: Array  # the s_n
    outer: Array  # the w_n

    @classmethod
    def at(cls, v: Array, sigma: float, radii: Any) -> RowJacobian:
        norms = row_norms(v)
        outside = sigma * norms > radii
        norms = np.where(outside, norms, 1.0)
        diagonal = np.where(outside, radii / norms, sigma * (radii > 0))[:, None]
        return cls(diagonal, v * np.sqrt(diagonal) * (outside / norms)[:, None])

    def __call__(self, direction: Array) -> Array:
        along = np.sum(self.outer * direction, axis=-1, keepdims=True)
        return self.diagonal * direction - along * self.outer


@dataclass(frozen=True, eq=False)
class ProbedJacobian:
    """By finite differences of the prox, which is all that a user's penalty tells."""

    term: Term
    v: Array
    sigma: float
    y: Array

    def __call__(self, direction: Array) -> Array:
        if direction.ndim > 2:
            checkpoint()
            return np.stack([self(part) for part in direction])
        size = float(np.abs(self.v).max()) or 1.0
        width = PROBE * size / (float(np.abs(direction).max()) or 1.0)
        return (self.term.multiplier(self.v + width * direction, self.sigma) - self.y) / width
