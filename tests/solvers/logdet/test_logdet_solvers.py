"""ITML, PMML and LDML: cases solved by hand, and the parts of their two solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cvxmetric as cm
from cvxmetric.proof.pairs import Pairs
from cvxmetric.solvers.logdet import newton_system
from cvxmetric.solvers.logdet.relative import _Objective

# A similar pair with the difference (1, 0) and a dissimilar one with (1, 1): the matrix of the two
# is not symmetric. Each case picks its lam, so that M = (I + sum_p lam_p z_p z_p' / rho)^-1, and
# then the settings at which those are the slopes of the loss.
PLANE, LINE = np.array([[0, 0], [1, 0], [1, 1]]), np.array([[0], [1], [1]])
PAIRS = [[1, 0], [2, 0]], [1, -1]
M = np.array([[3, 1], [1, 7]]) / 5  # at lam = (1, -1/4), with the distances 3/5 and 12/5
A = expit(-4.0)
BY_HAND = {
    # lam = gamma (1 / bound - 1 / d), and the two ratios are 1.3 and 0.7.
    "ITML": (
        cm.ITMLProblem([PLANE], *PAIRS, gamma=2.0, bounds=(6 / 13, 24 / 7)),
        ([M], [1, -1 / 4], np.log(5 / 4) - 2 * np.log(0.91)),
    ),
    # The mean distances are 41/70, which is 1/7 too far, and 104/70, which is at its kink.
    "PMML": (
        cm.PMMLProblem([PLANE, LINE], *PAIRS, gamma=2.0, mu=135 / 140, tau=73 / 140),
        ([M, [[4 / 7]]], [1, -1 / 4], (np.log(35 / 16) - 3 / 7) / 2 + 1 / 7),
    ),
    # The distances are 2 and 10, so the bias is 6 and each pair's margin is 4.
    "LDML": (
        cm.LDMLProblem([PLANE[:, :1], PLANE[:, 1:]], *PAIRS, rho=2 * A),
        ([[[2, 2], [2, 4]]], [A, -A], 2 * A * (4 - np.log(4)) + 2 * np.log1p(np.exp(-4))),
    ),
}


@pytest.mark.parametrize("solver", ["lbfgs", "interior-point", "clarabel"])
@pytest.mark.parametrize("method", BY_HAND)
def test_cases_solved_by_hand(method, solver):
    problem, (metrics, lam, optimum) = BY_HAND[method]
    solution = cm.solve(problem, solver, tol=1e-8)
    assert solution.lower_bound <= optimum + 1e-14
    assert solution.objective == pytest.approx(optimum, rel=1e-8)
    assert_allclose(solution.dual, lam, rtol=2e-3)
    for found, metric in zip(problem.blocks(solution.x), metrics, strict=True):
        assert_allclose(found, metric, rtol=2e-3)


@pytest.mark.parametrize("method", BY_HAND)
def test_the_answer_by_hand_is_certified_and_explained(method):
    problem, (metrics, lam, optimum) = BY_HAND[method]
    x = problem.point([np.array(metric, dtype=float) for metric in metrics])
    assert problem.objective(x) == pytest.approx(optimum, rel=1e-13)
    assert problem.dual_bound(np.array(lam))[1] == pytest.approx(optimum, rel=1e-12)
    assert_allclose(problem.loss.gaps(problem.distances(x), np.array(lam)), 0, atol=1e-13)
    assert (problem.loss.gaps(problem.distances(x), np.array(lam) / 2)[0]) > 1e-3


def test_a_dual_far_outside_is_shrunk_without_exact_arithmetic(monkeypatch):
    monkeypatch.delattr(Pairs, "_exact_scatter")
    problem, (_, _, optimum) = BY_HAND["ITML"]
    # I + G is [[1 - t, -t], [-t, 1 - t]] at lam = (0, -t), which is singular at t = 1/2.
    dual, bound = problem.dual_bound(np.array([0, -3.0]))
    assert bound <= optimum
    assert_allclose(problem._shrunk(np.array([0, 3.0])), [0, 0.99 / 2], atol=1e-12)
    assert dual[1] > -1 / 2


def test_ldmls_bias_lies_midway():
    assert BY_HAND["LDML"][0].bias(np.array([[2.0, 2], [2, 4]])) == pytest.approx(6)


def random_problem(method, count=25):
    rng = np.random.default_rng(0)
    views = [rng.normal(size=(8, width)) for width in (3, 2)]
    pairs = np.column_stack(np.triu_indices(8, 1))[:count]
    return getattr(cm, f"{method}Problem")(views, pairs, np.where(np.arange(count) % 3, -1, 1))


@pytest.mark.parametrize("method", BY_HAND)
def test_the_gradient_is_that_of_a_step_from_the_right(method):
    problem, rng = random_problem(method), np.random.default_rng(1)
    factors = [np.eye(n) + 0.3 * rng.normal(size=(n, n)) for n in problem.sides]
    steps = [rng.normal(size=F.shape) for F in factors]
    evaluate = _Objective(problem, None).evaluate
    above, below = (
        evaluate([F + t * F @ E for F, E in zip(factors, steps, strict=True)]).value
        for t in (1e-6, -1e-6)
    )
    slope = evaluate(factors).gradient @ np.concatenate([E.ravel() for E in steps])
    assert (above - below) / 2e-6 == pytest.approx(slope, rel=1e-5)


def test_a_rounded_hinge_lies_below_the_hinge_and_meets_it_at_its_own_slopes():
    problem = random_problem("PMML")
    loss, distances = problem.loss, problem.distances(problem.initial_point())
    hinges, slopes = loss.values(distances).sum(), loss.slopes(distances)
    assert _Objective(problem, None)._smoothed(distances)[0] < hinges
    value, renewed = _Objective(problem, slopes)._smoothed(distances)
    assert value == pytest.approx(hinges)
    assert_allclose(renewed, slopes)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("factor", [False, True])
@pytest.mark.parametrize("count", [6, 25], ids=["by pairs", "by entries"])
def test_every_route_solves_the_newton_system(count, factor, balanced, monkeypatch):
    monkeypatch.setattr(newton_system, "LARGEST_FACTOR", 10**6 * factor)
    problem, rng = random_problem("PMML", count), np.random.default_rng(2)
    diagonal, right = rng.uniform(0.1, 1, count), rng.normal(size=count)
    i, j = problem.pairs.T
    matrix = np.diag(diagonal) + sum(((X[i] - X[j]) @ (X[i] - X[j]).T) ** 2 for X in problem.views)
    systems = newton_system.NewtonSystems(problem.differences, balanced)
    assert (systems.by_pairs, systems.direct) == (count == 6, factor)
    blocks = [newton_system.ScaledPairs(block) for block in problem.differences]
    x = systems.solve(blocks, diagonal, right, np.full(count, 1e-11))
    residual = matrix @ x - right
    assert_allclose(residual, balanced * residual.mean(), atol=1e-8)
    assert abs(x.sum()) < 1e-9 or not balanced


@pytest.mark.parametrize("method", BY_HAND)
def test_lbfgs_resumes_from_a_rough_answer(method):
    problem = random_problem(method)
    cold = cm.solve(problem, "lbfgs")
    warm = cm.solve(problem, "lbfgs", start=cm.solve(problem, "lbfgs", tol=1e-4))
    assert warm.status == "optimal"
    assert warm.iterations < cold.iterations


def test_the_interior_point_method_refuses_what_would_not_fit(monkeypatch):
    monkeypatch.setattr("cvxmetric.solvers.logdet.interior_point.LARGEST_DIFFERENCES", 100)
    with pytest.raises(ValueError, match="use solver='lbfgs'"):
        cm.solve(random_problem("ITML"), "interior-point")
    assert cm.solve(random_problem("ITML")).solver == "lbfgs"
