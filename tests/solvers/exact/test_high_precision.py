"""The solver that `auto` falls back on. Each claim is checked in Python's fractions."""

import math
import time

import cvxpy as cp
import numpy as np
import planted
import pytest
from exact_models import own_problems
from hard_instances import hard_lasso, hard_step
from rational_judge import false_claims

import cvxmetric as cm
from cvxmetric.proof.conic.exact import ExactVector
from cvxmetric.proof.rational import fmpq
from cvxmetric.proof.verdict import Witnessed
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.registry import resolve

HIGH = cm.solvers.HighPrecision()


def stages(problem):
    return [solver.name for solver in resolve("auto", problem, 1e-6)]


def test_auto_ends_with_it_on_small_problems_only(make_step, make_lasso):
    assert stages(make_step()) == ["interior-point", HIGH.name]
    assert stages(make_lasso())[-1] == HIGH.name
    for problem in (cm.instance("step-S"), cm.instance("lasso-S"), make_lasso(0)):
        assert HIGH.name not in stages(problem)


def test_it_runs_by_name_on_an_m_step(make_step):
    assert cm.solve(make_step(count=10), "high-precision").status == "optimal"


def test_auto_hands_over_to_it(make_step, monkeypatch):
    monkeypatch.setattr(cm.solvers.InteriorPoint, "iterates", lambda *_: iter(()))
    solution = cm.solve(make_step())
    assert (solution.solver, solution.status) == ("interior-point, then high-precision", "optimal")


@pytest.mark.parametrize(
    ("family", "seed"),
    [(hard_step, seed) for seed in (0, 1, 2, 3, 49, 197, 211)]
    + [(hard_lasso, seed) for seed in (0, 1, 2, 160, 321, 396)],
)
def test_it_proves_instances_on_which_float64_stalls(family, seed):
    _, problem = family(seed)
    solution = cm.solve(problem, HIGH)
    assert solution.converged
    assert false_claims(problem, solution) == []


def test_it_proves_infeasibility(make_step):
    solution = cm.solve(step := make_step(count=20, C=math.inf), HIGH)
    assert solution.status == "infeasible"
    assert false_claims(step, solution) == []


def test_beyond_float64_it_names_the_way_on(make_step, make_lasso):
    for problem in (make_step(count=20), make_lasso(doublets=8)):
        solution = run(problem, HIGH, tol=1e-25)
        assert (solution.status, solution.gap < 1e-12) == ("stalled", True)
        assert "solve_exactly" in solution.message


def test_it_looks_at_the_clock_at_every_step(make_step, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    solution = run(make_step(), HIGH, max_time=20)
    assert (solution.status, solution.iterations < 20) == ("time_limit", True)


def test_it_refuses_other_problems_and_large_ones(make_step, problems):
    with pytest.raises(cm.SolverError, match="solves convex problems"):
        cm.solve(problems["whole"], HIGH)
    with pytest.raises(ValueError, match="too large"):
        cm.solve(make_step(d=60, count=1000), HIGH, max_iter=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["step", "variant", "lasso", "LMNN", "ITML"])
def test_it_runs_by_name_on_our_problems(name):
    problem = own_problems()[name]
    solution, other = cm.solve(problem, "high-precision"), cm.solve(problem)
    assert (solution.solver, solution.status) == (HIGH.name, "optimal")
    assert solution.objective == pytest.approx(other.objective, rel=2e-6)


@pytest.mark.parametrize("seed", [*range(12), 15, 16, 32])
def test_its_claims_about_planted_models_are_true(seed):
    case = planted.planted(seed)
    solution = cm.solve(case.model, "high-precision")
    assert solution.converged
    assert planted.false_claims(case, solution) == []


def test_auto_turns_to_it_where_float64_stalls_on_a_model():
    """Each step doubles an error, so that 60 of them leave float64 no digit."""
    v = cp.Variable(61)
    constraints = [v[0] == 1, v[1:] == 2 * v[:-1] - 1, v >= 0, v <= 5]
    model = cp.Problem(cp.Minimize(2 - v[60]), constraints)
    assert stages(cm.from_cvxpy(model))[-1] == HIGH.name
    for solver in ("auto", HIGH):
        solution = cm.solve(model, solver)
        assert solution.status == "optimal"
        assert solution.lower_bound <= 1 <= solution.upper_bound


def test_the_kernel_takes_no_false_witness():
    x = cp.Variable()
    problem = cm.from_cvxpy(cp.Problem(cp.Minimize(x), [x >= 1]))
    wrong, right = (Witnessed(np.ones(1), ExactVector([fmpq(n)])) for n in (2, 1))
    assert (problem.proved_bound(wrong)[1], problem.proved_bound(right)[1]) == (-math.inf, 1)
    assert problem.infeasibility_proof(right) is None
    assert problem.unboundedness_proof(right) is None
    assert problem._ceiling_near(0.0, 1.0, ExactVector([fmpq(0)])).value == math.inf
