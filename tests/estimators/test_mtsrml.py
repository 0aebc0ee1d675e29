import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import cvxmetric as cm
from cvxmetric.validation.accuracy.trial import Split, run_trial

POSTER = {"discriminant": False, "mix": 0, "random_state": 0}


def positive_part(D):
    values, vectors = np.linalg.eigh(D)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def test_a_case_solved_by_hand():
    # One dissimilar doublet u = (2, 0): K = 16 and lam_max = 32, so a = (1 - ratio) / 16.
    model = cm.MTSRML(scale=False, lam_ratio=0.25, **POSTER)
    model.fit_pairs([[0.0, 5], [2, 5], [1, 9]], [[0, 1]], [-1])
    assert model.problem_.lam == pytest.approx(8)
    assert_allclose(model.metrics_[0], [[0.75 / 4, 0], [0, 0]], atol=1e-6)


@pytest.mark.parametrize("width", [3, 40])
def test_the_metrics_are_the_projected_sums_of_doublets(X, y, width):
    views = [X[:, :3], X[:, 3:] @ np.random.default_rng(0).standard_normal((3, width))]
    model = cm.MTSRML(**POSTER).fit(views, y)
    first, second = model.pairs_.T
    assert_allclose(model.problem_.z, np.where(y[first] == y[second], -1, 1))
    for k, (view, M) in enumerate(zip(views, model.metrics_, strict=True)):
        scaled = model.scalings_[k].apply(view)
        u = scaled[first] - scaled[second]
        assert_allclose(M, positive_part((u.T * model.solution_.x[:, k]) @ u), atol=1e-9)


def test_mix_is_the_euclidean_share_of_the_mean_squared_distance(X, y):
    def squared(mix):
        model = cm.MTSRML(**(POSTER | {"mix": mix}))
        return pdist(model.fit_transform(X, y), "sqeuclidean")

    learned, plain = squared(0), pdist(X / X.std(axis=0), "sqeuclidean")
    assert_allclose(squared(0.3), 0.7 * learned + 0.3 * plain * learned.mean() / plain.mean())


@pytest.mark.parametrize("solver", ["apg", "scs", "clarabel", cm.solvers.APG(restart=False)])
def test_every_solver_learns_the_same_distances(X, y, solver):
    expected = cm.MTSRML([3, 3], lam_ratio=0.1, random_state=0).fit(X, y)
    model = cm.MTSRML([3, 3], lam_ratio=0.1, random_state=0, solver=solver).fit(X, y)
    assert model.solution_.status == "optimal"
    assert_allclose(pdist(model.transform(X)), pdist(expected.transform(X)), rtol=1e-2)


@pytest.mark.parametrize(("pairs", "count"), [("random", 50), ("all", 435)])
def test_the_kinds_of_doublets(X, y, pairs, count):
    model = cm.MTSRML([3, 3], pairs=pairs, n_pairs=50, random_state=0).fit(X, y)
    assert model.solution_.x.shape == (count, 2)


@pytest.mark.parametrize("ratio", [1, 2])
def test_from_lam_max_up_no_group_is_left(X, y, ratio):
    with pytest.warns(UserWarning, match="no doublet is left") as notes:
        model = cm.MTSRML([3, 3], lam_ratio=ratio).fit(X, y)
    assert f"lam_max = {model.problem_.lam_max:.6g}" in str(notes[0].message)
    assert (model.solution_.status, model.solution_.iterations) == ("optimal", 0)
    assert not any(part.any() for part in (model.solution_.x, model.transform(X), *model.metrics_))


def test_classes_of_several_clouds_are_no_worse_off_than_without_learning():
    data = cm.load("handwritten")
    views, parity = [view[::4] for view in data.views], data.y[::4] % 2
    scores = [
        run_trial(name, views, parity, Split.stratified(parity, 0), svms=False).accuracy["1-NN"]
        for name in ("Euclidean", "MTSRML")
    ]
    assert scores[1] >= scores[0] - 0.02


@pytest.mark.slow
def test_accuracy_on_msrc(shared_data):
    data = cm.load(shared_data / "msrc.npz")
    splits = (Split.stratified(data.y, seed) for seed in range(10))
    trials = [run_trial("MTSRML", data.views, data.y, split, svms=False) for split in splits]
    assert np.mean([trial.accuracy["1-NN"] for trial in trials]) >= 0.95
