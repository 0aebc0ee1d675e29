"""The terms that both kinds of variant have: a penalty, and the PSD cone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import psd_factor, symmetrised
from cvxmetric.formulations.terms.penalties import Frobenius
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.solvers.variants.composite import Block
from cvxmetric.solvers.variants.jacobians import SpectralJacobian, penalty_jacobian


class Cone(Block):
    """The constraint that L x is PSD."""

    def __init__(self, side: int, stiffness: float) -> None:
        self.y, self.stiffness = np.zeros((side, side)), stiffness

    def multiplier(self, v: Array, sigma: float) -> Array:
        factor = psd_factor(-v)
        return -sigma * (factor @ factor.T)

    def jacobian(self, v: Array, sigma: float) -> SpectralJacobian:
        return SpectralJacobian.at(-v, sigma)

    def value(self, v: Array) -> float:
        return 0.0


class Penalised(Block):
    """h(x), or with a `basis` T, h(T x T') of a symmetric x."""

    def __init__(self, penalty: Penalty, y: Array, stiffness: float, basis: Any = None) -> None:
        self.penalty, self.y, self.stiffness, self.basis = penalty, y, stiffness, basis
        self.smooth = type(penalty) is Frobenius

    def forward(self, x: Array) -> Array:
        return x if self.basis is None else symmetrised(self.basis @ x @ self.basis.T)

    def adjoint(self, y: Array) -> Array:
        return y if self.basis is None else symmetrised(self.basis.T @ y @ self.basis)

    def multiplier(self, v: Array, sigma: float) -> Array:
        return self.penalty.subgradient(v, 1 / sigma)

    def jacobian(self, v: Array, sigma: float) -> Any:
        return penalty_jacobian(self.penalty, v, sigma)

    def value(self, v: Array) -> float:
        return value if math.isfinite(value := self.penalty.value(v)) else 0.0
