"""The group lasso's dual bound, with its rounding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball, gamma
from cvxmetric.formulations.verified.kernels import VerifiedKernel
from cvxmetric.formulations.verified.pairs import Precision

MOST_ROUNDINGS = 4  # attempts to scale theta so that it is still feasible once it is rounded


def products(
    kernels: Sequence[VerifiedKernel], A: Array, rows: Indices, precision: Precision
) -> Ball:
    """These rows of [K_1 a_1, ..., K_V a_V]."""
    columns = (K.times(a, rows, precision) for K, a in zip(kernels, A.T.copy(), strict=True))
    return Ball.joined(columns, np.column_stack)


def dual_bound(
    transposed: Sequence[VerifiedKernel], z: Array, lam: float, guess: Array, accuracy: float
) -> tuple[Array, float]:
    """The best multiple theta of the guess whose every row of K' theta is within lam; its value."""
    unit = np.ldexp(0.5, np.frexp(np.abs(guess).max())[1])
    direction, zero = guess / unit, (np.zeros(guess.shape), 0.0)
    linear, quadratic = float(np.sum(z @ direction)), float(np.sum(direction**2))
    if not linear > 0:
        return zero
    free = 2 * linear / quadratic  # the best multiple, were there no constraint

    def multiple(longest: float) -> float:
        return min(free, lam / longest * (1 - gamma(2))) if longest else free

    def value(t: float) -> float:
        return t * (linear - t * quadratic / 4)

    rows, best = np.arange(len(z)), 0.0
    others = 0.0  # the longest of the rows that can no longer be the longest
    # The radii of these two precisions also cover the rounding of a multiple of theta.
    for precision in (Precision.PLAIN, Precision.SPLIT):
        correlations = products(transposed, direction, rows, precision)
        size = np.abs(correlations.mid)
        upper = _lengths(size + correlations.rad)
        best = max(best, multiple(max(upper.max(), others)))
        # It only steers the search, so it need not be rounded down.
        surely = _lengths(np.fmax(size - correlations.rad, 0)).max()
        if value(best) >= (1 - accuracy) * value(multiple(surely)):
            return _valued(z, best * direction) or zero
        open_rows = ~(upper < max(surely, lam / free))
        others, rows = upper.max(where=~open_rows, initial=others), rows[open_rows]

    # A rounded multiple has other products, so each attempt is checked anew. The guess goes first.
    t = unit if value(unit) > value(best) else free
    for attempt in range(MOST_ROUNDINGS):
        t = min(t, multiple(others))
        longest = (
            products(transposed, t * direction, rows, Precision.EXACT).norms(axis=1).upper.max()
        )
        if longest <= lam or t <= best:
            return _valued(z, max(t, best) * direction) or zero
        t *= (lam / longest) ** (2**attempt) * (1 - 8 * UNIT) if np.isfinite(longest) else 0.0
    return _valued(z, best * direction) or zero


def _lengths(sizes: Array) -> Array:
    """Upper bounds on the rows' lengths, for entries that are at most one rounding too small."""
    unit, count = np.ldexp(0.5, np.frexp(sizes.max())[1]), sizes.shape[1]
    scaled = sizes / unit
    squares = np.einsum("nm,nm->n", scaled, scaled) + 4 * count * TINY
    lengths = np.sqrt(squares) * (1 + gamma(count + 6)) * unit + TINY
    return np.where(np.isnan(lengths), np.inf, lengths)


def _valued(z: Array, theta: Array) -> tuple[Array, float] | None:
    bound = float((Ball(theta) * (z[:, None] - Ball(theta) / 4)).sum().lower)
    return (theta, bound) if bound > 0 else None
