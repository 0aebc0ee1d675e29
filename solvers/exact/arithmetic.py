"""NumPy arrays of the numbers of `proof/rational.py`: rationals, and floats of any precision."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.formulations.checks import Array
from cvxmetric.proof import definite
from cvxmetric.proof import rational as kernel
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import arb, arb_mat, context, fmpq, fmpq_mat, fmpz_mat

Exact = NDArray[Any]  # of fmpq, or of integers
Balls = NDArray[Any]  # of arb

MANTISSA = 40  # bits of the numbers that `least` tries
_lock = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """FLINT's precision is the process's, so never yield from inside this block."""
    with _lock:
        before, context.prec = context.prec, bits
        try:
            yield
        finally:
            context.prec = before


def current_bits() -> int:
    return int(context.prec)


def power_of_two(exponent: int) -> Any:
    return fmpq(1 << exponent) if exponent >= 0 else fmpq(1, 1 << -exponent)


def rational(number: Any) -> Any:
    """The exact value of a float, an integer, a Fraction or a ball's midpoint."""
    if isinstance(number, arb):
        mantissa, exponent = number.mid().man_exp()
        return mantissa * power_of_two(int(exponent))
    if isinstance(number, float | Fraction):
        return kernel.number(number)
    return fmpq(number)


def fraction(number: Any) -> Fraction:
    return kernel.fraction(rational(number))


def log2(number: Any) -> int:
    """log2 |number| to within 1, at any size. 0 for zero."""
    exact = rational(number)
    return int(exact.p.bit_length() - exact.q.bit_length()) if exact else 0


def _float(number: Any) -> float:
    if isinstance(number, arb):
        return float(number)
    return kernel.quotient(int(number.numerator), int(number.denominator))


def _each(function: Callable[[Any], Any], values: Any) -> NDArray[Any]:
    array = np.asarray(values, dtype=object)
    return np.fromiter(map(function, array.flat), object, array.size).reshape(array.shape)


def rationals(values: Any) -> Exact:
    return _each(rational, values)


def fractions(values: Any) -> NDArray[Any]:
    return _each(fraction, values)


def floats(values: Any) -> Array:
    """The nearest floats; infinite beyond their range."""
    return _each(_float, values).astype(np.float64)


def zeros(*shape: int) -> Balls:
    return np.full(shape, arb(0), dtype=object)


def balls(values: Any) -> Balls:
    return _each(arb, values)


def midpoints(values: Any) -> Balls:
    """Balls without their radii, which would only grow through an iteration."""
    return _each(lambda x: (x if type(x) is arb else arb(x)).mid(), values)


def integers(values: NDArray[Any]) -> tuple[Exact, int]:
    """Floats or rationals, as integers over one denominator."""
    if values.dtype == np.float64:
        whole, unit = kernel.integers(values)
        return whole * unit.numerator, unit.denominator
    top, bottom = fmpq_mat(1, values.size, rationals(values).ravel().tolist()).numer_denom()
    return entries(top).reshape(values.shape), int(bottom)


def entries(matrix: Any) -> NDArray[Any]:
    """A FLINT matrix as an array."""
    shape = matrix.nrows(), matrix.ncols()
    return np.fromiter(matrix.entries(), object, shape[0] * shape[1]).reshape(shape)


def matrix(kind: Any, values: NDArray[Any]) -> Any:
    """An array as a FLINT matrix of this kind. A vector becomes a column."""
    return kind(len(values), math.prod(values.shape[1:]), values.ravel().tolist())


def product(*factors: NDArray[Any], kind: Any = fmpq_mat) -> NDArray[Any]:
    result = matrix(kind, factors[0])
    for factor in factors[1:]:
        result *= matrix(kind, factor)
    return entries(result).reshape(len(factors[0]), *factors[-1].shape[1:])


def identity(side: int) -> Exact:
    return rationals(np.eye(side))


def independent_columns(values: Exact) -> list[int]:
    return kernel.independent_columns(matrix(fmpq_mat, values))


def null_space(values: Exact) -> Exact:
    """Independent integer columns that span the null space."""
    vectors, count = matrix(fmpz_mat, integers(values)[0]).nullspace()
    basis = entries(vectors)[:, :count]
    return basis // np.array([math.gcd(*map(int, column)) for column in basis.T], dtype=object)


def any_solution(left: Exact, right: Exact) -> Exact | None:
    """An x with left x = right, zero in its free unknowns; None if there is none."""
    reduced, rank = matrix(fmpq_mat, np.column_stack([left, right])).rref()
    solution = rationals(np.zeros(left.shape[1]))
    for row in entries(reduced)[:rank]:
        pivot = np.flatnonzero(row != 0)[0]
        if pivot == len(solution):
            return None
        solution[pivot] = row[-1]
    return solution


def is_psd(values: Exact) -> bool:
    """True only if it is exactly so."""
    checkpoint()
    return bool((values == values.T).all()) and definite.is_psd(matrix(fmpq_mat, values))


def pivoted_cholesky(values: Balls, cutoff: Any) -> tuple[Balls, list[Any]]:
    """F with F F' = values, but for pivots up to `cutoff`; and the pivots that it took."""
    rest, columns, pivots = midpoints(values), [], []
    for _ in range(len(values)):
        k = int(np.argmax(np.diagonal(rest)))
        if not rest[k, k] > cutoff:
            break
        pivots.append(rest[k, k])
        columns.append(midpoints(rest[k] / rest[k, k].sqrt()))
        rest = midpoints(rest - np.outer(columns[-1], columns[-1]))
        rest[k] = rest[:, k] = arb(0)
    return np.array(columns, dtype=object).reshape(len(columns), len(values)).T, pivots


def solved(left: Any, right: Any = None) -> Any:
    """left^-1 right for FLINT matrices of balls, without error bounds. By default, left^-1."""
    if right is None:
        right = arb_mat(left.nrows(), left.nrows(), 1)
    return left.solve(right, algorithm="approx").mid()


def least(holds: Callable[[Any], bool], low: int, high: int, bits: int = MANTISSA) -> Any:
    """The least number of this many bits from 2^low to 2^high that passes a monotone test.

    2^high is taken to pass.
    """

    def number(place: int) -> Any:
        exponent, mantissa = divmod(place, 1 << bits)
        return ((1 << bits) + mantissa) * power_of_two(exponent - bits)

    if low >= high or holds(power_of_two(low)):
        return power_of_two(min(low, high))
    fails, passes = low << bits, high << bits
    while passes - fails > 1:
        middle = (fails + passes) // 2
        fails, passes = (fails, middle) if holds(number(middle)) else (middle, passes)
    return number(passes)


def root_above(square: Any, bits: int) -> Any:
    """A rational from sqrt(square) to 1 + 2^-bits times that; the root, if that is rational."""
    square = rational(square)
    if square.p.is_square() and square.q.is_square():
        return fmpq(square.p.isqrt(), square.q.isqrt())
    shift = bits + 2 - log2(square) // 2
    scaled = (rational(square) * power_of_two(2 * shift)).ceil()
    root = scaled.isqrt()
    return (root + int(root * root < scaled)) * power_of_two(-shift)
