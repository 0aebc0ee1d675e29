"""Small problems and a command runner, for the tests of every folder."""

import math

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.cli import main
from cvxmetric.estimators.pairs import random_pairs


@pytest.fixture(scope="session")
def make_step():
    """Three classes in two views. From `apart=20` or so, eq. 3 is feasible."""

    def make(seed=0, d=3, count=60, apart=1.5, scale=1.0, **settings):
        rng = np.random.default_rng(seed)
        classes = np.arange(60) % 3
        views = [apart * rng.normal(size=(3, d))[classes] + rng.normal(size=(60, d)) for _ in "ab"]
        views = [scale * view for view in views]
        return cm.MetricStep(views, *random_pairs(classes, count, rng), **settings)

    return make


@pytest.fixture(scope="session")
def pair_matrices():
    """Every A_p of eq. 1, by loops."""

    def matrices(step):
        return np.array(
            [
                np.mean([np.outer(v[i] - v[j], v[i] - v[j]) for v in step.views], axis=0)
                for i, j in step.pairs
            ]
        )

    return matrices


@pytest.fixture(scope="session")
def make_lasso():
    """Doublets of three Gaussian classes, with lam as a share of lam_max."""

    def make(ratio=0.05, doublets=40, widths=(3, 8, 5), samples=30, seed=0):
        rng = np.random.default_rng(seed)
        y = rng.integers(3, size=samples)
        views = [rng.normal(size=(3, w))[y] + rng.normal(size=(samples, w)) for w in widths]
        views = [view / np.sqrt(view.shape[1]) for view in views]
        pairs = rng.integers(samples, size=(doublets, 2))
        z = np.where(y[pairs[:, 0]] == y[pairs[:, 1]], -1.0, 1.0)
        problem = cm.GroupLasso.from_doublets(views, pairs, z, 1.0)
        return problem.at(ratio * problem.lam_max)

    return make


@pytest.fixture(scope="session")
def kernels_of():
    """K_m[i, j] = <T_mi, T_mj> with T_mi = u_mi u_mi', as the poster defines it."""

    def kernels(problem):
        i, j = problem.pairs.T
        outer = [np.einsum("pa,pb->pab", v[i] - v[j], v[i] - v[j]) for v in problem.views]
        return [T.reshape(len(i), -1) @ T.reshape(len(i), -1).T for T in outer]

    return kernels


@pytest.fixture(scope="session")
def make_whole():
    def make(seed=0, widths=(3, 2), count=30, n_components=2, **settings):
        rng, classes = np.random.default_rng(seed), np.arange(18) % 3
        views = [rng.normal(size=(3, w))[classes] + 0.4 * rng.normal(size=(18, w)) for w in widths]
        pairs, labels = random_pairs(classes, count, rng)
        return cm.HierarchicalMetric(views, pairs, labels, n_components, **settings)

    return make


@pytest.fixture(scope="session")
def problems():
    """Small instances in which no two settings are equal, so that none can stand for another."""
    rng = np.random.default_rng(0)
    classes = np.arange(12) % 2
    views = [rng.normal(size=(12, 3)) + 4 * np.outer(classes, [1, k, -1]) for k in range(2)]
    pairs = np.column_stack(np.triu_indices(12, 1))[::5]
    labels = np.where(classes[pairs[:, 0]] == classes[pairs[:, 1]], 1, -1)
    settings = {"mu": 0.12, "beta": 1.25, "alpha": 0.3}
    doublets = cm.GroupLasso.from_doublets([views[0], views[1][:, :2]], pairs, -labels, 1.0)
    return {
        "eq3": cm.MetricStep(views, pairs, labels, C=math.inf, **settings),
        "eq4": cm.MetricStep(views, pairs, labels, C=0.02, **settings),
        "doublets": doublets.at(0.05 * doublets.lam_max),
        "kernels": cm.GroupLasso(rng.normal(size=(3, 5, 5)), rng.normal(size=5), 1.5),
        "whole": cm.HierarchicalMetric(
            [views[0], views[1][:, :2]], pairs, labels, 2, 0.7, C=2, bound_effort=0.5, **settings
        ),
    }


@pytest.fixture(scope="session")
def optima(problems):
    return {name: cm.solve(p, tol=1e-9) for name, p in problems.items() if p.convex}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder: (exit status, standard output, standard error)."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def y():
    return np.arange(30) % 3


@pytest.fixture
def X(y):
    """30 rows, 3 overlapping classes, and two views of 3 correlated columns."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((30, 6)) @ (np.eye(6) + 0.5 * rng.standard_normal((6, 6)))
    return 1.5 * rng.standard_normal((3, 6))[y] + noise
