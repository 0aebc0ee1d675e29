"""The parts of Newton's method, and screening."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from threadpoolctl import threadpool_info, threadpool_limits

import cvxmetric as cm
from cvxmetric.solvers.box_qp import bounded_minimum
from cvxmetric.solvers.group_lasso.admm import admm
from cvxmetric.solvers.group_lasso.anderson import Anderson
from cvxmetric.solvers.group_lasso.pricing import Estimate, entering
from cvxmetric.solvers.group_lasso.ridge import Ridge
from cvxmetric.solvers.group_lasso.rows import Rows, gap_on_rows, projected
from cvxmetric.solvers.group_lasso.shrinkage import lengths, shrunk, shrunk_by_entry
from cvxmetric.solvers.group_lasso.working_set import Passes, WorkingSet
from cvxmetric.solvers.threads import blas_threads_for

SEEDS = st.integers(0, 10_000)
WEIGHTS = np.array([0.5, 2.0, 0.1, 1.0, 0.0, 0.0, 0.0])


@pytest.fixture
def ridge():
    """Seven rows in two views, expanded about a random anchor; and the scaled kernels and z."""
    rng = np.random.default_rng(0)
    problem = cm.GroupLasso(rng.normal(size=(2, 7, 7)) / 2, rng.normal(size=7), 1.0)
    rows = WorkingSet(problem.operator, Passes(7))
    rows.replace(np.empty(0, dtype=bool), np.arange(7))
    anchor = rng.normal(size=(2, 7))
    correlations = problem.operator.adjoint(problem.residuals(anchor.T / rows.unit)).T / rows.unit
    return Ridge(rows, anchor, correlations, 0.3), problem.kernels, problem.z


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
    assert_allclose(slopes, ridge.mu**2 - fit.dual_norms**2, atol=1e-4)
    hessian = 2 * ridge.curvature(fit, np.arange(4, 7)) * np.outer(fit.dual_norms, fit.dual_norms)
    assert_allclose(
        [(fit.dual_norms**2 - other.dual_norms**2) / h for other in moved], hessian, atol=1e-4
    )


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
    step = bounded_minimum(design.T @ design, design.T @ target, room)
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
    problem, sizes, stacked = make_lasso(0.2, doublets=200, samples=100), [], Rows.stacked
    plain = cm.solve(problem, cm.solvers.APG(screening=False, working_set=False), tol=1e-9)
    monkeypatch.setattr(Rows, "stacked", lambda s, A: sizes.append(len(s)) or stacked(s, A))
    screened = cm.solve(problem, cm.solvers.APG(working_set=False), tol=1e-9)
    assert screened.objective == pytest.approx(plain.objective, rel=1e-9)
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


def test_admm_meets_the_optimality_conditions_within_its_error(ridge):
    ridge, kernels, z = ridge
    split = admm(ridge, ridge.factors(np.ones(7)), ridge.correlations, 1e-9)
    A, X = ridge.anchor + split.change, ridge.anchor + split.dual_change
    correlations = np.array([K.T @ (z - K @ x) for K, x in zip(kernels, X, strict=True)])
    used = A.any(axis=0)
    assert split.error <= 1e-9
    assert_allclose(correlations[:, used], ridge.mu * (A[:, used] / lengths(A)[used]), atol=1e-9)
    assert lengths(correlations).max() <= ridge.mu * (1 + 2e-9)


@given(SEEDS, st.sampled_from([0, 1, 6]))
def test_shrinking_by_entry_meets_its_optimality_conditions(seed, decades):
    rng = np.random.default_rng(seed)
    thresholds = 10 ** rng.uniform(-decades, decades, size=(3, 20))
    rows, r = thresholds * rng.normal(size=(3, 20)) * (np.arange(20) > 0), 10 * rng.random(20)
    for _ in range(4):  # as in APG, each answer is the next guess
        A, r = shrunk_by_entry(rows, thresholds, r)
    used = lengths(rows / thresholds) > 1
    assert (A.any(axis=0) == used).all()
    assert_allclose(((rows - A) / thresholds)[:, used], A[:, used] / lengths(A)[used], atol=1e-8)
    if decades == 0:
        assert_allclose(A, shrunk(rows, 1.0), atol=1e-12)


@pytest.mark.parametrize("by_grams", [False, True])
def test_row_sums_lie_above_the_gram_matrices_of_signed_kernels(by_grams):
    rng = np.random.default_rng(0)
    rows = Rows(problem := cm.GroupLasso(rng.normal(size=(2, 9, 9)), rng.normal(size=9), 1.0))
    if by_grams:
        rows.replace(np.arange(9) % 3 > 0, np.empty(0, dtype=int))
    assert (rows.grams is not None) == by_grams
    for K, sums in zip(problem.kernels, rows.row_sums(), strict=True):
        columns = K[:, rows.indices]
        assert np.linalg.eigvalsh(np.diag(sums) - columns.T @ columns).min() > -1e-12


def test_projecting_about_squares_the_gap_of_a_dual(make_lasso):
    problem = make_lasso(0.05)
    best, rows = cm.solve(problem, tol=1e-12).x, Rows(problem)
    rows.replace(np.ones(40, dtype=bool), np.empty(0, dtype=int))
    A = best * (1 + 1e-5 * np.random.default_rng(0).normal(size=best.shape))
    point = rows.stacked(A[rows.indices].T * rows.unit)
    for dual_point, least, most in (point, 1e-6, 1e-3), (projected(rows, point), 0, 1e-8):
        estimate, theta = rows.measured(point, dual_point)
        proved = cm.certify(problem, A, theta).gap
        assert least < proved < most
        assert estimate.gap == pytest.approx(proved, abs=1e-11)
        assert gap_on_rows(rows, point, dual_point) == pytest.approx(proved, abs=1e-11)


def test_anderson_finds_the_limit_of_a_linear_iteration():
    rng, history, x = np.random.default_rng(0), Anderson(), np.zeros(3)
    matrix, shift = np.diag([0.9, 0.5, -0.7]), rng.normal(size=3)
    for _ in range(5):
        history.add(x, move := matrix @ x + shift - x)
        x = x + move
    assert_allclose(history.extrapolated(), np.linalg.solve(np.eye(3) - matrix, shift), rtol=1e-6)


def test_the_doublets_of_one_sample_do_not_fill_the_working_set():
    pairs = [[0, 1], [0, 2], [3, 0], [4, 5], [6, 7], [8, 9]]
    problem = cm.GroupLasso.from_doublets([np.eye(10)], pairs, np.ones(6), 1.0)
    excess = np.array([1.0, 0.9, 0.8, 0.5, -0.001, -0.5])
    assert entering(problem, excess, 2).tolist() == [0, 3]
    assert sorted(entering(problem, excess, 4)) == [0, 1, 2, 3]
    assert sorted(entering(problem, excess, 6)) == [0, 1, 2, 3, 4]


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
