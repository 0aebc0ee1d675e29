import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import fbeta_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.utils import estimator_checks

import cvxmetric as cm
from cvxmetric.estimators.pairs import random_pairs


class OnALine(BaseEstimator):
    """A metric that learns nothing, so that the distances are known."""

    def fit(self, X, y):
        return self

    def pair_distance(self, X):
        return np.abs(X[:, 0, 0] - X[:, 1, 0])


def apart(distances):
    return np.array([[[0.0], [distance]] for distance in distances])


@pytest.fixture
def pairs_and_labels(y):
    X = np.random.default_rng(1).standard_normal((30, 6))
    X[:, [0, 3]] = y[:, None] + 0.15 * X[:, [0, 3]]
    rows, labels = random_pairs(y, 120, np.random.default_rng(0))
    return X[rows], labels.astype(int)


def test_a_case_solved_by_hand():
    pairs, labels = apart([1, 2, 3, 4, 6, 7]), [1, 1, -1, 1, -1, -1]
    model = cm.PairClassifier(OnALine()).fit(pairs[[0, 1, 3, 4]], [1, 1, 1, -1])
    assert model.threshold_ == 5
    assert_array_equal(model.predict(pairs), [1, 1, 1, 1, -1, -1])
    assert_array_equal(model.decision_function(pairs), [-1, -2, -3, -4, -6, -7])
    assert model.score(pairs, labels) == pytest.approx(8 / 9)
    assert model.calibrate_threshold(pairs, labels, "max_tpr", min_rate=1).threshold_ == 2.5
    assert model.calibrate_threshold(pairs, labels, "max_tnr", min_rate=1).threshold_ == 5


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=8))
def test_no_other_threshold_does_better(cases):
    distances, similar = map(np.array, zip((2, True), (3, False), *cases, strict=True))
    pairs, rivals = apart(distances), [distances <= cut for cut in range(-1, 6)]
    model = cm.PairClassifier(OnALine()).fit(pairs, similar)
    assert np.sum(model.predict(pairs) == similar) == max(np.sum(r == similar) for r in rivals)
    found = model.calibrate_threshold(pairs, similar, "f_beta", beta=2).predict(pairs)
    scores = [5 * (r & similar).sum() / (4 * similar.sum() + r.sum()) for r in rivals]
    assert fbeta_score(similar, found, beta=2) == pytest.approx(max(scores))


def test_every_method_verifies_unseen_pairs(learner, pairs_and_labels):
    pairs, labels = pairs_and_labels
    model = cm.PairClassifier(learner()).fit(pairs[:90], labels[:90])
    assert model.score(pairs[90:], labels[90:]) > 0.8
    assert np.mean(model.predict(pairs[90:]) == labels[90:]) > 0.7


def test_each_coding_of_labels_is_learned_and_given_back(pairs_and_labels):
    pairs, signs = pairs_and_labels
    model = cm.PairClassifier(cm.GMML())
    similar, threshold = model.fit(pairs, signs).predict(pairs) > 0, model.threshold_
    for no, yes in [(0, 1), (False, True), (-1.0, 1.0)]:
        labels = np.where(signs > 0, yes, no)
        found = model.fit(pairs.tolist(), labels.tolist()).predict(pairs)
        assert model.threshold_ == threshold
        assert_array_equal(found, np.where(similar, yes, no), strict=True)


def test_pairs_of_samples_are_pairs_of_row_numbers(X, y):
    rows = np.column_stack([np.arange(30), np.arange(30) * 7 % 29 + 1])
    labels = np.where(y[rows[:, 0]] == y[rows[:, 1]], 1, -1)
    expected = cm.GMML().fit_pairs(X, rows, labels).get_mahalanobis_matrix()
    for pairs in (X[rows], X[rows].tolist(), list(X[rows])):
        assert_allclose(cm.GMML().fit(pairs, labels).get_mahalanobis_matrix(), expected)


def test_model_selection(pairs_and_labels):
    pairs, labels = pairs_and_labels
    model = cm.PairClassifier(cm.GMML())
    for scoring in (None, "accuracy", "roc_auc"):
        grid = {"estimator__ridge": [1e6, 1e-3]}
        search = GridSearchCV(model, grid, scoring=scoring, cv=2, error_score="raise")
        assert search.fit(pairs, labels).best_params_ == {"estimator__ridge": 1e-3}
    assert np.mean(cross_val_predict(model, pairs, labels, cv=2) == labels) > 0.8


def test_a_frozen_metric_only_gets_a_threshold(X, y, pairs_and_labels):
    metric = cm.GMML(random_state=0).fit(X, y)
    model = cm.PairClassifier(FrozenEstimator(metric)).fit(*pairs_and_labels)
    assert_array_equal(model.decision_function(X[None, :2]), metric.pair_score(X, [[0, 1]]))


@pytest.mark.parametrize(
    ("pairs", "labels", "cause"),
    [
        (np.ones((2, 2)), [1, -1], r"shape \(count, 2, features\).*X\[pairs\]"),
        (np.ones((2, 3, 1)), [1, -1], r"shape \(count, 2, features\)"),
        (apart([1, 2]), [1, 2], "y holds 1, 2"),
        (apart([1, 2, 3]), [1, 0, -1], "y holds -1, 0, 1"),
        (apart([1, 2]), [1, 1], "1 class"),
        (apart([1, 2]), [1, -1, 1], "y has 3 labels"),
        (apart([1, np.nan]), [1, -1], "NaN"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_earlier_fit(pairs, labels, cause):
    model = cm.PairClassifier(cm.GMML()).fit(apart([1, 2]), [1, -1])
    with pytest.raises(ValueError, match=cause):
        model.fit(pairs, labels)
    with pytest.raises(NotFittedError):
        model.predict(apart([1]))


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
    ],
)
def test_the_scikit_learn_checks_that_fit_nothing(check):
    getattr(estimator_checks, check)("PairClassifier", cm.PairClassifier(cm.GMML()))


def test_what_the_other_checks_ask_holds_for_pairs(pairs_and_labels):
    """They make tables of their own, so they cannot be run on an estimator of pairs."""
    pairs, labels = pairs_and_labels
    pairs.flags.writeable = labels.flags.writeable = False
    model = cm.PairClassifier(inner := cm.GMML())
    assert model.fit(pairs, labels) is model
    assert model.estimator is inner
    assert not hasattr(inner, "factors_")
    assert (model.n_features_in_, list(model.classes_)) == (6, [-1, 1])
    scores, state = model.decision_function(pairs), dict(vars(model))
    assert_array_equal(model.predict(pairs) > 0, scores >= -model.threshold_)
    assert vars(model) == state
    assert_allclose(model.decision_function(pairs[::-7]), scores[::-7])
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(pairs), scores)
    assert_array_equal(clone(model).fit(pairs, labels).decision_function(pairs), scores)
    with pytest.raises(ValueError, match="expecting 6 features"):
        model.predict(pairs[:, :, :5])
