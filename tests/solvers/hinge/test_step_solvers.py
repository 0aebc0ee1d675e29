import itertools
import math
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import cvxmetric as cm
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.hinge.path_following import cold_start, follow
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.solver import Request
from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data
from cvxmetric.validation.instances.hostile import hostile_step

OURS = ["pdhg", "interior-point"]
EXACT = ["scs", "clarabel", *OURS]
LINE = [[0], [1], [2]]

# views, pairs, labels, settings, the optimum
BY_HAND = {
    "pushed to the margin": ([LINE], [[0, 2]], [-1], {}, 1.5 / 4),
    "not worth pushing": ([LINE], [[0, 2]], [-1], {"C": 0.1}, 0.05 * 1.5),
    "mean of two views": ([[[0], [1]], [[0], [3]]], [[0, 1]], [-1], {}, 1.5 / 5),
    "dissimilar wins": ([LINE], [[0, 2], [0, 1]], [1, -1], {"C": 10, "alpha": 0.1}, 1.5 + 5.5),
    "similar wins": ([LINE], [[0, 2], [0, 1]], [1, -1], {"C": 10, "alpha": 0.6}, 0.125 + 5.5),
    "two axes": ([[[0, 0], [1, 0], [0, 2]]], [[0, 1], [0, 2]], [-1, -1], {"C": 10}, 1.875),
    "equal samples": ([[[0], [0], [2]]], [[0, 1], [0, 2]], [-1, -1], {}, 0.75 + 0.375),
}


@pytest.mark.parametrize("solver", [*EXACT, "subgradient", "auto"])
@pytest.mark.parametrize("case", BY_HAND)
def test_cases_solved_by_hand(case, solver):
    *data, settings, optimum = BY_HAND[case]
    tol = 1e-2 if solver == "subgradient" else 1e-6
    solution = cm.solve(cm.MetricStep(*data, **settings), solver, tol)
    assert solution.status == "optimal"
    assert solution.lower_bound * (1 - 1e-12) <= optimum <= solution.objective * (1 + 1e-12)
    assert solution.objective == pytest.approx(optimum, rel=1.1 * tol)


def test_all_solvers_agree_on_the_handwritten_digits():
    report = cm.cross_check(cm.instance("step-S"))
    assert {row.solver for row in report.rows if row.passed} == {*EXACT, "subgradient"}, report


@pytest.mark.slow
@pytest.mark.parametrize("name", ["msrc", "football"])
def test_all_solvers_agree_on_other_real_data(shared_data, name):
    data = cm.load(shared_data / f"{name}.npz")
    for problem in (step_from_data(data, 6, 400, C=2.5), lasso_from_data(data, 60, 0.1)):
        report = cm.cross_check(problem)
        assert all(row.passed for row in report.rows), report


@pytest.mark.slow
@given(seed=st.integers(0, 10_000))
def test_rotations_shifts_and_reorderings_leave_the_optimum(make_step, seed):
    step, rng = make_step(seed), np.random.default_rng(seed)
    turn, order = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.permutation(60)
    views = [view @ turn + 100 for view in step.views[::-1]]
    moved = cm.MetricStep(views, step.pairs[order, ::-1], step.labels[order])
    assert cm.solve(moved).objective == pytest.approx(cm.solve(step).objective, rel=2e-6)


@pytest.mark.parametrize("solver", EXACT)
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
class TestHardConstraints:
    def test_a_feasible_problem_is_solved_in_any_unit(self, make_step, solver, scale):
        solution = cm.solve(make_step(apart=20, scale=scale, C=math.inf), solver)
        optimum = make_step(apart=20, C=math.inf).to_cvxpy().solve("CLARABEL")
        assert solution.status == "optimal"
        assert solution.violation <= 1.5e-6
        assert solution.objective * scale**2 == pytest.approx(optimum, rel=1e-4)

    def test_a_conflict_is_proved_in_any_unit(self, make_step, pair_matrices, solver, scale):
        step = make_step(apart=0.5, scale=scale, C=math.inf)
        solution = cm.solve(step, solver)
        assert solution.status == "infeasible"
        lam = solution.dual
        assert lam.min() >= 0
        assert np.linalg.eigvalsh(np.tensordot(step.labels * lam, pair_matrices(step), 1))[0] >= 0
        assert lam @ np.where(step.labels > 0, -0.5, 1.5) > 0


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_a_conflict_is_proved_beside_a_copied_and_a_constant_feature(scale):
    """The similar pair is longer than the dissimilar one, in the only direction there is."""
    X = scale * np.outer([0, 1, 3], [1, 1, 0])
    step = cm.MetricStep([X], [[0, 1], [0, 2]], [-1, 1], mu=1, beta=1, C=np.inf)
    assert step.infeasibility_proof(np.array([1.0, 0.5])) is not None
    assert cm.solve(step).status == "infeasible"


@pytest.mark.slow
@pytest.mark.parametrize(("mu", "status"), [(0.5, "infeasible"), (1.0, "optimal")])
def test_hard_constraints_on_few_wide_samples_are_proved(shared_data, mu, status):
    step = step_from_data(cm.load(shared_data / "nutrimouse.npz"), 80, 1000, mu=mu, C=math.inf)
    assert cm.solve(step, max_iter=400).status == status


