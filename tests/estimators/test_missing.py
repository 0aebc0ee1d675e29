"""Samples that lack whole views."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import cvxmetric as cm
from cvxmetric.estimators.missing import ViewImputer
from cvxmetric.estimators.scaling import ViewScaling

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def holed(X):
    X = X.copy()
    X[1::7, :3] = X[3::7, 3:] = np.nan
    return X


def test_every_method_fits_and_transforms_them(learner, holed, y):
    given = holed.copy()
    model = learner(missing_views=True).fit(given, y)
    points = model.transform(given)
    assert np.isfinite(points).all()
    assert_allclose(model.transform(given[[3]]), points[[3]], atol=1e-12)
    assert_array_equal(given, holed)
    assert "missing views predicted" in model.additions


def test_by_default_nan_is_an_error_that_names_the_option(X, holed, y):
    model = cm.GMML([3, 3])
    for call in (lambda: model.fit(holed, y), lambda: model.fit(X, y).transform(holed)):
        with pytest.raises(ValueError, match=r"'view0' is all NaN in row 1.*missing_views=True"):
            call()


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ((4, 0), np.nan, "NaN in part of row 4"),
        ((4, 0), np.inf, "infinity in row 4"),
        (4, np.nan, "row 4 of X is NaN in every view"),
        ((slice(None), slice(3)), np.nan, "'view0' is NaN for every sample"),
    ],
)
def test_other_gaps_are_still_refused(X, y, place, value, cause):
    X[place] = value
    with pytest.raises(ValueError, match=cause):
        cm.GMML([3, 3], missing_views=True).fit(X, y)


def test_the_option_changes_nothing_for_complete_samples(X, y, holed):
    models = [cm.MTSRML([3, 3], missing_views=on, random_state=0).fit(X, y) for on in (True, False)]
    assert_array_equal(models[0].transform(X), models[1].transform(X))
    assert np.isfinite(models[0].transform(holed)).all()


def test_the_prediction_is_the_conditional_mean():
    # Given a, the mean of b is 3 + 2a; the ridge and the sample leave a small error.
    rng = np.random.default_rng(0)
    a = rng.standard_normal((4_000, 1))
    views = [a, 3 + 2 * a + rng.standard_normal(a.shape)]
    scalings = [ViewScaling.fit(view) for view in views]
    views[0][::5] = views[1][1::5] = np.nan
    asked = [np.array([[-1.0], [2.0]]), np.full((2, 1), np.nan)]
    assert_allclose(ViewImputer.fit(views, scalings).completed(asked)[1], [[1], [7]], atol=0.1)


def test_every_way_to_leave_a_view_out_means_the_same(holed, y):
    model = cm.EMGMML({"u": 3, "v": 3}, missing_views=True, random_state=0)
    expected = model.fit_transform(holed, y)
    assert_allclose(model.transform({"u": holed[[3], :3]}), expected[[3]])
    assert_allclose(model.transform([None, holed[[1], 3:]]), expected[[1]])
    assert_allclose(model.fit_transform(sparse.csr_array(holed), y), expected)
    frames = [pd.DataFrame(part, index=np.arange(100, 130)) for part in np.hsplit(holed, 2)]
    assert_allclose(model.fit_transform([frames[0].dropna(), frames[1]], y), expected)
    with pytest.raises(ValueError, match="Give the frames one index"):
        model.fit([frame.dropna() for frame in frames], y)


@pytest.mark.slow
@pytest.mark.parametrize("method", [cm.HM3L, cm.MTSRML])
def test_it_beats_filling_in_the_means(method):
    """The gain is about 0.01, which is the noise of one fold. So every sample is tested twice."""
    data, rng = cm.load("handwritten"), np.random.default_rng(0)
    absent = rng.random((2_000, 6)) < 0.3
    absent[absent.all(axis=1), 0] = False
    X = np.where(np.repeat(absent, data.widths, axis=1), np.nan, data.X)
    thirds = np.arange(2_000) % 3
    folds = [(np.flatnonzero(thirds == k), np.flatnonzero(thirds != k)) for k in range(3)]
    predicted, filled = (
        cross_val_score(make_pipeline(*steps, KNeighborsClassifier(1)), X, data.y, cv=folds)
        for steps in (
            [method(data.widths, missing_views=True, random_state=0)],
            [SimpleImputer(), method(data.widths, random_state=0)],
        )
    )
    assert predicted.mean() >= filled.mean()


def test_sparse_text_with_gaps_stays_sparse(X, y):
    text = sparse.random_array((30, 200), density=0.05, rng=0).toarray()
    text[[4, 9]] = np.nan
    model = cm.MTSRML(max_features=5, missing_views=True, random_state=0)
    points = model.fit_transform([X, sparse.csr_array(text)], y)
    assert_allclose(points, model.transform([X, text]), atol=1e-12)
    assert sparse.issparse(model._imputer_.completed([X, sparse.csr_array(text)])[1])


@pytest.fixture
def text():
    """A sparse view that samples 4 and 9 lack."""
    rng = np.random.default_rng(0)
    words = rng.random((30, 200)) * (rng.random((30, 200)) < 0.06)
    words[[4, 9]] = 0
    return words


@pytest.mark.filterwarnings("error::cvxmetric.estimators.missing.EmptyRowsWarning")
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("max_features", [None, 5])
def test_empty_rows_can_mean_what_rows_of_nan_do(X, y, text, kind, max_features):
    blanked = np.where(text.any(axis=1, keepdims=True), text, np.nan)
    model = cm.EMGMML(max_features=max_features, missing_views=True, random_state=0)
    expected = model.fit_transform([X, blanked], y)
    given = kind(text)
    model.set_params(missing_views="empty").fit([X, given], y)
    assert_allclose(model.transform([X, given]), expected, atol=1e-9)
    assert_allclose(model.transform([X[[4]], kind(text[[4]])]), expected[[4]], atol=1e-9)
    assert_array_equal(sparse.csr_array(given).toarray(), text)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("missing_views", [False, True])
def test_empty_rows_that_count_as_present_are_warned_of(X, y, text, kind, missing_views):
    model = cm.GMML(missing_views=missing_views)
    with pytest.warns(UserWarning, match=r"empty rows \(2 in 'words'\).*missing_views='empty'"):
        model.fit({"image": X, "words": kind(text)}, y)


@pytest.mark.filterwarnings("error")
def test_zeros_of_a_dense_view_or_of_the_only_view_are_no_cause_for_doubt(X, y, text):
    X[4, :3] = 0
    for views in ([X[:, :3], X[:, 3:]], [text]):
        assert cm.GMML().fit(views, y).solution_.converged


def test_what_empty_rows_cannot_stand_for(X, y, text, monkeypatch):
    model = cm.GMML(max_features=5, missing_views="empty")
    with pytest.raises(ValueError, match="row 4 of X is empty or NaN in every view"):
        model.fit([text, text], y)
    with pytest.raises(ValueError, match="'view1' is empty for every sample"):
        model.fit([X, sparse.csr_array((30, 9))], y)
    with pytest.raises(ValueError, match="True or False, or 'empty', not 'zero'"):
        cm.GMML(missing_views="zero").fit(X, y)
    monkeypatch.setattr("cvxmetric.estimators.missing.DENSE_ENTRY_LIMIT", 300)
    with pytest.raises(ValueError, match="2 samples lack a sparse view of 200 columns"):
        model.fit([X, sparse.csr_array(text)], y)
