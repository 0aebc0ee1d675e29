import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.datasets import load_wine

import cvxmetric as cm
from cvxmetric.estimators.posing import small_problem
from cvxmetric.formulations.gmml import GMMLProblem, WeightedGMMLProblem
from cvxmetric.formulations.logdet import ITMLProblem, LDMLProblem, PMMLProblem
from cvxmetric.formulations.mmc import MMCProblem
from cvxmetric.formulations.triplets.methods import HMMLProblem, LMNNProblem, MKEProblem

CONVEX = ["LMNN", "HMML", "MKE", "LM3L", "ITML", "PMML", "LDML", "MMC", "GMML", "EMGMML"]
LINE = [[0.0], [1.0], [3.0]]
PAIRS = [LINE], [[0, 1], [0, 2]], [1, -1]  # the squared lengths are 1 and 9
TRIPLET = [[0, 1]], [[0, 2]]

BY_HAND = {
    "LMNN": (LMNNProblem(LINE, *TRIPLET), 0.5 / 8),  # m = 1/8 meets the margin
    "HMML": (HMMLProblem([LINE, [[0], [1], [2]]], *TRIPLET), 0.5 / 8),  # view 1 would pay 0.5 / 3
    "MKE": (MKEProblem([LINE], *TRIPLET, beta=1.0), 1 / 8),
    "ITML": (ITMLProblem(*PAIRS, bounds=(1 / 3, 1)), np.log(4 / 3)),  # m = 1/2
    "PMML": (PMMLProblem(*PAIRS, mu=1.0, tau=0.5), np.log(2) - 0.5),  # m = 1/2
    "LDML": (LDMLProblem([LINE], [[0, 1], [0, 1]], [1, -1]), 2 * np.log(2)),  # a coin toss
    "MMC": (MMCProblem(*PAIRS), -3.0),
    "GMML": (GMMLProblem(*PAIRS, ridge=1.0), 2 * np.sqrt(2 * 10) - 2),
}


def on_wine(method):
    X, y = load_wine(return_X_y=True)
    return small_problem(method, np.split(X, [4, 8], axis=1), y)


@pytest.fixture(scope="module", params=CONVEX)
def solved(request):
    problem = on_wine(request.param)
    problem = problem.step([0.2, 0.3, 0.5]) if request.param == "LM3L" else problem
    return problem, cm.solve(problem, tol=1e-7)


@pytest.mark.parametrize("method", BY_HAND)
def test_every_solver_on_a_case_solved_by_hand(method):
    problem, optimum = BY_HAND[method]
    for row in cm.cross_check(problem, tol=1e-5).rows:
        assert row.passed, row
        assert row.objective == pytest.approx(optimum, rel=2 * row.tolerance)


# In the plane, with data along sheared axes: a transposed factor or whitening gives another M.
SHEAR = np.array([[1.0, 2.0], [0.0, 1.0]])
AXES = np.array([[0, 0], [1, 0], [0, 1], [3, 0], [0, 2]]) @ SHEAR
STAR = [AXES], [[0, 1], [0, 2], [0, 3], [0, 4]], [1, 1, -1, -1]
MAPPED = np.vstack([AXES[:3], AXES[1:3] @ [[2, 1], [1, 1]]])
TWO_TRIPLETS = AXES[[0, 1, 3, 0, 2, 4]], [[0, 1], [3, 4]], [[0, 2], [3, 5]]

