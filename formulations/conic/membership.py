"""Verified: whether multipliers lie in the dual cones, and how far slacks lie outside the cones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.cones.cone import Cone, Nonnegative, Zero
from cvxmetric.formulations.conic.cones.nonsymmetric import Exponential, Power
from cvxmetric.formulations.conic.cones.second_order import Rotated, SecondOrder
from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.repairs import SMALL_SIDE
from cvxmetric.proof import rational
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.definite import eigenvalue_ceilings, is_psd

SEARCH_STEPS = 11  # of a bisection on the exponent of a violation, which ends within a factor 2


def in_dual_cone(form: ConicForm, y: Ball) -> bool:
    """Whether it is proved of every vector in the ball."""
    finite = np.isfinite(y.mid + y.radii).all()
    return bool(finite) and all(_inside(cone, y[cone.rows], True).all() for cone in form.cones)


def violations(form: ConicForm, s: Ball) -> Array:
    """For each row, a t such that adding t times a central point puts s in that row's cone.

    That is the residual of a linear row, |x| - t, or minus the least eigenvalue.
    """
    parts = (_violation(cone, s[cone.rows])[:, None] for cone in form.cones)
    return np.nan_to_num(form.joined(parts), nan=np.inf, posinf=np.inf)


def _inside(cone: Cone, v: Ball, dual: bool) -> Array:
    first = v[:, 0]
    match cone:
        case Zero():
            return ((first.mid == 0) & (first.rad == 0)) | dual
        case Nonnegative():
            return first.lower >= 0
        case Rotated():
            mean = first.sqrt() * (2 * v[:, 1]).sqrt()
            return _is_mean_above(v, mean, _lengths(v[:, 2:]))
        case SecondOrder():
            return first.lower >= _lengths(v[:, 1:])
        case Semidefinite():
            halves = v * cone.weights(0.5) if dual else v
            return np.array([_is_psd(halves[k][cone.places]) for k in range(len(cone.rows))])
        case Power():
            a, b = Ball(cone.alpha), 1 - Ball(cone.alpha)
            x, y = (first / a, v[:, 1] / b) if dual else (first, v[:, 1])
            mean = (a * _least(x).log() + b * _least(y).log()).monotone(np.exp)
            return _is_mean_above(v, mean, _lengths(v[:, 2:]))
    assert isinstance(cone, Exponential)
    x, y, z = (first - v[:, 1], -first, v[:, 2]) if dual else (first, v[:, 1], v[:, 2])
    is_edge = (y.lower >= 0) & (x.upper <= 0) & (z.lower >= y.upper)
    return is_edge | (y.lower > 0) & ((y * (z / y).log() - x).lower >= 0)


def _least(v: Ball) -> Ball:
    return Ball(v.lower)


def _lengths(v: Ball) -> Array:
    """Upper bounds, which are zero for a vector that is."""
    return np.where(v.mid.any(axis=1) | v.radii.any(axis=1), v.norms(axis=1).upper, 0.0)


def _is_mean_above(v: Ball, mean: Ball, length: Array) -> Array:
    return (v[:, :2].lower >= 0).all(axis=1) & ((length == 0) | (mean.lower >= length))


def _is_psd(matrix: Ball) -> bool:
    used = np.flatnonzero(matrix.mid.any(axis=0) | matrix.radii.any(axis=0))
    part = matrix[np.ix_(used, used)]
    if not np.isfinite(part.mid + part.rad).all():
        return False
    is_small_and_exact = len(used) <= SMALL_SIDE and not part.rad.any()
    return (
        not len(used) or is_psd(part) or (is_small_and_exact and is_psd(rational.matrix(part.mid)))
    )


def _violation(cone: Cone, s: Ball) -> Array:
    inside = _inside(cone, s, False)
    if inside.all():
        return np.zeros(len(inside))
    match cone:
        case Zero() | Nonnegative():
            first = s[:, 0]
            size = np.maximum(-first.lower, first.upper if isinstance(cone, Zero) else 0)
        case Semidefinite():
            size = np.zeros(len(inside))
            for k in np.flatnonzero(~inside):
                size[k] = eigenvalue_ceilings(-s[k][cone.places])[-1]
        case SecondOrder() if not isinstance(cone, Rotated):
            size = (_lengths(s[:, 1:]) - s[:, 0]).upper
        case _:
            size = _least_shift(lambda t: _inside(cone, s + t[:, None] * cone.centre(), False), s)
    return np.where(inside, 0.0, size)


def _least_shift(suffices: Callable[[Array], Array], s: Ball) -> Array:
    low, high = np.full(len(s.mid), -1024.0), np.full(len(s.mid), 1024.0)
    for _ in range(SEARCH_STEPS + 4):
        middle = (low + high) / 2
        enough = suffices(2**middle) | (middle > 500)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.where(high > 500, np.inf, 2**high)
