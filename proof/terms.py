"""The losses and penalties as functions: their values and conjugates, with the rounding of both.

A bound rests on the Fenchel-Young inequality h(x) >= <z, x> - h*(z). The two base classes take a
user's `value` and `conjugate` at their word, to within a relative `error`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from cvxmetric.proof.ball import LIBRARY_ERROR, TINY, UNIT, Array, Ball, total
from cvxmetric.proof.definite import eigenvalue_ceilings, is_psd

MOST_VERTICES = 20_000  # at which a user's conjugate is evaluated, at about 10 microseconds each


class Term:
    error: ClassVar[float] = 1e-13  # the relative error of `value` and `conjugate`

    @property
    def is_ours(self) -> bool:
        return type(self).__module__.startswith("cvxmetric.")


class Loss(Term, ABC):
    one_sided: ClassVar[bool] = False
    slopes: Any  # the two ends of the conjugate's domain

    @abstractmethod
    def value(self, r: Array) -> Array:
        """loss(r) for each entry."""

    @abstractmethod
    def conjugate(self, s: Array) -> Array:
        """The supremum of s r - loss(r) over r for each entry: infinity where there is none."""

    def enclosure(self, r: Ball) -> Ball:
        """`value` with its rounding. A convex function, too, moves most at an interval's end."""
        return r.monotone(self.value, self.error)

    def conjugate_ceiling(self, s: Ball) -> Array:
        """An upper bound on `conjugate`, for an s that is known to lie within `slopes`."""
        at_lower = self.conjugate(np.clip(s.lower, *self.slopes))
        at_upper = self.conjugate(np.clip(s.upper, *self.slopes))
        most = np.maximum(at_lower, at_upper)
        return Ball(most, self.error * np.abs(most) + TINY).upper


class Ramp(Loss):
    """A loss whose slope rises from 0 at r = 0, by 1 in each `_width`, up to `_steepest`.

    No `value` or `conjugate` here cancels, so each has a relative error (lemma 2).
    """

    one_sided = True
    error = 8 * UNIT
    slopes = (0.0, 1.0)
    _steepest = 1.0

    @property
    def _width(self) -> float:
        return 0.0

    def conjugate(self, s: Array) -> Array:
        return np.where((s >= 0) & (s <= self._steepest), self._width * s * s / 2, np.inf)


class Hinge(Ramp):
    def value(self, r: Array) -> Array:
        return np.maximum(r, 0)


class SquaredHinge(Ramp):
    slopes = (0.0, math.inf)
    _width = 0.5
    _steepest = math.inf

    def value(self, r: Array) -> Array:
        return np.maximum(r, 0) ** 2


class Huber(Ramp):
    delta: float

    @property
    def _width(self) -> float:
        return self.delta

    def value(self, r: Array) -> Array:
        rounded = np.clip(r, 0, self.delta)
        return rounded * (rounded / self.delta) / 2 + np.maximum(r - self.delta, 0)


class Logistic(Loss):
    slopes = (0.0, 1.0)
    error = 3 * LIBRARY_ERROR

    def value(self, r: Array) -> Array:
        return np.maximum(r, 0) + np.log1p(np.exp(-np.abs(r)))

    def conjugate(self, s: Array) -> Array:
        within = np.clip(s, 0, 1)
        entropy = special.xlogy(within, within) + special.xlog1py(1 - within, -within)
        return np.where(s == within, entropy, np.inf)


class ItakuraSaito(Loss):
    slopes = (-math.inf, 1.0)
    error = LIBRARY_ERROR  # of `conjugate`; `value` cancels near 1, and has its own enclosure

    def value(self, r: Array) -> Array:
        return np.where(r > 0, r - 1 - np.log(np.where(r > 0, r, 1.0)), np.inf)

    def conjugate(self, s: Array) -> Array:
        return np.where(s < 1, -np.log1p(-np.where(s < 1, s, 0.0)), np.inf)

    def enclosure(self, r: Ball) -> Ball:
        return r - 1 - r.log()


