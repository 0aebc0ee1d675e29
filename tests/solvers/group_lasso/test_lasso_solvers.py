import itertools
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.estimators.pairs import random_pairs
from cvxmetric.solvers.group_lasso import admm, columns, newton, working_set
from cvxmetric.validation.instances.from_data import lasso_from_data
from cvxmetric.validation.instances.hostile import hostile_lasso

OURS = ["apg", "newton"]
ALL = ["auto", *OURS, "scs", "clarabel"]
POSTER = cm.solvers.APG(step=0.002, restart=False, screening=False)
BARE = cm.solvers.APG(precondition=False, working_set=False, extrapolate=False, project=False)


@pytest.mark.parametrize("solver", ALL)
def test_identity_kernels_shrink_each_row_by_half_lam(solver):
    # Row n minimises |z_n (1, 1, 1, 1) - a|^2 + 2 |a|, so its length falls from 2 |z_n| by 1.
    solution = cm.solve(cm.GroupLasso([np.eye(3)] * 4, [3, -1, 0.25], 2), solver, tol=1e-9)
    assert solution.status == "optimal"
    assert_allclose(solution.x, np.outer([2.5, -0.5, 0], np.ones(4)), atol=1e-4)
    assert solution.objective == pytest.approx((1 + 10) + (1 + 2) + 0.25)


@pytest.mark.parametrize("solver", ALL)
def test_one_doublet_in_two_views_of_different_scale(solver):
    # Stationarity, 2 k (z - k a) = lam a / |a|, holds at a = (3, 4) for k = 1 and 1/2.
    solution = cm.solve(cm.GroupLasso([[[1]], [[0.5]]], [3.6], 2), solver, tol=1e-10)
    assert_allclose(solution.x, [[3, 4]], rtol=1e-4)


@pytest.mark.parametrize("ratio", [0.3, 0.01, 0.001])
def test_all_solvers_agree_on_the_handwritten_digits(ratio):
    report = cm.cross_check(lasso_from_data(cm.load("handwritten"), 50, ratio))
    assert {row.solver for row in report.rows} >= {*OURS, "scs", "clarabel"}
    assert report.passed


@pytest.mark.parametrize("solver", OURS)
def test_kernels_that_are_not_symmetric_are_used_as_given(solver):
    rng = np.random.default_rng(0)
    problem = cm.GroupLasso(rng.normal(size=(2, 12, 12)), rng.normal(size=12), 2.0)
    expected = cm.solve(problem, "clarabel", tol=1e-9).x
    assert_allclose(cm.solve(problem, solver, tol=1e-9).x, expected, atol=1e-4)


@pytest.mark.parametrize("solver", OURS)
@pytest.mark.parametrize("scale", [1e-30, 1e-4, 1e4, 1e30])
def test_units_do_not_matter(make_lasso, solver, scale):
    problem = make_lasso(0.1)
    views = [view * scale for view in problem.views]
    scaled = cm.GroupLasso.from_doublets(
        views, problem.pairs, 7 * problem.z, 7 * scale**4 * problem.lam
    )
    expected = 49 * cm.solve(problem, tol=1e-10).objective
    assert cm.solve(scaled, solver).objective == pytest.approx(expected, rel=1e-6)


@given(st.integers(0, 10_000))
def test_rotations_shifts_and_reorderings_leave_the_optimum(make_lasso, seed):
    problem, rng = make_lasso(0.02, seed=seed), np.random.default_rng(seed)
    turn = [np.linalg.qr(rng.normal(size=(v.shape[1],) * 2))[0] for v in problem.views]
    views = [view @ Q + 100 for view, Q in zip(problem.views, turn, strict=True)][::-1]
    order = rng.permutation(len(problem.z))
    moved = cm.GroupLasso.from_doublets(
        views, problem.pairs[order, ::-1], problem.z[order], problem.lam
    )
    expected = cm.solve(problem, tol=1e-10).objective
    assert cm.solve(moved, tol=1e-10).objective == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("solver", ALL)