# The problem, its optimum, and what each row of AXES from 1 on then measures (None: not unique).
IN_THE_PLANE = {
    # Along each axis m (far - near) = 1, at the cost m near / 2.
    "LMNN": (cm.LMNNProblem(*TWO_TRIPLETS), (1 / 8 + 1 / 3) / 2, [1 / 8, 1 / 3, 9 / 8, 4 / 3]),
    "HMML": (
        cm.HMMLProblem([TWO_TRIPLETS[0], 2 * TWO_TRIPLETS[0][:, ::-1]], *TWO_TRIPLETS[1:]),
        (1 / 8 + 1 / 3) / 2,
        None,
    ),
    # The cheapest direction is the impostor's own, which the neighbour does not feel.
    "MKE": (cm.MKEProblem([[[0, 0], [-4, 3], [6, 8]]], *TRIPLET, beta=1.0), 1 / 100, None),
    # The best of 3 sqrt(a) + 2 sqrt(b) with a + b = 1.
    "MMC": (cm.MMCProblem(*STAR), -np.sqrt(13), np.array([9, 4, 81, 16]) / 13),
    # The dissimilar pairs are the similar ones times M, so M S M = D, and the loss is 2 tr(S M).
    "GMML": (cm.GMMLProblem([MAPPED], *STAR[1:], ridge=1e-12), 2 * (10 + 1), [10, 1, 90, 4]),
    # The second view's loss is 88, and (88 - 22) / (2 gamma) splits the weights 0.8 to 0.2.
    "EMGMML": (
        cm.EMGMMLProblem([MAPPED, 2 * MAPPED[:, ::-1]], *STAR[1:], ridge=1e-12, gamma=55.0),
        0.8 * 22 + 0.2 * 88 + 55 * 0.68,
        None,
    ),
}


@pytest.mark.parametrize("method", IN_THE_PLANE)
def test_cases_solved_by_hand_in_the_plane(method):
    problem, optimum, distances = IN_THE_PLANE[method]
    for row in cm.cross_check(problem, tol=1e-6).rows:
        assert row.passed, row
        assert row.objective == pytest.approx(optimum, rel=2 * row.tolerance)
        if distances is not None:
            assert_allclose(np.vecdot(AXES[1:] @ row.solution.x, AXES[1:]), distances, rtol=1e-2)


def test_lm3l_by_hand_maps_a_turned_view_back():
    """Both views map the dissimilar pair to mu + tau and the similar one to 0, and agree."""
    view, turn = np.array([[0, 0], [-4, 3], [3, 4]]), np.array([[0, 1], [-1, 0]])
    problem = cm.LM3LProblem([view, view @ turn], *PAIRS[1:], ridge=0.01)
    W = np.sqrt(1.5) / 25 * np.concatenate([view[2], view[2] @ turn])
    for row in cm.cross_check(problem.step([0.5, 0.5]), tol=1e-6).rows:
        assert row.passed, row
        assert row.objective == pytest.approx(0.01 * 1.5 / 25, rel=2 * row.tolerance)
        assert_allclose(row.solution.x, np.outer(W, W), atol=1e-3)