class Penalty(Term, ABC):
    @abstractmethod
    def value(self, x: Array) -> float:
        """h(x)."""

    @abstractmethod
    def conjugate(self, z: Array) -> float:
        """The supremum of <z, x> - h(x) over x: infinity where there is none."""

    def enclosure(self, x: Array) -> Ball:
        """`value` with its rounding. Our constraints count in `violation` instead."""
        value = np.float64(self.value(x))
        return Ball(value, self.error * abs(value))

    def violation(self, x: Array) -> float:
        """Zero only if x is proved to lie where h is finite."""
        return 0.0 if math.isfinite(self.value(x)) else math.inf

    def conjugate_ceiling(self, z: Ball) -> float:
        """An upper bound on `conjugate` over the ball.

        A box with n uncertain entries lies in the hull of the 2 n points that move one entry by n
        times its radius, and a convex function is largest at one of those.
        """
        uncertain = np.flatnonzero(z.radii)
        if 2 * len(uncertain) > MOST_VERTICES:
            return math.inf
        hull = Ball(z.mid, z.radii * (len(uncertain) + 1))
        most = float(self.conjugate(z.mid))
        for ends in (hull.lower, hull.upper):
            for entry in uncertain:
                vertex = np.array(z.mid)
                vertex.flat[entry] = ends.flat[entry]
                most = float(np.maximum(most, self.conjugate(vertex)))
                if not most < math.inf:
                    return math.inf
        return most + self.error * abs(most) if math.isfinite(most) else math.inf


class Weighted(Penalty):
    """A penalty that is finite everywhere, of the strength `rho`."""

    rho: float

    def violation(self, x: Array) -> float:
        return 0.0


class Frobenius(Weighted):
    centre: Array | None

    @property
    def _centre(self) -> Any:
        return 0.0 if self.centre is None else self.centre

    def enclosure(self, x: Array) -> Ball:
        offset = Ball(x) - self._centre
        return (offset * self.rho * offset).sum() / 2

    def conjugate_ceiling(self, z: Ball) -> float:
        if not self.rho:
            return 0.0 if z.is_zero.all() else math.inf
        return float((z * (z / self.rho / 2 + self._centre)).sum().upper)


class L1(Weighted):
    def enclosure(self, x: Array) -> Ball:
        return self.rho * Ball(np.abs(x)).sum()

    def conjugate_ceiling(self, z: Ball) -> float:
        return 0.0 if (z.largest <= self.rho).all() else math.inf


class RowNorms(Weighted):
    def enclosure(self, x: Array) -> Ball:
        return self.rho * Ball(x).norms(axis=1).sum()

    def conjugate_ceiling(self, z: Ball) -> float:
        is_used = ~z.is_zero.all(axis=1)
        return 0.0 if (z.norms(axis=1).upper[is_used] <= self.rho).all() else math.inf


class Cap(Penalty):
    """A constraint on a PSD matrix M that keeps each entry within `c`.

    `conjugate_ceiling` bounds <z, M> over the PSD M within the cap, for any z.
    """

    c: float

    def enclosure(self, x: Array) -> Ball:
        return Ball.of(0.0)


class SpectralCap(Cap):
    def violation(self, x: Array) -> float:
        if not x.any() or is_psd(self.c * np.eye(len(x)) - Ball(x)):
            return 0.0
        largest = Ball(eigenvalue_ceilings(Ball(x))[-1])
        return max(float((largest - self.c).upper), 0.0)

    def conjugate_ceiling(self, z: Ball) -> float:
        if z.is_zero.all():
            return 0.0
        return float((self.c * Ball(eigenvalue_ceilings((z + z.T) / 2)).sum()).upper)


class DiagonalCap(Cap):
    def violation(self, x: Array) -> float:
        return max(float((Ball(np.diagonal(x).max()) - self.c).upper), 0.0)

    def conjugate_ceiling(self, z: Ball) -> float:
        sizes = np.where(np.eye(len(z.mid)), np.maximum(z.upper, 0), z.largest)
        return float((self.c * Ball(sizes).sum()).upper) if sizes.any() else 0.0


def penalty_sum(penalties: Sequence[Penalty], x: Array) -> Ball:
    return total([Ball.of(0.0), *(h.enclosure(x) for h in penalties)])


def penalty_violation(penalties: Sequence[Penalty], x: Array) -> float:
    return max((h.violation(x) for h in penalties), default=0.0)


def conjugate_sum(penalties: Sequence[Penalty], Zs: Sequence[Array | Ball]) -> float:
    """An upper bound on sum_j h_j*(Z_j)."""
    ceilings = [h.conjugate_ceiling(Ball.of(Z)) for h, Z in zip(penalties, Zs, strict=True)]
    return float(Ball.of(ceilings).sum().upper) if ceilings else 0.0


def least_penalty(penalties: Sequence[Penalty], shape: tuple[int, ...]) -> float:
    """A lower bound on sum_j h_j. None of ours is ever negative."""
    theirs = [h for h in penalties if not h.is_ours]
    return 0.0 - conjugate_sum(theirs, [np.zeros(shape) for _ in theirs])
