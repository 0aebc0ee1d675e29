"""Multipliers, rays and conflicts in CVXPY's own terms; complex models; geometric programs."""

import math

import cvxpy as cp
import numpy as np
import pytest
from conic_models import LISTED, regression
from numpy.testing import assert_allclose
from scipy import sparse

import cvxmetric as cm
from cvxmetric.solvers import driver

H = np.array([[1, 1 - 2j], [1 + 2j, 3]])


def nearest(constraints, shape=3, **attributes):
    """A strongly convex model, whose multipliers are unique."""
    x = cp.Variable(shape, **attributes)
    target = np.cos(1 + 2 * np.arange(x.size)).reshape(x.shape) * 3
    target = target * (1 + 0.5j * np.sin(target)) if x.is_complex() else target
    return cp.Problem(cp.Minimize(cp.sum_squares(x - target)), constraints(x))


CONSTRAINED = {
    "inequalities": lambda: nearest(lambda x: [x <= 0.5, x[1] >= -1, cp.NonNeg(x[0] + 9)]),
    "equality": lambda: nearest(lambda x: [cp.sum(x) == 1, cp.Zero(x[0] - 2)]),
    "matrix": lambda: nearest(lambda X: [X[:, :2] >= 0, X[0, 2] == 1], (2, 3)),
    "atom": lambda: nearest(lambda x: [cp.norm(x) <= 1, cp.exp(x[0]) <= 1.2]),
    "second-order": lambda: nearest(lambda x: [cp.SOC(x[0], x[1:])]),
    "many second-order": lambda: nearest(lambda X: [cp.SOC(X[0], X[1:])], (3, 2)),
    "semidefinite": lambda: nearest(lambda X: [X >> 0], (3, 3), symmetric=True),
    "exponential": lambda: nearest(lambda x: [cp.ExpCone(x[0], x[2], x[1])]),
    "power": lambda: nearest(lambda x: [cp.PowCone3D(x[0], x[2], x[1], 0.3)]),
    "maximum": lambda: LISTED["max_cut"](size=5),
}


def arrays(multiplier):
    return multiplier if isinstance(multiplier, list) else [multiplier]


@pytest.mark.parametrize("name", CONSTRAINED)
def test_multipliers_have_cvxpys_shape_and_sign(name):
    model = CONSTRAINED[name]()
    multipliers = cm.solve(model, tol=1e-10).multipliers
    model.solve(solver="CLARABEL")
    for constraint, ours in zip(model.constraints, multipliers, strict=True):
        for one, other in zip(arrays(ours), arrays(constraint.dual_value), strict=True):
            assert np.squeeze(one).shape == np.squeeze(other).shape
            assert_allclose(np.squeeze(one), np.squeeze(other), atol=2e-3)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    "make", [*CONSTRAINED.values(), LISTED["lasso"], LISTED["svm"], LISTED["linear"]]
)
def test_certify_needs_no_run_if_the_model_holds_accurate_multipliers(make, monkeypatch):
    model = make()
    model.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    monkeypatch.setattr(driver, "_add_our_bounds", lambda *_: pytest.fail("it solved again"))
    assert cm.certify(model)


def test_wrong_multipliers_are_not_held_against_a_right_point():
    model = CONSTRAINED["inequalities"]()
    x = cm.solve(model, tol=1e-9).x
    assert cm.certify(model, x, [np.full(3, 7.0), -1.0, 2.0])
    with pytest.raises(ValueError, match="3 constraints, but 2 multipliers"):
        cm.certify(model, x, [np.ones(3), 1.0])


def test_cvxpys_own_solve_fills_in_the_variables_and_the_duals():
    x = cp.Variable(2)
    model = cp.Problem(cp.Maximize(x[0] + 2 * x[1]), [x <= [1, 3]])
    assert model.solve(method="cvxmetric") == pytest.approx(7) == model.value
    assert model.status == "optimal"
    assert_allclose(x.value, [1, 3], atol=1e-6)
    assert_allclose(model.constraints[0].dual_value, [1, 2], atol=1e-6)
    for constraints, status, value in (([], "unbounded", 1), ([x >= 4, x <= 3], "infeasible", -1)):
        other = cp.Problem(model.objective, constraints)
        assert other.solve(method="cvxmetric") == value * math.inf
        assert (other.status, x.value) == (status, None)


