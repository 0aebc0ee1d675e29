"""Floats as the exact rationals that they are: the slow path, for what rounding leaves open.

This is the one module that imports FLINT.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import flint
import numpy as np

from cvxmetric.proof.ball import TINY, UNIT, Array, Ball
from cvxmetric.proof.deadline import checkpoint

# FLINT's annotations cannot follow numbers through arrays.
arb: Any = flint.arb
arb_mat: Any = flint.arb_mat
context: Any = flint.ctx
fmpq: Any = flint.fmpq
fmpq_mat: Any = flint.fmpq_mat
fmpz_mat: Any = flint.fmpz_mat
nmod_mat: Any = flint.nmod_mat

MOST_NUMBERS = 2_000_000  # that one evaluation converts, at about a microsecond each
LARGEST_SIDE = 120  # of a matrix that is factored exactly, in about a second
FLOPS_A_PRODUCT = 500  # what one product of long integers costs, in float64 operations

Integers = Any  # an array of Python integers
Matrix = Any  # a fmpq_mat


def integers(values: Array) -> tuple[Integers, Fraction]:
    """(n, unit) with values = n unit."""
    mantissas, exponents = np.frexp(values)
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    zeros = np.maximum(np.frexp(whole & -whole)[1] - 1, 0)  # trailing ones, which are dropped
    exponents = exponents - 53 + zeros
    least = int(exponents.min(where=whole != 0, initial=1024)) if whole.any() else 0
    shifts = np.maximum(exponents - least, 0).astype(object)
    return (whole >> zeros).astype(object) << shifts, Fraction(2) ** least


def product(left: Integers, right: Integers) -> Integers:
    checkpoint(FLOPS_A_PRODUCT * left.size * right.shape[1])
    entries = (fmpz_mat(left.tolist()) * fmpz_mat(right.tolist())).entries()
    return np.array([int(entry) for entry in entries], dtype=object).reshape(len(left), -1)


def number(value: float | Fraction) -> Any:
    return fmpq(*value.as_integer_ratio())


def as_written(value: float) -> Any:
    """The decimal that a float prints as, if that has at most 15 digits.

    Any other is the simplest fraction that rounds to it, so that 1 / 3 is a third.
    """
    if float(text := f"{value:.15g}") == value:
        return number(Fraction(text))
    if value.is_integer():
        return number(value)
    below, above = (number(math.nextafter(value, end)) for end in (-math.inf, math.inf))
    return simplest((below + number(value)) / 2, (above + number(value)) / 2)


def simplest(low: Any, high: Any) -> Any:
    """The fraction with the least denominator from low to high, by continued fractions."""
    if low <= 0 <= high:
        return fmpq(0)
    if high < 0:
        return -simplest(-high, -low)
    a, b, c, d = (int(n) for n in (low.p, low.q, high.p, high.q))  # the ends are a / b and c / d
    top, bottom = (1, 0), (0, 1)  # of the last two convergents
    while True:
        whole = -(-a // b)
        if whole * d <= c:
            return fmpq(whole * top[0] + top[1], whole * bottom[0] + bottom[1])
        whole -= 1
        top = whole * top[0] + top[1], top[0]
        bottom = whole * bottom[0] + bottom[1], bottom[0]
        a, b, c, d = d, c - whole * d, b, a - whole * b


def fraction(value: Any) -> Fraction:
    return Fraction(int(value.numerator), int(value.denominator))


def scaled(whole: Integers, unit: Fraction) -> Matrix:
    return fmpq_mat(fmpz_mat(whole.tolist())) * number(unit)


def matrix(values: Array) -> Matrix:
    return scaled(*integers(values))


def independent_columns(matrix: Any) -> list[int]:
    echelon, _, rank = matrix.numer_denom()[0].rref()
    return [next(k for k, entry in enumerate(row) if entry) for row in echelon.tolist()[:rank]]


def trace(square: Matrix) -> Any:
    return sum(square[k, k] for k in range(square.nrows()))


def enclosed(values: Iterable[Any]) -> Ball:
    """The nearest floats to these fractions. Only a zero has no radius."""
    ratios = [(int(value.numerator), int(value.denominator)) for value in values]
    mid = np.array([quotient(*ratio) for ratio in ratios])
    return Ball(mid, (2 * UNIT * np.abs(mid) + TINY) * [above != 0 for above, _ in ratios])


def enclosure(exact: Matrix) -> Ball:
    flat, shape = enclosed(exact.entries()), (exact.nrows(), exact.ncols())
    return Ball(flat.mid.reshape(shape), flat.rad.reshape(shape))


def logarithm(value: Any) -> Ball:
    """Of a positive fraction of any size."""
    doublings = int(value.numerator).bit_length() - int(value.denominator).bit_length()
    near_one = value / number(Fraction(2) ** doublings)
    return enclosed([near_one])[0].log() + doublings * Ball.of(2.0).log()


def rounded_down(value: Fraction) -> float:
    nearest = quotient(value.numerator, value.denominator)
    return math.nextafter(nearest, -math.inf) if nearest > value else nearest


def quotient(above: int, below: int) -> float:
    """The nearest float; infinite beyond their range."""
    try:
        return above / below
    except OverflowError:
        return math.inf if above > 0 else -math.inf
