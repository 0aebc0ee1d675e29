"""Whether an optimum that is known to 30 digits or more is the only one.

Yes and no are separate tests, each with a margin. Between them lie the problems that are flat to
within float64's rounding of their data, and those without strict complementarity.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.psd import whitener
from cvxmetric.proof.rational import arb, arb_mat, fmpq, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.step import ExactStep

BITS = 512  # resolves the square of FLAT, and of the data's own range
FLAT = 1e-22  # a singular value that only the optimum's own error keeps from zero
NULL_SLACK = 1e-6  # a slack that may be zero; the null space is then good to 1e-10
DETERMINED = 1e-8  # a singular value that this error, or rounding, cannot explain
SOLID = 1e-12  # of M's largest pivot: the part of its range in which it can surely move


def step_is_unique(
    step: ExactStep, M: Exact, lam: Exact, tight: Indices, pinned: Indices
) -> bool | None:
    """`tight` pairs may lie on their threshold. `pinned` ones, with 0 < lam < c, surely do.

    Every optimum lies in the slack's null space, with the pinned pairs on their thresholds: yes,
    if that determines it. No, if M can move in its own range and leave the tight pairs in place.
    """
    one = exact.identity(step.d)
    T = exact.rationals(whitener(exact.floats(one + step.scatter(lam))))
    slack = exact.product(T.T, one + step.scatter(step.labels * lam), T)
    values, vectors = np.linalg.eigh(exact.floats(slack))
    u = exact.floats(_mapped(step, pinned, T))
    u /= np.linalg.norm(u, axis=(1, 2), keepdims=True).clip(min=1e-300)
    if _has_independent_columns(_triangles(u @ vectors[:, values < NULL_SLACK])):
        return True
    with exact.precision(BITS):
        factor, _ = exact.pivoted_cholesky(M, arb(np.diagonal(M).max()) * SOLID)
        rows = _triangles(exact.balls(_mapped(step, tight, exact.rationals(factor))))
        thresholds = np.where(step.offsets != 0, np.abs(step.offsets), step.beta)[tight]
        rows = rows * exact.balls(step.unit / thresholds)[:, None]
        return False if _is_flat(exact.product(rows.T, rows, kind=arb_mat)) else None


def lasso_is_unique(
    lasso: ExactLasso, correlations: Exact, tight: Indices, support: Indices
) -> bool | None:
    """Every optimum has the same fit, and rows a^n = t_n (K' theta)^n with t >= 0 on `tight` rows.

    Yes, if the fit determines t there. No, if it does not even determine t on the support.
    """
    if not lasso.lam:
        return all(K.rank() == lasso.shape[0] for K in lasso.kernels)
    if not len(support) and (correlations**2).sum(axis=1).max() <= lasso.lam**2:
        return True  # every optimum has the same penalty too, and here that is zero
    with exact.precision(BITS):
        views = zip(lasso.columns(tight), lasso.units, correlations[tight].T, strict=True)
        gram = sum(
            exact.balls(exact.entries(K.transpose() * K)) * np.outer(*[exact.balls(c * unit)] * 2)
            for K, unit, c in views
        )
        scale = np.array([1 / entry.sqrt() for entry in np.diagonal(gram)], dtype=object)
        gram = gram * np.outer(scale, scale)
        if not len(tight) or _least_root(gram) > DETERMINED:
            return True
        inner = np.isin(tight, support)
        return False if _is_flat(gram[np.ix_(inner, inner)]) else None


def _mapped(step: ExactStep, rows: Indices, basis: Exact) -> Exact:
    """These pairs' integer differences times the basis, as pairs x views x columns."""
    whole, unit = exact.integers(basis)
    u = exact.product(step.differences(rows).reshape(-1, step.d), whole, kind=fmpz_mat)
    return u.reshape(len(rows), step.samples.shape[1], basis.shape[1]) * fmpq(1, unit)


def _triangles(u: Any) -> Any:
    i, j = np.triu_indices(u.shape[2])
    return (u[:, :, i] * u[:, :, j]).sum(axis=1)


def _has_independent_columns(rows: Array) -> bool:
    enough = len(rows) >= rows.shape[1]
    return not rows.shape[1] or bool(enough and linalg.svdvals(rows)[-1] > DETERMINED)


def _is_flat(gram: exact.Balls) -> bool:
    return bool(len(gram)) and _least_root(gram) < FLAT


def _least_root(gram: exact.Balls) -> float:
    """The root of the least eigenvalue, to within the root of the side. It is not overstated."""
    ridge = arb_mat(len(gram), len(gram), 1) * arb(FLAT / 1000) ** 2
    return float(exact.solved(exact.matrix(arb_mat, gram).mid() + ridge).trace()) ** -0.5
