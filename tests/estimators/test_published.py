"""The papers' methods, and telling them from ours."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import PCA

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS
from cvxmetric.solvers import Algorithm1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [cm.HM3L, cm.MTSRML])
def test_a_published_method_has_no_additions_and_survives_cloning(method, X, y):
    model = clone(method.published(views=[3, 3], n_pairs=80, random_state=0))
    assert type(model) is method
    assert model.fit(X, y).additions == []
    assert len(model.pairs_) <= 80
    assert method().additions


@pytest.mark.parametrize(
    ("model", "additions"),
    [
        (cm.HM3L.published(init="discriminant"), ["discriminant start"]),
        (cm.HM3L.published(pairs="neighbors"), ["neighbour pairs"]),
        (cm.HM3L.published(early_stopping=True, max_iter=None), ["early stopping"]),
        (cm.HM3L.published(solver="direct"), ["another solver than Algorithm 1"]),
        (cm.HM3L.published(solver=cm.solvers.Algorithm1(step=0.1), C=2), []),
        (cm.MTSRML.published(mix=0.1), ["Euclidean share"]),
        (cm.MTSRML.published(max_features=5), ["PCA to 5 features"]),
        (cm.LMNN(max_features=None, max_samples=None), ["cost on the trace"]),
        (cm.MMC(ridge=0), []),
        (cm.ITML(), []),
    ],
)
def test_additions_follow_the_parameters(model, additions):
    assert model.additions == additions


@pytest.mark.parametrize(
    ("model", "additions"),
    [
        (cm.HM3L([3, 3]), ["early stopping", "another solver than Algorithm 1"]),
        (cm.MTSRML([3, 3]), ["Euclidean share"]),
        (cm.LMNN(max_features=None), ["cost on the trace"]),
    ],
)
def test_after_a_fit_to_pairs_only_the_steps_that_ran_are_listed(model, additions, X, y):
    every_step = model.additions
    rows = np.column_stack([np.tile(np.arange(30), 2), np.r_[3:33, 11:41] % 30])
    assert model.fit(X[rows], y[rows[:, 0]] == y[rows[:, 1]]).additions == additions
    assert model.fit(X, y).additions == every_step != additions


def test_six_methods_are_our_readings():
    readings = {name for name in METHODS if getattr(cm, name).our_reading}
    assert readings == {"HMML", "MKE", "LM3L", "PMML", "EMGMML", "MWH"}


def algorithm_1(views, pairs, y, d, gamma, C, alpha, mu, beta, eta):
    """The paper's lines, pair by pair: M and the P_k after each iteration."""
    K = len(views)
    b, c = np.where(y > 0, mu, beta), C * np.where(y > 0, alpha, 1 - alpha)
    B = [[np.outer(X[i] - X[j], X[i] - X[j]) for X in views] for i, j in pairs]
    M, P = np.eye(d), [PCA(d).fit(X).components_ for X in views]

    def active(M):
        dist = [sum(np.trace(P[k].T @ M @ P[k] @ Bp[k]) for k in range(K)) / K for Bp in B]
        return [p for p in range(len(pairs)) if y[p] * (dist[p] - b[p]) >= 0]

    while True:
        terms = (c[p] * y[p] * P[k] @ B[p][k] @ P[k].T / K for p in active(M) for k in range(K))
        values, vectors = np.linalg.eigh(M - eta * (np.eye(d) + sum(terms)))
        M = vectors @ np.diag(np.maximum(values, 0)) @ vectors.T
        G = [sum(c[p] * y[p] * B[p][k] / K for p in active(M)) for k in range(K)]
        P = [P[k] - eta * (2 * gamma * P[k] + 2 * M @ P[k] @ G[k]) for k in range(K)]
        yield M, P


@pytest.mark.filterwarnings("error")
def test_published_hm3l_is_algorithm_1_iterate_by_iterate(X, y):
    views, rows = [X[:, :4] / 3, X[:, 3:] / 3], np.arange(30)
    pairs = np.column_stack([np.r_[rows, rows], np.r_[rows + 3, rows + 1] % 30])
    labels = np.where(y[pairs[:, 0]] == y[pairs[:, 1]], 1, -1)
    settings, eta = {"gamma": 0.7, "C": 2.0, "alpha": 0.4, "mu": 0.3, "beta": 1.2}, 0.03
    model = cm.HM3L.published(n_components=2, scale=False, solver=Algorithm1(eta), **settings)
    iterates, objectives = algorithm_1(views, pairs, labels, 2, eta=eta, **settings), []
    for steps, (M, P) in zip(range(1, 13), iterates, strict=False):
        model.set_params(max_iter=steps).fit_pairs(views, pairs, labels)
        assert_allclose(model.solution_.x[0], M, atol=1e-10)
        assert_allclose(np.hstack(model.solution_.x[1]), np.hstack(P), atol=1e-10)
        for found, Pk in zip(model.metrics_, P, strict=True):
            assert_allclose(found, Pk.T @ M @ Pk, atol=1e-10)
        objectives.append(model.solution_.objective)
    assert (np.diff(objectives) > 0).any()  # so the last iterate is not always the best
