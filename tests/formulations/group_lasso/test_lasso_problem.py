import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import cvxmetric as cm

SEEDS = st.integers(0, 10_000)


def test_objective_and_lam_max_by_hand():
    problem = cm.GroupLasso([[[1, 2], [0, 1]], [[2, 0], [0, 2]]], [1, -1], lam=3)
    # Residuals (1, -1) - (3, 0) and (1, -1) - (8, 0); one row, of length 5.
    assert problem.objective([[3, 4], [0, 0]]) == 4 + 1 + 49 + 1 + 3 * 5
    # K' z is (1, 1) and (2, -2).
    assert problem.lam_max == pytest.approx(2 * np.sqrt(5))


def test_doublets_give_the_squared_inner_products_of_differences():
    problem = cm.GroupLasso.from_doublets([[[0, 0], [1, 2], [3, 0]]], [[1, 0], [2, 0]], [1, 1], 1)
    # u = (1, 2) and (3, 0), so the kernel's first column is (25, 9).
    assert_allclose(problem.residuals([[1], [0]]), [[1 - 25], [1 - 9]])


@given(SEEDS)
def test_doublets_kernels_and_cvxpy_state_one_problem(make_lasso, kernels_of, seed):
    implicit = make_lasso(seed=seed)
    explicit = cm.GroupLasso(kernels_of(implicit), implicit.z, implicit.lam)
    A, theta = np.random.default_rng(seed).normal(size=(2, *implicit.shape))
    declared = implicit.to_cvxpy()
    declared.var_dict["A"].value = A
    assert implicit.objective(A) == pytest.approx(explicit.objective(A), rel=1e-12)
    assert implicit.objective(A) == pytest.approx(declared.objective.value, rel=1e-12)
    assert implicit.lam_max == pytest.approx(explicit.lam_max, rel=1e-12)
    assert implicit.dual_bound(theta)[1] == pytest.approx(explicit.dual_bound(theta)[1], rel=1e-9)


@given(SEEDS, st.floats(1e-3, 2), st.floats(-6, 1))
def test_weak_duality_near_and_far_from_the_optimum(make_lasso, kernels_of, seed, ratio, noise):
    problem = make_lasso(ratio, doublets=15, seed=seed)
    best = cm.solve(problem, tol=1e-10)
    A, guess = 10**noise * np.random.default_rng(seed).normal(size=(2, *problem.shape))
    theta, bound = problem.dual_bound(best.dual + guess)
    correlations = np.column_stack(
        [K @ t for K, t in zip(kernels_of(problem), theta.T, strict=True)]
    )
    assert np.linalg.norm(correlations, axis=1).max() <= problem.lam * (1 + 1e-12)
    assert bound == pytest.approx(np.sum(problem.z @ theta) - np.sum(theta**2) / 4)
    assert bound <= best.objective * (1 + 1e-12)
    assert best.lower_bound <= problem.objective(best.x + A)


def test_lam_max_is_where_the_first_row_enters(make_lasso):
    assert cm.certify(make_lasso(1.0), np.zeros((40, 3))).gap <= 1e-14
    assert np.count_nonzero(cm.solve(make_lasso(0.99), tol=1e-12).x.any(axis=1)) == 1


def test_the_findings_add_up_to_the_gap(make_lasso):
    problem = make_lasso()
    A = np.random.default_rng(0).normal(size=problem.shape) / 100
    theta, bound = problem.dual_bound(problem.dual_from(A))
    total = sum(finding.size for finding in problem.explain(A, theta))
    assert total == pytest.approx(problem.objective(A) - bound, rel=1e-10)


def test_explain_names_a_row_that_should_be_zero_and_one_that_points_backwards(make_lasso):
    problem = make_lasso(0.2)
    best = cm.solve(problem, tol=1e-12)
    lengths = np.linalg.norm(best.x, axis=1)
    unused, used = int(np.argmin(lengths)), int(np.argmax(lengths))
    A = best.x.copy()
    A[unused], A[used] = 1e-2, -A[used]
    certificate = cm.certify(problem, A, best.dual)
    worst = {finding.condition: finding.where[0] for finding in certificate.findings()}
    assert (worst["support"], worst["alignment"]) == (unused, used)
    assert f"worst: {unused}" in certificate.explain()


