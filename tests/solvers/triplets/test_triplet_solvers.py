import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.proof import deadline
from cvxmetric.solvers.triplets.lagrangian import Lagrangian
from cvxmetric.solvers.triplets.survey import Survey


@pytest.fixture(scope="module")
def problem():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    views = [rng.normal(size=(3, w))[y] + rng.normal(size=(90, w)) for w in (4, 3)]
    return cm.MKEProblem(views, np.column_stack([np.arange(90), (np.arange(90) + 3) % 90]), y, 50.0)


def literal_excess(problem, factors):
    Z = np.hstack([view @ F for view, F in zip(problem.views, factors, strict=True)])
    i, j, k = problem.triplets().T
    return 1 + np.sum((Z[i] - Z[j]) ** 2 - (Z[i] - Z[k]) ** 2, axis=1)


def random_factors(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(4, 2)) / 2, rng.normal(size=(3, 3)) / 2]


def test_the_operator_in_pieces_is_the_literal_one_and_has_its_adjoint(problem, monkeypatch):
    monkeypatch.setattr(deadline, "CHUNK_ENTRIES", 1)
    operator, factors = problem.program.operator, random_factors(0)
    assert_allclose(operator.forward(factors) + 1, literal_excess(problem, factors), atol=1e-12)
    rows, weights = np.arange(5, 5000, 7), np.random.default_rng(0).random(714)
    sums = operator.adjoint_of(rows, weights)
    inner = sum(np.vdot(G @ F, F) for G, F in zip(sums, factors, strict=True))
    assert inner == pytest.approx(weights @ operator.forward(factors)[rows])


def test_a_survey_scores_a_point_and_tracks_the_best_mixture(problem):
    survey, new = Survey(problem.program, random_factors(0), reach=1.0), random_factors(1)
    assert survey.visit(new) == pytest.approx(problem.objective([F @ F.T for F in new]))
    excess = literal_excess(problem, survey.factors)
    assert_allclose(survey.excess, excess[excess > -1], atol=1e-9)


def test_the_augmented_lagrangian_has_its_gradient(problem):
    factors = random_factors(0)
    part = Survey(problem.program, factors, 1.0).working_set(np.arange(0), np.zeros(0))
    function = Lagrangian(part, factors, lam := part.weights / 2, 2.0)
    direction = np.random.default_rng(0).normal(size=len(function.start))
    up, down = (function.at(function.start + h * direction, lam, 2.0).value for h in (1e-6, -1e-6))
    slope = function.at(function.start, lam, 2.0).gradient @ direction
    assert (up - down) / 2e-6 == pytest.approx(slope, rel=1e-5)


def test_both_solvers_reach_one_optimum_and_resume_from_each_other(problem):
    first, second = (cm.solve(problem, name) for name in ("augmented-lagrangian", "interior-point"))
    assert first.objective == pytest.approx(second.objective, rel=2e-6)
    assert first.dual.shape == (problem.n_triplets,)
    assert cm.solve(problem, "augmented-lagrangian", 1e-7, start=second).status == "optimal"
