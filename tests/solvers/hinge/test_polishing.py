import math

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.estimators.posing import small_problem
from cvxmetric.solvers.hinge.polishing import MOST_STEPS, polish
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.solver import Candidate
from cvxmetric.validation.instances.planted import planted_step


def finished(problem, x, dual):
    """Every iterate of polishing from this answer."""
    weights = np.minimum(problem.program.weights, 1e3 * dual.max() or 1.0)
    space = Whitened.of(problem, weights)
    steps = polish(space, space.factors(x), space.multipliers(dual))
    return [step if isinstance(step, Candidate) else step() for step in steps]


def from_six_digits(problem):
    rough = cm.solve(problem, "interior-point", tol=1e-6)
    iterates = finished(problem, rough.x, rough.dual)
    return iterates[-1], len(iterates)


@pytest.mark.parametrize("name", ["step-S", "step-M", "step-M-tight", "step-L"])
def test_named_steps_reach_eleven_digits_in_a_few_steps(name):
    step = cm.instance(name)
    last, count = from_six_digits(step)
    assert cm.certify(step, last.x, last.dual).gap <= 1e-11
    assert count <= 6


@pytest.mark.parametrize(
    "settings", [{}, {"C": math.inf}, {"degeneracy": 0.5}, {"degeneracy": 0.5, "C": 1e3}]
)
def test_it_finds_a_planted_optimum(settings):
    planted = planted_step(**settings)
    last, _ = from_six_digits(planted.problem)
    assert np.abs(last.x - planted.x).max() <= 1e-9 * np.abs(planted.x).max()
    assert planted.problem.objective(last.x) == pytest.approx(planted.optimum, rel=1e-12)


def test_hard_constraints_hold_after_rounding(make_step):
    step = make_step(apart=20, C=math.inf)
    last, _ = from_six_digits(step)
    certificate = cm.certify(step, last.x, last.dual)
    assert certificate.excess == 0
    assert certificate.repair <= 1e-15  # the rounding of L L' alone
    assert certificate.gap <= 1e-11


@pytest.mark.parametrize("method", ["LMNN", "HMML", "MKE"])
def test_triplets_and_several_blocks(method):
    data = cm.load("handwritten")
    problem = small_problem(method, data.views, data.y, 0)
    last, _ = from_six_digits(problem)
    assert cm.certify(problem, last.x, last.dual).gap <= 1e-11


def test_a_missing_column_is_added():
    """M = diag(1, 1e-6) is optimal, and the start lacks its second direction."""
    step = cm.MetricStep([[[0, 0], [1, 0], [0, 1e3]]], [[0, 1], [0, 2]], [-1, -1], beta=1, C=4)
    last = finished(step, np.diag([1.0, 0.0]), np.array([1.0, 2e-6]))[-1]
    assert last.x == pytest.approx(np.diag([1, 1e-6]), rel=1e-10, abs=1e-14)


def test_a_hopeless_start_ends_with_finite_answers(make_step):
    step = make_step(count=200)
    iterates = finished(step, np.eye(3), np.zeros(200))
    assert len(iterates) <= MOST_STEPS + 1
    assert all(np.isfinite(c.x).all() and np.isfinite(c.dual).all() for c in iterates)
