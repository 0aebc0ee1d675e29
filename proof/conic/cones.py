"""The cones, and proofs that balls lie in them or in their duals.

A PSD cone holds a matrix's upper triangle, row by row and with no factor of sqrt(2). Its multiplier
has twice each entry off the diagonal, so that s'y is the trace of S Y.
"""

from __future__ import annotations

import math
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from cvxmetric.proof.ball import Array, Ball, Indices
from cvxmetric.proof.definite import eigenvalue_ceilings, is_psd, is_psd_as_given

EXACT_SIDE = 12  # up to here, a singular matrix without radii is tested in exact arithmetic


class Kind(IntEnum):
    """Saved problems hold these numbers."""

    ZERO = 0
    NONNEGATIVE = 1
    SECOND_ORDER = 2  # t >= |x|
    ROTATED = 3  # 2 u v >= |x|^2, with u, v >= 0
    SEMIDEFINITE = 4
    EXPONENTIAL = 5  # y exp(x / y) <= z, with y >= 0
    POWER = 6  # x^alpha y^(1 - alpha) >= |z|


class Cones(NamedTuple):
    """Cones of one kind and size."""

    kind: Kind
    rows: Indices  # one line a cone
    alphas: Ball  # each power cone's exponent


def side_of(size: int) -> int:
    return math.isqrt(2 * size)


@cache
def triangle_places(side: int) -> Indices:
    """Where each entry of a symmetric matrix lies in its triangle."""
    i, j = np.triu_indices(side)
    places = np.empty((side, side), dtype=np.intp)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places


def contains(cones: Cones, values: Ball, dual: bool = False) -> Array:
    """For each cone, whether it is proved to hold all of its line of `values`."""
    v = values[cones.rows]
    is_finite = np.isfinite(v.mid + v.radii).all(axis=1)
    return is_finite & _contains(cones, v, dual)


def _contains(cones: Cones, v: Ball, dual: bool) -> Array:
    first = v[:, 0]
    match cones.kind:
        case Kind.ZERO:
            return first.is_zero | dual
        case Kind.NONNEGATIVE:
            return first.lower >= 0
        case Kind.SECOND_ORDER:
            return first.lower >= _lengths(v[:, 1:])
        case Kind.ROTATED:
            return _is_mean_above(v, first.sqrt() * (2 * v[:, 1]).sqrt())
        case Kind.SEMIDEFINITE:
            matrices = _matrices(v, dual)
            return np.array([_is_psd(matrices[k]) for k in range(len(v.mid))], dtype=bool)
        case Kind.POWER:
            a, b = cones.alphas, 1 - cones.alphas
            x, y = (first / a, v[:, 1] / b) if dual else (first, v[:, 1])
            logarithm = a * Ball(x.lower).log() + b * Ball(y.lower).log()
            return _is_mean_above(v, logarithm.monotone(np.exp))
    # (u, v, w) is in the dual exponential cone just if (u - v, -u, w) is in the cone.
    x, y, z = (first - v[:, 1], -first, v[:, 2]) if dual else (first, v[:, 1], v[:, 2])
    is_on_edge = (y.lower >= 0) & (x.upper <= 0) & (z.lower >= y.upper)
    if dual:
        is_on_edge |= first.is_zero & (v[:, 1:].lower >= 0).all(axis=1)
    return is_on_edge | (y.lower > 0) & ((y * (z / y).log() - x).lower >= 0)


def _lengths(v: Ball) -> Array:
    """Upper bounds, which are exact for a vector with at most one entry."""
    sizes = v.largest
    is_lone = np.count_nonzero(sizes, axis=1) <= 1
    return np.where(is_lone, sizes.max(axis=1, initial=0.0), v.norms(axis=1).upper)


def _is_mean_above(v: Ball, mean: Ball) -> Array:
    length = _lengths(v[:, 2:])
    return (v[:, :2].lower >= 0).all(axis=1) & ((length == 0) | (mean.lower >= length))


def _matrices(v: Ball, dual: bool) -> Ball:
    """For multipliers, twice their matrices, which is exact."""
    side = side_of(v.mid.shape[1])
    matrices = v[:, triangle_places(side)]
    factors = 1 + dual * np.eye(side)
    return Ball(matrices.mid * factors, matrices.rad * factors)


def _is_psd(matrix: Ball) -> bool:
    used = np.flatnonzero(~matrix.is_zero.all(axis=0))
    part = matrix if len(used) == len(matrix.mid) else matrix[np.ix_(used, used)]
    if not len(used) or is_psd(part):
        return True
    return len(used) <= EXACT_SIDE and not part.rad.any() and is_psd_as_given(part.mid)


def violations(cones: Cones, values: Ball) -> Array:
    """For each cone, a t such that adding t times a central point puts its line inside.

    That is the residual of a linear row, |x| - t, or minus the least eigenvalue. It is zero only
    for a line that is proved to be inside.
    """
    sizes = np.zeros(len(cones.rows))
    outside = np.flatnonzero(~contains(cones, values))
    if not len(outside):
        return sizes
    cones = Cones(cones.kind, cones.rows[outside], cones.alphas[outside])
    v = values[cones.rows]
    match cones.kind:
        case Kind.ZERO:
            found = v[:, 0].largest
        case Kind.NONNEGATIVE:
            found = -v[:, 0].lower
        case Kind.SECOND_ORDER:
            found = (_lengths(v[:, 1:]) - v[:, 0]).upper
        case Kind.SEMIDEFINITE:
            matrices = _matrices(v, dual=False)
            found = np.array([eigenvalue_ceilings(-matrices[k])[-1] for k in range(len(v.mid))])
        case _:
            found = _least_shift(cones, v)
    is_known = np.isfinite(v.mid + v.radii).all(axis=1)
    sizes[outside] = np.where(is_known, np.fmax(found, np.finfo(float).tiny), np.inf)
    return sizes


def _least_shift(cones: Cones, v: Ball) -> Array:
    """By bisection on its exponent, to within 5%."""
    centre = np.zeros(v.mid.shape[1])
    centre[:3] = [-1, 1, 1] if cones.kind is Kind.EXPONENTIAL else [1, 1, 0][: len(centre)]
    low, high = np.full(len(v.mid), -1024.0), np.full(len(v.mid), 1024.0)
    for _ in range(15):
        middle = (low + high) / 2
        suffices = _contains(cones, v + 2 ** middle[:, None] * centre, False) | (middle > 500)
        low = np.where(suffices, low, middle)
        high = np.where(suffices, middle, high)
    return np.where(high > 500, np.inf, 2**high)
