"""Our losses, as the solvers and the references need them. The kernel has their values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.proof import terms

LOGISTIC_STEPS = 5  # of Newton's method, from within log 2 of the root


class _Ramp(terms.Ramp, Loss):
    def envelope(self, r: Array, step: Any) -> Array:
        return (r / (self._width + step)).clip(0, self._steepest)

    def curvature(self, r: Array, step: Any) -> Array:
        width = self._width + step
        return ((r > 0) & (r < width * self._steepest)) / width

    def prox(self, r: Array, step: Any) -> Array:
        rising = r * (self._width / (self._width + step))
        return np.minimum(r, np.maximum(rising, r - step * self._steepest))

    def subgradient(self, r: Array) -> Array:
        return self.envelope(r, 0.0) if self._width else 1.0 * (r > 0)


@dataclass(frozen=True, repr=False)
class Hinge(terms.Hinge, _Ramp):
    """max(r, 0), the loss of HM3L's eq. 5 and of PMML. Its conjugate is 0 on [0, 1]."""

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.pos(r)


@dataclass(frozen=True, repr=False)
class SquaredHinge(terms.SquaredHinge, _Ramp):
    """max(r, 0)^2, which is differentiable. Its conjugate is s^2 / 4 on s >= 0."""

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.square(cp.pos(r))


@dataclass(frozen=True, repr=False)
class Huber(terms.Huber, _Ramp):
    """The hinge with a rounded kink: 0 below 0, r^2 / (2 delta) up to delta, then r - delta / 2.

    Its conjugate is delta s^2 / 2 on [0, 1]. It is one side of Huber's loss (1964).

    Parameters
    ----------
    delta : float
        The width of the rounded part, in the units of a squared distance.
    """

    delta: float

    def __post_init__(self) -> None:
        vars(self)["delta"] = as_number(self.delta, "delta", positive=True)

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.huber(cp.pos(r), self.delta) / (2 * self.delta)


@dataclass(frozen=True, repr=False)
class Logistic(terms.Logistic, Loss):
    """log(1 + exp r), the loss of LDML. Its conjugate is s log s + (1 - s) log(1 - s) on [0, 1].

    It is nowhere zero, so it needs a finite C.
    """

    smooth = True

    def prox(self, r: Array, step: Any) -> Array:
        """Solve p + step expit(p) = r, on the side p <= 0 to which symmetry reduces it."""
        mirrored = r > step / 2
        v = np.where(mirrored, step - r, r)
        # With exp in the place of expit, Wright's omega function solves it.
        omega = special.wrightomega(v + np.log(step))
        p = np.where(omega > 1, np.log(np.maximum(omega, 1) / step), v - omega)
        for _ in range(LOGISTIC_STEPS):
            s = special.expit(p)
            p = p - (p + step * s - v) / (1 + step * s * (1 - s))
        return np.where(mirrored, -p, p)

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.logistic(r)

    def subgradient(self, r: Array) -> Array:
        return special.expit(r)

    def envelope(self, r: Array, step: Any) -> Array:
        return special.expit(self.prox(r, step) if np.any(step) else r)

    def curvature(self, r: Array, step: Any) -> Array:
        s = self.envelope(r, step)
        return s * (1 - s) / (1 + step * s * (1 - s))


@dataclass(frozen=True, repr=False)
class ItakuraSaito(terms.ItakuraSaito, Loss):
    """r - log r - 1 of a ratio r > 0: the LogDet divergence of one number, and ITML's loss."""

    def prox(self, r: Array, step: Any) -> Array:
        larger = (np.hypot(r - step, 2 * np.sqrt(step)) + np.abs(r - step)) / 2
        return np.where(r > step, larger, step / larger)

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return r - cp.log(r) - 1

    def subgradient(self, r: Array) -> Array:
        return 1 - 1 / r