@pytest.mark.parametrize("ratio", [1, 2])
def test_from_lam_max_up_the_answer_is_exactly_zero_at_once(make_lasso, solver, ratio):
    solution = cm.solve(make_lasso(ratio), solver)
    assert (solution.status, solution.iterations) == ("optimal", 0)
    assert not solution.x.any()


@pytest.mark.parametrize("solver", OURS)
def test_zero_comes_at_once_from_a_warm_start_too(make_lasso, solver):
    solution = cm.solve(make_lasso(1), solver, start=cm.solve(make_lasso(0.1)))
    assert (solution.status, solution.iterations) == ("optimal", 0)
    assert not solution.x.any()


@pytest.mark.parametrize("solver", OURS)
def test_a_constant_view_and_doublets_of_zero_length_add_a_constant(make_lasso, solver):
    problem = make_lasso()
    views, pairs = [*problem.views, np.ones((30, 2))], np.r_[problem.pairs, [[4, 4]]]
    padded = cm.GroupLasso.from_doublets(views, pairs, np.r_[problem.z, 1], problem.lam)
    expected = cm.solve(problem, tol=1e-10).objective + 41 + 3
    assert cm.solve(padded, solver).objective == pytest.approx(expected, rel=1e-6)


def test_lam_zero_gives_least_squares(make_lasso, kernels_of):
    problem = make_lasso(0, widths=(2, 3))
    solution = cm.solve(problem, "newton")
    least = sum(
        np.sum((problem.z - K @ np.linalg.lstsq(K, problem.z)[0]) ** 2) for K in kernels_of(problem)
    )
    assert solution.status == "optimal"
    assert solution.lower_bound <= least * (1 + 1e-12)
    assert solution.objective == pytest.approx(least, rel=1e-6)


def test_the_posters_settings_follow_algorithm_1_line_by_line(make_lasso, kernels_of):
    problem = make_lasso(0.2)
    K, eta = np.array(kernels_of(problem)), 1e-6
    A = V = np.zeros(problem.shape)
    alpha = 1.0
    for t in range(12):
        residuals = np.einsum("mij,jm->im", K, V) - problem.z[:, None]
        new = V - eta * 2 * np.einsum("mji,jm->im", K, residuals)
        lengths = np.maximum(np.linalg.norm(new, axis=1, keepdims=True), 1e-300)
        new *= np.maximum(1 - problem.lam * eta / lengths, 0)
        following = 2 / (t + 2)
        A, V, alpha = new, new + following * (1 - alpha) / alpha * (new - A), following
    settings = cm.solvers.APG(step=eta, restart=False, screening=False)
    with pytest.warns(cm.ConvergenceWarning):
        assert_allclose(cm.solve(problem, settings, max_iter=12).x, A, atol=1e-14)


def test_the_posters_step_diverges_on_the_digits_and_is_reported_so():
    problem = cm.instance("lasso-S")
    with pytest.warns(cm.ConvergenceWarning, match="diverged"):
        solution = cm.solve(problem, POSTER)
    assert solution.status == "stalled"
    assert solution.objective <= problem.objective(np.zeros(problem.shape))


def test_restarts_save_iterations(make_lasso):
    plain = cm.solve(make_lasso(0.1), replace(BARE, restart=False), tol=1e-4)
    assert cm.solve(make_lasso(0.1), BARE, tol=1e-4).iterations < plain.iterations / 2


@pytest.mark.parametrize("setting", ["precondition", "extrapolate", "project"])
def test_each_of_these_settings_alone_saves_iterations(setting):
    problem = lasso_from_data(cm.load("handwritten"), 60, 0.02)
    better = replace(BARE, **{setting: True})
    assert cm.solve(problem, better).iterations < 0.9 * cm.solve(problem, BARE).iterations


def test_a_working_set_saves_passes_over_the_data(make_lasso):
    problem = make_lasso(0.1, doublets=300, samples=100)
    bare, better = (cm.solve(problem, replace(BARE, working_set=on)) for on in (False, True))
    assert 0 < better.trace[-1].passes < bare.trace[-1].passes / 5


def test_the_posters_rule_takes_two_passes_an_iteration(make_lasso):
    settings = cm.solvers.APG(step=1e-6, restart=False, screening=False)
    with pytest.warns(cm.ConvergenceWarning):
        trace = cm.solve(make_lasso(0.2), settings, max_iter=8, every=1).trace
    assert np.diff([point.passes for point in trace[1:]]).tolist() == [2] * 7


