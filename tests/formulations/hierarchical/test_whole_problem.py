import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import cvxmetric as cm

seeds = st.integers(0, 10_000)


def random_point(whole, seed):
    rng, d = np.random.default_rng(seed), whole.n_components
    root = rng.normal(size=(d, d))
    return root @ root.T, [rng.normal(size=(d, width)) / 2 for width in whole.widths]


@given(seed=seeds)
def test_the_objective_is_eq_5_and_the_m_steps_plus_the_gamma_term(make_whole, seed):
    whole = make_whole(seed, gamma=0.3, C=2.0, alpha=0.7)
    M, Ps = x = random_point(whole, seed)
    size, loss = 0.3 * sum(np.sum(P**2) for P in Ps), 0
    for (i, j), y in zip(whole.pairs, whole.labels, strict=True):
        mapped = [P @ (view[i] - view[j]) for P, view in zip(Ps, whole.views, strict=True)]
        dist = np.mean([u @ M @ u for u in mapped])
        loss += 1.4 * max(dist - 0.5, 0) if y > 0 else 0.6 * max(1.5 - dist, 0)
    assert whole.objective(x) == pytest.approx(np.trace(M) + size + loss)
    assert whole.objective(x) == pytest.approx(whole.metric_step(x).objective(M) + size)


@given(seed=seeds)
def test_balancing_keeps_the_distances_and_costs_the_nuclear_norm(make_whole, seed):
    whole = make_whole(seed, gamma=4.0, C=0.0)
    x = random_point(whole, seed)
    W = whole.product(x)
    assert_allclose(whole.distances(whole.balanced(W)), whole.distances(x))
    assert whole.objective(whole.balanced(W)) == pytest.approx(4 * np.linalg.norm(W, "nuc"))
    assert whole.objective(whole.balanced(W)) <= whole.objective(x)


def test_the_smoothed_gradient_matches_finite_differences(make_whole):
    hinges = make_whole().hinges
    W, centre = np.random.default_rng(0).normal(size=(2, 5)) / 2, np.full(30, 0.4)

    def smoothed(flat):
        return hinges.smoothed(hinges.residuals(hinges.embed(flat.reshape(2, 5))), centre, 0.3)

    gradient = hinges.gradient(hinges.weights * smoothed(W)[1], hinges.embed(W))
    assert_allclose(gradient.ravel(), approx_fprime(W.ravel(), lambda w: smoothed(w)[0]), atol=1e-5)


def least_on_a_grid(whole):
    """Brute force over the metrics [[a^2, abc], [abc, b^2]] that W'W can be, in two columns."""
    lengths = np.linspace(0, 4, 161) ** 2
    cosines = np.linspace(-1, 1, 41) if len(whole.views) == 1 else [1.0]
    a, b, c = (axis.ravel() for axis in np.meshgrid(lengths, lengths, cosines))
    X, (i, j), y = np.hstack(whole.views), whole.pairs.T, whole.labels
    u, v = (X[i] - X[j]).T
    dist = np.outer(a**2, u**2) + np.outer(b**2, v**2)
    dist = dist + np.outer(2 * a * b * c, u * v) if len(whole.views) == 1 else dist / 2
    nuclear = np.sqrt(a**2 + b**2 + 2 * a * b * np.sqrt(1 - c**2))
    hinges = np.maximum(y * (dist - np.where(y > 0, 0.5, 1.5)), 0).sum(axis=1)
    return np.min(2 * np.sqrt(whole.gamma) * nuclear + whole.C / 2 * hinges)


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(2,), (1, 1)])
@pytest.mark.parametrize(("seed", "C"), list(itertools.product(range(3), [0.3, 3.0, 30.0])))
def test_the_global_bound_is_below_brute_force_and_tight_at_rank_1(make_whole, widths, seed, C):
    whole = make_whole(seed, widths, count=8, C=C, gamma=0.5)
    least = least_on_a_grid(whole)
    assert 0.7 * least <= whole.prior_bound() <= least * (1 + 1e-12)
    if len(widths) == 2:  # one column a view leaves nothing for a second rank to do
        assert whole.prior_bound() >= 0.95 * least


@pytest.mark.slow
@given(seed=seeds, C=st.sampled_from([0.1, 1.0, 100.0]))
def test_no_solver_passes_the_global_bound(make_whole, seed, C):
    whole = make_whole(seed, C=C, bound_effort=0.2)
    solution = cm.solve(whole, tol=1e-2, start=random_point(whole, seed))
    assert solution.lower_bound <= solution.objective * (1 + 1e-12)
    assert solution.status == ("optimal" if solution.gap <= 1e-2 else "stationary")


@pytest.mark.parametrize(
    ("x", "cause"),
    [(np.eye(2), "pair"), ((np.eye(2), [np.eye(2)]), "2 matrices"), ((1, [1, 1]), "M must")],
)
def test_a_malformed_point_is_refused(make_whole, x, cause):
    with pytest.raises(ValueError, match=cause):
        make_whole().objective(x)
