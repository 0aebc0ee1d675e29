"""Bounds, proofs of infeasibility and their parts, against exact arithmetic."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from conic_judge import exact, feasible_value, is_inside, matrix, proved_bound
from conic_models import DEGENERATE, LISTED
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import cvxmetric as cm
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.independence import systems
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.conic.bounds import Bounds
from cvxmetric.proof.conic.cones import Cones, Kind, contains
from cvxmetric.proof.conic.equations import Equations, solution_radii
from cvxmetric.proof.sparse import BallMatrix
from cvxmetric.solvers.driver import run

SEEDS = st.integers(0, 2**32)
SMALL = {name: model for name, model in (LISTED | DEGENERATE).items() if name != "capped_step"}
QUICK = ("lasso", "logistic", "max_cut", "power_cone", "split_variable")


def form_of(A, c, kinds, sizes, b=None, alpha=0.3):
    b, kinds = np.zeros(len(A)) if b is None else b, np.array(kinds)
    alphas = alpha * (kinds == Kind.POWER)
    return ConicForm(c, 0.0, sparse.csr_array(A), b, kinds, np.array(sizes), alphas)


@pytest.fixture
def accepted(monkeypatch):
    """Each check that the kernel makes, as a list of (checks, proposal, answer) by its name."""
    calls = {"lower": [], "upper": [], "refutes": []}

    def recording(name, check):
        def recorded(checks, proposal):
            answer = check(checks, proposal)
            calls[name].append((checks, proposal, answer))
            return answer

        return recorded

    for name in calls:
        monkeypatch.setattr(Bounds, name, recording(name, getattr(Bounds, name)))
    return calls


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in SMALL]
)
def test_an_exactly_feasible_dual_stands_behind_the_bound(name, accepted):
    problem = cm.from_cvxpy(SMALL[name](seed=1, size=3))
    solution = run(problem, tol=1e-13)
    assert abs(solution.gap) < 1e-7
    if solution.dual is None:
        assert solution.lower_bound == 0 == problem.prior_bound()
    else:
        checks, proposal, _ = max(accepted["lower"], key=lambda call: call[2])
        assert exact(solution.lower_bound) <= proved_bound(checks, proposal)


@pytest.mark.parametrize("name", ["linear", "transport", "max_cut", "power_cone"])
def test_an_exactly_feasible_point_stands_behind_the_upper_bound(name, accepted):
    run(SMALL[name](seed=1, size=4), tol=1e-13)
    proved = [call for call in accepted["upper"] if call[2].upper_bound < np.inf]
    assert proved
    for checks, proposal, ceiling in proved:
        assert feasible_value(checks, proposal) <= exact(ceiling.value)


def test_the_exact_judge_rejects_a_false_proof(accepted):
    run(LISTED["lasso"](size=3))
    checks, proposal, _ = max(accepted["lower"], key=lambda call: call[2])
    with pytest.raises(AssertionError, match=r"outside the cone|has a residual"):
        proved_bound(checks, proposal, cost_factor=-1)


@pytest.mark.parametrize("name", QUICK)
def test_the_columns_ranges_hold_the_points_below_the_cutoff(name, accepted):
    run(SMALL[name](seed=1, size=3))
    checks, proposal, ceiling = min(accepted["upper"], key=lambda call: call[2].value)
    x = proposal.vector
    lower, upper = checks.ranges(ceiling.value + 1e-3)
    assert np.isfinite([lower, upper]).any()
    assert (lower - 1e-9 <= x).all()
    assert (x <= upper + 1e-9).all()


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
def test_an_exact_farkas_ray_stands_behind_infeasible(name, accepted):
    x, X = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    objective = cp.Minimize(cp.sum_squares(x) + cp.trace(X))
    problem = cm.from_cvxpy(cp.Problem(objective, INFEASIBLE[name](x, X)))
    assert cm.solve(problem).status == "infeasible"
    checks, proposal, _ = next(call for call in accepted["refutes"] if call[2])
    assert proved_bound(checks, proposal, cost_factor=0) > 0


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
        cones = Cones(kind, np.arange(len(y))[None], Ball(np.array([0.3])))
        with np.errstate(all="ignore"):
            (claim,) = contains(cones, Ball(y), dual)
        assert not claim or is_inside(kind, [*map(exact, y)], 0.3, dual)
        claims.append(claim)
    assert set(claims) == {True, False}


@given(SEEDS, st.sampled_from([0, 1e-16, 1e-12, 1e-7, 1e-3]))
def test_equations_that_are_proved_independent_have_a_solution_within_the_radii(seed, blur):
    rng = np.random.default_rng(seed)
    A = 1.0 * rng.integers(-2, 3, size=(4, 3)) @ rng.integers(-3, 4, size=(3, 7))
    A[-1] *= 1 + blur * rng.normal(size=7)
    whole, residual = BallMatrix.exact(A), Ball(rng.normal(size=4))
    proposals = [system.proposal for system in systems(whole, np.ones(7))]
    boasts = [Equations(np.arange(4), np.ones(7), shift) for shift in (1e-3, 1e-17, 1e-30)]
    proved = 0
    for proposal in proposals + boasts:
        rows = proposal.independent
        radii = solution_radii(whole[rows], residual[rows], proposal)
        if radii is not None:
            proved += 1
            part = matrix(A[rows])
            assert part.rank() == len(rows)
            shares = (part * part.transpose()).solve(matrix(residual.mid[rows, None]))
            least = (part.transpose() * shares).entries()
            assert all(abs(entry) <= exact(r) for entry, r in zip(least, radii, strict=True))
    assert proved


@given(SEEDS, st.sampled_from([0, -520, -540, 480]))
def test_a_sparse_product_is_enclosed_however_it_cancels(seed, exponent):
    rng = np.random.default_rng(seed)
    A, x = (rng.normal(size=n) * 2.0 ** (rng.integers(-30, 15, n) + exponent) for n in [(4, 6), 6])
    A[rng.random(A.shape) < 0.3] = 0
    ball = BallMatrix.exact(A).times(x, -A @ x)
    for row, offset, mid, radius in zip(A, -A @ x, ball.mid, ball.radii, strict=True):
        value = sum(Fraction(a) * Fraction(v) for a, v in zip(row, x, strict=True))
        assert abs(value + Fraction(offset) - Fraction(mid)) <= radius
        assert radius <= 1e-28 * (abs(row) @ abs(x)) + 1e-305


def test_a_product_counts_as_exact_only_if_it_is():
    row = BallMatrix.exact(np.ones((1, 2)))
    assert row.times(np.array([1.0, 2.0**-52])).rad == 0
    assert row.times(np.array([1.0, 2.0**-53])).rad >= 2.0**-53