def test_newton_counts_its_products_and_its_gram_matrices():
    # Two measurements of 1 pass, Gram matrices of 3, a move of 1, and some products with them.
    solution = cm.solve(cm.GroupLasso([np.eye(3)] * 4, [3, -2, 1], 2), "newton")
    assert solution.iterations == 1
    assert 6 < solution.trace[-1].passes <= 12


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)))
def test_every_choice_of_settings_reaches_the_optimum(make_lasso, flags):
    problem = make_lasso(0.1, doublets=60)
    settings = dict(zip(["screening", "precondition", "working_set"], flags, strict=False))
    solution = cm.solve(problem, cm.solvers.APG(extrapolate=flags[3], project=flags[3], **settings))
    assert solution.objective == pytest.approx(cm.solve(problem, tol=1e-10).objective, rel=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_better_duals_leave_the_iterates_as_they_are(make_lasso):
    settings = [replace(BARE, screening=False, extrapolate=on, project=on) for on in (False, True)]
    plain, better = (cm.solve(make_lasso(0.02), s, tol=0, max_iter=200, every=20) for s in settings)
    assert np.array_equal(plain.x, better.x)
    assert better.lower_bound > plain.lower_bound


def test_a_fixed_step_takes_the_other_settings_when_asked(make_lasso, kernels_of):
    problem = make_lasso(0.1)
    step = 0.5 / max((K @ K).sum(axis=1).max() for K in kernels_of(problem))
    plain, better = (
        cm.solve(problem, cm.solvers.APG(step, precondition=on)) for on in (None, True)
    )
    assert better.iterations < plain.iterations / 2


@pytest.mark.parametrize("settings", [{"step": 0}, {"step": np.nan}, {"patience": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        cm.solvers.APG(**settings)


@pytest.mark.parametrize("solver", OURS)
def test_a_warm_start_saves_iterations(make_lasso, solver):
    problem = make_lasso(0.03, doublets=150, widths=(12, 15), samples=80)
    near = cm.solve(problem.at(1.001 * problem.lam))
    assert cm.solve(problem, solver, start=near).iterations < cm.solve(problem, solver).iterations


def test_newton_needs_few_rounds_at_a_small_lam():
    solution = cm.solve(cm.instance("lasso-S-0.001"), "newton", tol=1e-10)
    assert solution.iterations <= 12


@pytest.mark.parametrize("widths", [(15, 20), (2, 3, 4)])  # the narrow views' Grams are singular
def test_admm_and_newton_steps_reach_the_same_point(make_lasso, widths):
    problem = make_lasso(0.001, doublets=200, widths=widths, samples=100)
    split, plain = (
        cm.solve(problem, cm.solvers.Newton(admm=on), tol=1e-11) for on in (True, False)
    )
    assert split.objective == pytest.approx(plain.objective, rel=2e-11)
    assert_allclose(problem.residuals(split.x), problem.residuals(plain.x), atol=1e-5)


def test_many_doublets_of_few_samples_reach_the_same_optimum_by_moments(make_lasso, monkeypatch):
    def problem():
        return make_lasso(0.02, doublets=4_000, widths=(6, 9), samples=100)

    monkeypatch.setattr(newton, "DEAR_PRODUCT", 0)
    by_moments = cm.solve(problem(), "newton", tol=1e-10)
    monkeypatch.setattr(columns, "MOST_MOMENTS", 0)
    by_columns = cm.solve(problem(), "newton", tol=1e-10)
    assert by_moments.objective == pytest.approx(by_columns.objective, rel=2e-10)


def test_newton_steps_take_over_when_admm_lingers(make_lasso, monkeypatch):
    problem = make_lasso(0.001, doublets=200, widths=(15, 20), samples=100)
    quick = cm.solve(problem, "newton")
    monkeypatch.setattr(admm, "PATIENCE", 3)
    solution = cm.solve(problem, "newton")
    assert solution.iterations > quick.iterations
    assert solution.objective == pytest.approx(quick.objective, rel=1e-6)


@pytest.mark.parametrize("ratio", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("size", ["S", pytest.param("M", marks=pytest.mark.slow)])
def test_the_named_instances_are_proved_to_eleven_digits(size, ratio):
    assert cm.solve(cm.instance(f"lasso-{size}-{ratio}"), tol=1e-11).status == "optimal"


@pytest.mark.parametrize("doublets", [300, pytest.param(1_000, marks=pytest.mark.slow)])
def test_unscaled_football_is_proved_at_a_tiny_lam(shared_data, doublets):
    data = cm.load(shared_data / "football.npz")  # its kernels' sizes differ by 1e8
    pairs, labels = random_pairs(data.y, doublets, np.random.default_rng(0))
    problem = cm.GroupLasso.from_doublets(data.views, pairs, -labels, 1.0)
    solution = cm.solve(problem.at(1e-4 * problem.lam_max))
    assert (solution.status, solution.solver) == ("optimal", "newton")


def test_auto_hands_over_warm_when_the_support_outgrows_newton(make_lasso, monkeypatch):
    problem = make_lasso(0.01)
    support = np.count_nonzero(cm.solve(problem).x.any(axis=1))
    monkeypatch.setattr(working_set, "STEP_ENTRIES", 14 * (support - 3) ** 2)
    with pytest.warns(cm.ConvergenceWarning, match=f"limit of {support - 3} rows"):
        alone = cm.solve(problem, "newton")
    solution = cm.solve(problem)
    assert (solution.status, solution.solver) == ("optimal", "newton, then apg")
    warm = cm.solve(problem, "apg", start=alone)
    assert solution.iterations == alone.iterations + warm.iterations
    assert solution.trace[-1].passes == pytest.approx(
        alone.trace[-1].passes + warm.trace[-1].passes
    )


@pytest.mark.parametrize("solver", OURS)
def test_an_iteration_limit_returns_the_best_point_with_its_gap(make_lasso, solver):
    problem = make_lasso(0.003, doublets=400, widths=(15, 20), samples=100)
    with pytest.warns(cm.ConvergenceWarning):
        solution = cm.solve(problem, solver, max_iter=2)
    assert (solution.status, solution.iterations) == ("iteration_limit", 2)
    assert solution.objective < problem.objective(np.zeros(problem.shape))
    assert cm.certify(problem, solution.x, solution.dual).gap == pytest.approx(solution.gap)


@pytest.mark.parametrize("solver", [*OURS, cm.solvers.Newton(admm=False)])
@pytest.mark.parametrize("looks", [2, 3, 8, 13, 21, 34])
def test_the_time_may_run_out_at_any_moment(make_lasso, solver, looks, monkeypatch):
    problem = make_lasso(0.001, doublets=200, widths=(15, 20), samples=100)
    optimum, clock = cm.solve(problem).objective, itertools.count(looks + 1, -1)
    # After that many looks at the clock, only the time to judge an iterate is left.
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0 if next(clock) > 0 else 1.1e6)
    with pytest.warns(cm.ConvergenceWarning):
        solution = cm.solve(problem, solver, max_time=1e6)
    assert solution.status == "time_limit"
    assert next(clock) >= -30
    assert solution.lower_bound <= optimum <= solution.objective
    assert solution.objective == pytest.approx(problem.objective(solution.x), rel=1e-9)


def test_ctrl_c_passes_through_and_leaves_the_problem_usable(make_lasso, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    problem = make_lasso()
    with monkeypatch.context() as patch:
        patch.setattr(working_set.WorkingSet, "apply", interrupt)
        with pytest.raises(KeyboardInterrupt):
            cm.solve(problem)
    assert cm.solve(problem).objective == cm.solve(make_lasso()).objective


@pytest.mark.parametrize("seed", range(60))
def test_hostile_instances_are_proved_and_agree_with_a_reference(seed):
    problem = hostile_lasso(seed)
    ours, reference = cm.solve(problem), cm.solve(problem, "clarabel", tol=1e-4)
    assert ours.status == "optimal"
    assert ours.lower_bound <= reference.objective * (1 + 1e-10)
    assert ours.objective * (1 - 1e-6) <= reference.objective
