"""The search for multipliers whose lines give HM3L's eq. 5 a high global bound.

The kernel's `hierarchical.py` derives the lines. Each is valid whatever its multipliers are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import optimize

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.view_hinges import ViewHinges
from cvxmetric.proof.ball import quietly
from cvxmetric.proof.deadline import TimeIsUpError, checkpoint
from cvxmetric.proof.hierarchical import Hierarchical, Line, lowest_point

BUDGET = 2e10  # floating-point operations at effort 1
FEWEST_ROUNDS, MOST_ROUNDS = 4, 40  # the most, at effort 1
STEPS_A_ROUND = 25  # the price moves between rounds, so exact solves would be wasted
LARGEST_RANK = 8  # optima have a rank of 1 to 4


@quietly
def global_bound(checks: Hierarchical, hinges: ViewHinges, effort: float) -> tuple[float, bool]:
    """The bound after as many rounds of search as `effort` pays for; False if time ran out."""
    at_zero = hinges.weights * (hinges.labels < 0)
    lines = [checks.weak_line(at_zero)]
    rounds = int(effort * min(BUDGET / _cost_of_a_round(hinges), MOST_ROUNDS))
    try:
        if rounds >= FEWEST_ROUNDS and min(lines[0]) > 0:
            lines.append(checks.line(at_zero))
            steering = replace(hinges, views=tuple(map(_in_own_axes, checks.rows)))
            for lam in _search(steering, checks.gamma, lines, rounds):
                lines.append(checks.line(lam))
    except TimeIsUpError:
        return lowest_point(lines, checks.gamma)[1], False
    return lowest_point(lines, checks.gamma)[1], True


def _cost_of_a_round(hinges: ViewHinges) -> float:
    n = len(hinges.views[0])
    count = len(hinges.pairs)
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
    share = np.full(len(hinges.pairs), 0.5)
    width = hinges.unit
    attained = hinges.total(hinges.residuals(hinges.embed(W)))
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
        residuals = hinges.residuals(hinges.embed(W))
        share = hinges.smoothed(residuals, share, width)[1]
        yield hinges.weights * share
        attained = min(attained, 2 * math.sqrt(gamma * np.vdot(W, W)) + hinges.total(residuals))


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
    loss, share = hinges.smoothed(hinges.residuals(points), anchor, width)
    gradient = 2 * price * W + hinges.gradient(hinges.weights * share, points)
    return (price * float(np.vdot(W, W)) + loss) / unit, (gradient * scale).ravel() / unit
