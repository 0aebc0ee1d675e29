"""A lower bound on HM3L's eq. 5 that holds at every point, not only near a stationary one.

Let W = L [P_1 ... P_K] with M = L'L, and t = |W|_F^2 = sum_k tr M_k.

1. tr M + gamma |P|_F^2 >= 2 sqrt(gamma) |W|_* >= 2 sqrt(gamma t), with equality only at rank 1.
2. For any 0 <= lam <= c the hinges are at least sum_p lam_p y_p (dist_p - b_p) >= g - rho t,
   where g = -sum_p lam_p y_p b_p and -rho is the least eigenvalue of any G_k(lam).

So the objective is at least 2 sqrt(gamma t) plus the upper envelope of such lines. Each line is
valid whatever lam is; the search below only makes the envelope higher.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.deadline import TimeIsUpError, checkpoint
from cvxmetric.formulations.operators.view_hinges import ViewHinges
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball
from cvxmetric.formulations.verified.ball import gamma as rounding_of
from cvxmetric.formulations.verified.definite import (
    eigenvalue_ceilings,
    upper_factor,
)
from cvxmetric.formulations.verified.pairs import centre
from cvxmetric.formulations.verified.problem import quietly

BUDGET = 2e10  # floating-point operations at effort 1
FEWEST_ROUNDS, MOST_ROUNDS = 4, 40  # the most, at effort 1
STEPS_A_ROUND = 25  # the price moves between rounds, so exact solves would be wasted
LARGEST_RANK = 8  # optima have a rank of 1 to 4


class Line(NamedTuple):
    """hinges >= height - price t at every point."""

    height: float
    price: float


@quietly
def global_bound(hinges: ViewHinges, gamma: float, effort: float) -> tuple[float, bool]:
    """The bound after as many rounds of search as `effort` pays for; False if time ran out."""
    at_zero = hinges.weights * (hinges.labels < 0)
    lines = [
        _line_by_trace(
            hinges, at_zero, (view - centre(view, hinges.pairs) for view in hinges.views)
        )
    ]
    rounds = int(effort * min(BUDGET / _cost_of_a_round(hinges), MOST_ROUNDS))
    try:
        if rounds >= FEWEST_ROUNDS and min(lines[0]) > 0:
            rows = [
                _few_columns(view - centre(view, hinges.pairs), hinges.pairs)
                for view in hinges.views
            ]
            lines.append(_line(hinges, at_zero, rows))
            steering = replace(hinges, views=tuple(map(_in_own_axes, rows)))
            for lam in _search(steering, gamma, lines, rounds):
                lines.append(_line(hinges, lam, rows))
    except TimeIsUpError:
        return lowest_point(lines, gamma)[1], False
    return lowest_point(lines, gamma)[1], True


def lowest_point(lines: Sequence[Line], gamma: float) -> tuple[float, float]:
    """The t >= 0 that minimises 2 sqrt(gamma t) + [max over lines]+, and that minimum.

    The sum is concave between the envelope's corners, so only they need a look.
    """
    height, price = np.array([Line(0.0, 0.0), *filter(lambda x: np.isfinite(x).all(), lines)]).T
    with np.errstate(all="ignore"):
        corners = ((height[:, None] - height) / (price[:, None] - price)).ravel()
    t = np.r_[0.0, corners[np.isfinite(corners) & (corners > 0)]]
    exact = Ball(t, 4 * UNIT * t)
    envelope = (height - exact[:, None] * price).lower.max(axis=1)
    values = (2 * (gamma * exact).sqrt() + envelope).lower
    return float(t[values.argmin()]), max(float(values.min()), 0.0)


def _line(hinges: ViewHinges, lam: Array, rows: Sequence[Array]) -> Line:
    """The line that these multipliers prove. Rounding is a small multiple of the weak price."""
    laplacian, weak = hinges.laplacian(lam), _line_by_trace(hinges, lam, rows)
    lowest = max(eigenvalue_ceilings(Ball(-X.T @ (laplacian @ X)))[-1] for X in rows)
    error = rounding_of(2 * len(rows[0]) + 2 * len(lam) + 16) * weak.price
    return Line(weak.height, float((Ball.of(lowest) + error).upper))


def _line_by_trace(hinges: ViewHinges, lam: Array, rows: Iterable[Array]) -> Line:
    """A weak line in one pass over the centred data: |u_pk|^2 <= 2 |x_i|^2 + 2 |x_j|^2."""
    degrees = np.bincount(hinges.pairs.ravel(), np.repeat(lam, 2), len(hinges.views[0]))
    spread = max(float(degrees @ (np.vecdot(X, X) + X.shape[1] * TINY)) for X in rows)
    terms = len(lam) + max(sum(view.shape) for view in hinges.views)
    # The weights were rounded, so a multiplier may pass its exact cap by that much.
    height = (Ball(lam, 4 * UNIT * lam) * (-hinges.labels * hinges.thresholds)).sum().lower
    return Line(float(height), 2 * spread / len(hinges.views) * (1 + rounding_of(2 * terms + 8)))


def _few_columns(centred: Array, pairs: Indices) -> Array:
    """Rows R that prove any price for the rows X: X itself, or a square R with X X' <= R R'."""
    centred[np.bincount(pairs.ravel(), minlength=len(centred)) == 0] = 0
    if centred.shape[1] <= len(centred):
        return centred
    rounded = Ball(centred, UNIT * np.abs(centred))
    factor = upper_factor(rounded @ rounded.T)
    return centred if factor is None else factor


def _cost_of_a_round(hinges: ViewHinges) -> float:
    n, count = len(hinges.views[0]), len(hinges.pairs)
    cost = 0.0
    for view in hinges.views:
        side = min(view.shape)
        # Gathering a pair is far slower than a product of matrices.
        cost += STEPS_A_ROUND * LARGEST_RANK * (6 * n * side + 50 * count)
        cost += 2 * view.size * side + 10 * side**3
    return cost


def _in_own_axes(view: Array) -> Array:
    """The same distances in uncorrelated columns."""
    checkpoint(10 * view.size * min(view.shape))
    left, lengths, _ = np.linalg.svd(view - view.mean(axis=0), full_matrices=False)
    return left * lengths


def _search(hinges: ViewHinges, gamma: float, lines: list[Line], rounds: int) -> Iterator[Array]:
    """Multipliers for lines where the envelope is lowest, with the slope of 2 sqrt(gamma t) there.

    Their multipliers are those of the convex problem min price t + hinges, which the method of
    multipliers approaches on thin factors.
    """
    rng = np.random.default_rng(0)
    variances = np.concatenate([view.var(axis=0) for view in hinges.views])
    rank = min(LARGEST_RANK, max(view.shape[1] for view in hinges.views))
    W = np.zeros((rank, len(variances)))
    share, width = np.full(len(hinges.pairs), 0.5), hinges.unit
    attained = hinges.total(hinges.excess(hinges.embed(W)))
    for _ in range(rounds):
        t, bound = lowest_point(lines, gamma)
        if t == 0 or bound >= (1 - 1e-8) * attained:
            return
        price = math.sqrt(gamma / t)
        # The inverse root of each column's curvature; the noise revives rows that have died.
        scale = (price + 2 * hinges.weights.sum() * variances / len(hinges.views)) ** -0.5
        noise = rng.standard_normal(W.shape) * math.sqrt((attained - bound) / W.size)
        found = optimize.minimize(
            _priced,
            (W / scale + 0.1 * noise).ravel() / math.sqrt(attained),
            args=(hinges, scale * math.sqrt(attained), price, share, width, attained),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": STEPS_A_ROUND, "ftol": 1e-15, "gtol": 1e-10},
        )
        W = found.x.reshape(W.shape) * scale * math.sqrt(attained)
        excess = hinges.excess(hinges.embed(W))
        share = hinges.smoothed(excess, share, width)[1]
        yield hinges.weights * share
        attained = min(attained, 2 * math.sqrt(gamma * np.vdot(W, W)) + hinges.total(excess))


def _priced(
    position: Array,
    hinges: ViewHinges,
    scale: Array,
    price: float,
    anchor: Array,
    width: float,
    unit: float,
) -> tuple[float, Array]:
    checkpoint()
    W = position.reshape(-1, len(scale)) * scale
    points = hinges.embed(W)
    loss, share = hinges.smoothed(hinges.excess(points), anchor, width)
    gradient = 2 * price * W + hinges.gradient(hinges.weights * share, points)
    return (price * float(np.vdot(W, W)) + loss) / unit, (gradient * scale).ravel() / unit
