"""Our losses. Each `value` and `conjugate` is free of cancellation, so its error is relative."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.verified.ball import LIBRARY_ERROR, UNIT, Ball

LOGISTIC_STEPS = 5  # of Newton's method, from within log 2 of the root


class _Ramp(Loss):
    """A loss whose slope rises from 0 at r = 0, by 1 in each `_width`, up to `_steepest`."""

    one_sided = True
    error = 8 * UNIT
    slopes = (0.0, 1.0)
    _steepest = 1.0

    @property
    def _width(self) -> float:
        return 0.0

    def envelope(self, r: Array, step: Any) -> Array:
        return np.clip(r / (self._width + step), 0, self._steepest)

    def curvature(self, r: Array, step: Any) -> Array:
        width = self._width + step
        return ((r > 0) & (r < width * self._steepest)) / width

    def prox(self, r: Array, step: Any) -> Array:
        rising = r * (self._width / (self._width + step))
        return np.minimum(r, np.maximum(rising, r - step * self._steepest))

    def subgradient(self, r: Array) -> Array:
        return self.envelope(r, 0.0) if self._width else 1.0 * (r > 0)

    def conjugate(self, s: Array) -> Array:
        return np.where((s >= 0) & (s <= self._steepest), self._width * s * s / 2, np.inf)


@dataclass(frozen=True, repr=False)
class Hinge(_Ramp):
    """max(r, 0), the loss of HM3L's eq. 5 and of PMML. Its conjugate is 0 on [0, 1]."""

    def value(self, r: Array) -> Array:
        return np.maximum(r, 0)

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.pos(r)


@dataclass(frozen=True, repr=False)
class SquaredHinge(_Ramp):
    """max(r, 0)^2, which is differentiable. Its conjugate is s^2 / 4 on s >= 0."""

    slopes = (0.0, math.inf)
    _width, _steepest = 0.5, math.inf

    def value(self, r: Array) -> Array:
        return np.maximum(r, 0) ** 2

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.square(cp.pos(r))


@dataclass(frozen=True, repr=False)
class Huber(_Ramp):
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

    @property
    def _width(self) -> float:
        return self.delta

    def value(self, r: Array) -> Array:
        rounded = np.clip(r, 0, self.delta)
        return rounded * (rounded / self.delta) / 2 + np.maximum(r - self.delta, 0)

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return cp.huber(cp.pos(r), self.delta) / (2 * self.delta)


@dataclass(frozen=True, repr=False)
class Logistic(Loss):
    """log(1 + exp r), the loss of LDML. Its conjugate is s log s + (1 - s) log(1 - s) on [0, 1].

    It is nowhere zero, so it needs a finite C.
    """

    slopes = (0.0, 1.0)
    smooth = True
    error = 3 * LIBRARY_ERROR

    def value(self, r: Array) -> Array:
        return np.maximum(r, 0) + np.log1p(np.exp(-np.abs(r)))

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

    def conjugate(self, s: Array) -> Array:
        within = np.clip(s, 0, 1)
        entropy = special.xlogy(within, within) + special.xlog1py(1 - within, -within)
        return np.where(s == within, entropy, np.inf)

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
class ItakuraSaito(Loss):
    """r - log r - 1 of a ratio r > 0: the LogDet divergence of one number, and ITML's loss."""

    slopes = (-math.inf, 1.0)
    error = LIBRARY_ERROR  # of `conjugate`; `value` cancels near 1, and has its own enclosure

    def value(self, r: Array) -> Array:
        return np.where(r > 0, r - 1 - np.log(np.where(r > 0, r, 1.0)), np.inf)

    def prox(self, r: Array, step: Any) -> Array:
        larger = (np.hypot(r - step, 2 * np.sqrt(step)) + np.abs(r - step)) / 2
        return np.where(r > step, larger, step / larger)

    def conjugate(self, s: Array) -> Array:
        return np.where(s < 1, -np.log1p(-np.where(s < 1, s, 0.0)), np.inf)

    def expression(self, r: Any) -> Any:
        import cvxpy as cp

        return r - cp.log(r) - 1

    def subgradient(self, r: Array) -> Array:
        return 1 - 1 / r

    def enclosure(self, r: Ball) -> Ball:
        return r - 1 - r.log()
