"""Digits beyond float64 at little cost: a float64 Jacobian, and residuals in exact arithmetic.

Each round gains about eight digits, provided that the float answer has the right active set and
the optimum is not degenerate. Whether it did is for the enclosure to tell.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.operators.kernels import row_norms
from cvxmetric.formulations.operators.psd import whitener
from cvxmetric.proof.rational import fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.enclosure import Enclosure, Visit
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.hinge.polishing import Linearisation

GUARD_BITS = 64  # for the cancellation between a residual and the gap that it leaves
DAMPING = 1e-8  # as in the float finish; exact residuals bear a lower one
FRESH_JACOBIANS = 2  # the lasso's float answer is good to only half of float64's digits
MOST_UNKNOWNS = 8000  # 0.5 GiB for a Jacobian
SUPPORT_CHANGES = 4


class _Progress:
    """Follows a residual's size, in bits below 1."""

    def __init__(self, bits: int) -> None:
        self.goal, self.recent = -bits - GUARD_BITS, deque[int](maxlen=4)

    def ended(self, size: int) -> bool:
        stalled = len(self.recent) == self.recent.maxlen and size > self.recent[0] - 8
        self.recent.append(size)
        return stalled or size <= self.goal


def _size(*parts: Exact) -> int:
    """log2 of the largest entry."""
    return max((exact.log2(x) for part in parts for x in part.flat if x), default=-(1 << 40))


def refine_step(step: ExactStep, L: Array, lam: Array, bits: int) -> Iterator[Visit]:
    """From M = L L' and multipliers that are exactly 0 or c off the thresholds, or infinite."""
    free = np.flatnonzero((lam > 0) & np.isfinite(lam))
    if len(free) > MOST_UNKNOWNS:
        return
    full = step.weights * np.isinf(lam)
    multipliers = full + exact.rationals(np.where(np.isinf(lam), 0.0, lam))
    fixed = exact.identity(step.d) + step.scatter(step.labels * full)
    factor, level = exact.rationals(L), exact.rational(step.problem.violation_unit)

    def slack() -> Exact:
        return fixed + step.scatter(step.labels * (multipliers - full))

    # Float steps are taken in F = T^-1 L, where T whitens the terms of the slack.
    T = whitener(np.eye(step.d) + exact.floats(step.scatter(multipliers)))
    F, basis = np.linalg.solve(T, L), exact.rationals(T)
    i, j = step.problem.pairs[free].T
    vectors = np.stack([(X[i] - X[j]) @ T for X in step.problem.views], axis=1)
    mixing = sparse.diags_array(step.problem.labels[free] / vectors.shape[1], format="csr")
    S = exact.floats(exact.product(basis.T, slack(), basis))
    model = Linearisation(PairHinges((Differences(vectors),), mixing), [S], [F], DAMPING)
    system = linalg.cho_factor(model.matrix)

    u, length = step.differences(free).reshape(-1, step.d), exact.rational(np.linalg.norm(F) or 1.0)
    # Aim inside each constraint, by far more than the last residual and far less than the gap.
    aim = step.offsets[free] - np.abs(step.offsets[free]) * exact.power_of_two(-bits - 40)
    progress = _Progress(bits)
    while L.size:
        whole, unit = exact.integers(factor)
        mapped = exact.product(u, whole, kind=fmpz_mat).reshape(
            len(free), len(vectors.T[0]) * len(L.T)
        )
        excess = step.labels[free] * (mapped**2).sum(axis=1) * (step.unit / unit**2) - aim
        gradient = exact.product(basis.T, slack(), factor)
        if progress.ended(size := _size(gradient / length, excess / level)):
            break
        scale = exact.power_of_two(size)
        gradients = [exact.floats(gradient / scale)]
        change = linalg.cho_solve(
            system, model.excess_after(gradients, exact.floats(excess / scale))
        )
        factor = factor + exact.rationals(T @ model.moves(gradients, change)[0]) * scale
        multipliers[free] += exact.rationals(change) * scale
        yield Visit(Factored.of_factor(factor))
    point = Factored.of_factor(factor)
    yield Visit(point, Enclosure(step.lower(multipliers, bits), step.upper(point)))


def refine_lasso(lasso: ExactLasso, start: Array, bits: int) -> Iterator[Visit]:
    """Newton steps on the support, where the objective is smooth."""
    A = exact.rationals(start)
    for _ in range(SUPPORT_CHANGES):
        support, progress = np.flatnonzero((A != 0).any(axis=1)), _Progress(bits)
        if not len(support):
            yield Visit(A, lasso.enclosure(A, bits))
        if not (0 < len(support) * lasso.shape[1] <= MOST_UNKNOWNS and lasso.lam):
            break
        grams, turned = _grams(lasso, support), np.zeros(len(support), dtype=bool)
        for count in range(bits + GUARD_BITS):
            own = A[support]
            norms = np.array([exact.root_above(a @ a, bits + 2 * GUARD_BITS) for a in own])
            with exact.precision(bits + 2 * GUARD_BITS):
                directions = exact.rationals(exact.balls(own) / exact.balls(norms)[:, None])
            descent = lasso.correlations(2 * lasso.residuals(A))[support] / lasso.lam - directions
            if progress.ended(size := _size(descent)):
                break
            if count < FRESH_JACOBIANS:
                system = _lasso_jacobian(grams, exact.floats(own))
            scale = exact.power_of_two(size)
            move = linalg.cho_solve(system, exact.floats(descent / scale).T.ravel())
            A = A.copy()
            A[support] += exact.rationals(move.reshape(-1, len(support)).T) * scale
            yield Visit(A)
            if (turned := (A[support] * own).sum(axis=1) <= 0).any():
                break
        yield Visit(A, lasso.enclosure(A, bits))
        # A row that went through zero leaves. One that breaks the dual constraint enters, short.
        A, correlations = A.copy(), lasso.correlations(2 * lasso.residuals(A)) / lasso.lam
        entering = np.setdiff1d(np.flatnonzero((correlations**2).sum(axis=1) > 1), support)
        if turned.any():
            A[support[turned]] *= 0
        elif len(entering):
            short = exact.rational(1e-6 * row_norms(start).max())
            A[entering] = exact.rationals(exact.floats(correlations[entering] * short))
        else:
            break


def _grams(lasso: ExactLasso, support: Indices) -> list[Array]:
    """2 K_m' K_m / lam on the support."""
    columns = (K.columns(support) / np.sqrt(lasso.problem.lam) for K in lasso.problem.operator.each)
    return [2 * K @ K.T for K in columns]


def _lasso_jacobian(grams: list[Array], A: Array) -> Any:
    """The factored Hessian of the objective over lam, with unknowns ordered view by view."""
    norms, (count, views) = row_norms(A), A.shape
    directions, n = A / norms[:, None], np.arange(count)
    hessian = linalg.block_diag(*grams)
    bends = (np.eye(views) - directions[:, :, None] * directions[:, None]) / norms[:, None, None]
    hessian.reshape(views, count, views, count)[:, n, :, n] += bends
    # Duplicate doublets make it singular.
    np.fill_diagonal(hessian, np.diagonal(hessian) * (1 + 1e-13))
    return linalg.cho_factor(hessian.T, overwrite_a=True)