def test_mwh_by_hand_keeps_the_best_direction_that_the_pull_leaves():
    """The pull lowers the variances 12.5 and 8 to 2.5 and 8, and v earns (v - 1 - log v) / 2."""
    a, b = np.array([3.0, 4.0]), np.array([-3.2, 2.4])
    problem = cm.MWHProblem([[a, -a, b, -b]], [[0, 1]], [1], n_components=1, pull=1 / 20)
    solution = cm.solve(problem, tol=1e-8)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(-(7 - np.log(8)) / 2)
    assert_allclose(solution.x @ solution.x.T, (1 - 1 / 8) * np.outer(b, b) / 16, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_the_declaration_alone_has_our_optimum(solved):
    problem, best = solved
    assert best.status == "optimal"
    value = problem.to_cvxpy().solve("CLARABEL")
    assert value == pytest.approx(best.objective, rel=1e-6 if "GMML" in repr(problem) else 1e-4)


def shaken(value, noise, rng):
    if isinstance(value, list):
        return [shaken(part, noise, rng) for part in value]
    return value + noise * np.abs(value).max() * rng.normal(size=value.shape)


@given(seed=st.integers(0, 10_000), noise=st.sampled_from([1e-8, 1e-4, 0.1, 100.0]))
def test_weak_duality_near_and_far_from_the_optimum(solved, seed, noise):
    (problem, best), rng = solved, np.random.default_rng(seed)
    proof = cm.certify(problem, shaken(best.x, noise, rng), shaken(best.dual, noise, rng))
    rounding = 1e-11 * abs(best.objective)
    assert proof.lower_bound <= best.objective + rounding
    assert best.lower_bound <= proof.objective + rounding


def test_the_cross_check_fails_a_wrong_answer(solved):
    problem, best = solved
    wrong = [0.8 * M for M in best.x] if isinstance(best.x, list) else 0.8 * best.x
    report = cm.cross_check(problem, {"right": lambda _: best.x, "wrong": lambda _: wrong}, 1e-4)
    assert [row.passed for row in report.rows] == [True, False]


def test_the_certificate_counts_triplets_outside_the_working_set():
    X, y = load_wine(return_X_y=True)
    model = cm.LMNN(ridge=0).fit(X, y)
    (Z,), (i, j), M = model.problem_.views, model.problem_.neighbours.T, model.solution_.x
    d = np.vecdot((Z[:, None] - Z) @ M, Z[:, None] - Z)
    hinges = np.maximum(1 + d[i, j, None] - d[i], 0)[y[i, None] != y]
    assert model.solution_.objective == pytest.approx((d[i, j].sum() + hinges.sum()) / 2)
    assert len(model.solution_.dual) == hinges.size


@pytest.mark.parametrize("t", [0.0, 0.3, 1.0])
def test_weighted_gmml_lies_on_the_geodesic(t):
    solution = cm.solve(WeightedGMMLProblem(*PAIRS, ridge=1.0, t=t))
    assert solution.status == "optimal"
    assert_allclose(solution.x, [[2 ** (t - 1) * 10**t]])


def test_mwh_has_the_gradient_of_its_objective_and_a_valid_bound():
    given = on_wine("MWH")
    W = np.random.default_rng(0).normal(size=given.initial_point().shape) / 10
    slopes = approx_fprime(W.ravel(), lambda w: given.objective(w.reshape(W.shape)))
    assert_allclose(given.value_and_gradient(W)[1].ravel(), slopes, atol=1e-4)

    square = type(given)(given.views, given.pairs, given.labels, len(W), margin=given.margin)
    optimum, solution = square.to_cvxpy().solve("CLARABEL"), cm.solve(square)
    assert solution.objective == pytest.approx(optimum, abs=1e-4)
    assert solution.lower_bound <= optimum + 1e-6


def test_lm3l_is_stationary_only_when_neither_block_can_gain():
    problem = on_wine("LM3L")
    solution = cm.solve(problem, tol=1e-5)
    assert solution.status == "stationary"
    exact = cm.solve(problem.step(solution.x.weights), "clarabel", tol=1e-5)
    assert solution.objective == pytest.approx(exact.objective, rel=3e-5)
    for weights in np.random.default_rng(0).dirichlet(1000 * solution.x.weights, 5):
        other = solution.x._replace(weights=weights)
        assert problem.objective(other) >= solution.objective * (1 - 1e-5)
        assert problem.stationarity(other) > 1e-5


@pytest.mark.parametrize("method", ["ITML", "PMML", "LDML", "GMML"])
def test_reducing_wide_views_to_their_span_is_exact(method, monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(20, 30)), np.arange(12) % 3
    kind = getattr(cm, method)
    reduced = kind([15, 15], tol=1e-9, random_state=0).fit(X[:12], y)
    monkeypatch.setattr(kind, "_reduce_to_span", False)
    whole = kind([15, 15], tol=1e-9, random_state=0).fit(X[:12], y)
    unseen = np.arange(12, 20).reshape(4, 2)
    assert sum(reduced.problem_.sides) < sum(whole.problem_.sides)
    assert_allclose(reduced.pair_distance(X, unseen), whole.pair_distance(X, unseen), rtol=1e-3)


def test_a_kernel_problem_on_twenty_samples_is_proved_in_few_steps():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(20, 5)), rng.integers(2, size=20)
    solution = cm.MKE().fit(X, y).solution_
    assert solution.status == "optimal"
    assert solution.iterations < 200
