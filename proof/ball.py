"""Arrays of real numbers, each known to lie within a radius of a float (Rump, 1999).

The radii of the operations are those of lemma 3.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # always float64, which NumPy's annotations lose in arithmetic
Indices = NDArray[np.intp]

UNIT = 2.0**-53  # the most that one rounding changes a number, relatively
TINY = 2.0**-1022  # far more than one underflow loses, and not itself subnormal, which is slow
OUTWARD = 1 + 32 * UNIT  # covers the few roundings in computing a radius
LIBRARY_ERROR = 16 * UNIT  # of log and exp: NumPy's vectorised ones promise half of this


def gamma(roundings: Any) -> Any:
    """The relative error of this many roundings in a row, with 1% to spare (lemma 2).

    The spare part covers the rounding in whatever sum of magnitudes it is multiplied by.
    """
    return 1.01 * roundings * UNIT


@dataclass(frozen=True, eq=False)
class Ball:
    """Each operation's result encloses the exact results for all values of its operands.

    A float or an array counts as exact. After an overflow the ends are infinite.
    """

    mid: Any
    rad: Any = 0.0

    __array_ufunc__ = None  # so that `array * ball` comes here

    @staticmethod
    def of(value: Any) -> Ball:
        return value if isinstance(value, Ball) else Ball(np.asarray(value, dtype=np.float64))

    @staticmethod
    def between(lower: Any, upper: Any) -> Ball:
        finite = np.isfinite(lower) & np.isfinite(upper)
        mid = np.where(lower == upper, lower, lower / 2 + upper / 2)
        return Ball(mid, np.where(finite, np.maximum(upper - mid, mid - lower) * OUTWARD, np.inf))

    @staticmethod
    def joined(balls: Iterable[Ball], join: Callable[[list[Any]], Array] = np.hstack) -> Ball:
        parts = list(balls)
        return Ball(join([b.mid for b in parts]), join([b.radii for b in parts]))

    @property
    def radii(self) -> Array:
        return np.broadcast_to(self.rad, np.shape(self.mid))

    @property
    def upper(self) -> Any:
        end = self.mid + self.rad
        # A sum of zero is exact; any other may have been rounded down.
        end = np.where(self.rad == 0, end, end + np.abs(end) * (4 * UNIT))
        return np.where(np.isnan(end), np.inf, end)[()]

    @property
    def lower(self) -> Any:
        return -(-self).upper

    @property
    def largest(self) -> Any:
        """An upper bound on the absolute value."""
        return Ball(np.abs(self.mid), self.rad).upper

    @property
    def is_zero(self) -> Any:
        return (self.mid == 0) & (self.radii == 0)

    def replaced(self, index: Any, values: Ball) -> Ball:
        """A copy with other values in these places."""
        mid, rad = np.array(self.mid), np.array(self.radii)
        mid[index] = values.mid
        rad[index] = values.rad
        return Ball(mid, rad)

    def where(self, condition: Array, otherwise: Any) -> Ball:
        other = Ball.of(otherwise)
        mid = np.where(condition, self.mid, other.mid)
        return Ball(mid, np.where(condition, self.rad, other.rad))

    @property
    def T(self) -> Ball:
        return Ball(self.mid.T, self.radii.T)

    def __getitem__(self, index: Any) -> Ball:
        return Ball(self.mid[index], self.radii[index])

    def __neg__(self) -> Ball:
        return Ball(-self.mid, self.rad)

    def __add__(self, value: Any) -> Ball:
        other = Ball.of(value)
        mid = self.mid + other.mid
        return Ball(mid, (self.rad + other.rad + UNIT * np.abs(mid)) * OUTWARD)

    def __sub__(self, value: Any) -> Ball:
        return self + -Ball.of(value)

    def __rsub__(self, value: Any) -> Ball:
        return -self + value

    def __mul__(self, value: Any) -> Ball:
        other = Ball.of(value)
        mid = self.mid * other.mid
        spread = np.abs(self.mid) * other.rad + self.rad * (np.abs(other.mid) + other.rad)
        return Ball(mid, (spread + UNIT * np.abs(mid) + 4 * TINY) * OUTWARD)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, value: Any) -> Ball:
        other = Ball.of(value)
        mid, least = self.mid / other.mid, np.abs(other.mid) - other.rad
        spread = np.where(least > 0, (self.rad + np.abs(mid) * other.rad + TINY) / least, np.inf)
        return Ball(mid, (spread + UNIT * np.abs(mid) + 4 * TINY) * OUTWARD)

    def __rtruediv__(self, value: Any) -> Ball:
        return Ball.of(value) / self

    def __matmul__(self, value: Any) -> Ball:
        other, inner = Ball.of(value), np.shape(self.mid)[-1]
        size = np.abs(other.mid)
        spread = np.abs(self.mid) @ (gamma(inner) * size + other.rad + TINY)
        if np.any(self.rad):
            spread += self.radii @ (size + other.rad)
        return Ball(self.mid @ other.mid, (spread + 4 * inner * TINY) * (1 + gamma(inner + 8)))

    def __rmatmul__(self, value: Any) -> Ball:
        return Ball.of(value) @ self

    def sum(self, axis: int | None = None) -> Ball:
        """The sum, with an error near one rounding however many terms it has.

        Adding and subtracting a large power of two leaves each term's leading bits, and these add
        up exactly (lemma 4).
        """
        terms = np.atleast_1d(self.mid)
        count = terms.size if axis is None else terms.shape[axis]
        peak = np.abs(terms).max(axis=axis, keepdims=True, initial=0.0)
        shift = np.ldexp(1.0, np.frexp(peak * (2 * count + 2))[1])
        shift = np.where(peak < 1e290, shift, 0.0)  # where it would overflow, a plain sum must do
        leading = (terms + shift) - shift
        rest = np.where(shift > 0, terms - leading, terms)
        mid = np.where(shift > 0, leading, 0.0).sum(axis=axis) + rest.sum(axis=axis)
        spread = np.atleast_1d(self.radii).sum(axis=axis) + gamma(count) * np.abs(rest).sum(axis)
        return Ball(mid, (spread + UNIT * np.abs(mid)) * (1 + gamma(count + 8)))

    def trace(self) -> Ball:
        return self[np.diag_indices(len(self.mid))].sum()

    def signed(self, signs: Array) -> Ball:
        """Times +1 or -1, which is exact."""
        return Ball(self.mid * signs, self.rad)

    def clip(self, least: Any = -np.inf, most: Any = np.inf) -> Ball:
        """The value moved into [least, most]."""
        mid = np.clip(self.mid, least, most)
        lower, upper = np.clip(self.lower, least, most), np.clip(self.upper, least, most)
        return Ball(mid, np.minimum(np.maximum(upper - mid, mid - lower) * OUTWARD, self.rad))

    def monotone(self, function: Callable[[Any], Any], error: float = LIBRARY_ERROR) -> Ball:
        """A monotone function that is computed with this relative error (lemma 1)."""
        mid, ends = function(self.mid), (function(self.lower), function(self.upper))
        spread = np.maximum(*(np.abs(end - mid) + error * np.abs(end) for end in ends))
        return Ball(mid, np.where(np.isnan(spread), np.inf, (spread + TINY) * OUTWARD))

    def sqrt(self) -> Ball:
        """Of a value that is known not to be negative."""
        return self.monotone(lambda x: np.sqrt(np.maximum(x, 0)), 2 * UNIT)

    def log(self) -> Ball:
        return self.monotone(np.log)

    def softplus(self) -> Ball:
        """log(1 + exp x)."""
        return self.monotone(lambda x: np.logaddexp(0, x), 3 * LIBRARY_ERROR)

    def norms(self, axis: int | None = None) -> Ball:
        """Euclidean lengths, also where the squares would overflow or vanish."""
        peak = np.max(np.abs(self.mid) + self.rad, axis=axis, keepdims=True, initial=0.0)
        unit = np.ldexp(0.5, np.frexp(peak)[1])
        scaled = self / unit
        return (scaled * scaled).sum(axis).sqrt() * np.squeeze(unit * (peak > 0), axis)

    def is_within(self, accuracy: float, floor: float = 0.0) -> bool:
        """Whether the radius of this one number is at most `accuracy` times its size."""
        return bool(self.rad <= accuracy * max(abs(self.mid), floor) < np.inf)


# An overflow ends as an infinite radius, which no check accepts.
quietly = np.errstate(over="ignore", invalid="ignore", divide="ignore", under="ignore")


def total(balls: Iterable[Ball]) -> Ball:
    """The sum of balls of one shape."""
    first, *others = balls
    return sum(others, first)


def sum_remainder(first: Array, second: Array) -> Array:
    """Exactly what rounding takes from first + second (lemma 4)."""
    rounded = first + second
    kept = rounded - first
    return (first - (rounded - kept)) + (second - kept)


def scaled_without_underflow(values: Array, factor: float) -> Array | None:
    """The rounded products, if each is within one relative rounding of the exact one (lemma 12)."""
    products = factor * values
    is_normal = (np.abs(products) >= 2 * TINY) & np.isfinite(products)
    return products if factor in (0, 1) or (is_normal | (values == 0)).all() else None


def negative_entropy(a: Array) -> Ball:
    """a log a + (1 - a) log(1 - a), for a in [0, 1]."""
    from scipy.special import xlog1py, xlogy

    value = xlogy(a, a) + xlog1py(1 - a, -a)  # two terms of one sign
    return Ball(value, 2 * LIBRARY_ERROR * np.abs(value) + TINY)
