"""Derivatives of the maps v -> sigma (v - prox(v)). Each acts on a matrix, or on a stack."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.kernels import row_norms
from cvxmetric.formulations.terms.caps import SpectralCap
from cvxmetric.formulations.terms.penalties import Frobenius, RowNorms
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof.deadline import checkpoint

PROBE = 1e-7  # of a finite difference, relatively: near the root of the rounding


@dataclass(frozen=True, eq=False)
class SpectralJacobian:
    """Of sigma times the projection on the PSD cone, at V diag(e) V' (Loewner's formula)."""

    vectors: Array
    ratios: Array  # the divided differences of sigma max(e, 0)

    @classmethod
    def at(cls, matrix: Array, sigma: float) -> SpectralJacobian:
        values, vectors = np.linalg.eigh(matrix)
        positive, sizes = np.maximum(values, 0), np.abs(values) + 1e-300
        return cls(vectors, sigma * np.add.outer(positive, positive) / np.add.outer(sizes, sizes))

    def __call__(self, direction: Array) -> Array:
        V = self.vectors
        return V @ (self.ratios * (V.T @ direction @ V)) @ V.T


@dataclass(frozen=True, eq=False)
class RowJacobian:
    """Of sigma times the projection of each row on a ball: s_n I - w_n w_n' in row n."""

    diagonal: Array
    outer: Array

    @classmethod
    def at(cls, v: Array, sigma: float, limits: Any) -> RowJacobian:
        norms = row_norms(v)
        outside = sigma * norms > limits
        norms = np.where(outside, norms, 1.0)
        diagonal = np.where(outside, limits / norms, sigma * (limits > 0))[:, None]
        return cls(diagonal, v * np.sqrt(diagonal) * (outside / norms)[:, None])

    def __call__(self, direction: Array) -> Array:
        along = np.sum(self.outer * direction, axis=-1, keepdims=True)
        return self.diagonal * direction - along * self.outer


@dataclass(frozen=True, eq=False)
class ProbedJacobian:
    """By finite differences of the prox, which is all that a user's penalty tells."""

    penalty: Penalty
    v: Array
    sigma: float
    y: Array

    def __call__(self, direction: Array) -> Array:
        if direction.ndim > 2:
            checkpoint()
            return np.stack([self(part) for part in direction])
        size = float(np.abs(self.v).max()) or 1.0
        width = PROBE * size / (float(np.abs(direction).max()) or 1.0)
        return (
            self.penalty.subgradient(self.v + width * direction, 1 / self.sigma) - self.y
        ) / width


def penalty_jacobian(penalty: Penalty, v: Array, sigma: float) -> Any:
    if type(penalty) is Frobenius:
        return np.full(v.shape, penalty.rho / (1 + penalty.rho / sigma))
    if type(penalty) is RowNorms:
        return RowJacobian.at(v, sigma, penalty.rho)
    if type(penalty) is SpectralCap:
        return SpectralJacobian.at(v - penalty.c * np.eye(len(v)), sigma)
    y = penalty.subgradient(v, 1 / sigma)
    if not penalty.entrywise:
        return ProbedJacobian(penalty, v, sigma, y)
    width = PROBE * (np.abs(v) + PROBE * (float(np.abs(v).max()) or PROBE))
    return np.clip((penalty.subgradient(v + width, 1 / sigma) - y) / width, 0, sigma)