def unbounded_models():
    x, X = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    return {
        "linear": cp.Problem(cp.Maximize(cp.sum(x)), [x >= 0, x[0] - x[1] <= 1]),
        "gentle": cp.Problem(cp.Minimize(x[0] - 1e-5 * x[1]), [x >= 0]),
        "free": cp.Problem(cp.Minimize(cp.square(x[0]) + x[1])),
        "second-order": cp.Problem(cp.Minimize(cp.norm(x) - 2 * x[0])),
        "semidefinite": cp.Problem(cp.Maximize(X[0, 1]), [X[0, 0] == X[1, 1]]),
        "exponential": cp.Problem(cp.Minimize(cp.exp(x[0]) + x[0] + cp.abs(x[1]))),
    }


@pytest.mark.parametrize("solver", ["auto", "interior-point", "clarabel"])
@pytest.mark.parametrize("name", unbounded_models())
def test_an_unbounded_model_improves_steadily_along_its_ray(name, solver):
    problem = cm.from_cvxpy(unbounded_models()[name])
    solution = cm.solve(problem, solver)
    assert (solution.status, solution.upper_bound) == ("unbounded", -math.inf)
    far, farther = (problem.evaluate(solution.x + t * solution.ray) for t in (1e15, 2e15))
    assert farther.objective < 1.5 * far.objective < -1e3
    assert farther.violation <= 1e-15 * 2e15
    assert "unbounded" in cm.certify(problem, solution.x).explain()


def test_a_line_that_changes_no_constraint_is_a_ray():
    y = cp.Variable(3)
    model = cp.Problem(cp.Minimize(y[0]), [np.array([[0.1, 0.2, 0.3], [1, 1, 1]]) @ y <= 1])
    assert cm.solve(model).status == "unbounded"


def test_a_ray_proves_nothing_without_a_feasible_point():
    x = cp.Variable(2)
    solution = cm.solve(cp.Problem(cp.Minimize(x[0]), [x[1] <= 7, x[1] >= 2, x[1] <= 1]))
    assert (solution.status, solution.ray) == ("infeasible", None)
    assert solution.conflict == (1, 2)


def test_the_ground_state_of_a_hermitian_matrix():
    rho = cp.Variable((2, 2), hermitian=True)
    model = cp.Problem(cp.Minimize(cp.real(cp.trace(H @ rho))), [rho >> 0, cp.trace(rho) == 1])
    solution = cm.solve(model)
    assert solution.lower_bound <= 2 - math.sqrt(6) <= solution.upper_bound
    ground = np.linalg.eigh(H)[1][:, 0]
    assert_allclose(solution.x, np.outer(ground, ground.conj()), atol=1e-3)
    assert_allclose(solution.multipliers[0], H - (2 - math.sqrt(6)) * np.eye(2), atol=1e-3)
    model.solve(solver="CLARABEL")
    assert cm.certify(model)
    assert not cm.certify(model, solution.x.conj())


COMPLEX = {
    "abs": lambda Z: cp.sum(cp.abs(Z)),
    "norm1": cp.norm1,
    "norm_inf": lambda Z: cp.norm_inf(Z[0]),
    "norm2": lambda Z: cp.norm(H @ Z[0]),
    "sum_squares": lambda Z: cp.sum_squares(cp.multiply(H, cp.conj(Z)) - Z.H / (1 + 1j)),
    "nuclear": cp.normNuc,
    "sigma_max": cp.sigma_max,
    "quad_form": lambda Z: cp.quad_form(Z[0], H + np.eye(2)),
    "lambda_max": lambda Z: cp.lambda_max(Z + Z.H),
    "parts": lambda Z: cp.real(Z[0, 1]) + 3 * cp.imag(Z[1, 0] * (2 - 1j)) + 20,
}


@pytest.mark.parametrize("name", COMPLEX)
def test_an_atom_of_complex_numbers_has_cvxpys_value(name):
    Z = cp.Variable((2, 2), complex=True)
    Z.value = np.array([[1 + 2j, -0.5j], [0.25 - 1j, 2]])
    value = COMPLEX[name](Z)
    solution = cm.solve(cp.Problem(cp.Minimize(value), [Z.value == Z]))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(np.real(value.value), rel=1e-9)