def test_the_proof_names_the_pairs_that_conflict():
    view = [[0, 0], [1, 0], [0, 1]]
    step = cm.MetricStep([view], [[0, 2], [0, 1], [1, 0]], [-1, 1, -1], C=math.inf)
    assert sorted(cm.cross_check(step).conflict) == [1, 2]


@pytest.mark.parametrize("solver", [*EXACT, "auto"])
def test_a_view_a_million_times_larger_is_never_called_infeasible(make_step, solver):
    step = make_step()
    uneven = cm.MetricStep([step.views[0], 1e6 * step.views[1]], step.pairs, step.labels)
    solution, best = run(uneven, solver, max_iter=2000), cm.solve(uneven)
    assert solution.status != "infeasible"
    assert solution.lower_bound <= best.objective
    assert best.lower_bound <= solution.objective


@pytest.mark.parametrize("solver", [*OURS, "auto"])
def test_a_working_set_gives_the_optimum_of_all_pairs(make_step, solver):
    step = make_step(d=6, count=1500)
    whole = cm.solve(step, cm.solvers.InteriorPoint(working_set=False))
    assert cm.solve(step, solver).objective == pytest.approx(whole.objective, rel=2e-6)


def test_a_cold_start_survives_an_aggregate_that_outweighs_the_working_set():
    whole = Whitened.of(cm.planted_step(d=4, pairs=60).problem).program
    part = WorkingSet.of(whole, np.arange(40), np.ones(60, dtype=bool))
    part = replace(part, weights=np.r_[part.weights[:-1], 1e8])
    *_, end = itertools.islice(follow(part, cold_start(part)), 60)
    assert part.objective(end.factors) == pytest.approx(-part.offsets @ end.lam, rel=1e-6)


def test_the_papers_fixed_step_follows_eq_6_to_8(make_step, pair_matrices):
    step, M = make_step(), np.eye(3)
    A, y = pair_matrices(step), step.labels
    iterates = cm.solvers.Subgradient(step=0.002).iterates(step, Request(0.0))
    for iterate in itertools.islice(iterates, 10):
        active = y * (np.tensordot(A, M) - np.where(y > 0, 0.5, 1.5)) >= 0
        gradient = np.eye(3) + np.tensordot(0.5 * y * active, A, 1)
        values, vectors = np.linalg.eigh(M - 0.002 * gradient)
        M = (vectors * np.maximum(values, 0)) @ vectors.T
        assert_allclose(iterate().x, M, atol=1e-12)


@pytest.mark.parametrize("solver", [*EXACT, "subgradient", "auto"])
def test_an_iteration_limit_returns_the_best_point_with_its_gap(make_step, solver):
    step = make_step()
    with pytest.warns(cm.ConvergenceWarning, match="iteration_limit after 2 iterations"):
        solution = cm.solve(step, solver, max_iter=2)
    assert (solution.converged, solution.iterations) == (False, 2)
    assert solution.objective == pytest.approx(step.objective(solution.x))
    assert solution.objective == min(record.objective for record in solution.history)
    assert solution.gap == pytest.approx(cm.certify(step, solution.x, solution.dual).gap)


@pytest.mark.parametrize("solver", [*OURS, "subgradient"])
@pytest.mark.parametrize("ticks", [0, 8, 25])
def test_the_time_may_run_out_at_any_moment(make_step, solver, ticks, monkeypatch):
    step = make_step(count=600)
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    with pytest.warns(cm.ConvergenceWarning, match="time_limit"):
        solution = cm.solve(step, solver, max_time=ticks)
    assert solution.iterations <= ticks
    assert solution.objective == pytest.approx(step.objective(solution.x))


def test_a_start_at_the_optimum_costs_no_iteration(make_step):
    step = make_step()
    assert cm.solve(step, "pdhg", start=cm.solve(step, tol=1e-8)).iterations == 0


def test_auto_hands_over_when_the_first_solver_stalls(make_step, monkeypatch):
    monkeypatch.setattr(cm.solvers.InteriorPoint, "iterates", lambda *_: iter(()))
    solution = cm.solve(make_step(count=1600))  # too large for the high-precision solver
    assert (solution.solver, solution.status) == ("interior-point, then pdhg", "optimal")


def test_an_unknown_solver_lists_the_known_ones(make_step):
    with pytest.raises(ValueError, match=r"unknown solver 'apg'.*pdhg, interior-point.*scs"):
        cm.solve(make_step(), "apg")


# In the last three, terms of the dual slack cancel to many digits.
@pytest.mark.parametrize("seed", [*range(30), 1241, 1541, 2209])
def test_hostile_instances_are_proved_and_no_reference_contradicts_them(seed):
    step = hostile_step(seed)
    ours = run(step)
    assert ours.converged
    for row in cm.cross_check(step, ["clarabel"]).rows:
        if row.solution is not None:
            for bounded, attained in itertools.permutations([ours, row.solution]):
                assert attained.violation or bounded.lower_bound <= attained.objective * (1 + 1e-9)


def test_a_small_solve_takes_one_thread_and_gives_the_others_back(make_step):
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    during = []
    with threadpool_limits(2):
        before = counts()
        cm.solve(make_step(), callback=lambda record: during.append(counts()))
        assert (set(during[-1]), counts()) == ({1}, before)
