"""Inputs on which plain float64 gives a false verdict. Each claim is checked in fractions."""

import math
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from hard_instances import hard_lasso, hard_step
from own_terms import Nonnegative
from rational_judge import Step, false_claims

import cvxmetric as cm
from cvxmetric.solvers.driver import run

P, L = [[0, 1], [0, 2]], [1, -1]
NO_INTERIOR = cm.MetricStep([[[0, 0], [1, 0], [1, 1]]], P, L, mu=0, beta=1, C=math.inf)


def solved(problem, solver="auto", **options):
    solution = run(problem, solver, **options)
    assert false_claims(problem, solution, options.get("tol", 1e-6)) == []
    return solution


@pytest.mark.parametrize("solver", ["auto", "pdhg", "clarabel", "scs"])
@pytest.mark.parametrize("C", [1.0, math.inf])
def test_a_far_row_in_no_pair_changes_nothing(solver, C):
    solution = solved(cm.MetricStep([[[0], [1.1], [2.3], [1e20]]], P, L, C=C), solver)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(1.5 / 2.3**2, rel=2e-6)


@pytest.mark.parametrize("offset", [1e6, 1e12])
def test_far_groups_of_rows_are_solved_like_near_ones(make_step, offset):
    step = make_step(count=400)
    views = [np.rint(1024 * view) / 1024 for view in step.views]  # so that the offset is exact
    moved = step.pairs + 60 * (np.arange(400) % 2)[:, None]
    far = cm.MetricStep([np.r_[view, view + offset] for view in views], moved, step.labels)
    near = cm.solve(cm.MetricStep(views, step.pairs, step.labels))
    assert solved(far, "interior-point").objective == pytest.approx(near.objective, rel=2e-6)


def test_a_far_row_that_should_be_far_costs_nothing(make_step):
    step = make_step(count=400)
    views = [np.r_[view, 1e20 * view[:1]] for view in step.views]
    far = cm.MetricStep(views, np.r_[step.pairs, [[0, 60]]], np.r_[step.labels, -1])
    solution = solved(far, "interior-point")
    assert solution.objective == pytest.approx(cm.solve(step).objective, rel=2e-6)


def test_nearly_parallel_pairs_are_feasible():
    step = cm.MetricStep([[[0, 0], [1, 1], [1, 1 + 1e-8]]], P, L, mu=0, C=math.inf)
    solution = solved(step)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(3 / (1 + 1e-8 - 1) ** 2, rel=2e-6)


def test_a_tiny_multiplier_proves_no_conflict():
    step = cm.MetricStep([[[0, 0], [1, 1], [1, -1]]], P, L, mu=0, beta=1, C=math.inf)
    best = solved(step)
    assert (best.status, best.objective) == ("optimal", pytest.approx(0.5, rel=2e-6))
    certificate = cm.certify(step, best.x, dual=[1, 1e-30])
    assert not certificate.infeasible
    assert certificate.lower_bound <= 0.5


@pytest.mark.parametrize("solver", ["auto", "interior-point", "clarabel"])
@pytest.mark.parametrize(
    ("view", "C"),
    [([[0, 0], [1, 1], [1, 1 + 1e-10]], math.inf), ([[0, 0], [1, 3], [1, 3 + 1e-7]], 1e16)],
)
def test_nearly_equal_rows_get_the_figures_of_the_returned_point(view, C, solver):
    step = cm.MetricStep([view], P, L, C=C)
    try:
        solution = solved(step, solver)
    except cm.SolverError:
        assert solver == "clarabel"
        return
    objective, violation = Step(step).point(solution.x)
    assert solution.status != "infeasible"
    assert solution.objective == pytest.approx(float(objective), rel=1e-9)
    assert solution.violation == pytest.approx(float(violation), rel=1e-6, abs=1e-8)


def test_a_nearly_singular_kernel_gets_no_bound_above_its_optimum():
    solution = solved(cm.GroupLasso([[[0.1, 0.1], [0.3, 0.3000001]]], [1, -1], 1e-11))
    assert solution.status == "optimal"
    assert solution.lower_bound <= 0.00079990009995 <= solution.objective * (1 + 1e-10)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_users_conjugate_is_not_taken_at_a_rounded_multiplier(solver):
    lasso = cm.GroupLasso([[[1, -1, 0], [0, 2**-56, 0], [-1, 1, 0]]], [1, 1, 1], 1)
    free = lasso.variant(penalties=[Nonnegative()], weights=np.zeros(3))
    assert free.objective(np.array([[2.0**56], [2.0**56], [0]])) == 2
    solution = run(free, solver, max_iter=200)
    assert solution.lower_bound <= 2
    assert solution.status != "optimal" or solution.objective <= 2 + 2e-6
    assert solution.faults == ()


