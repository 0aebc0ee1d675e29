"""What every estimator owes to scikit-learn's users."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import cvxmetric as cm
from cvxmetric.estimators.methods import COMPARISON, OURS
from cvxmetric.estimators.pairs import all_pairs
from cvxmetric.estimators.posing import small_problem

LEFT_OUT_OF_CHECK_ESTIMATOR = (
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_global_output_transform_pandas",
    "check_transformer_get_feature_names_out",
    "check_transformer_get_feature_names_out_pandas",
    "check_dataframe_column_names_consistency",
)


@pytest.mark.parametrize(
    "method", [*OURS, *(pytest.param(m, marks=pytest.mark.slow) for m in COMPARISON)], indirect=True
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_scikit_learn_check_passes(method):
    results = estimator_checks.check_estimator(method(), on_fail=None, on_skip=None)
    unpassed = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    unpassed.pop("check_array_api_input", None)  # scikit-learn skips it without SCIPY_ARRAY_API
    assert not unpassed
    assert not any(r["status"] == "failed" for r in results)
    for name in LEFT_OUT_OF_CHECK_ESTIMATOR:
        getattr(estimator_checks, name)(method.__name__, method())


@pytest.mark.slow
def test_grid_search_over_a_pipeline(learner, X, y):
    pipeline = make_pipeline(learner(), KNeighborsClassifier(1))
    grid = {f"{pipeline.steps[0][0]}__scale": [True, False]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.5
    assert search.best_estimator_[0].views == [3, 3]


def test_clone_and_pickle_keep_the_metric(learner, X, y):
    model = learner().fit(X, y)
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.transform(X), model.transform(X))
    assert restored.problem_.objective(restored.solution_.x) == pytest.approx(
        model.solution_.objective
    )
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).transform(X)


@pytest.mark.slow
def test_every_form_of_input_gives_the_same_distances(learner, method, X, y):
    if method is cm.LM3L:  # the forms round differently, and its default tol fixes only two digits
        learner = partial(learner, tol=1e-7)
    expected = pdist(learner().fit_transform(X, y))
    frame = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(30)[::-1])
    forms = (frame, sparse.csc_array(X), [X[:, :3], sparse.csr_matrix(X[:, 3:])])
    for form in forms:
        model = learner(views=None if isinstance(form, list) else [3, 3]).fit(form, pd.Series(y))
        assert_allclose(pdist(model.transform(form)), expected, atol=1e-3 * expected.max())


def test_pandas_output_has_feature_names(learner, method, X, y):
    frame = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(100, 130))
    output = learner().set_output(transform="pandas").fit_transform(frame, y)
    assert output.columns[0] == f"{method.__name__.lower()}0"
    assert output.index.equals(frame.index)


def test_the_users_own_pairs_teach_the_metric(learner, y):
    X = np.random.default_rng(1).standard_normal((30, 6))
    X[:, [0, 3]] = y[:, None] + 0.2 * X[:, [0, 3]]
    pairs, labels = all_pairs(y)
    distances = learner().fit_pairs(X, pairs, labels).pair_distance(X, pairs)
    plain = pdist(X / X.std(axis=0))

    def contrast(d):
        return d[labels < 0].mean() / d[labels > 0].mean()

    assert contrast(distances) > contrast(plain)


def test_progress_goes_to_standard_error_on_request(learner, method, X, y, capsys):
    learner().fit(X, y)
    assert capsys.readouterr() == ("", "")
    model = learner(verbose=True).fit(X, y)
    printed = capsys.readouterr()
    assert not printed.out
    assert f"{method.__name__}: {model.solution_.status} after" in printed.err


@pytest.mark.slow
def test_wine_in_three_views_scores_at_least_090(method):
    model = make_pipeline(method(views=[4, 4, 5], random_state=0), KNeighborsClassifier(1))
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    scores = cross_val_score(model, *load_wine(return_X_y=True), cv=folds, error_score="raise")
    assert scores.mean() >= 0.90


def test_a_small_problem_is_posed_on_large_data(method):
    data = cm.load("handwritten")
    problem = small_problem(method.__name__, data.views[:2], data.y)
    assert isinstance(problem, cm.Problem)
    assert problem.reference_entries < 1_000_000
