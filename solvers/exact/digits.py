"""Multi-precision matrices as stacks of float64 digits, whose products BLAS takes without rounding.

A chain of products then converts only its first factors and its result. The idea is that of Ozaki,
Ogita, Oishi and Rump (2012). A matrix has one exponent, so its small entries have fewer bits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.rational import arb
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Balls

GUARD_DIGITS = 3  # a product's leading digits are mostly zero


def width_for(terms: int) -> int:
    """The bits of a digit, for products whose entries each sum this many terms."""
    return (51 - (terms * (exact.current_bits() // 8 + GUARD_DIGITS)).bit_length()) // 2


class Digits(NamedTuple):
    """The sum over k of places[k] 2^(exponent - k width). The places hold small whole numbers."""

    places: Array
    exponent: int
    width: int

    @property
    def length(self) -> int:
        """The digits that the current precision takes."""
        return exact.current_bits() // self.width + GUARD_DIGITS

    @classmethod
    def of(cls, values: Balls, width: int) -> Digits:
        values = exact.midpoints(values)
        exponent = exact.log2(np.abs(values).max()) + 1 - width
        count = cls(np.empty(0), exponent, width).length
        scale = arb(2) ** ((count - 1) * width - exponent)
        whole = np.array([_truncated(v * scale) for v in values.flat], dtype=object)
        sizes, signs = np.abs(whole), np.sign(whole).astype(float)
        places = np.empty((count, len(whole)))
        for k in range(count):
            places[k] = (sizes >> (count - 1 - k) * width) & ((1 << width) - 1)
        used = np.flatnonzero(places.any(axis=1)).max(initial=0) + 1  # floats have only a few
        return cls((signs * places[:used]).reshape(used, *values.shape), exponent, width)

    def times(self, other: Digits) -> Digits:
        count, base = self.length + 2, 2.0**self.width
        sums = np.zeros((count + 2, self.places.shape[1], other.places.shape[2]))
        right = np.ascontiguousarray(other.places)
        for k, place in enumerate(self.places[:count]):
            products = place @ right[: count - k]
            sums[2 + k : 2 + k + len(products)] += products
        for k in range(count + 1, 0, -1):
            carry = np.rint(sums[k] / base)
            sums[k] -= carry * base
            sums[k - 1] += carry
        first = next((k for k, place in enumerate(sums) if place.any()), 0)
        exponent = self.exponent + other.exponent + (2 - first) * self.width
        return Digits(sums[first : first + self.length], exponent, self.width)

    def balls(self) -> Balls:
        whole = np.zeros(self.places.shape[1:], dtype=object)
        for place in self.places.astype(np.int64):
            whole = (whole << self.width) + place
        return whole * arb(2) ** (self.exponent - (len(self.places) - 1) * self.width)


def _truncated(value: arb) -> int:
    mantissa, exponent = map(int, value.mid().man_exp())
    return mantissa << exponent if exponent >= 0 else mantissa >> -exponent
