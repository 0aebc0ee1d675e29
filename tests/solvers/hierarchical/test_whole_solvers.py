from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA

import cvxmetric as cm


@pytest.mark.parametrize("solver", ["subgradient", "alternating", "direct"])
def test_one_dissimilar_pair_by_hand(solver):
    """W = sqrt(1.5) / 2 puts the pair on its margin, at the cost 2 sqrt(gamma) W."""
    whole = cm.HierarchicalMetric([[[0], [2]]], [[0, 1]], [-1], 1, gamma=4.0, C=20.0)
    solution = cm.solve(whole, solver, tol=1e-3)
    assert solution.objective == pytest.approx(2 * np.sqrt(1.5), rel=2e-3)
    assert solution.lower_bound == pytest.approx(2 * np.sqrt(1.5), rel=1e-6)


def test_algorithm_1_line_by_line(make_whole):
    whole, eta = make_whole(count=153, gamma=0.5), 0.002
    (i, j), y = whole.pairs.T, whole.labels
    us = [view[i] - view[j] for view in whole.views]

    def sums(M, Ps):
        dist = np.mean([np.vecdot(u @ P.T @ M, u @ P.T) for u, P in zip(us, Ps, strict=True)], 0)
        active = y * (dist - np.where(y > 0, 0.5, 1.5)) >= 0
        return zip(Ps, [(u.T * 0.5 * y * active) @ u / 2 for u in us], strict=True)

    (M, Ps), *iterates = islice(cm.training_run(whole, cm.solvers.Algorithm1(step=eta)), 8)
    assert_allclose(M, np.eye(2))
    for P, view in zip(Ps, whole.views, strict=True):
        assert_allclose(np.abs(P), np.abs(PCA(2).fit(view).components_), atol=1e-10)
    for iterate in iterates:
        gradient = np.eye(2) + sum(P @ G @ P.T for P, G in sums(M, Ps))
        values, vectors = np.linalg.eigh(M - eta * gradient)
        M = (vectors * np.maximum(values, 0)) @ vectors.T
        Ps = [P - eta * (2 * 0.5 * P + 2 * M @ P @ G) for P, G in sums(M, Ps)]
        assert_allclose(iterate[0], M, atol=1e-10)
        assert_allclose(np.hstack(iterate[1]), np.hstack(Ps), atol=1e-10)


@pytest.mark.parametrize("rebalance", [True, False])
def test_alternating_never_rises(make_whole, rebalance):
    whole = make_whole(C=5.0)
    iterates = cm.training_run(whole, cm.solvers.Alternating(rebalance=rebalance))
    values = [whole.objective(x) for x in islice(iterates, 6)]
    assert np.all(np.diff(values) <= 1e-12)
    assert values[-1] < values[1] < values[0]


def test_the_m_steps_of_a_training_run_can_be_cross_checked(make_whole):
    whole = make_whole()
    for x in islice(cm.training_run(whole), 0, 21, 10):
        step = whole.metric_step(x)
        report = cm.cross_check(step, ["clarabel", "interior-point"])
        assert report.passed
        assert report.lower_bound <= step.objective(x[0])


def test_a_stationary_point_of_rank_2_is_not_called_optimal():
    view = [[0, 0], [1, 0], [0, 1], [1, 1]]
    whole = cm.HierarchicalMetric([view], [[0, 1], [0, 2], [0, 3], [1, 2]], [-1] * 4, 2, C=50.0)
    solution = cm.solve(whole)
    assert (solution.status, whole.complexity(solution.x)) == ("stationary", ("rank", 2))
    assert solution.gap > 0.1
    M, Ps = solution.x
    assert whole.stationarity((2 * M, Ps)) > 1e-2


@pytest.mark.parametrize("solver", ["auto", "subgradient", "alternating", "clarabel", "pdhg"])
def test_the_estimator_takes_any_solver_and_its_metrics_are_eq_2(solver):
    X, y = load_wine(return_X_y=True)
    model = cm.HM3L([4, 4, 5], n_components=2, n_pairs=60, solver=solver, random_state=0)
    M, Ps = model.fit(X[::3], y[::3]).solution_.x
    for metric, P in zip(model.metrics_, Ps, strict=True):
        assert_allclose(metric, P.T @ M @ P, atol=1e-10)
    assert model.solution_.objective <= model.solution_.history[0].objective
