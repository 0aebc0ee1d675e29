import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.formulations.operators import moments
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.kernels import (
    FeatureKernel,
    HalfKernel,
    Kernels,
    SampleKernel,
    StoredKernel,
)
from cvxmetric.solvers.group_lasso import columns
from cvxmetric.solvers.group_lasso.working_set import Passes, WorkingSet

FORMS = {
    "stored": lambda view, pairs, K: StoredKernel(K),
    "half": lambda view, pairs, K: HalfKernel(view[pairs[:, 0]] - view[pairs[:, 1]]),
    "features": lambda view, pairs, K: FeatureKernel(Differences(view[:, None], pairs)),
    "kept features": lambda view, pairs, K: FeatureKernel(Differences(view[:, None], pairs), True),
    "samples": lambda view, pairs, K: SampleKernel(view - view.mean(axis=0), pairs),
}


@pytest.fixture(params=FORMS)
def form(request, make_lasso, kernels_of):
    """A kernel in one of its forms, and its matrix."""
    problem = make_lasso(doublets=300, widths=(6,), samples=25)
    (K,) = kernels_of(problem)
    return FORMS[request.param](problem.views[0], problem.pairs, K), K


@pytest.mark.parametrize("used", [0, 2, 10, 300])
def test_every_form_multiplies_like_its_matrix(form, used):
    kernel, K = form
    rng = np.random.default_rng(used)
    a = rng.permutation(np.r_[rng.normal(size=used), np.zeros(300 - used)])
    assert_allclose(kernel.apply(a), K @ a, atol=1e-10)
    assert_allclose(kernel.adjoint(a), K.T @ a, atol=1e-10)


def test_every_form_gives_its_columns_and_bounds_their_lengths(form):
    kernel, K = form
    chosen = np.array([7, 299, 0])
    assert_allclose(kernel.columns(chosen, slice(5, 50)), K[5:50, chosen].T, atol=1e-11)
    assert kernel.largest_entry() == pytest.approx(K.max())
    assert np.all(kernel.column_norms() >= np.linalg.norm(K, axis=0) - 1e-10)


def test_the_adjoint_identity_holds_for_kernels_that_are_not_symmetric():
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(2, 9, 9))
    operator = Kernels.of_matrices(matrices)
    A, theta = rng.normal(size=(2, 9, 2))
    assert_allclose(operator.apply(A)[:, 1], matrices[1] @ A[:, 1])
    for t in (theta, 4 * theta, theta + 1):  # the second is answered from the kept result
        assert np.vdot(operator.apply(A), t) == pytest.approx(np.vdot(A, operator.adjoint(t)))


@pytest.mark.parametrize(
    ("doublets", "width", "samples", "expected"),
    [(50, 200, 60, StoredKernel), (8_000, 5, 500, FeatureKernel), (8_000, 900, 80, SampleKernel)],
)
def test_the_cheapest_form_is_chosen(make_lasso, doublets, width, samples, expected):
    (kernel,) = make_lasso(doublets=doublets, widths=(width,), samples=samples).operator.each
    assert type(kernel) is expected


def test_short_doublets_between_distant_samples_keep_their_digits():
    rng = np.random.default_rng(0)
    view = np.repeat(1e6 * rng.normal(size=(10, 400)), 4, axis=0) + rng.normal(size=(40, 400))
    first = 4 * rng.integers(10, size=600)
    pairs = np.column_stack([first, first + rng.integers(1, 4, size=600)])
    u = view[pairs[:, 0]] - view[pairs[:, 1]]
    problem = cm.GroupLasso.from_doublets([view], pairs, np.ones(600), 1)
    assert problem.lam_max == pytest.approx(2 * ((u @ u.T) ** 2).sum(axis=0).max(), rel=1e-12)


@pytest.mark.parametrize("size", [1e-60, 1.0, 1e30])
@pytest.mark.parametrize("apart", [0, 1e6])  # far clusters, within which the pairs are short
def test_moments_through_the_samples_are_those_of_the_differences(size, apart):
    rng = np.random.default_rng(0)
    view = rng.normal(size=(601, 4)) * [1, 1e-5, 30, 0] + 1e3
    view[:600:2] += apart
    view[600] = 1e20  # in no pair
    view, pairs = (
        size * view,
        2 * rng.integers(300, size=(9_000, 2)) + rng.integers(2, size=(9_000, 1)),
    )
    F = moments.features((view[pairs[:, 0]] - view[pairs[:, 1]]) / size**0.5)
    found = moments.moments(Differences(view[:, None], pairs), size**2)
    lengths = np.linalg.norm(F, axis=0) + size * 1e-100
    assert (np.abs(found - F.T @ F) <= 1e-12 * np.outer(lengths, lengths)).all()
    assert (moments._by_samples(view, pairs, 1 / size) is None) == (apart > 0)


@pytest.mark.parametrize("cached_columns", [0, 10, 300])
@pytest.mark.parametrize("cheap_width", [0, 32])
def test_a_working_set_stays_exact_as_rows_come_and_go(
    form, cached_columns, cheap_width, monkeypatch
):
    monkeypatch.setattr(columns, "CHEAP_WIDTH", cheap_width)
    monkeypatch.setattr(columns, "BLOCK_ENTRIES", 1)
    kernel, K = form
    rng = np.random.default_rng(0)
    rows = WorkingSet(Kernels([kernel]), Passes(300), cached=300 * cached_columns)
    for count in (3, 6, 0, 40, 5):  # once they are many, the narrow view goes by its moments
        new = rng.choice(np.setdiff1d(np.arange(300), rows.rows), count, replace=False)
        before, keep = rows.rows, rng.random(len(rows.rows)) < 0.7
        order = rows.replace(keep, new)
        assert sorted(order) == np.flatnonzero(keep).tolist()
        assert rows.rows.tolist() == [*before[order], *new]
        block, a = K[:, rows.rows] / rows.unit, rng.normal(size=(1, len(rows.rows)))
        assert_allclose(rows.apply(a), block @ a.T, atol=1e-12)
        assert_allclose(rows.gram_times(a), a @ block.T @ block, atol=1e-11)
        assert_allclose(rows.column_norms(), np.linalg.norm(K[:, rows.rows], axis=0), atol=1e-9)


@pytest.mark.parametrize("solver", ["newton", "apg"])
def test_memory_does_not_follow_the_doublets_squared(make_lasso, solver):
    tracemalloc.start()
    try:
        problem = make_lasso(0.3, doublets=20_000, widths=(3, 4), samples=2_000)
        solution = cm.solve(problem, solver, tol=1e-3)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert solution.iterations > 0
    assert peak < 8 * 20_000**2 / 50
