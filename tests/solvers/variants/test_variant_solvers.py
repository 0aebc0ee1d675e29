"""Every loss with every penalty, by every solver."""

import math
from itertools import combinations, islice

import numpy as np
import pytest
from own_terms import LogDet, Nonnegative, Nuclear, Pinball, small_lasso, small_step

import cvxmetric as cm
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap
from cvxmetric.solvers.variants.newton import SemismoothNewton

LOSSES = [Hinge(), SquaredHinge(), Huber(0.3), Logistic()]
FINITE = [Frobenius(0.1), L1(0.1), RowNorms(0.1)]
PENALTIES = [*FINITE, SpectralCap(2.0), DiagonalCap(1.0)]


def up_to_two(penalties):
    pairs = (pytest.param(pair, marks=pytest.mark.slow) for pair in combinations(penalties, 2))
    return [(), *combinations(penalties, 1), *pairs]


def assert_agree(problem, solvers):
    report = cm.cross_check(problem, solvers)
    assert report.passed, report


@pytest.mark.parametrize("penalties", up_to_two(PENALTIES), ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_every_step_variant_agrees_with_its_reference(loss, penalties):
    assert_agree(small_step(C=5.0).variant(loss, penalties), ["newton", "clarabel"])


@pytest.mark.parametrize("psd", [False, True])
@pytest.mark.parametrize("penalties", up_to_two(FINITE), ids=str)
def test_every_lasso_variant_agrees_with_its_reference(penalties, psd):
    assert_agree(small_lasso().variant(penalties, psd=psd), ["newton", "clarabel"])


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_each_penalty_above_changes_the_answer(penalty):
    for problem in [small_step(C=5.0)] + [small_lasso()] * (penalty in FINITE):
        paper = cm.solve(problem)
        assert not cm.certify(problem.variant(penalties=[penalty]), paper.x).within(1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_the_first_order_solvers_agree_with_weights_and_thresholds(loss, penalty):
    weights, thresholds = np.random.default_rng(0).uniform(0.2, 2, (2, 40))
    weights[::7] = 0
    problem = small_step(1, C=5.0).variant(loss, [penalty], weights, thresholds)
    assert_agree(problem, ["newton", "pdhg", "scs"])


@pytest.mark.slow
@pytest.mark.parametrize("psd", [False, True])
@pytest.mark.parametrize("penalty", FINITE, ids=str)
def test_the_first_order_solvers_agree_on_a_weighted_lasso(penalty, psd):
    weights = np.random.default_rng(0).uniform(0.2, 2, 24)
    assert_agree(small_lasso(1, 0.01).variant([penalty], weights, psd), ["newton", "pdhg", "scs"])


@pytest.mark.parametrize("penalties", [[], [L1(0.1)], [Frobenius(0.1)]], ids=str)
def test_rows_of_weight_zero_are_free(penalties):
    problem = small_lasso().variant(penalties, weights=np.arange(24) % 6)
    assert_agree(problem, ["newton", "clarabel"])


@pytest.mark.parametrize("penalties", [[L1(0.1)], [Frobenius(0.1), SpectralCap(50)]], ids=str)
def test_hard_constraints(penalties):
    problem = small_step(count=6, C=math.inf).variant(penalties=penalties)
    assert cm.solve(problem, "newton").status == "optimal"
    assert_agree(problem, ["newton", "clarabel"])


@pytest.mark.parametrize(
    "problem",
    [
        small_step(C=5.0).variant(Pinball(0.1), [Nuclear(0.1)]),
        small_lasso().variant([Nonnegative()]),
        *(
            pytest.param(problem, marks=pytest.mark.slow)
            for problem in [
                small_step(C=5.0).variant(Logistic(), [Nonnegative(), L1(0.1)]),
                small_step(C=5.0).variant(penalties=[LogDet(0.1)]),
                small_lasso(ratio=0.02).variant([Nuclear(1.0)], psd=True),
            ]
        ),
    ],
    ids=repr,
)
def test_a_users_terms_need_only_their_four_methods(problem):
    assert_agree(problem, ["newton", "pdhg", "clarabel"])


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_the_bound_from_the_conic_form_agrees(loss):
    """It shares no code with the variant's own certificate."""
    problem = small_step(C=5.0).variant(loss, [L1(0.1), SpectralCap(2.0)])
    ours, conic = cm.solve(problem), cm.solve(problem.to_cvxpy(), tol=1e-5)
    assert ours.objective * (1 - 2e-5) <= conic.lower_bound <= ours.objective


def test_the_answer_has_the_exact_zeros_of_its_penalty():
    M = cm.solve(small_step(C=5.0).variant(penalties=[L1(1.0)])).x
    assert 0 < np.count_nonzero(M) < M.size
    A = cm.solve(small_lasso().variant([L1(0.5)])).x
    assert ((A == 0).any(axis=1) & A.any(axis=1)).any()


@pytest.mark.parametrize("loss", [Hinge(), Logistic()], ids=str)
def test_one_feature_in_far_larger_units_does_not_stall_newton(loss):
    step = small_step(count=200)
    views = [view * [1e4, 1, 1, 1] for view in step.views]
    problem = cm.MetricStep(views, step.pairs, step.labels).variant(loss, [L1(0.1)])
    assert cm.solve(problem, "newton", max_iter=300).status == "optimal"


def test_views_of_unlike_sizes_do_not_stall_newton():
    lasso = small_lasso()
    views = [size * view for size, view in zip((10, 1, 1), lasso.views, strict=True)]
    problem = cm.GroupLasso.from_doublets(views, lasso.pairs, lasso.z, 2.0).variant([L1(0.5)])
    assert cm.solve(problem, "newton", max_iter=300).status == "optimal"


@pytest.mark.parametrize("penalty", [L1(0.1), SpectralCap(2.0)], ids=str)
def test_the_matrix_free_route_of_large_steps_gives_the_same_answer(penalty, monkeypatch):
    problem = small_step(C=5.0).variant(SquaredHinge(), [penalty])
    stored = cm.solve(problem, "newton")
    monkeypatch.setattr("cvxmetric.solvers.variants.step_form.LARGEST_FACTORED", 0)
    monkeypatch.setattr("cvxmetric.solvers.variants.step_form.STORED_ENTRIES", 0)
    assert cm.solve(problem, "newton").objective == pytest.approx(stored.objective, rel=2e-6)


def test_a_working_set_that_outgrows_memory_says_so(monkeypatch):
    monkeypatch.setattr("cvxmetric.solvers.group_lasso.working_set.STEP_ENTRIES", 100)
    with pytest.warns(cm.ConvergenceWarning, match="raise lam"):
        assert cm.solve(small_lasso().variant(), "newton").status == "stalled"


@pytest.mark.parametrize("solver", ["newton", "pdhg", "clarabel"])
@pytest.mark.parametrize("penalties", [[], [L1(0.1)], [RowNorms(0.1)]], ids=str)
def test_rows_of_infinite_weight_are_zero(penalties, solver):
    lasso = small_lasso()
    is_held = cm.solve(lasso).x.any(axis=1) & (np.arange(24) % 2 == 0)
    held = cm.solve(lasso.variant(penalties, np.where(is_held, np.inf, 1.0)), solver)
    # A finite weight that no correlation reaches has the same optimum.
    heavy = cm.solve(lasso.variant(penalties, np.where(is_held, 1e3, 1.0)))
    assert is_held.any()
    assert held.status == "optimal"
    assert not held.x[is_held].any()
    assert held.objective == pytest.approx(heavy.objective, rel=2e-6)


def test_with_every_weight_infinite_the_answer_is_zero():
    solution = cm.solve(small_lasso().variant(weights=np.full(24, np.inf)))
    assert solution.status == "optimal"
    assert not solution.x.any()


def test_newtons_point_is_kept_when_it_stalls_and_clarabel_then_fails(monkeypatch):
    def crash(*_):
        raise cm.SolverError("clarabel failed")

    problem, iterates = small_step(C=5.0).variant(Logistic()), SemismoothNewton.iterates

    def stall(*arguments):
        for iterate in islice(iterates(*arguments), 3):
            yield iterate() if callable(iterate) else iterate

    monkeypatch.setattr(cm.solvers.HighPrecision, "accepts", lambda *_: False)  # as if too large
    monkeypatch.setattr(SemismoothNewton, "iterates", stall)
    monkeypatch.setattr(cm.solvers.Reference, "iterates", lambda *_: map(crash, [0]))
    with pytest.warns(cm.ConvergenceWarning):
        solution, alone = cm.solve(problem), cm.solve(problem, "newton")
    assert solution.status == "stalled"
    assert solution.objective == alone.objective
    assert solution.objective < problem.objective(np.zeros(problem.shape))


@pytest.mark.parametrize("solver", [cm.solvers.APG(), cm.solvers.Newton()], ids=lambda s: s.name)
def test_the_papers_lasso_solvers_take_only_a_variant_that_changes_nothing(solver):
    lasso = small_lasso()
    assert cm.solve(lasso.variant(), solver).objective == cm.solve(lasso, solver).objective
    with pytest.raises(ValueError, match="does not solve a variant"):
        cm.solve(lasso.variant([L1(0.1)]), solver)