@pytest.mark.parametrize("error", [1e-4, 1e-2, 1.0])
def test_certify_finds_a_gap_within_twice_the_true_error(make_lasso, error):
    problem = make_lasso(0.01)
    best = cm.solve(problem, tol=1e-12)
    certificate = cm.certify(problem, best.x * (1 + error))
    true = 1 - best.objective / certificate.objective
    assert true * (1 - 1e-3) <= certificate.gap <= 2 * true


@pytest.mark.parametrize("convert", [np.uint8, np.float32, sparse.csr_array])
def test_input_becomes_float64_before_any_arithmetic(convert):
    view = np.array([[0.0, 200.0], [250.0, 3.0], [7.0, 90.0]])
    problems = [
        cm.GroupLasso.from_doublets([v], [[0, 1], [2, 1]], [1, -1], 1)
        for v in (view, convert(view))
    ]
    assert problems[0].lam_max == problems[1].lam_max


def test_a_problem_is_immutable_and_pickles_without_its_kernels(make_lasso):
    problem = make_lasso(doublets=300, widths=(40,))
    stored = pickle.dumps(problem)
    assert len(stored) < 30_000
    assert pickle.loads(stored).lam_max == problem.lam_max
    with pytest.raises(AttributeError, match="immutable"):
        problem.lam = 1.0
    with pytest.raises(ValueError, match="read-only"):
        problem.z[0] = 0


@pytest.mark.parametrize(
    ("kernels", "z", "lam", "message"),
    [
        ([], [1], 1, "no kernels"),
        (np.eye(2), [1, 1], 1, r"pass \[K\]"),
        ([np.ones((2, 3))], [1, 1], 1, "kernel 0 must be square"),
        ([np.eye(2), np.eye(3)], [1, 1], 1, "kernel 0 has 2 rows and kernel 1 has 3"),
        ([np.eye(2), [[1, np.nan], [0, 1]]], [1, 1], 1, r"kernel 1 contains NaN at index \(0, 1\)"),
        ([1e300 * np.eye(2)], [1, 1], 1, "rescale"),
        ([np.eye(2)], [1, 1, 1], 1, "2 doublets, but z has shape"),
        ([np.eye(2)], [1, np.inf], 1, "z contains infinity"),
        ([np.eye(2)], [1, 1], -1, "lam must not be negative"),
        ([np.eye(2)], [1, 1], np.inf, "lam must be finite"),
        ([np.eye(2)], [1, 1], "0.1", "lam must be a number"),
    ],
)
def test_bad_kernels_are_refused_by_cause(kernels, z, lam, message):
    with pytest.raises(ValueError, match=message):
        cm.GroupLasso(kernels, z, lam)


@pytest.mark.parametrize(
    ("views", "pairs", "message"),
    [
        ([np.eye(3), np.eye(2)], [[0, 1]], "same number of rows"),
        ([np.eye(3)], [], "no pairs"),
        ([np.eye(3)], [[0, 3]], "out of range"),
        ([np.eye(3)], [[0, 1], [1, 2]], "2 doublets, but z"),
        ([np.full((3, 1), np.nan)], [[0, 1]], "view 0 contains NaN"),
    ],
)
def test_bad_doublets_are_refused_by_cause(views, pairs, message):
    with pytest.raises(ValueError, match=message):
        cm.GroupLasso.from_doublets(views, pairs, [1], 1)


@pytest.mark.parametrize("reference", ["scs", "clarabel"])
def test_a_problem_too_large_for_a_reference_names_the_solver_to_use(make_lasso, reference):
    with pytest.raises(ValueError, match=r"too large.*newton"):
        cm.solve(make_lasso(doublets=5_000), reference)
