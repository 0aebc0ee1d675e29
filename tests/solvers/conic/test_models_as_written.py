"""Small models on which a tolerance, a rounded exponent or a sign rule gives a false verdict."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.solvers.driver import run


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def scalars():
    return cp.Variable(name="x"), cp.Variable(name="y"), cp.Variable(name="z")


def nearly_parallel(x, y, z):
    return least(y + 2, x + 1e-10 * y >= 1, x <= 1, y >= -5), 2


def doubling_chain(x, y, z):
    v = cp.Variable(41)
    return least(2 - v[40], v[0] == 1, v[1:] == 2 * v[:-1] - 1, v >= 0, v <= 5), 1


def big_m(x, y, z):
    return least(10 - x, x <= 5, x <= 1e15 * (1 - y), y >= 1), 10


def duality_gap(x, y, z):
    return least(x + 10, cp.bmat([[0, x, 0], [x, y, 0], [0, 0, x + 1]]) >> 0), 10


def tiny_optimum(x, y, z):
    constraints = x >= -50, x <= 1, y >= 1 + 1e-5, y <= 50
    return least(cp.square(x - y), *constraints), (Fraction(1 + 1e-5) - 1) ** 2


def tiny_negative_weight(x, y, z):
    X = cp.Variable((2, 2), PSD=True)
    cost = cp.trace(cp.multiply(np.diag([1, -5e-11]), X))
    return least(cost, X[1, 1] <= 1e12), Fraction(-5e-11) * 10**12


def block_off_the_diagonal(x, y, z):
    Z = cp.Variable((4, 4), PSD=True)
    return least(cp.trace(Z[:2, 2:]), cp.diag(Z) <= 1), -2


def cancelling_constants(x, y, z):
    return least(0.1 * (x - 1e12), x >= 1e12 + 1), Fraction(0.1)


def huge_offset(x, y, z):
    return least(cp.abs(x - 3) + cp.square(y - x) + 1e12, y >= 4), 10**12 + Fraction(3, 4)


def float_exponent(x, y, z):
    return least(x**2.0, x <= -1), 1


def tiny_quadratic_form(x, y, z):
    v = cp.Variable(2)
    P = 2.0**-37 * np.array([[2, 1], [1, 2]])
    return least(cp.quad_form(v, P), cp.sum(v) == 2), 6 * Fraction(1, 2**37)


def tiny_cubic(x, y, z):
    return least(1e-18 * x**3, x >= 2e6, x <= 5e6), Fraction(1e-18) * 8 * 10**18


def long_recurrence(x, y, z):
    v, e = cp.Variable(100), 0
    for i in range(100):
        e = 0.5 * e + v[i]
    return least(e, v >= 1), 2 - Fraction(2, 2**100)


def flat_direction(x, y, z):
    """The dual of a transport problem: a constant can move from u to v."""
    u, v = cp.Variable((2, 1)), cp.Variable((1, 2))
    return least(-cp.sum(u) - cp.sum(v), u + v <= np.array([[1, 4], [3, 2]])), -3


def no_interior_through_an_atom(x, y, z):
    return least(y + x, cp.abs(x - 1) <= 0, y >= 2), 3


def no_interior_through_a_square(x, y, z):
    return least(y, cp.square(x - 1) <= 0, y >= 2), 2


PROVED = [
    nearly_parallel,
    doubling_chain,
    big_m,
    tiny_optimum,
    tiny_negative_weight,
    block_off_the_diagonal,
    cancelling_constants,
    huge_offset,
    float_exponent,
    tiny_quadratic_form,
    tiny_cubic,
    long_recurrence,
    flat_direction,
    no_interior_through_an_atom,
    no_interior_through_a_square,
]


def assert_encloses(result, optimum):
    assert result.lower_bound == -math.inf or Fraction(result.lower_bound) <= optimum
    assert result.upper_bound == math.inf or optimum <= Fraction(result.upper_bound)


@pytest.mark.parametrize("make", PROVED, ids=lambda make: make.__name__)
def test_the_true_optimum_is_proved_and_every_tool_agrees(make):
    model, optimum = make(*scalars())
    solution = cm.solve(model)
    assert solution.status == "optimal"
    assert_encloses(solution, optimum)
    assert solution.objective == pytest.approx(float(optimum), rel=1e-6, abs=0)
    certificate = cm.certify(model, solution.x)
    assert certificate
    assert_encloses(certificate, optimum)


def test_a_duality_gap_gives_no_false_verdict():
    model, optimum = duality_gap(*scalars())
    solution = run(model)
    assert_encloses(solution, optimum)
    assert solution.status != "optimal" or solution.objective == pytest.approx(optimum)
    assert not cm.certify(model, {"x": -1, "y": 1e7})


def test_what_only_a_tolerance_would_meet_is_not_optimal():
    x, y, z = scalars()
    assert run(least(z, cp.exp(x) <= 0, z >= 1)).status in ("stalled", "infeasible")
    assert run(least(x, x >= 1 + 1e-12, x <= 1)).status == "infeasible"
    assert run(least(x, x - y >= 1, x - y <= 0, x >= 1e15)).status == "infeasible"


def test_a_large_coefficient_does_not_excuse_a_broken_constraint():
    x, y, z = scalars()
    model = least(z, x >= 5, x <= 1e7 * y, y <= 1, z >= 1)
    certificate = cm.certify(model, {x: 5, y: 0, z: 1})
    assert not certificate
    assert certificate.violation == pytest.approx(5)


def test_exponents_and_weights_are_the_users_own():
    x = cp.Variable(2)
    assert run(least(x[0], cp.norm(x, 2.0009) <= 1.4141, x >= 1)).status == "optimal"
    mean = cp.geo_mean(x, [0.5002, 0.4998])
    assert run(least(x[0], mean >= 10.005, x <= [100, 1])).status == "optimal"


def test_constants_are_multiplied_exactly():
    t = cp.Variable()
    objective, _, rounding = cm.from_cvxpy(least(0.1 * (t - 1e12))).evaluate(1e12 + 1)
    assert abs(Fraction(objective) - Fraction(0.1)) <= rounding < 1e-15


def test_an_atom_that_is_not_listed_is_refused_by_name():
    class tilted(cp.abs):
        pass

    with pytest.raises(ValueError, match="tilted"):
        cm.solve(least(tilted(cp.Variable())))


def test_marginals_that_disagree_by_rounding_are_optimal_to_rounding():
    rng = np.random.default_rng(3)
    supply, demand = (w / w.sum() for w in rng.random((2, 7)))
    assert sum(map(Fraction, supply)) != sum(map(Fraction, demand))
    P = cp.Variable((7, 7), nonneg=True)
    cost = cp.sum(cp.multiply(rng.random((7, 7)), P))
    solution = cm.solve(least(cost, P.sum(axis=1) == supply, P.sum(axis=0) == demand))
    assert (solution.status, solution.upper_bound) == ("optimal", math.inf)
    assert "to rounding" in str(solution)
    demand = demand * (1 + 1e-12)
    assert run(least(cost, P.sum(axis=1) == supply, P.sum(axis=0) == demand)).status != "optimal"


@pytest.mark.parametrize("is_equality", [False, True])
def test_a_feasible_chain_that_magnifies_a_rounding_does_not_pass_to_rounding(is_equality):
    v = cp.Variable(8)
    left, right = v[1:] - 0.3, 1024 * (v[:-1] - 0.3)
    chain = left == right if is_equality else left <= right
    solution = run(least(2 - v[7], v[0] == 0.3, chain, v >= 0, v <= 5))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(1.7)


def test_the_floor_is_shown_when_it_decides_and_atol_sets_it():
    x = cp.Variable(2)
    model = least(cp.sum_squares(np.array([[3, 1], [1, 7]]) @ x - 1))
    solution = cm.solve(model)
    assert solution.floor > 0
    assert "floor" in str(solution)
    rough = np.array([0.3, 0.1]) + 1e-3
    assert not cm.certify(model, rough)
    assert cm.certify(model, rough, atol=1e-3).floor == pytest.approx(1e3)
    assert cm.certify(model, rough, atol=1e-3)


def test_a_singular_covariance_in_single_precision_is_refused_with_the_remedy():
    P = np.cov(np.random.default_rng(0).normal(size=(30, 10))).astype(np.float32)
    with pytest.raises(ValueError, match="sum_squares of a factor"):
        cm.solve(least(cp.quad_form(cp.Variable(30), P)))
