"""Convex quadratics over bounds, min d' H d / 2 - descent' d: the subproblems of Newton steps.

`bounded_minimum` moves many bounds at once, and suits a step whose free rows are still unknown.
`box_minimum` moves one at a time from a good guess, and keeps the last digits.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import EPSILON
from cvxmetric.proof.deadline import checkpoint

PIVOT_ROUNDS = 10  # three usually do, so more mean that it cycles
ACTIVE_SET_ROWS = 600  # beyond this, moving one row at a time is too slow a fallback
PIVOT_FLOPS = 2e10  # for all pivots of the active-set method together: about a second


def cholesky_of(H: Array, chosen: NDArray[np.bool_]) -> Array | None:
    """The lower factor of H on the chosen rows and columns; None if rounding leaves none."""
    part = H.compress(chosen, axis=0).compress(chosen, axis=1)
    factor, failed = lapack.dpotrf(part.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else factor


def bounded_minimum(H: Array, descent: Array, slack: Array) -> Array | None:
    """Minimise d' H d / 2 - descent' d over d >= -slack; None if no d is found below zero.

    Block pivoting moves all rows that are on the wrong side at once and usually ends in about
    three rounds. Where it cycles, Lawson and Hanson's active-set method finds the free rows.
    """
    free = (slack > 0) | (descent > 0)
    best, lowest = None, 0.0
    for attempt in range(PIVOT_ROUNDS + 1):
        if attempt == PIVOT_ROUNDS and len(H) <= ACTIVE_SET_ROWS:
            free = _free_rows(H, descent, slack, free)
        step = np.where(free, 0.0, -slack)
        if free.any():
            if (factor := cholesky_of(H, free)) is None:
                return None
            step[free] = lapack.dpotrs(factor, (descent - H @ step)[free], lower=True)[0]
        wrong = np.where(free, step < -slack, H @ step < descent)
        step = np.maximum(step, -slack)
        value = float(step @ (H @ step / 2 - descent))
        if value < lowest:
            best, lowest = step, value
        if not wrong.any():
            break
        free = free ^ wrong
        checkpoint()
    return best


def _free_rows(
    H: Array, descent: Array, slack: Array, guess: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    from scipy.optimize import nnls

    try:
        lower = np.linalg.cholesky(H)
        target = solve_triangular(lower, descent, lower=True) + slack @ lower
        return np.asarray(nnls(lower.T, target)[0] > 0)
    except (ValueError, RuntimeError):  # not positive definite, or out of iterations
        return guess


def box_minimum(
    H: Array, descent: Array, start: Array, caps: Array, guess: Array
) -> tuple[Array, Array]:
    """Minimise d'H d / 2 - descent'd with 0 <= start + d <= caps. Returns start + d, and d.

    A primal active-set method from `guess`. d is kept apart: H magnifies the sum's rounding.
    """
    low = -start
    high = caps - start
    change = guess - start
    free = (guess > 0) & (guess < caps)
    scale = np.sqrt(np.diagonal(H))
    flops = 0.0
    for _ in range(4 * len(start)):
        rows = np.flatnonzero(free)
        flops += len(rows) ** 3 / 3 + 50 * H.size
        if len(rows):
            factor, failed = lapack.dpotrf(H[np.ix_(rows, rows)], lower=True, clean=False)
            if failed or flops > PIVOT_FLOPS:
                break
            step = lapack.dpotrs(factor, (descent - H @ change)[rows], lower=True)[0]
            bounds = np.where(step < 0, low[rows], high[rows])
            lengths = np.divide(
                bounds - change[rows], step, out=np.ones(len(rows)), where=step != 0
            )
            first = lengths.argmin()
            change[rows] += min(lengths[first], 1.0) * step
            if lengths[first] < 1:
                change[rows[first]] = bounds[first]
                free[rows[first]] = False
                continue
        remaining = descent - H @ change
        noise = 4 * EPSILON * (1 + scale * (scale @ np.abs(change)))
        gain = np.where(free, 0.0, np.where(change == low, remaining, -remaining) - noise) / scale
        if gain.max() <= 0:
            break
        free[gain.argmax()] = True
    return np.where(change == high, caps, np.clip(start + change, 0, caps)), change
