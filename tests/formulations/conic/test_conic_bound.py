"""Bounds, proofs of infeasibility and their parts, against exact arithmetic."""

from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from conic_judge import exact, is_inside, matrix, proved_bound
from conic_models import DEGENERATE, LISTED
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import cvxmetric as cm
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.membership import in_dual_cone, violations
from cvxmetric.formulations.conic.rank import basis_of
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.sparse import affine, exact_product
from cvxmetric.solvers.driver import run

SEEDS = st.integers(0, 2**32)
SMALL = {name: model for name, model in (LISTED | DEGENERATE).items() if name != "capped_step"}
QUICK = ("lasso", "logistic", "max_cut", "power_cone", "split_variable")


def form_of(A, c, kinds, sizes, b=None, alpha=0.3):
    b, kinds = np.zeros(len(A)) if b is None else b, np.array(kinds)
    alphas = alpha * (kinds == Kind.POWER)
    return ConicForm(c, 0.0, sparse.csr_array(A), b, kinds, np.array(sizes), alphas)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in SMALL]
)
def test_an_exactly_feasible_dual_stands_behind_the_bound(name):
    problem = cm.from_cvxpy(SMALL[name](seed=1, size=3))
    solution = run(problem, tol=1e-13)
    assert abs(solution.gap) < 1e-7
    if solution.dual is None:
        assert solution.lower_bound == 0
        assert problem.nonnegative
    else:
        proof = problem.prover.prove(solution.dual)
        assert exact(solution.lower_bound) <= proved_bound(problem.form, proof)


def test_the_exact_judge_rejects_a_false_proof():
    problem = cm.from_cvxpy(LISTED["lasso"](size=3))
    proof = problem.prover.prove(run(problem).dual)
    with pytest.raises(AssertionError, match="outside the dual cone"):
        proved_bound(replace(problem.form, c=-problem.form.c), proof)


def planted(seed):
    """Integer x, s and y with s'y = 0, in units that are far apart: the optimum is exactly c'x."""
    rng = np.random.default_rng(seed)
    u, v, k = np.array([1, 2, 2]), np.array([2, 1, -2]), rng.integers(1, 4, size=2)
    i, j = np.triu_indices(3)
    s = [[0], [0], [k[0]], k[0] * np.array([5, 3, 4]), (np.outer(u, u))[i, j], [0, 1, 1]]
    y = [[-2], [k[1]], [0], k[1] * np.array([5, -3, -4]), np.outer(v, v)[i, j] * (1 + (i != j))]
    s, y = np.concatenate(s), np.concatenate([*y, [-1, -1, 1]])
    kinds = [Kind.ZERO, *[Kind.NONNEGATIVE] * 2, Kind.SECOND_ORDER, Kind.SEMIDEFINITE]
    kinds, sizes = [*kinds, Kind.EXPONENTIAL], [1, 1, 1, 3, 6, 3]
    A, x = rng.integers(-9, 10, size=(len(s), 5)), rng.integers(-9, 10, size=5)
    rows, columns = (
        np.repeat(2.0 ** rng.integers(-20, 21, 6), sizes),
        2.0 ** rng.integers(-20, 21, 5),
    )
    form = form_of(rows[:, None] * A * columns, A.T @ y * columns, kinds, sizes, rows * (s - A @ x))
    return ConicProblem.of_form(form, ("all",), np.zeros(len(s), dtype=int)), A.T @ y @ x, y / rows


@pytest.mark.slow
@settings(max_examples=12)
@given(SEEDS)
def test_no_bound_is_above_a_planted_optimum(seed):
    problem, optimum, y = planted(seed)
    assert optimum - 1e-6 * max(abs(optimum), 1) <= run(problem, tol=1e-14).lower_bound <= optimum
    noise = np.random.default_rng(seed).normal(size=len(y))
    for guess in (y, *(y * (1 + size * noise) for size in (1e-15, 1e-8, 1e-2, 1e3))):
        assert problem.dual_bound(guess)[1] <= optimum
        assert problem.infeasibility_proof(guess) is None


@pytest.mark.parametrize("ulps", [1, 2**10, 2**25])
def test_columns_that_differ_by_a_rounding_give_no_bound_that_dependent_ones_would(ulps):
    x, near = cp.Variable(2), 1 + ulps * 2.0**-52
    unbounded = cp.Problem(cp.Minimize(x[0] + near * x[1]), [x[0] + x[1] >= 1])
    assert run(unbounded).lower_bound == -np.inf
    # Both rows can be met exactly, far away, so the optimum is 0 and not 1.
    residuals = np.array([[1, 1], [1, near]]) @ x - [0, 1]
    assert run(cp.Problem(cp.Minimize(cp.norm1(residuals) - 1))).lower_bound <= -1
    assert run(cp.Problem(cp.Minimize(0), [residuals == 0])).status != "infeasible"


@pytest.mark.parametrize("slack", [0.0, 2.0**-52, 1e-9])
def test_a_problem_that_is_barely_feasible_is_not_infeasible(slack):
    x = cp.Variable(2)
    solution = run(cp.Problem(cp.Minimize(x[1] + 1), [cp.norm(x) <= 1, x[0] >= 1 - slack]))
    assert solution.lower_bound <= 1 - np.sqrt(slack)


