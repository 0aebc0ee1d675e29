"""What a fit learns from: triplets, unlabelled rows, drawn pairs, and the last solution."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import cvxmetric as cm

TRIPLET_METHODS = [cm.LMNN, cm.HMML, cm.MKE]


@pytest.mark.parametrize("method", TRIPLET_METHODS)
def test_exactly_the_given_triplets_are_used(learner, X):
    # Anchor 0 has two neighbours with impostors of their own, and one triplet comes twice.
    triplets = np.array([[0, 3, 1], [0, 6, 2], [0, 6, 4], [5, 8, 0], [5, 8, 0], [3, 0, 7]])
    model = learner().fit_triplets(X, triplets)
    assert_array_equal(model.triplets_, triplets)
    points = np.hstack(model.problem_.views)
    posed = points[model.problem_.triplets()].reshape(-1, 3 * points.shape[1])
    assert sorted(posed.tolist()) == sorted(points[triplets].reshape(6, -1).tolist())


def test_one_triplet_by_hand():
    # (1 - mu) m + mu [1 + m - 9 m]+ is least at m = 1/8.
    model = cm.LMNN(scale=False, ridge=0, tol=1e-9)
    for given in (([[0], [1], [3], [0.5]], [[0, 1, 2]]), ([[[0], [1], [3]]],)):
        assert_allclose(model.fit_triplets(*given).get_mahalanobis_matrix(), [[1 / 8]], rtol=1e-7)


@pytest.mark.parametrize("triplets", [[[0, 1]], [[0, 1, 30]], [[0, 1, 2.5]], np.empty((0, 3), int)])
def test_bad_triplets_are_refused(X, triplets):
    with pytest.raises(ValueError, match="triplets"):
        cm.LMNN().fit_triplets(X, triplets)


def test_unlabelled_rows_are_in_no_pair_or_triplet(learner, method, X, y):
    known = np.arange(30) % 5 > 0
    model = learner(unlabelled=-1, scale=False).fit(X, np.where(known, y, -1))
    if method in TRIPLET_METHODS:
        assert len(model.problem_.views[0]) == 24
        assert_array_equal(model.problem_.impostors, pd.factorize(y[known])[0])
    else:
        assert known[model.pairs_].all()
        assert_array_equal(model.pair_labels_ > 0, np.equal(*y[model.pairs_.T]))
    if method in (cm.GMML, cm.MMC, cm.LMNN):
        without = learner(scale=False).fit(X[known], y[known])
        assert_allclose(pdist(model.transform(X)), pdist(without.transform(X)), atol=1e-6)


@pytest.mark.parametrize(
    ("classes", "marker", "written"),
    [
        ([0, 1, 2], 9, 9),
        ([5, 1, 2], 0, 0),
        ([0.0, 1.0, 2.0], np.nan, np.nan),
        ("abc", "?", "?"),
        ("abc", -1, -1),
        ("abc", np.nan, None),
        ("abc", np.nan, np.nan),
        ("abc", pd.NA, pd.NA),
    ],
)
@pytest.mark.parametrize("store", [list, pd.Series])
def test_any_marker_will_do(X, y, classes, marker, written, store):
    expected = cm.GMML(unlabelled=-1, random_state=0).fit(X, np.r_[-1, -1, y[2:]]).pairs_
    labels = store([written, written, *(classes[c] for c in y[2:])])
    assert_array_equal(cm.GMML(unlabelled=marker, random_state=0).fit(X, labels).pairs_, expected)


def test_by_default_minus_one_is_a_class(X, y):
    assert (y[cm.GMML().fit(X, y - 1).pairs_] == 0).any()
    with pytest.raises(ValueError, match="every label in y is -1"):
        cm.GMML(unlabelled=-1).fit(X, np.full(30, -1))


@pytest.mark.parametrize(("n", "n_pairs"), [(30, None), (30, 20_000), (30, 200), (100, None)])
def test_mmc_takes_each_pair_once(n, n_pairs):
    X = np.random.default_rng(0).standard_normal((n, 2))
    pairs = cm.MMC(n_pairs=n_pairs, random_state=0).fit(X, np.arange(n) % 3).pairs_
    assert len(np.unique(np.sort(pairs), axis=0)) == len(pairs)
    assert (len(pairs) == 435) == (n == 30 and n_pairs != 200)


@pytest.mark.filterwarnings("error")
def test_a_ridge_of_zero_is_taken_at_full_rank_and_never_changed_in_silence(X, y):
    for model in (cm.LM3L([3, 3], ridge=0, n_pairs=100), cm.MMC(ridge=0)):
        assert model.set_params(random_state=0).fit(X, y).solution_.converged
        assert model.problem_.arguments()["ridge"] == 0
    singular = np.column_stack([X, X[:, 0] - X[:, 1]])
    with pytest.warns(UserWarning, match="singular.*used ridge=1e-06"):
        cm.MMC(ridge=0).fit(singular, y)


def test_a_warm_start_keeps_the_pairs_and_needs_no_more_steps(learner, method, X, y):
    model = learner(warm_start=True, random_state=None).fit(X, y)
    first, pairs = model.solution_, getattr(model, "pairs_", None)
    again = model.fit(X, y).solution_
    assert_array_equal(getattr(model, "pairs_", None), pairs)
    assert again.objective <= first.objective + 1e-9 * abs(first.objective)
    if model.problem_.convex:
        assert again.iterations == 0


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (cm.MTSRML([3, 3], solver="apg", tol=1e-4), {"lam_ratio": 0.029}),
        (cm.HM3L([3, 3], early_stopping=False, C=1.0, tol=1e-2), {"C": 1.05}),
    ],
)
def test_a_grid_starts_from_the_last_solution(X, y, model, change):
    model.set_params(warm_start=True, random_state=0).fit(X, y)
    warm = model.set_params(**change).fit(X, y).solution_
    cold = model.set_params(warm_start=False).fit(X, y).solution_
    assert warm.iterations < cold.iterations
    assert warm.objective <= 1.01 * cold.objective


def test_other_data_starts_cold(X, y):
    model = cm.HM3L([3, 3], warm_start=True, random_state=0).fit(X, y)
    for other, labels in ((X[::-1], y), (X[:24], y[:24])):
        expected = cm.HM3L([3, 3], random_state=0).fit_transform(other, labels)
        assert_array_equal(model.fit_transform(other, labels), expected)