@pytest.mark.parametrize("lam", [1e-81, 1.97e-81, 2e-81, 2.03e-81, 3e-80, 1e-60])
def test_a_subnormal_dual_gives_a_true_bound(lam):
    lasso = cm.GroupLasso([[[1e240]]], [1e40], lam)
    theta = Fraction(lam) / Fraction(1e240)
    optimum = theta * (Fraction(1e40) - theta / 4)
    solution = run(lasso, max_iter=50)
    assert (solution.lower_bound <= optimum <= solution.upper_bound, solution.faults) == (True, ())
    for guess in (float(theta), 1.0, 2e40):
        assert 0 <= lasso.dual_bound(np.array([[guess]]))[1] <= optimum


def test_a_certificate_is_true_only_if_its_point_passes(make_step):
    step = make_step()
    best = cm.solve(step, tol=1e-8).x
    assert cm.certify(step, best)
    assert not cm.certify(step, 1.01 * best)


def test_a_bound_of_ours_just_above_a_feasible_point_is_reported_and_not_hidden(monkeypatch):
    step = cm.MetricStep([[[0], [1], [2]]], P, L)  # the optimum is 3/8
    monkeypatch.setattr(cm.MetricStep, "_prove", lambda *_: (np.zeros(2), 0.375 * (1 + 1e-12)))
    solution = run(step, start=np.array([[0.375]]))
    assert (solution.status, solution.lower_bound) == ("stalled", -math.inf)
    assert "is wrong" in solution.faults[0]
    with pytest.raises(ValueError, match="is wrong"):
        cm.certify(step, [[0.375]], [0, 0.25])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_pmml_with_a_far_row_has_a_true_bound(seed):
    X = np.random.default_rng(seed).normal(size=(21, 5))
    X[0] *= 1e6
    model = cm.PMML(views=[3, 2], scale=False, n_pairs=100, random_state=0).fit(
        X, np.arange(21) % 3
    )
    assert false_claims(model.problem_, model.solution_, model.tol) == []


def test_a_point_that_breaks_a_constraint_is_held_against_the_best_bound():
    v = np.array([0.000999, 0.999001])
    M, weak = np.outer(v, v), np.array([500.0, 0.998])
    certificate = cm.certify(NO_INTERIOR, M, weak)
    assert certificate.objective == pytest.approx(0.998, rel=1e-5)
    assert 1 - 1e-6 < certificate.lower_bound <= 1
    assert not certificate.within(1e-6)
    assert run(NO_INTERIOR, lambda _: (M, weak)).status == "stalled"


@pytest.mark.parametrize("solver", ["auto", "interior-point", "clarabel", "scs"])
def test_without_an_interior_optimal_still_means_near_the_optimum(solver):
    solution = solved(NO_INTERIOR, solver, max_iter=3000)
    assert solution.status == "optimal" or solver != "auto"
    assert solution.status != "optimal" or solution.objective == pytest.approx(1, rel=2e-6)


@pytest.mark.parametrize("margin", [5e-7, 1e-12])
def test_a_barely_infeasible_problem_passes_no_answer(margin):
    step = cm.MetricStep([[[0], [1], [1]]], P, L, mu=1 - margin, beta=1, C=math.inf)
    assert solved(step).status == solved(step, "clarabel").status == "infeasible"
    assert cm.certify(step, np.eye(1), [0, 1]).infeasible
    theirs = run(step, lambda _: (np.eye(1), [0, 1]))
    assert (theirs.status, "infeasible" in theirs.message) == ("stalled", True)


def test_a_point_just_below_the_optimum_passes_only_beside_a_feasible_one():
    step = cm.MetricStep([[[0], [1], [2]]], P, L, C=math.inf)
    low = np.array([[0.375 * (1 - 1e-8)]])
    assert cm.certify(step, low).gap < 0
    solution = solved(step, lambda _: low)
    assert (solution.status, solution.gap >= 0) == ("optimal", True)
    assert solution.lower_bound <= 0.375 <= solution.upper_bound < 0.375 * (1 + 1e-6)


