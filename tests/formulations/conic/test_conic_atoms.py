"""A model is read twice: as cones for the bound, and atom by atom for a point. Both must agree."""

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, ctx
from scipy import sparse

import cvxmetric as cm
from cvxmetric.proof.conic.atoms import ATOMS
from cvxmetric.solvers.driver import run

RNG = np.random.default_rng(0)
SIGNED, POSITIVE = RNG.normal(size=(2, 3)), RNG.uniform(0.3, 2, size=(2, 3))
DEFINITE = SIGNED.T @ SIGNED + 0.5 * np.eye(3)
WEIGHTS = np.array([1.0, -2.0, 0.5])

OF_ANY = {
    "abs": cp.abs,
    "cummax": lambda X: cp.cummax(X, axis=1),
    "cumsum_long": lambda X: cp.cumsum(cp.hstack([X[0]] * 20) / 3),
    "cumsum": lambda X: cp.cumsum(X, axis=0) + cp.cumsum(X, axis=1),
    "dotsort": lambda X: cp.dotsort(X, [2.0, -1.0]),
    "exp": cp.exp,
    "huber": lambda X: cp.huber(X, 0.4),
    "log_sum_exp": lambda X: cp.log_sum_exp(X, axis=0, keepdims=True),
    "logistic": cp.logistic,
    "max": lambda X: cp.max(X, axis=1),
    "maximum": lambda X: cp.maximum(X, 0.2, -X[:1]),
    "min": lambda X: cp.min(X, axis=0),
    "minimum": lambda X: cp.minimum(X, 0.2),
    "nested": lambda X: cp.exp(cp.norm(cp.pos(X - 0.1), "fro")) + cp.tv(X),
    "norm1": lambda X: cp.norm1(X, axis=0),
    "norm2": lambda X: cp.norm(X, 2, axis=1),
    "norm3": lambda X: cp.pnorm(X[0], 3),
    "norm_exact": lambda X: cp.pnorm(X[0], 1.7, approx=False),
    "norm_inf": cp.norm_inf,
    "nuclear": cp.normNuc,
    "quad_form": lambda X: cp.quad_form(X[0] - WEIGHTS, DEFINITE),
    "quad_form_singular": lambda X: cp.quad_form(X[0], np.outer(WEIGHTS, WEIGHTS)),
    "quad_form_sparse": lambda X: cp.quad_form(X[:1].T, sparse.csc_array(-DEFINITE)),
    "quad_over_lin": lambda X: cp.quad_over_lin(X[0], X[1, 0] + 5),
    "sigma_max": cp.sigma_max,
    "square": cp.square,
    "fourth": lambda X: X**4,
    "sixth": lambda X: cp.power(X, 6, approx=False),
    "sum_largest": lambda X: cp.sum_largest(X, 2.5),
    "sum_squares": lambda X: cp.sum_squares(X, axis=0),
}
OF_POSITIVE = {
    "cube": lambda X: X**3,
    "entr": cp.entr,
    "geo_mean": lambda X: cp.geo_mean(X[0], [1, 0, 3]),
    "geo_mean_exact": lambda X: cp.geo_mean(X[0], [1, 2, 4], approx=False),
    "harmonic_mean": lambda X: cp.harmonic_mean(X[0]),
    "inv_pos": cp.inv_pos,
    "irrational": lambda X: X**np.pi,
    "kl_div": lambda X: cp.kl_div(X[0], X[1]),
    "log": cp.log,
    "log1p": cp.log1p,
    "norm_half": lambda X: cp.pnorm(X[0], 0.5),
    "rel_entr": lambda X: cp.rel_entr(X[0], X[1]),
    "sqrt": cp.sqrt,
    "xexp": cp.xexp,
}
OF_DEFINITE = {
    "lambda_max": cp.lambda_max,
    "lambda_min": cp.lambda_min,
    "lambda_sum_largest": lambda X: cp.lambda_sum_largest(X, 2),
    "log_det": cp.log_det,
    "matrix_frac": lambda X: cp.matrix_frac(WEIGHTS, X),
    "tr_inv": cp.tr_inv,
    "von_neumann_entr": cp.von_neumann_entr,
}
CASES = {
    name: (atom, point)
    for table, point in ((OF_ANY, SIGNED), (OF_POSITIVE, POSITIVE), (OF_DEFINITE, DEFINITE))
    for name, atom in table.items()
}


def posed(name, point=None):
    """The atom's entries with unequal weights, at a fixed point; and CVXPY's value of that."""
    atom, point = CASES[name][0], CASES[name][1] if point is None else point
    X = cp.Variable(point.shape, symmetric=name in OF_DEFINITE, nonneg=name == "xexp")
    entries = cp.vec(atom(X), order="C")
    total = (1 + np.arange(entries.size)) @ entries
    X.value = point
    sense = cp.Minimize if total.is_convex() else cp.Maximize
    return cm.from_cvxpy(cp.Problem(sense(total), [point == X])), total


def test_every_atom_is_among_the_cases():
    steps = (step.name for name in CASES for step in posed(name)[0].model.steps)
    assert set(steps) - {"sum"} == ATOMS.keys()


@pytest.mark.parametrize("name", CASES)
def test_an_atom_has_cvxpys_value(name):
    problem, total = posed(name)
    objective, violation, rounding = problem.evaluate(CASES[name][1])
    assert (-objective if problem.maximised else objective) == pytest.approx(total.value, rel=1e-12)
    assert violation == 0
    assert rounding < 1e-11 * abs(objective)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_atoms_cones_prove_that_value(name):
    problem, _ = posed(name)
    solution, at_point = run(problem, tol=1e-7), problem.objective(CASES[name][1])
    assert solution.status == "optimal"
    assert at_point - 1e-6 * abs(at_point) < solution.lower_bound <= at_point


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*sorted(OF_POSITIVE.keys() - {"xexp"}), "log_det", "matrix_frac", "tr_inv"]
)
def test_a_point_outside_an_atoms_domain_is_infeasible_in_both_readings(name):
    point = -4 * CASES[name][1]
    problem, _ = posed(name, point)
    assert problem.violation(point) > 0.1
    assert run(problem).status == "infeasible"


IN_MANY_DIGITS = {
    "entr": lambda t: -t * t.log(),
    "exp": arb.exp,
    "inv_pos": lambda t: 1 / t,
    "irrational": lambda t: t ** arb(np.pi),
    "log": arb.log,
    "log1p": arb.log1p,
    "logistic": lambda t: t.exp().log1p(),
    "sqrt": arb.sqrt,
    "xexp": lambda t: t * t.exp(),
}


@pytest.mark.parametrize("name", IN_MANY_DIGITS)
def test_the_stated_rounding_holds_where_the_objective_cancels(name, monkeypatch):
    monkeypatch.setattr(ctx, "prec", 300)
    x = cp.Variable(nonneg=True)
    term = CASES[name][0](0.1 * x)
    sign = 1 if term.is_convex() else -1
    for point in (1e-30, 0.7, 10.000001, 3000.0):
        exact = sign * IN_MANY_DIGITS[name](arb(0.1) * point)
        problem = cm.from_cvxpy(cp.Problem(cp.Minimize(sign * term - float(exact))))
        objective, _, rounding = problem.evaluate(point)
        assert abs(exact - float(exact) - objective) <= rounding < 1e-6 * abs(exact)
