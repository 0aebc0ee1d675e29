"""Projected Newton steps for the group lasso on a working set, in one weight a row.

With mu = lam / 2, lam |a^n| is the least value of |a^n|^2 / v_n + mu^2 v_n over v_n >= 0. For
fixed v each view is a ridge regression. Its minimum f(v) has, with c_m = K_m' (z - K_m a_m),

    gradient  mu^2 - |c^n|^2      Hessian  2 sum_m (c_m c_m') * Q_m,  Q_m = (G_m^-1 + diag v)^-1

where G_m = K_m' K_m and * multiplies entry by entry. Arrays here are views x rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.kernels import row_norms
from cvxmetric.formulations.operators.psd import EPSILON
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.box_qp import bounded_minimum, cholesky_of
from cvxmetric.solvers.group_lasso.working_set import WorkingSet

DAMPINGS = (1e-11, 1e-8, 1e-5, 1e-3, 1e-1, 1e1)  # added to a unit diagonal until a step descends
LENGTHS = (1.0, 0.3, 0.05)  # each trial costs a factorisation, so they are few
CHORD_ERROR = 0.3  # below it the Hessian changes little
CHORD_RATE = 0.7  # chord steps go on while each shrinks the error by this factor


@dataclass(frozen=True, eq=False)
class Factors:
    """The Cholesky factors of G_m + diag(1 / v) on the rows where v is positive."""

    support: Indices
    weights: Array  # v on the support
    lower: list[Array]  # one a view; none for an empty support

    def solve(self, right: Array) -> Array:
        solved = np.empty_like(right)
        for m, lower in enumerate(self.lower):
            half = blas.dtrsv(lower, right[m], lower=True)
            solved[m] = blas.dtrsv(lower, half, lower=True, trans=1)
        return solved


@dataclass(frozen=True, eq=False)
class Fit:
    """The ridge regressions at one v."""

    weights: Array
    factors: Factors  # at this v, or at one nearby with the same support
    change: Array  # A minus the anchor
    correlations: Array
    dual_norms: Array  # |c^n|
    value: float  # f(v), less the loss at the anchor
    error: float  # the worst relative miss of |c^n| = mu on the support, and <= mu off it


@dataclass(frozen=True, eq=False)
class Ridge:
    """f(v), expanded about an anchor whose correlations come from the kernels themselves.

    G squares the kernels' condition number. Here it multiplies only the change from the
    anchor, so moving the anchor acts as iterative refinement.
    """

    set: WorkingSet
    anchor: Array
    correlations: Array
    mu: float

    def factors(self, weights: Array) -> Factors | None:
        """None if rounding leaves a matrix that is not positive definite."""
        support = np.flatnonzero(weights)
        lower = []
        for matrix in self.set.submatrices(support, support) if len(support) else ():
            matrix.flat[:: len(support) + 1] += 1 / weights[support]
            factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if failed:
                return None
            lower.append(factor)
            checkpoint()
        return Factors(support, weights[support], lower)

    def fit(self, weights: Array) -> Fit | None:
        factors = self.factors(weights)
        return None if factors is None else self.fit_with(weights, factors)

    def fit_with(self, weights: Array, factors: Factors) -> Fit:
        """`fit`, for a support whose factors are known."""
        change = np.where(weights > 0, 0.0, -self.anchor)
        return self._corrected(weights, factors, change, self._correlations(change))

    def refit(self, weights: Array, near: Fit) -> Fit:
        """Nearly `fit`, with no new factors, for weights close to those of another fit."""
        return self._corrected(weights, near.factors, near.change, near.correlations)

    def _corrected(
        self, weights: Array, factors: Factors, change: Array, correlations: Array
    ) -> Fit:
        """One correction towards a = v c, which is exact if the factors are those of v."""
        support = factors.support
        change = change.copy()
        v = weights[support]
        misfit = (weights * correlations - self.anchor - change)[:, support]
        change[:, support] += factors.solve(misfit / factors.weights)
        correlations = self._correlations(change)
        penalty = np.sum((self.anchor + change)[:, support] ** 2 / v) + self.mu**2 * v.sum()
        value = float(penalty - np.vdot(change, self.correlations + correlations))
        dual_norms = row_norms(correlations.T)
        violations = dual_norms / self.mu - 1
        error = float(np.where(weights > 0, np.abs(violations), violations).max(initial=0.0))
        return Fit(weights, factors, change, correlations, dual_norms, value, error)

    def _correlations(self, change: Array) -> Array:
        return self.correlations - self.set.gram_times(change)

    def curvature(self, fit: Fit, entering: Indices) -> Array:
        """sum_m (e_m e_m') * Q_m with e^n = c^n / |c^n|, on the support, then the entering rows.

        On the support Q = V^-1 - V^-1 (G + V^-1)^-1 V^-1; the other blocks are Schur complements.
        """
        support, v = fit.factors.support, fit.factors.weights
        size = len(support)
        total = len(support) + len(entering)
        directions = fit.correlations / np.where(fit.dual_norms > 0, fit.dual_norms, 1)
        old = directions[:, support] / v
        new = directions[:, entering]
        # The diagonal is a difference of terms of these sizes, and may cancel.
        sizes = np.r_[1 / v, np.sum(new**2 * self.set.diagonals[:, entering], axis=0)]
        matrix = np.zeros((total, total))
        within = np.zeros((size, size), order="F")
        blocks = self.set.submatrices(entering, support), self.set.submatrices(entering, entering)
        for m, (across, among) in enumerate(zip(*blocks, strict=True)):
            if size:
                inverse = lapack.dtrtri(fit.factors.lower[m], lower=True)[0]
                if len(entering):
                    half = blas.dtrmm(1.0, inverse, across.T, lower=True, overwrite_b=True)
                    among -= half.T @ half
                    half *= new[m]
                inverse *= old[m]
                if len(entering):
                    matrix[size:, :size] += blas.dtrmm(
                        1.0, inverse, half, lower=True, trans_a=1, overwrite_b=True
                    ).T
                within -= lapack.dlauum(inverse, lower=True, overwrite_c=True)[0]
            matrix[size:, size:] += new[m, :, None] * among * new[m]
            checkpoint()
        matrix[:size, :size] = within + within.T
        matrix[:size, size:] = matrix[size:, :size].T
        diagonal = np.r_[within.diagonal() + v * np.sum(old**2, axis=0), matrix.diagonal()[size:]]
        np.fill_diagonal(matrix, np.maximum(diagonal, 10 * EPSILON * sizes))
        return matrix


def newton_step(ridge: Ridge, fit: Fit, goal: float) -> Fit | None:
    """A fit with a lower f, or None if there is none that rounding lets us find.

    Along one weight f is like 1 / (1 + v), on which plain Newton steps grow v by at most half
    and overshoot when they shrink it. Scaling the Hessian's row and column n by
    sqrt(mu (|c^n| + mu) / 2) / |c^n| makes the step exact there. The scale tends to 1 on the
    optimal support, so convergence stays quadratic. Near the optimum, chord steps follow
    until the fit's error is within `goal`.
    """
    mu = ridge.mu
    entering = np.flatnonzero((fit.weights == 0) & (fit.dual_norms > mu))
    rows = np.concatenate([fit.factors.support, entering])
    if len(rows) == 0:
        return None
    H = ridge.curvature(fit, entering)
    roots = np.sqrt(H.diagonal())
    H /= roots
    H /= roots[:, None]
    scale, descent = _scaled_descent(fit.dual_norms[rows], roots, mu)
    slack = fit.weights[rows] * scale
    # Far from the optimum f flattens, and gives only about mu / |c| of what its slope promises.
    demand = 1e-4 * mu / max(fit.dual_norms.max(), mu)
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
    factor = cholesky_of(H, used)
    rows = rows[used]
    roots = roots[used]
    while factor is not None and fit.error > goal:
        scale, descent = _scaled_descent(fit.dual_norms[rows], roots, ridge.mu)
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


def _scaled_descent(dual_norms: Array, roots: Array, mu: float) -> tuple[Array, Array]:
    """The units in which the Hessian has a unit diagonal, and minus the gradient in them."""
    scale = roots * np.sqrt(mu * (dual_norms + mu))
    return scale, (dual_norms**2 - mu**2) / scale


def _descends(fit: Fit, trial: Fit, by: float, mu: float) -> bool:
    noise = 1e-13 * (abs(fit.value) + mu**2 * fit.weights.sum())
    return bool(trial.value <= fit.value - by + noise)
