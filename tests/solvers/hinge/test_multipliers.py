"""The method of multipliers on thin factors, and its working set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_terms import LogDet, Nuclear, Pinball, small_step

import cvxmetric as cm
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap
from cvxmetric.proof import deadline
from cvxmetric.solvers.hinge import descent
from cvxmetric.solvers.hinge.lagrangian import Lagrangian
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.hinge.working_set import Scan, WorkingSet
from cvxmetric.solvers.linalg import split_like
from cvxmetric.solvers.variants import newton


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


@pytest.mark.parametrize(("radius", "least", "most"), [(0.1, 5, 10**6), (0, 200, 0), (9, 5, 70)])
def test_a_scan_in_pieces_finds_the_nearest_hinges(problem, radius, least, most, monkeypatch):
    monkeypatch.setattr(deadline, "CHUNK_ENTRIES", 1)
    whole, factors = Whitened.identity(problem).program, random_factors(0)
    scan, r = Scan.of(whole, factors, radius, least, most), literal_excess(problem, factors)
    count = np.clip(np.count_nonzero(np.abs(r) <= radius), least, max(least, most))
    assert set(scan.rows) == set(np.argsort(np.abs(r))[:count])
    assert np.array_equal(scan.active, r > 0)
    assert scan.losses == pytest.approx(whole.weights @ np.maximum(r, 0))


def test_a_working_set_is_a_relaxation_that_is_exact_where_it_was_chosen(problem):
    whole, here, there = Whitened.identity(problem).program, random_factors(0), random_factors(1)
    old = WorkingSet.of(whole, np.arange(50), whole.residuals(there) > 0)
    for before in (None, old):
        part = WorkingSet.of(whole, np.arange(9), whole.residuals(here) > 0, before)
        exact = [problem.objective([F @ F.T for F in factors]) for factors in (here, there)]
        assert part.objective(here) == pytest.approx(exact[0])
        assert part.objective(there) < exact[1]
        assert_allclose(part.spread_sparse(part.weights).toarray(), part.spread(part.weights))


def lagrangian(problem, width=0.5):
    space = Whitened.of(problem)
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(side, 2)) / 3 for side in problem.sides]
    part = WorkingSet.of(space.program, np.arange(30), space.program.residuals(factors) > 0)
    terms = space.penalty_terms()
    function = Lagrangian(part, rng.random(31), width, terms, [term.scale for term in terms])
    return function.at(factors)


TERMS = [
    *((loss, []) for loss in (Hinge(), SquaredHinge(), Huber(0.3), Logistic(), Pinball(0.1))),
    *((Hinge(), [h]) for h in (Frobenius(1), L1(0.3), RowNorms(1), Nuclear(0.1))),
    (Logistic(), [SpectralCap(0.1), DiagonalCap(0.05)]),
]


@pytest.mark.parametrize("terms", [None, *TERMS], ids=str)
def test_the_augmented_lagrangian_has_its_gradient(problem, terms):
    state = lagrangian(problem if terms is None else small_step(C=5.0).variant(*terms))
    direction = np.random.default_rng(1).normal(size=len(state.x))
    points = (split_like(state.x + h * direction, state.factors) for h in (1e-6, -1e-6))
    up, down = (state.function.at(factors).value for factors in points)
    assert (up - down) / 2e-6 == pytest.approx(state.gradient @ direction, rel=1e-5)
    by_slack = [2 * (S @ F).ravel() for S, F in zip(state.slacks, state.factors, strict=True)]
    assert_allclose(state.gradient, np.concatenate(by_slack), atol=1e-9 * np.abs(by_slack[0]).max())


def test_both_factorisations_of_the_newton_model_give_one_step(problem):
    state = lagrangian(problem, width=3.0)
    curvature = descent.Curvature(state)
    steps = []
    for curvature.by_hinges in (True, False):
        model = descent.NewtonModel(curvature, state.slacks)
        steps.append(model.moved(state.x, -model.solve(state.gradient)))
    assert len(curvature.rows) > 0
    assert_allclose(*steps, rtol=1e-7)


@pytest.mark.parametrize("terms", [*TERMS, (Hinge(), [LogDet(0.1)])], ids=str)
def test_thin_factors_first_lead_to_the_optimum_of_the_whole_matrix(terms, monkeypatch):
    variant = small_step(count=400).variant(*terms, weights=np.arange(400) % 3)
    whole = cm.solve(variant, "newton")
    monkeypatch.setattr(newton, "SMALL_BUDGET", 0)
    thin = cm.solve(variant, "newton")
    assert thin.status == "optimal"
    assert thin.objective == pytest.approx(whole.objective, rel=2e-6)


@pytest.mark.parametrize("solver", ["InteriorPoint", "PDHG", "Subgradient"])
def test_a_solver_of_plain_hinges_refuses_another_loss(solver):
    with pytest.raises(ValueError, match="does not solve a variant"):
        cm.solve(small_step().variant(Logistic()), getattr(cm.solvers, solver)())


def test_both_solvers_reach_one_optimum_and_resume_from_each_other(problem):
    first, second = (cm.solve(problem, name) for name in ("augmented-lagrangian", "interior-point"))
    assert first.objective == pytest.approx(second.objective, rel=2e-6)
    assert first.dual.shape == (problem.n_triplets,)
    assert cm.solve(problem, "augmented-lagrangian", 1e-7, start=second).status == "optimal"