INFEASIBLE = {
    "linear": lambda x, X: [x >= 1, cp.sum(x) <= 1.5, cp.trace(X) <= 4],
    "equalities": lambda x, X: [x[0] + x[1] == 1, 2 * x[0] + 2 * x[1] == 3],
    "second-order": lambda x, X: [cp.norm(x) <= 1, x[0] + x[1] >= 1.5],
    "semidefinite": lambda x, X: [cp.diag(X) <= 1, X[0, 1] >= 1.001],
    "singular ray": lambda x, X: [X[0, 0] - 2 * X[0, 1] + X[1, 1] <= -0.1],
    "exponential": lambda x, X: [cp.exp(x[0]) <= x[1], x[1] <= x[0] + 0.99],
    "constant": lambda x, X: [cp.Constant(1) <= 0],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INFEASIBLE)
def test_an_exact_farkas_ray_stands_behind_infeasible(name):
    x, X = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    objective = cp.Minimize(cp.sum_squares(x) + cp.trace(X))
    problem = cm.from_cvxpy(cp.Problem(objective, INFEASIBLE[name](x, X)))
    solution, prover = cm.solve(problem), problem.ray_prover
    assert solution.status == "infeasible"
    assert proved_bound(prover.form, prover.prove(solution.dual)) > 0


def on_the_boundary(kind, dual, rng):
    u, v, w = rng.uniform(0.1, 3, size=3) * 2.0 ** rng.integers(-3, 4, size=3)
    square = np.outer([u, v, -w], [u, v, -w]) + np.outer([w, 1, u], [w, 1, u])
    a, b = (0.3, 0.7) if dual else (1, 1)
    return {
        Kind.SECOND_ORDER: [np.hypot(v, w), v, w],
        Kind.ROTATED: [u, v, np.sqrt(2 * u * v)],
        Kind.SEMIDEFINITE: (square * (2 - np.eye(3) if dual else 1))[np.triu_indices(3)],
        Kind.EXPONENTIAL: [-u, v, u * np.exp(-v / u - 1)] if dual else [-u, v, v * np.exp(-u / v)],
        Kind.POWER: [u, v, (u / a) ** 0.3 * (v / b) ** 0.7],
    }[kind]


@pytest.mark.parametrize("dual", [True, False])
@pytest.mark.parametrize("kind", list(Kind)[2:])
def test_membership_is_claimed_only_where_it_holds_exactly(kind, dual):
    rng, claims = np.random.default_rng(kind), []
    for distance in np.tile([0, 1e-16, 1e-15, 1e-14, 1e-10], 6):
        y = np.array(on_the_boundary(kind, dual, rng))
        y *= (1 + distance * rng.normal(size=len(y))) * 2.0 ** rng.integers(-200, 200)
        form = form_of(np.ones((len(y), 1)), np.ones(1), [kind], [len(y)])
        with np.errstate(all="ignore"):
            claim = in_dual_cone(form, Ball(y)) if dual else not violations(form, Ball(y)).any()
        assert not claim or is_inside(kind, [*map(exact, y)], 0.3, dual)
        claims.append(claim)
    assert set(claims) == {True, False}


@given(SEEDS, st.sampled_from([0, 1e-16, 1e-12, 1e-7, 1e-3]), st.booleans())
def test_a_complete_basis_has_the_exact_rank_and_bounds_the_correction(seed, blur, cost_fits):
    rng = np.random.default_rng(seed)
    A = 1.0 * rng.integers(-3, 4, size=(7, 3)) @ rng.integers(-2, 3, size=(3, 4))
    A[:, -1] *= 1 + blur * rng.normal(size=7)
    c = A.T @ rng.integers(-3, 4, size=7) + (0 if cost_fits else blur)
    form = form_of(A, c, [Kind.NONNEGATIVE] * 7, [1] * 7)
    basis = basis_of(form)
    assert basis.is_complete or blur
    if basis.is_complete:
        columns = basis.columns
        assert matrix([*A, c]).rank() == matrix(A[:, columns]).rank() == len(columns)
        residual, part = rng.normal(size=4), matrix(A[:, columns])
        least = part * (part.transpose() * part).solve(matrix(residual[columns, None]))
        radii = matrix([basis.correction(form, Ball(residual))])
        assert (least.transpose() * least)[0, 0] <= (radii * radii.transpose())[0, 0]


@given(SEEDS, st.sampled_from([0, -520, -540, 480]))
def test_a_sparse_product_is_enclosed_however_it_cancels(seed, exponent):
    rng = np.random.default_rng(seed)
    A, x = (rng.normal(size=n) * 2.0 ** (rng.integers(-30, 15, n) + exponent) for n in [(4, 6), 6])
    A[rng.random(A.shape) < 0.3] = 0
    ball = affine(sparse.csr_array(A), x, -A @ x)
    for row, offset, mid, radius in zip(A, -A @ x, ball.mid, ball.radii, strict=True):
        value = sum(Fraction(a) * Fraction(v) for a, v in zip(row, x, strict=True))
        assert abs(value + Fraction(offset) - Fraction(mid)) <= radius
        assert radius <= 1e-28 * (abs(row) @ abs(x)) + 1e-305


def test_a_product_counts_as_exact_only_if_it_is():
    row = sparse.csr_array([[1.0, 1.0]])
    assert exact_product(row, sparse.csr_array([[1.0], [2.0**-52]]))[0, 0] == 1 + 2.0**-52
    assert exact_product(row, sparse.csr_array([[1.0], [2.0**-53]])) is None