def test_a_tolerance_beyond_float64_ends_soon_and_names_the_way_on(make_step):
    step = make_step(count=400)
    solution = solved(step, tol=1e-17)
    assert (solution.status, solution.gap < 1e-11) == ("stalled", True)
    assert solution.iterations < 2 * cm.solve(step).iterations
    assert "solve_exactly" in solution.message


def test_a_tighter_tolerance_takes_the_same_steps_and_then_more(make_step):
    step = make_step(count=400)
    loose, tight = (cm.solve(step, tol=tol, every=1).history for tol in (1e-6, 1e-11))
    assert [r.iteration for r in loose] == [r.iteration for r in tight[: len(loose)]]
    assert all(b.gap <= a.gap * (1 + 1e-3) for a, b in zip(loose, tight, strict=False))


@pytest.mark.parametrize("side", [40, 600])
def test_a_wide_step_is_solved_in_the_span_of_its_pairs(make_step, side):
    step = make_step(count=8)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(side, 3)))[0].T
    wide = cm.MetricStep([view @ rotation for view in step.views], step.pairs, step.labels)
    assert wide.narrowed[0].operator.sides == (16,)
    solution, narrow = cm.solve(wide), cm.solve(step)
    assert solution.objective == pytest.approx(narrow.objective, rel=2e-6)
    assert cm.certify(wide, solution.x, 1.5 * solution.dual).lower_bound <= narrow.objective
    assert cm.solve(wide, "pdhg", start=solution).iterations == 0


class Capped(cm.MetricStep):
    def to_cvxpy(self):
        plain = super().to_cvxpy()
        return cp.Problem(plain.objective, [*plain.constraints, cp.diag(plain.var_dict["M"]) <= 1])


class Shifted(cm.MetricStep):
    def objective(self, x):
        return super().objective(x) - 1000

    def dual_bound(self, dual):
        lam, bound = super().dual_bound(dual)
        return lam, bound - 1000


def test_a_subclass_that_changes_the_problem_is_refused_or_honoured(make_step):
    step = make_step()
    capped, shifted = (kind(step.views, step.pairs, step.labels) for kind in (Capped, Shifted))
    for call in (cm.solve, lambda problem: cm.certify(problem, np.eye(3))):
        with pytest.raises(ValueError, match=r"Capped changes `to_cvxpy`.*from_cvxpy"):
            call(capped)
    assert type(capped.at(2.0)) is type(capped.rescaled().problem) is Capped
    solution = cm.solve(shifted.at(1.0), tol=1e-9)
    assert solution.objective == pytest.approx(cm.solve(step).objective - 1000)
    assert solution.lower_bound < 0


def test_the_judge_of_these_tests_catches_each_kind_of_false_claim():
    step = cm.MetricStep([[[0], [1.1], [2.3], [1e20]]], P, L)
    true = solved(step)
    lies = {
        "above a feasible": {"lower_bound": 0.75},
        "not the point's": {"objective": true.objective * (1 + 1e-12)},
        "does not prove": {"dual": true.dual * 1.001},
        "gap does not hold": {"x": np.eye(1), "objective": step.objective(np.eye(1))},
        "not PSD": {"x": -true.x},
        "no proof": {"status": "infeasible"},
    }
    for claim, change in lies.items():
        assert any(claim in found for found in false_claims(step, replace(true, **change))), claim
    hard = replace(true, x=np.eye(1), objective=1.0)
    assert "a constraint is broken" in false_claims(step.at(math.inf), hard)
    assert Step(step).point(np.zeros((1, 1))) == (Fraction(3, 4), 0)


def proved_share(family, seeds, **options):
    problems = [drawn[1] for seed in seeds if (drawn := family(seed))]
    return np.mean([solved(problem, **options).converged for problem in problems])


@pytest.mark.parametrize("family", [hard_step, hard_lasso])
def test_a_few_hard_instances_get_no_false_claim(family):
    assert proved_share(family, range(20)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("family", [hard_step, hard_lasso])
def test_many_hard_instances_get_no_false_claim(family):
    assert proved_share(family, range(20, 420)) >= 0.98
