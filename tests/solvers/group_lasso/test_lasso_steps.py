"""The parts of Newton's method, and screening."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from threadpoolctl import threadpool_info, threadpool_limits

import cvxmetric as cm
from cvxmetric.solvers.group_lasso.bounded import bounded_minimum
from cvxmetric.solvers.group_lasso.ridge import Ridge
from cvxmetric.solvers.group_lasso.screening import Estimate
from cvxmetric.solvers.group_lasso.survivors import Survivors
from cvxmetric.solvers.group_lasso.working_set import WorkingSet
from cvxmetric.solvers.threads import blas_threads_for

SEEDS = st.integers(0, 10_000)
WEIGHTS = np.array([0.5, 2.0, 0.1, 1.0, 0.0, 0.0, 0.0])


def never():
    """A watch whose time is never up."""


@pytest.fixture
def ridge():
    """Seven rows in two views, expanded about a random anchor; and the scaled kernels and z."""
    rng = np.random.default_rng(0)
    problem = cm.GroupLasso(rng.normal(size=(2, 7, 7)), rng.normal(size=7), 1.0)
    rows = WorkingSet(problem.operator, 7)
    rows.replace(np.empty(0, dtype=bool), np.arange(7), never)
    anchor = rng.normal(size=(2, 7))
    correlations = problem.operator.adjoint(problem.residuals(anchor.T / rows.unit)).T / rows.unit
    return Ridge(rows, anchor, correlations, 0.3, never), problem.kernels, problem.z


def test_a_fit_is_the_ridge_regression_of_each_view(ridge):
    ridge, kernels, z = ridge
    A = ridge.anchor + ridge.fit(WEIGHTS).change
    for K, a in zip(kernels, A, strict=True):
        used = K[:, :4] / ridge.set.unit
        expected = np.linalg.solve(used.T @ used + np.diag(1 / WEIGHTS[:4]), used.T @ z)
        assert_allclose(a, [*expected, 0, 0, 0], atol=1e-12)


def test_gradient_and_hessian_match_finite_differences(ridge):
    ridge, h = ridge[0], 1e-7
    fit = ridge.fit(WEIGHTS)
    moved = [ridge.fit(WEIGHTS + h * unit) for unit in np.eye(7)]
    slopes = [(other.value - fit.value) / h for other in moved]
    assert_allclose(slopes, ridge.mu**2 - fit.reach**2, atol=1e-4)
    hessian = 2 * ridge.curvature(fit, np.arange(4, 7)) * np.outer(fit.reach, fit.reach)
    assert_allclose([(fit.reach**2 - other.reach**2) / h for other in moved], hessian, atol=1e-4)


def test_refits_with_old_factors_converge_to_the_fit(ridge):
    ridge = ridge[0]
    fit, weights = ridge.fit(WEIGHTS), WEIGHTS * np.linspace(0.8, 1.2, 7)
    for _ in range(15):
        fit = ridge.refit(weights, fit)
    assert_allclose(fit.change, ridge.fit(weights).change, atol=1e-10)


@given(SEEDS)
def test_the_bounded_minimum_is_that_of_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(13, 12)) + 2, rng.normal(size=13)
    room = np.maximum(rng.normal(size=12), 0)
    step = bounded_minimum(design.T @ design, design.T @ target, room, never)
    expected = nnls(design, target + design @ room)[0] - room
    assert_allclose(np.zeros(12) if step is None else step, expected, atol=1e-8)


@given(SEEDS, st.floats(0.01, 0.9))
def test_screening_never_drops_a_row_of_the_optimum_and_ends_by_dropping_most(
    make_lasso, seed, ratio
):
    problem = make_lasso(ratio, doublets=60, samples=200, seed=seed)
    best = cm.solve(problem, tol=1e-12).x
    support, rng = best.any(axis=1), np.random.default_rng(seed)
    for error in (1, 0.3, 0.1, 1e-2, 1e-4, 1e-8):
        A = best * (1 + error * rng.uniform(-1, 1, size=best.shape))
        residuals = problem.residuals(A)
        estimate = Estimate.of(problem, A, residuals, problem.operator.adjoint(residuals))
        dropped = estimate.proved_zero(problem.operator.column_norms, np.arange(60))
        assert not (dropped & support).any()
    assert dropped.sum() >= 0.8 * (~support).sum()


def test_apg_screens_rows_and_reaches_the_same_optimum(make_lasso, monkeypatch):
    problem, sizes, stacked = make_lasso(0.2, doublets=200, samples=100), [], Survivors.stacked
    plain = cm.solve(problem, cm.solvers.APG(screening=False), tol=1e-9)
    monkeypatch.setattr(Survivors, "stacked", lambda s, A: sizes.append(len(A)) or stacked(s, A))
    assert cm.solve(problem, "apg", tol=1e-9).objective == pytest.approx(plain.objective, rel=1e-9)
    assert sizes[-1] < 40


@pytest.mark.parametrize("solver", ["apg", "newton"])
def test_a_row_screened_by_mistake_cannot_give_a_false_proof(make_lasso, solver, monkeypatch):
    problem = make_lasso(0.01, doublets=150, widths=(8, 10), samples=100)
    best = cm.solve(problem, tol=1e-10)
    needed = np.flatnonzero(best.x.any(axis=1))[::2]
    monkeypatch.setattr(Estimate, "proved_zero", lambda _, norms, rows: np.isin(rows, needed))
    with pytest.warns(cm.ConvergenceWarning):
        solution = cm.solve(problem, solver, max_iter=300)
    assert solution.lower_bound <= best.objective < solution.objective


def test_small_calls_get_one_thread_and_the_callers_setting_comes_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before = threads()
        with blas_threads_for(1e12):
            assert threads() == before
        with blas_threads_for(1e3):
            assert 1 in threads() or not before
        assert threads() == before
