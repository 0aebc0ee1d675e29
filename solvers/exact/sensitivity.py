"""What decides an optimum, and how it answers to the problem's parameters."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, Mask
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof.rational import arb, fmpq, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import rounding, uniqueness
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.enclosure import Enclosure
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.optimum import ExactProblem, central_path, enclose, exactly
from cvxmetric.solvers.exact.step import ExactStep, Factored

BITS = 100  # of the optimum: 30 digits
TIE = exact.rational(1e-12)  # of a threshold or of lam: as near as rounded data can be put to it
NOTHING = exact.rational(1e-24)  # a share of the optimum that only the solution's error explains


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The structure of an optimum, and its derivatives.

    Attributes
    ----------
    optimum : float
    x : array
        The optimal point that the rest describes.
    derivatives : dict
        Of the optimum. For a `MetricStep`: in "C", "mu", "beta", "alpha" and "views". For a
        `GroupLasso`: in "lam", "z", and "views" or "kernels". Each has its argument's shape.
    on_threshold : array of int
        The pairs within 1e-12 of their threshold, relatively; or the doublets whose correlation
        is as near to lam.
    violated : array of int
        The pairs on the wrong side of their threshold. A lasso has none.
    support : array of int
        The rows of A that make up over 1e-12 of the objective or of the fit; or the pairs with a
        positive multiplier.
    rank : int
        Of x, without directions that make up under 1e-12 of the trace and of every threshold.
    unique : bool or None
        Whether x is the only optimum. None is undecided.
    """

    optimum: float
    x: Array
    derivatives: dict[str, Any]
    on_threshold: Indices
    violated: Indices
    support: Indices
    rank: int
    unique: bool | None

    def __repr__(self) -> str:
        slopes = (f"d/d{k}={v:.6g}" for k, v in self.derivatives.items() if isinstance(v, float))
        counts = f"{len(self.on_threshold)} on their threshold, {len(self.violated)} violated"
        return (
            f"Sensitivity(optimum={self.optimum:.9g}, {counts}, support of {len(self.support)}, "
            f"rank={self.rank}, unique={self.unique}, {', '.join(slopes)})"
        )


def sensitivity(problem: MetricStep | GroupLasso) -> Sensitivity:
    """Solve to 30 digits, and say what decides the optimum and how it would change.

    By the envelope theorem the derivatives are those of the Lagrangian at the optimum. For the
    M-step that is tr M + sum_p y_p lam_p (dist_p - b_p), and d/dc_p is pair p's hinge. For the
    lasso d/dlam is the sum of the rows' lengths, and d/dK_m = -theta_m a_m'. At a kink, the figure
    for a parameter lies between its left and its right derivative.

    Parameters
    ----------
    problem : MetricStep or GroupLasso

    Returns
    -------
    Sensitivity

    Raises
    ------
    ValueError
        If the problem is infeasible, or no feasible point was found.

    Warns
    -----
    ConvergenceWarning
        If 30 digits were not reached, so that the sets may be wrong.
    """
    posed = exactly(problem)
    best = enclose(posed, BITS)
    if best.upper.witness is None:
        cause = "it is infeasible" if best.infeasible else "no feasible point was found"
        raise ValueError(f"{problem!r} has no optimum to describe: {cause}")
    found = _described(posed, best)
    if not best.within(BITS):
        from sklearn.exceptions import ConvergenceWarning

        gap = float(1 - best.lower.value / best.upper.value)
        message = f"the optimum is known only to a gap of {gap:.2g}, so its sets may be wrong"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif found.unique is None:
        # The point may be a corner of the optima, whereas the central path ends amid them.
        centre = Enclosure()
        for visit in central_path(posed, BITS, found.x, try_zero=False):
            centre |= visit.proved
        if centre.within(BITS):
            return _described(posed, centre)
    return found


def _described(posed: ExactProblem, best: Enclosure) -> Sensitivity:
    return _of_step(posed, best) if isinstance(posed, ExactStep) else _of_lasso(posed, best)


def _of_step(step: ExactStep, best: Enclosure) -> Sensitivity:
    problem, point, lam = step.problem, best.upper.witness, best.lower.witness
    M, excess, optimum = point.matrix, step.excess(point), exact.rational(best.upper.value)
    unit = exact.rational(problem.violation_unit)
    on_threshold = np.abs(excess) <= TIE * np.where(step.offsets != 0, np.abs(step.offsets), unit)
    violated = (excess > 0) & ~on_threshold
    pushing = (lam * unit > NOTHING * optimum) & (on_threshold | violated)
    pinned = (
        pushing & on_threshold & (step.hard | ((step.weights - lam) * unit > NOTHING * optimum))
    )
    tight = on_threshold & (step.hard | (step.weights > 0))
    unique = None
    if best.within(BITS):
        unique = uniqueness.step_is_unique(step, M, lam, *map(np.flatnonzero, (tight, pinned)))

    hinges = np.where(excess > NOTHING * unit, excess, 0) * (not step.hard)
    near, far = (hinges[kind].sum() for kind in (step.similar, ~step.similar))
    alpha, C = exact.rational(problem.alpha), exact.rational(0 if step.hard else problem.C)
    slopes = {
        "C": alpha * near + (1 - alpha) * far,
        "mu": -lam[step.similar].sum(),
        "beta": lam[~step.similar].sum(),
        "alpha": C * (near - far),
    }
    derivatives: dict[str, Any] = {name: _float(slope) for name, slope in slopes.items()}
    derivatives["views"] = _step_view_gradients(step, M, lam)
    sets = np.flatnonzero(on_threshold), np.flatnonzero(violated), np.flatnonzero(pushing)
    rank = _rank(step, M, on_threshold)
    return Sensitivity(_float(optimum), rounding.psd_floats(M), derivatives, *sets, rank, unique)