def test_the_least_surface_of_a_box():
    sides = cp.Variable(3, pos=True)
    surface = 2 * (sides[0] * sides[1] + sides[1] * sides[2] + sides[0] * sides[2])
    model = cp.Problem(cp.Minimize(surface), [cp.prod(sides) == 27])
    solution = cm.solve(model)
    assert solution.lower_bound <= 54 <= solution.upper_bound
    assert solution.status == "optimal"
    assert_allclose(solution.x, 3, atol=1e-2)
    model.solve(gp=True)
    assert_allclose(solution.multipliers[0], model.constraints[0].dual_value, atol=1e-3)
    assert cm.certify(model)
    assert not cm.certify(model, [1, 3, 9])
    largest = cm.solve(cp.Problem(cp.Maximize(cp.prod(sides)), [surface <= 54]))
    assert largest.value <= 27 <= largest.bound


GEOMETRIC = {
    "ratio": lambda X: X[0, 0] ** 1.5 / X[1, 1] + 2 * X[0, 1],
    "product": lambda X: cp.sum(X @ X),
    "maximum": lambda X: cp.maximum(X[0, 0] * X[0, 1], cp.max(X[1]) ** 2),
    "norm": lambda X: cp.pnorm(X[0], 3) / cp.geo_mean(X[1]),
    "exp": lambda X: cp.exp(X[0, 0] * X[0, 1]),
    "one_minus_pos": lambda X: 1 / cp.one_minus_pos(X[0, 0] * X[0, 1]),
    "trace": lambda X: cp.trace(cp.multiply(X, X)) / cp.min(X),
}


@pytest.mark.parametrize("name", GEOMETRIC)
def test_an_atom_of_a_geometric_program_has_cvxpys_value(name):
    X = cp.Variable((2, 2), pos=True)
    X.value = np.array([[0.5, 1.25], [2, 0.75]])
    value = GEOMETRIC[name](X)
    solution = cm.solve(cp.Problem(cp.Minimize(value), [X.value == X]))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(value.value, rel=1e-6)


@pytest.mark.parametrize("solver", ["auto", "interior-point"])
def test_the_projection_on_a_box(solver):
    r, x = np.random.default_rng(0).normal(size=1000), cp.Variable(1000)
    model = cp.Problem(cp.Minimize(cp.sum_squares(x - r)), [x >= -0.5, x <= 0.5])
    assert cm.solve(model, solver).status == "optimal"
    assert cm.certify(model, np.clip(r, -0.5, 0.5))


def test_softmax_regression_with_no_penalty():
    rng, W = np.random.default_rng(0), cp.Variable((4, 3))
    scores, labels = rng.normal(size=(60, 4)) @ W, np.eye(3)[rng.integers(3, size=60)]
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(labels, scores))
    assert cm.solve(cp.Problem(cp.Minimize(loss))).status == "optimal"


@pytest.mark.slow
def test_a_support_vector_machine_with_an_l1_penalty():
    X, y, w = regression(0, 200)
    hinges = cp.pos(1 - cp.multiply(np.sign(y), X @ w + cp.Variable()))
    model = cp.Problem(cp.Minimize(cp.sum(hinges) + cp.norm1(w)))
    assert cm.solve(model).status == "optimal"


@pytest.mark.slow
def test_lmnn_on_iris_from_its_declaration():
    from sklearn.datasets import load_iris

    X, y = load_iris(return_X_y=True)
    fitted = cm.LMNN().fit(X[::3], y[::3])
    solution = cm.solve(fitted.problem_.to_cvxpy())
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(fitted.solution_.objective, rel=1e-4)


def test_constraints_are_printed_only_when_they_are_named(monkeypatch):
    A, x = sparse.random_array((20, 300), density=0.05, rng=0, format="csr"), cp.Variable(300)
    model = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 0, *(A[[i]] @ x >= 1 for i in range(20))])
    monkeypatch.setattr(cp.Constant, "name", lambda _: pytest.fail("a constant was printed"))
    assert cm.solve(model).status == "optimal"
