"""A convex loss of one number, and all that follows from its four defining methods."""

from __future__ import annotations

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.terms.term import PROBING_STEPS, Term
from cvxmetric.proof import terms
from cvxmetric.proof.ball import Ball

STEEPEST = 1e150  # a conjugate that is finite here is taken to be finite everywhere


class Loss(Term, terms.Loss):
    """A convex function of a pair's residual r = y (dist - b), applied entry by entry.

    A subclass defines `value`, `prox`, `conjugate` and `expression`. `cvxmetric.check_term`
    tests them against each other. A bound rests on `value` and `conjugate`, whose relative error
    is taken to be at most `error`.

    Attributes
    ----------
    one_sided : bool
        Set it if the loss is zero just where r <= 0. C = inf then asks for r <= 0.
    error : float
        1e-13 unless you set it.
    """

    smooth: ClassVar[bool] = False  # `envelope` and `curvature` also take a step of zero

    @abstractmethod
    def value(self, r: Array) -> Array:
        """loss(r) for each entry."""

    @abstractmethod
    def prox(self, r: Array, step: Any) -> Array:
        """The p that minimises step loss(p) + (p - r)^2 / 2. `step` may be an array like r."""

    @abstractmethod
    def conjugate(self, s: Array) -> Array:
        """The supremum of s r - loss(r) over r for each entry: infinity where there is none."""

    @abstractmethod
    def expression(self, r: Any) -> Any:
        """`value` of a CVXPY vector."""

    def envelope(self, r: Array, step: Any) -> Array:
        """The derivative of the Moreau envelope, which is a subgradient at prox(r, step)."""
        return (r - self.prox(r, step)) / step

    def curvature(self, r: Array, step: Any) -> Array:
        """The derivative of `envelope`."""
        width = 1e-6 * np.abs(r) + 1e-9 * step
        rise = self.envelope(r + width, step) - self.envelope(r - width, step)
        return np.clip(rise / (2 * width), 0, 1 / step)

    def subgradient(self, r: Array) -> Array:
        """A slope at r; by default one from within a hundred-millionth of r."""
        return self.envelope(r, 1e-8 * np.where(r == 0, 1.0, np.abs(r)))

    @cached_property
    def slopes(self) -> tuple[float, float]:
        """The ends of the conjugate's domain."""
        near = float(self.envelope(np.zeros(1), 1.0)[0])
        for inside in (0.0, near, near * (1 - 1e-12)):
            if self._has_slope(inside):
                return self._last_slope(inside, -1.0), self._last_slope(inside, 1.0)
        raise ValueError(
            f"the conjugate of {self.name} is infinite at a slope that its prox gives: "
            "see cvxmetric.check_term"
        )

    def _has_slope(self, s: float) -> bool:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(self.conjugate(np.array([s]))).all())

    def _last_slope(self, inside: float, side: float) -> float:
        """By bisection."""
        outside = side * STEEPEST
        if self._has_slope(outside):
            return side * math.inf
        while True:
            middle = inside / 2 + outside / 2
            if middle in (inside, outside):
                return inside
            if self._has_slope(middle):
                inside = middle
            else:
                outside = middle

    def conjugate_ceiling(self, s: Ball) -> Array:
        """An upper bound on `conjugate`, for an s that is known to lie within `slopes`."""
        ceiling = super().conjugate_ceiling(s)
        for step in () if self.is_ours else PROBING_STEPS:
            slope = np.clip(s.lower, *self.slopes)
            r = self.prox(step * slope, step)
            self._refuse_contradiction(slope * r, self.value(r), ceiling)
        return ceiling