def _step_view_gradients(step: ExactStep, M: Exact, lam: Exact) -> list[Array]:
    """Pair p adds 2 y_p lam_p M u_pk / K to its first row and takes it from its second."""
    problem, rows = step.problem, np.flatnonzero(lam != 0)
    (whole, denominator), count = exact.integers(M), len(problem.views)
    images = exact.product(step.differences(rows).reshape(-1, step.d), whole, kind=fmpz_mat)
    weights = (step.labels * lam)[rows] * fmpq(2, count * denominator * step.denominator)
    pulls = exact.floats(images.reshape(len(rows), count, step.d) * weights[:, None, None])
    return [_on_samples(pulls[:, k], problem.pairs[rows], X) for k, X in enumerate(problem.views)]


def _of_lasso(lasso: ExactLasso, best: Enclosure) -> Sensitivity:
    problem, optimum = lasso.problem, exact.rational(best.upper.value)
    A, norms = best.upper.witness
    theta = 2 * lasso.residuals(A)
    correlations = lasso.correlations(theta)
    tight = np.flatnonzero((correlations**2).sum(axis=1) >= (lasso.lam * (1 - TIE)) ** 2)
    support = np.flatnonzero(norms != 0)
    if lasso.lam:
        support = tight[lasso.lam * norms[tight] > NOTHING * optimum]
    unique = None
    if best.within(BITS):
        unique = uniqueness.lasso_is_unique(lasso, correlations, tight, support)

    felt = (lasso.lam * norms[support] > TIE * optimum) | _moves_the_fit(lasso, A, support)
    support, x, dual = support[felt], np.zeros(lasso.shape), exact.floats(theta)
    x[support] = exact.floats(A[support])
    derivatives: dict[str, Any] = {"lam": _float(norms[support].sum()), "z": dual.sum(axis=1)}
    in_kernels = (-np.outer(t, a) for t, a in zip(dual.T, x.T, strict=True))
    if problem.views is None or problem.pairs is None:
        derivatives["kernels"] = list(in_kernels)
    else:
        derivatives["views"] = []
        for X, G in zip(problem.views, in_kernels, strict=True):
            U = X[problem.pairs[:, 0]] - X[problem.pairs[:, 1]]
            pulls = 2 * ((G + G.T) * (U @ U.T)) @ U
            derivatives["views"].append(_on_samples(pulls, problem.pairs, X))
    rank = int(np.linalg.matrix_rank(x))
    return Sensitivity(_float(optimum), x, derivatives, tight, tight[:0], support, rank, unique)


def _moves_the_fit(lasso: ExactLasso, A: Exact, rows: Indices) -> Mask:
    views = zip(lasso.columns(rows), lasso.units, A[rows].T, strict=True)
    squares = sum((exact.entries(K) ** 2).sum(axis=0) * (unit * a) ** 2 for K, unit, a in views)
    return np.asarray(squares > TIE**2 * (lasso.z @ lasso.z), dtype=bool)


def _on_samples(pulls: Array, pairs: Indices, view: Array) -> Array:
    """A gradient in the pairs' differences, as one in the view."""
    gradient = np.zeros(view.shape)
    np.add.at(gradient, pairs[:, 0], pulls)
    np.subtract.at(gradient, pairs[:, 1], pulls)
    return gradient


def _rank(step: ExactStep, M: Exact, on_threshold: Mask) -> int:
    """The data's rounding turns a degenerate zero into a tiny eigenvalue, but so does a column in
    large units, whose direction the distances do feel."""
    with exact.precision(uniqueness.BITS):
        factor, _ = exact.pivoted_cholesky(M, arb(np.diagonal(M).max() * NOTHING))
    least = TIE * exact.rational(step.problem.violation_unit)
    return sum(
        bool(
            column @ column > TIE * np.trace(M)
            or (step.distances(Factored.of_factor(column[:, None]))[on_threshold] > least).any()
        )
        for column in exact.rationals(factor).T
    )


def _float(number: Any) -> float:
    return float(exact.floats([number])[0])
