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
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import EPSILON
from cvxmetric.formulations.operators.view_hinges import ViewHinges

BUDGET = 2e10  # floating-point operations at effort 1
FEWEST_ROUNDS, MOST_ROUNDS = 4, 40  # the most, at effort 1
STEPS_A_ROUND = 25  # the price moves between rounds, so exact solves would be wasted
LARGEST_RANK = 8  # optima have a rank of 1 to 4


class Line(NamedTuple):
    """hinges >= height - price t at every point."""

    height: float
    price: float


def global_bound(hinges: ViewHinges, gamma: float, effort: float) -> float:
    """The bound, with as many rounds of search as `effort` pays for."""
    at_zero = hinges.weights * (hinges.labels < 0)
    lines = [_line_by_trace(hinges, at_zero)]
    rounds = int(effort * min(BUDGET / _cost_of_a_round(hinges), MOST_ROUNDS))
    if rounds >= FEWEST_ROUNDS and min(lines[0]) > 0:
        hinges = replace(hinges, views=tuple(_in_own_axes(view) for view in hinges.views))
        lines.append(line_of(hinges, at_zero))
        _search(hinges, gamma, lines, rounds)
    return lowest_point(lines, gamma)[1]


def lowest_point(lines: Sequence[Line], gamma: float) -> tuple[float, float]:
    """The t >= 0 that minimises 2 sqrt(gamma t) + [max over lines]+, and that minimum.

    The sum is concave between the envelope's corners, so only they need a look.
    """
    height, price = np.array([Line(0.0, 0.0), *lines]).T
    with np.errstate(all="ignore"):
        corners = ((height[:, None] - height) / (price[:, None] - price)).ravel()
    t = np.r_[0.0, corners[np.isfinite(corners) & (corners > 0)]]
    # Rounding in a corner must not lift a steep line there.
    envelope = (height - (1 + 8 * EPSILON) * t[:, None] * price).max(axis=1)
    values = 2 * np.sqrt(gamma * t) + envelope
    return float(t[values.argmin()]), float(values.min())


def line_of(hinges: ViewHinges, lam: Array) -> Line:
    """The line that these multipliers prove, with room for rounding in the eigenvalues."""
    laplacian = hinges.laplacian(lam)
    lowest = min(np.linalg.eigvalsh(view.T @ (laplacian @ view))[0] for view in hinges.views)
    loose = _line_by_trace(hinges, lam)
    return Line(loose.height, max(-lowest, 0.0) + 64 * EPSILON * loose.price)


def _line_by_trace(hinges: ViewHinges, lam: Array) -> Line:
    """A weak line in one pass over the data: |u_pk|^2 <= 2 |x_i - m|^2 + 2 |x_j - m|^2."""
    degrees = np.bincount(hinges.pairs.ravel(), np.repeat(lam, 2), len(hinges.views[0]))
    centred = (view - view.mean(axis=0) for view in hinges.views)
    spread = max(float(degrees @ np.vecdot(view, view)) for view in centred)
    height = -float(lam @ (hinges.labels * hinges.thresholds))
    return Line(height, 2 * spread / len(hinges.views))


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
    """The same distances in at most n uncorrelated columns."""
    left, lengths, _ = np.linalg.svd(view - view.mean(axis=0), full_matrices=False)
    return left * lengths


def _search(hinges: ViewHinges, gamma: float, lines: list[Line], rounds: int) -> None:
    """Add lines where the envelope is lowest, with the slope of 2 sqrt(gamma t) there.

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
        lines.append(line_of(hinges, hinges.weights * share))
        attained = min(attained, 2 * math.sqrt(gamma * np.vdot(W, W)) + hinges.total(excess))


def _priced(
    position: Array,
    hinges: ViewHinges,
    scale: Array,
    price: float,
    centre: Array,
    width: float,
    unit: float,
) -> tuple[float, Array]:
    W = position.reshape(-1, len(scale)) * scale
    points = hinges.embed(W)
    loss, share = hinges.smoothed(hinges.excess(points), centre, width)
    gradient = 2 * price * W + hinges.gradient(hinges.weights * share, points)
    return (price * float(np.vdot(W, W)) + loss) / unit, (gradient * scale).ravel() / unit
