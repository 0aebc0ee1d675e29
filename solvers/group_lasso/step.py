"""One damped Newton step on the weights, which must stay non-negative."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.box_qp import bounded_minimum, cholesky_of
from cvxmetric.solvers.group_lasso.ridge import Fit, Ridge

DAMPINGS = (1e-11, 1e-8, 1e-5, 1e-3, 1e-1, 1e1)  # added to a unit diagonal until a step descends
LENGTHS = (1.0, 0.3, 0.05)  # each trial costs a factorisation, so they are few
CHORD_ERROR = 0.3  # below it the Hessian changes little
CHORD_RATE = 0.7  # chord steps go on while each shrinks the error by this factor


def newton_step(ridge: Ridge, fit: Fit, goal: float) -> Fit | None:
    """A fit with a lower f, or None if there is none that rounding lets us find.

    Along one weight f is like 1 / (1 + v), on which plain Newton steps grow v by at most half
    and overshoot when they shrink it. Scaling the Hessian's row and column n by
    sqrt(mu (|c^n| + mu) / 2) / |c^n| makes the step exact there. The scale tends to 1 on the
    optimal support, so convergence stays quadratic. Near the optimum, chord steps follow
    until the fit's error is within `goal`.
    """
    mu = ridge.mu
    entering = np.flatnonzero((fit.weights == 0) & (fit.reach > mu))
    rows = np.concatenate([fit.factors.support, entering])
    if len(rows) == 0:
        return None
    H = ridge.curvature(fit, entering)
    roots = np.sqrt(H.diagonal())
    H /= roots
    H /= roots[:, None]
    scale, descent = _scaled_descent(fit.reach[rows], roots, mu)
    slack = fit.weights[rows] * scale
    # Far from the optimum f flattens, and gives only about mu / |c| of what its slope promises.
    demand = 1e-4 * mu / max(fit.reach.max(), mu)
    for damping in DAMPINGS:
        np.fill_diagonal(H, 1 + damping)
        step = bounded_minimum(H, descent, slack)
        if step is None:
            continue
        for length in LENGTHS:
            weights = fit.weights.copy()
            weights[rows] = np.maximum(slack + length * step, 0) / scale
            trial = ridge.fit(weights)
            if trial and _descends(fit, trial, demand * length * float(descent @ step), mu):
                return _chord_steps(ridge, trial, H, rows, roots, goal)
    return None


def _chord_steps(ridge: Ridge, fit: Fit, H: Array, rows: Indices, roots: Array, goal: float) -> Fit:
    """Further steps with the same Hessian and factors, each of which costs only rows squared."""
    used = fit.weights[rows] > 0
    if not (goal < fit.error < CHORD_ERROR and used.any()):
        return fit
    factor, rows, roots = cholesky_of(H, used), rows[used], roots[used]
    while factor is not None and fit.error > goal:
        scale, descent = _scaled_descent(fit.reach[rows], roots, ridge.mu)
        weights = fit.weights.copy()
        weights[rows] += lapack.dpotrs(factor, descent, lower=True)[0] / scale
        if weights[rows].min() <= 0:
            break
        trial = ridge.refit(weights, ridge.refit(weights, fit))
        if not (trial.error < CHORD_RATE * fit.error and _descends(fit, trial, 0.0, ridge.mu)):
            break
        fit = trial
        checkpoint()
    return fit


def _scaled_descent(reach: Array, roots: Array, mu: float) -> tuple[Array, Array]:
    """The units in which the Hessian has a unit diagonal, and minus the gradient in them."""
    scale = roots * np.sqrt(mu * (reach + mu))
    return scale, (reach**2 - mu**2) / scale


def _descends(fit: Fit, trial: Fit, by: float, mu: float) -> bool:
    noise = 1e-13 * (abs(fit.value) + mu**2 * fit.weights.sum())
    return bool(trial.value <= fit.value - by + noise)
