"""What a fitted estimator gives: metric-learn's matrices, importances, names and distances."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError

import cvxmetric as cm
from cvxmetric.estimators.scaling import ViewScaling

PAIRS = np.column_stack(np.triu_indices(30, 1))


@pytest.mark.filterwarnings("ignore:.*iteration_limit")
@pytest.mark.parametrize("width", [3, 40])
def test_matrices_metrics_and_importances_are_in_the_original_units(learner, method, X, y, width):
    rng = np.random.default_rng(0)
    X = np.hstack([X, X[:, :1] + rng.standard_normal((30, width - 3))])
    units = 10.0 ** rng.integers(-3, 4, X.shape[1])
    X, new = units * (X + 5), units * (X + rng.standard_normal(X.shape))
    model = learner(views=[3, width], max_iter=10, tol=0.1).fit(X, y)
    distances, metric = pdist(model.transform(new)), pickle.loads(pickle.dumps(model.get_metric()))
    assert_allclose(model.pair_score(new[PAIRS]), -distances)
    assert_allclose(model.pair_score(new, PAIRS), -distances)
    assert metric(new[0], new[1]) == pytest.approx(distances[0])
    assert metric(new[0], new[2], squared=True) == pytest.approx(distances[1] ** 2)

    alone = [np.where(np.repeat(kept, [3, width]), X, X[0]) for kept in ([1, 0], [0, 1])]
    spreads = np.array([pdist(model.transform(part), "sqeuclidean").mean() for part in alone])
    assert_allclose(model.view_importances_, spreads / spreads.sum(), atol=1e-9)

    if method is cm.MKE:
        assert not hasattr(model, "components_")
        with pytest.raises(ValueError, match="not linear"):
            model.get_mahalanobis_matrix()
        return
    u = new[PAIRS[:, 0]] - new[PAIRS[:, 1]]
    assert_allclose(
        u @ model.components_.T, -np.diff(model.transform(new)[PAIRS], axis=1)[:, 0], atol=1e-9
    )
    assert_allclose(np.vecdot(u @ model.get_mahalanobis_matrix(), u), distances**2)


def test_components_follow_the_columns_that_views_picked(X, y):
    model = cm.EMGMML({"u": [5, 0, 2], "v": [1, 2, 3, 4]}, random_state=0).fit(X, y)
    assert_allclose(pdist(X @ model.components_.T), pdist(model.transform(X)))


def test_normalised_rows_have_no_matrix_and_the_error_says_how_to_get_one(X, y):
    views = {"size": X, "words": np.random.default_rng(0).poisson(0.3, (30, 9))}
    model, rows = cm.EMGMML().fit(views, y), np.hstack(list(views.values()))
    for ask in (model.get_mahalanobis_matrix, lambda: model.components_):
        with pytest.raises(ValueError, match=r"rows of words were normalised.*scale='columns'"):
            ask()
    assert model.get_metric()(*rows[:2]) == pytest.approx(model.pair_distance(views, [[0, 1]])[0])
    model.set_params(scale={"words": "columns"}).fit(views, y)
    assert_allclose(pdist(rows @ model.components_.T), pdist(model.transform(views)))


def test_a_metric_outlives_a_new_fit_and_holds_no_sample(X, y):
    model = cm.GMML(random_state=0).fit(X, y)
    metric, before = model.get_metric(), model.pair_distance(X, [[0, 1]])[0]
    assert len(pickle.dumps(metric)) < len(pickle.dumps(model)) / 4
    model.fit(X[:, :2], y)
    assert metric(X[0], X[1]) == pytest.approx(before)
    with pytest.raises(ValueError, match="expecting 6 features"):
        metric(X[0, :2], X[1, :2])


def test_nothing_is_given_before_a_fit(X):
    model = cm.ITML()
    for ask in (model.get_metric, model.get_mahalanobis_matrix, lambda: model.pair_score(X[PAIRS])):
        with pytest.raises(NotFittedError):
            ask()
    assert not hasattr(model, "components_")


def test_a_view_of_noise_matters_least(X, y):
    views = [y[:, None] + 0.1 * X[:, :2], np.random.default_rng(1).standard_normal((30, 2))]
    assert cm.HM3L(random_state=0).fit(views, y).view_importances_[0] > 0.9


def test_output_names_can_say_which_view_a_column_comes_from(X, y):
    views = {"colour": X[:, :2], "shape": X[:, 2:5]}
    model = cm.EMGMML(verbose_feature_names_out=True).set_output(transform="pandas")
    output = model.fit_transform(views, y)
    assert list(output.columns[1:3]) == ["colour__emgmml1", "shape__emgmml0"]
    changed = model.transform(views | {"shape": 2 * views["shape"]}) != output
    assert list(changed.any()) == [name.startswith("shape") for name in output.columns]
    joint = cm.GMML(verbose_feature_names_out=True).fit(views, y)
    assert joint.get_feature_names_out()[0] == "colour+shape__gmml0"


def test_the_square_matrices_of_a_very_wide_view_are_refused(y):
    X = sparse.random_array((30, 50_000), density=1e-3, rng=0)
    model = cm.MTSRML(scale=False, max_features=4).fit(X, y)
    with pytest.raises(ValueError, match=r"18\.6 GiB.*use factors_"):
        _ = model.metrics_
    with pytest.raises(ValueError, match=r"18\.6 GiB.*use components_"):
        model.get_mahalanobis_matrix()
    assert model.components_.shape[1] == 50_000
    assert "MTSRML" in model._repr_html_()


def test_pair_distance_maps_only_the_rows_that_it_is_asked_about(X, y, monkeypatch):
    model, mapped, apply = cm.GMML().fit(X, y), [], ViewScaling.apply
    expected = np.linalg.norm(np.subtract(*model.transform(X[[7, 3]])))
    monkeypatch.setattr(ViewScaling, "apply", lambda s, rows: mapped.append(rows) or apply(s, rows))
    assert_allclose(model.pair_distance(X, [[7, 3], [3, 3]]), [expected, 0])
    assert_array_equal(mapped, [X[[3, 7]]])


def test_hm3l_squared_distances_are_k_times_those_of_eq_1(X, y):
    model = cm.HM3L([2, 2, 2], random_state=0).fit(X, y)
    eq1 = model.problem_.distances(model.solution_.x)
    assert_allclose(model.pair_distance(X, model.pairs_) ** 2, 3 * eq1, atol=1e-12)
