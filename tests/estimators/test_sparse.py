"""Sparse views are reduced and mapped without being made dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist

import cvxmetric as cm
from cvxmetric.estimators.components import leading_axes
from cvxmetric.estimators.scaling import ViewScaling


def documents(n, width, words, classes=3):
    """Word counts, of which half come from a few words of the document's class."""
    rng, y = np.random.default_rng(0), np.arange(n) % classes
    columns = rng.integers(width, size=(n, words))
    columns[:, ::2] = columns[:, ::2] % (2 * words) * classes + y[:, None]
    places = np.repeat(np.arange(n), words), columns.ravel()
    return sparse.csr_array((rng.random(n * words), places), shape=(n, width)), y


def test_a_sparse_and_a_dense_copy_give_the_same_distances(method, X):
    text, y = documents(30, 120, 6)
    found = []
    for copy in (text, text.toarray()):
        model = method(max_features=5, random_state=0)
        found.append(pdist(model.fit_transform([copy, X[:, :2]], y)))
        assert_allclose(pdist(model.transform([text, X[:, :2]])), found[-1], atol=1e-10)
    assert_allclose(*found, atol=1e-9)


@pytest.mark.parametrize("how", [False, "columns", "rows"])
@pytest.mark.parametrize(("n", "width"), [(40, 150), (200, 90)])
def test_implicit_centring_finds_the_axes_of_the_centred_view(n, width, how):
    view = documents(n, width, 6)[0].tolil()
    view[:, -1] = 1e6 * (how != "rows") + np.random.default_rng(1).random((n, 1))
    view = view.tocsr()
    scaling = ViewScaling.fit(view, how)
    scaled = ViewScaling.fit(view.toarray(), how).apply(view.toarray())
    axes = leading_axes([view], [scaling], 4)
    exact = np.linalg.svd(scaled, full_matrices=False)[2][:4].T
    assert_allclose(axes.T @ axes, np.eye(4), atol=1e-10)
    assert_allclose(pdist(scaling.product(view, axes)), pdist(scaled @ exact), atol=1e-7)


@pytest.mark.parametrize("method", [cm.HM3L, cm.MTSRML, cm.GMML])
@pytest.mark.parametrize("stacked", [False, True])
def test_text_stays_sparse(method, stacked):
    text, y = documents(1_000, 30_000, 10)
    views = [text, np.random.default_rng(1).standard_normal((1_000, 3))]
    X = sparse.hstack(views) if stacked else views
    model = method([30_000, 3], max_features=8, n_pairs=200, random_state=0)
    tracemalloc.start()
    points = model.fit_transform(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1_000 * 30_000 / 4
    centres = np.array([points[y == c].mean(axis=0) for c in range(3)])
    assert np.mean(np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1) == y) > 0.9


def test_stored_zeros_and_repeated_entries_change_nothing_and_are_left_alone():
    text, y = documents(30, 120, 6)
    halves = np.repeat(text.data, 3) * np.tile([0.5, 0, 0.5], text.nnz)
    untidy = sparse.csr_array((halves, np.repeat(text.indices, 3), 3 * text.indptr), text.shape)
    model = cm.GMML(max_features=5, random_state=0)
    assert_allclose(model.fit_transform(untidy, y), model.fit_transform(text, y))
    assert untidy.nnz == 3 * text.nnz


def test_a_sketch_keeps_the_variance_that_the_exact_axes_keep():
    view = documents(1_000, 1_100, 10, classes=5)[0]
    scaling = ViewScaling.fit(view)
    axes, scaled = leading_axes([view], [scaling], 4), scaling.apply(view)
    assert_allclose(axes.T @ axes, np.eye(4), atol=1e-12)
    exact = np.linalg.eigvalsh(scaled @ scaled.T)[:-5:-1]
    assert_allclose(np.sum((scaled @ axes) ** 2, axis=0), exact, rtol=0.01)
