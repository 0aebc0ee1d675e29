"""Pairs, scaling, reduction and the checks on labels."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

import cvxmetric as cm
from cvxmetric.estimators.pairs import nearest_neighbours, neighbour_pairs, random_pairs
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.formulations.operators.principal_axes import principal_axes


@given(st.lists(st.integers(-1, 3), min_size=2, max_size=20), st.integers(2, 50))
def test_random_pairs_carry_their_true_labels(classes, count):
    y = np.array(classes)
    pairs, labels = random_pairs(y, count, np.random.default_rng(0))
    first, second = pairs.T
    assert len(pairs) == count
    assert (first != second).all()
    assert ((y[first] == y[second]) == (labels > 0)).all()
    if 1 < len(set(classes)) < len(classes):
        assert (labels > 0).sum() == count // 2


def test_neighbours_are_the_nearest(X, y):
    distances = cdist(X, X) + np.diag(np.full(30, np.inf))
    same = y[:, None] == y
    found = nearest_neighbours([X[:, :3], X[:, 3:]], y, 2)
    for pairs, allowed in zip(found, (same, ~same), strict=True):
        nearest = np.argsort(np.where(allowed, distances, np.inf))[:, :2]
        assert set(map(tuple, pairs)) == {(i, j) for i in range(30) for j in nearest[i]}


def test_a_small_class_gives_the_neighbours_it_has(X):
    y = np.r_[np.zeros(28, int), 1, 1]
    with pytest.warns(UserWarning, match="too few samples for 3 neighbours"):
        pairs, labels = neighbour_pairs([X], y, 3, 1000, np.random.default_rng(0))
    assert pairs[(labels > 0) & (pairs[:, 0] >= 28)].tolist() == [[28, 29]]


def test_dense_views_are_standardised_and_sparse_ones_get_unit_rows(X):
    counts = np.random.default_rng(0).poisson(0.2, (30, 20)).astype(float)
    counts[0] = 0
    lengths = np.linalg.norm(counts, axis=1, keepdims=True)
    for view, expected in ((X, X / X.std(axis=0)), (counts, counts / np.maximum(lengths, 1))):
        scaled = ViewScaling.fit(view).apply(view)
        squared = cdist(expected, expected, "sqeuclidean")
        assert_allclose(cdist(scaled, scaled, "sqeuclidean"), squared / squared.mean(), atol=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("zeros", [0.0, 0.7])
def test_scaling_does_not_depend_on_the_unit(X, unit, zeros):
    X *= np.random.default_rng(0).random(X.shape) >= zeros
    assert_allclose(ViewScaling.fit(unit * X).apply(unit * X), ViewScaling.fit(X).apply(X))


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_principal_axes_keep_every_distance(shape):
    points = np.random.default_rng(0).standard_normal(shape)
    points -= points.mean(axis=0)
    axes = principal_axes(points)
    assert_allclose(axes.T @ axes, np.eye(min(shape[0] - 1, shape[1])), atol=1e-12)
    assert_allclose(pdist(points @ axes), pdist(points))
    assert (np.diff((points @ axes).var(axis=0)) < 0).all()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0] * 30, "1 class"),
        (range(30), "no two samples are similar"),
        (np.linspace(0, 1, 30), "continuous"),
        ([np.nan, *[0, 1] * 14, 0], "NaN"),
        (np.array([np.nan, *[0, 1] * 14, 0], dtype=object), "missing"),
        (pd.Series([None, *"ab" * 14, "a"]), "missing"),
        (pd.Series([None, *"ab" * 14, "a"], dtype="string"), "missing"),
    ],
)
def test_unusable_labels_are_refused_with_the_cause(X, labels, cause):
    with pytest.raises(ValueError, match=cause):
        cm.MTSRML().fit(X, labels)


def test_sparse_input_too_large_to_centre_is_refused():
    with pytest.raises(ValueError, match="TruncatedSVD"):
        cm.MTSRML().fit(sparse.eye_array(30_000, format="csr"), np.arange(30_000) % 2)


def test_a_list_of_frames_keeps_its_column_names(X, y):
    frames = [
        pd.DataFrame(X[:, :3], columns=list("abc")),
        pd.DataFrame(X[:, 3:], columns=list("def")),
    ]
    model = cm.MTSRML().fit(frames, y)
    assert list(model.feature_names_in_) == list("abcdef")
    assert_allclose(model.transform(frames), model.transform(pd.concat(frames, axis=1)))
    with pytest.raises(ValueError, match="feature names"):
        model.transform(frames[::-1])


@pytest.mark.parametrize("k", [1, 12])
def test_neighbours_of_some_anchors_among_classes_of_every_size(k):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1_200, 2)), rng.permutation(np.r_[[0] * 1_000, 1:101, 2:102])
    anchors = np.flatnonzero(rng.random(1_200) < 0.3)
    with warnings.catch_warnings(action="ignore"):
        found = nearest_neighbours([X[:, :1], X[:, 1:]], y, k, anchors)
    for pairs, same in zip(found, (True, False), strict=True):
        expected = []
        for i in anchors:
            order = np.argsort(cdist(X[[i]], X)[0])[1:]
            expected += [[i, j] for j in sorted(order[(y[order] == y[i]) == same][:k])]
        assert pairs.tolist() == expected
