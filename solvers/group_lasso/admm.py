"""ADMM on a working set: many cheap steps with one factorisation a view.

It is written as Douglas-Rachford splitting in y (Boyd and others, 2011), with Anderson's
extrapolation. With a penalty rho_n for each row,

    a = y with each row shortened by mu / rho_n        x = (G + rho)^-1 (K' z + rho (2 a - y))

and y moves along x - a. The point a is sparse, and x has the better residuals for a dual.
Arrays here are views x rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.group_lasso.anderson import Anderson
from cvxmetric.solvers.group_lasso.ridge import Factors, Ridge
from cvxmetric.solvers.group_lasso.shrinkage import lengths, shrunk

RELAXATION = 1.6  # the usual choice lies between 1.5 and 1.8
PATIENCE = 20  # steps for a tenth of the error; slower than that, a new factorisation pays
ROW_LENGTH = 6  # times |z_n| / |column|; on four data sets, 4 to 6 took the fewest steps
EVENNESS = 0.25  # penalties follow this power of the columns' lengths; in full, they took longer


@dataclass(frozen=True, eq=False)
class Split:
    change: Array  # a minus the anchor
    dual_change: Array  # x minus the anchor
    error: float  # the most by which a row of x's correlations misses a subgradient at a, over mu


def first_weights(ridge: Ridge, target: float) -> Array:
    """1 / rho from a guess at the rows' lengths, for targets z of this typical size."""
    columns = np.sqrt(ridge.set.diagonals.mean(axis=0))
    columns = np.where(columns > 0, columns, columns.max())
    typical = np.median(columns)
    return ROW_LENGTH * target / ridge.mu / typical * (typical / columns) ** EVENNESS


def weights_near(weights: Array) -> Array:
    """1 / rho near the best, which is |a^n| / mu on the support and anything ample off it."""
    return weights + weights[weights > 0].mean()


def admm(ridge: Ridge, factors: Factors, dual_correlations: Array, goal: float) -> Split | None:
    """From the anchor, until the error meets the goal or lingers. None if it found nothing."""
    anchor = ridge.anchor
    mu = ridge.mu
    rho = 1 / factors.weights
    thresholds = mu / rho
    metric = np.sqrt(rho)
    y = anchor + dual_correlations * (thresholds / np.maximum(lengths(dual_correlations), mu))
    right = ridge.correlations - rho * anchor
    history = Anderson()
    best = None
    least = 1.0
    marked = math.inf
    idle = 0
    while idle < PATIENCE and (best is None or least > goal):
        a = shrunk(y, thresholds)
        dual_change = factors.solve(right + rho * (2 * a - y))
        change = a - anchor
        move = dual_change - change
        error = float((lengths(move) / thresholds).max())
        if error < least:
            best = Split(change, dual_change, error)
            least = error
        marked, idle = (error, 0) if error < marked / 10 else (marked, idle + 1)
        history.add(y + RELAXATION * move, metric * move)
        y = history.extrapolated()
        checkpoint()
    return best
