import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import cvxmetric as cm


def scores(result):
    assert not result.failed, str(result)
    return [row.scores() for row in result.rows]


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_pandas_output_changes_nothing(X, y, kind):
    arguments = [X[:, :3], kind(X[:, 3:])], ["MTSRML", "ITML+MWH", StandardScaler()]
    with config_context(transform_output="pandas"):
        found = cm.evaluate(*arguments, y=y, splits=1, each_view=False)
    assert scores(found) == scores(cm.evaluate(*arguments, y=y, splits=1, each_view=False))


@pytest.mark.filterwarnings("error")
def test_one_training_sample_a_class_is_enough_for_what_needs_no_pairs():
    y = np.arange(40) // 2
    X = np.random.default_rng(0).normal(size=(20, 5))[y] + 1e-3 * (np.arange(40) % 2)[:, None]
    result = cm.evaluate([X], ["MTSRML", PCA(3)], y=y, splits=2, test_size=0.5)
    assert result.row("Euclidean").scores() == result.row("PCA").scores() == [1, 1]
    assert "no two samples are similar" in result.row("MTSRML").error


def test_sparse_views_stay_sparse_for_whatever_takes_them(X, y, monkeypatch):
    seen, fit = [], cm.GMML.fit

    def spied_fit(self, X, y):
        seen.append([sparse.issparse(view) for view in X])
        return fit(self, X, y)

    takes_sparse = FunctionTransformer(lambda X: X.toarray())  # and nothing else
    same = {"a": "GMML", "b": StandardScaler(), "c": PCA(0.95)}
    options = {"y": y, "splits": 1, "each_view": False}
    expected = scores(
        cm.evaluate([X[:, :3], X[:, 3:]], same | {"d": FunctionTransformer()}, **options)
    )
    monkeypatch.setattr(cm.GMML, "fit", spied_fit)
    views = [X[:, :3], sparse.coo_matrix(X[:, 3:])]
    assert scores(cm.evaluate(views, same | {"d": takes_sparse}, **options)) == expected
    assert seen == [[False, True]]


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_missing_views_are_predicted_and_a_view_alone_is_scored_where_it_is(X, y, kind):
    X[::4, 3:] = np.nan
    views, train, test = [X[:, :3], kind(X[:, 3:])], np.arange(18), np.arange(18, 30)
    options = {"y": y, "cv": [(train, test)]}
    with pytest.raises(ValueError, match=r"'view1' is all NaN in row 0.*missing_views=True"):
        cm.evaluate(views, "GMML", **options)
    found = cm.evaluate(views, "GMML", **options, missing_views=True, tune=True, inner_cv=2)
    assert not found.failed, str(found)
    assert "missing views predicted" in found.row("GMML").additions
    tested = {row.view: row.trials[0].split.test.tolist() for row in found.rows}
    assert tested[None] == tested["view0"] == test.tolist()
    assert tested["view1"] == [row for row in test if row % 4]
