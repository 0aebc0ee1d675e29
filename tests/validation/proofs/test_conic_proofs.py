"""Exact solutions of any convex problem, held against optima that are known from theory."""

import itertools
import json
import math
import subprocess
import sys
import time
from decimal import Context
from fractions import Fraction
from pathlib import Path

import cvxpy as cp
import exact_models as models
import numpy as np
import pytest
from planted import KINDS, planted
from rational_judge import exact

import cvxmetric as cm
from cvxmetric.proof import checker, rational
from cvxmetric.solvers.exact.dualised import Dualised
from cvxmetric.solvers.exact.model import ExactModel

INF = math.inf
ILL_POSED = ("weakly infeasible", "duality gap", "not attained")
ZERO_ROW = np.array([[1, 2], [0, 0]])
DIGITS = Context(80)

x, y, v = cp.Variable(name="x"), cp.Variable(name="y"), cp.Variable(2, name="v")


def minimum(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def checked(proof, path="proof.json"):
    proof.save(path)
    checker.check(Path(path).read_bytes())
    return proof


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


RATIONAL = {
    "1 gradient step": (lambda: models.gradient_descent(1), Fraction(1, 6)),
    "3 gradient steps": (lambda: models.gradient_descent(3), Fraction(1, 14)),
    "10 gradient steps": (lambda: models.gradient_descent(10), Fraction(1, 42)),
    "Petersen": (models.petersen, 4),
    "sum of squares": (models.quartic, Fraction(-5, 4)),
    "Delsarte": (lambda: models.delsarte(24, 8), 4096),
    "no interior": (lambda: minimum(x + y, x + 3 * y >= 1, x + 3 * y <= 1, x >= 0), Fraction(1, 3)),
    "equalities alone": (
        lambda: minimum(x + y, 3 * x + 3 * y == 1, x + y == x + y),
        Fraction(1, 3),
    ),
    "no constraint": (lambda: minimum(cp.square(3 * x - 1) + x), Fraction(11, 36)),
    "no cost": (lambda: minimum(0, x >= 1), 0),
    "quad_form": (lambda: minimum(cp.quad_form(v, np.eye(2) + 1) + v[0]), Fraction(-1, 6)),
    "a norm": (lambda: minimum(cp.norm(v), v >= [3, 4]), 5),
    "exp": (lambda: minimum(cp.exp(x) - x), 1),
    "constant atoms": (lambda: minimum(cp.sum(cp.huber(cp.pos(ZERO_ROW @ v + 3), 2))), 8),
    "a constant square": (lambda: minimum(cp.sum(cp.square(cp.abs(ZERO_ROW @ v - 3)))), 9),
    "far apart": (lambda: minimum(x, 2.0**-400 * x >= 2.0**300 * y, y >= 1), 2**700),
    "Hermitian": (lambda: minimum(cp.lambda_max(x * np.array([[0, 1j], [-1j, 0]])), x >= 2), 2),
}


@pytest.mark.parametrize("case", RATIONAL)
def test_a_rational_optimum_is_found_exactly(case):
    make, optimum = RATIONAL[case]
    proof = checked(cm.solve_exactly(make()))
    assert (proof.lower, proof.value, proof.upper) == (optimum,) * 3
    assert type(proof.value) is Fraction
    assert json.loads(Path("proof.json").read_text())["lower"] == str(optimum)


def test_a_file_passes_with_the_standard_library_alone():
    cm.solve_exactly(models.gradient_descent(3)).save("proof.json")
    command = [sys.executable, "-I", "-S", checker.__file__, "proof.json"]
    assert "optimum: 1/14" in subprocess.check_output(command, text=True)


def test_the_multipliers_are_cvxpys_and_prove_the_bound():
    model = cp.Problem(cp.Maximize(v[0] + v[1]), [np.array([[3, 1], [1, 2]]) @ v <= 1, x == 2])
    proof = cm.solve_exactly(model)
    assert proof.multipliers[0].tolist() == [Fraction(1, 5), Fraction(2, 5)]
    assert proof.exact_x["v"].tolist() == [Fraction(1, 5), Fraction(2, 5)]
    assert (proof.value, proof.maximised, proof.x["x"]) == (Fraction(3, 5), True, 2)

    X = cp.Variable((2, 2), symmetric=True)
    model = minimum(cp.trace(X), X >> np.eye(2), X[0, 1] == 1)
    model.solve("CLARABEL")
    for ours, constraint in zip(
        cm.solve_exactly(model).multipliers, model.constraints, strict=True
    ):
        np.testing.assert_allclose(np.asarray(ours, float), constraint.dual_value, atol=1e-4)


IRRATIONAL = {
    "the 5-cycle": (models.pentagon, DIGITS.sqrt(5)),
    "exp": (lambda: minimum(cp.exp(x), x >= 1), DIGITS.exp(1)),
    "entropy": (
        lambda: cp.Problem(cp.Maximize(cp.sum(cp.entr(v))), [cp.sum(v) == 1]),
        DIGITS.ln(2),
    ),
    "a power": (lambda: minimum(x**1.5, x >= 2), DIGITS.sqrt(8)),
    "a long power": (
        lambda: minimum(cp.power(x, 1.1), x >= 2),
        DIGITS.power(2, DIGITS.create_decimal(1.1)),
    ),
}


@pytest.mark.parametrize("case", IRRATIONAL)
def test_an_irrational_optimum_is_enclosed(case):
    make, optimum = IRRATIONAL[case]
    proof = checked(cm.solve_exactly(make(), 40))
    assert proof.lower < Fraction(optimum) < proof.upper
    assert (proof.digits >= 40, proof.value) == (True, None)


def test_least_squares_on_float_data_has_its_exact_value():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(5, 2)), rng.normal(size=5)
    proof = checked(cm.solve_exactly(minimum(cp.sum_squares(A @ v - b))))
    residual = exact(A).dot(proof.exact_x) - exact(b)
    assert not exact(A).T.dot(residual).any()
    assert proof.value == residual.dot(residual)


@pytest.mark.slow
def test_a_thousand_digits():
    proof = checked(cm.solve_exactly(models.pentagon(), 1000))
    assert proof.lower**2 < 5 < proof.upper**2
    assert proof.digits >= 1000


@pytest.mark.slow
def test_an_irrational_optimum_without_an_interior():
    X = cp.Variable((3, 3), PSD=True)
    ones = np.ones(3)
    model = minimum(X[0, 0] + 2 * X[1, 1], cp.trace(X) == 1, ones @ X @ ones == 0)
    proof = checked(cm.solve_exactly(model))
    assert 3 * (1 - proof.upper) ** 2 < 1 < 3 * (1 - proof.lower) ** 2  # 1 - 1 / sqrt 3
    assert proof.digits >= 30


@pytest.mark.slow
def test_a_wide_matrix_variable_is_solved_through_its_dual():
    side = 15
    cycle = checked(cm.solve_exactly(models.lovasz(side, [(k, k - 1) for k in range(side)])))
    cosine = math.cos(math.pi / side)
    assert float(cycle.lower) == pytest.approx(side * cosine / (1 + cosine), rel=1e-14)
    assert cycle.digits >= 30

    X = cp.Variable((side, side), symmetric=True)
    cone = 2 * X >> np.eye(side)
    model = minimum(cp.trace(X) + cp.exp(x) - x + cp.abs(y), cone, X[0, 1] == 1 + y, y <= 0.5)
    assert Dualised(ExactModel(model, "float").form).is_smaller
    assert checked(cm.solve_exactly(model)).value == Fraction(side, 2) + 2
    assert checked(cm.solve_exactly(minimum(X[0, 1], cone, cp.trace(X) <= 1))).infeasible
    assert checked(cm.solve_exactly(minimum(X[0, 1], cone, X[2, 2] == 1))).unbounded


SLOW = ("lasso", "ITML", "MKE", "Huber", "logistic", "HMML", "LDML", "PMML")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name in models.own_problems()
    ],
)
def test_our_problems_reach_thirty_digits_within_the_kernels_bounds(name):
    problem = models.own_problems()[name]
    proof, rough = checked(cm.solve_exactly(problem)), cm.solve(problem, tol=1e-8)
    assert proof.digits >= 30
    assert rough.lower_bound <= proof.upper
    assert proof.lower <= rough.upper_bound
    assert problem.objective(proof.x) == pytest.approx(float(proof.upper), rel=1e-12)
    assert cm.prove(problem, rough.x).gap < 1e-7


def test_a_variant_with_the_papers_terms_has_the_plain_problems_thirty_digits():
    plain = models.own_problems()["step"]
    first, second = cm.solve_exactly(plain), cm.solve_exactly(plain.variant(weights=np.ones(8)))
    assert max(first.lower, second.lower) <= min(first.upper, second.upper)


def test_a_declaration_that_rounds_its_data_says_so():
    step = models.own_problems()["step"]
    with pytest.warns(UserWarning, match="rounds products of the data"):
        proof = cm.solve_exactly(problem := cm.MMCProblem(step.views[:1], step.pairs, step.labels))
    assert problem.objective(proof.x) == pytest.approx(float(proof.upper), rel=1e-9)


def test_fractions_are_kept_exact():
    third = Fraction(1, 3)
    step = cm.MetricStep([[[0], [third]]], [[0, 1]], [-1], beta=1, C=INF)
    assert checked(cm.solve_exactly(step)).value == 9
    assert checked(cm.solve_exactly(step.variant(thresholds=[third]))).value == 3
    assert checked(cm.solve_exactly(step.at(third))).value == Fraction(1, 6)
    assert cm.solve_exactly(step.at(third).at(1 / 3)).value == Fraction(1 / 3) / 2
    lasso = cm.GroupLasso([[[third]]], [1], third)
    assert checked(cm.solve_exactly(lasso)).value == Fraction(3, 4)


def test_constants_are_read_as_floats_or_as_written():
    model = minimum(0.1 * x, x >= 1 / 3)
    assert cm.solve_exactly(model).value == Fraction(0.1) * Fraction(1 / 3)
    proof = checked(cm.solve_exactly(model, constants="written"))
    assert (proof.value, proof.constants) == (Fraction(1, 30), "written")
    assert "as written" in repr(proof)
    step = cm.MetricStep([[[0], [0.1]]], [[0, 1]], [-1], beta=0.3, C=INF)
    assert checked(cm.solve_exactly(step, constants="written")).value == 30
    form = minimum(cp.quad_form(v, np.array([[0.2, 0.1], [0.1, 0.2]])) + v[0])
    assert cm.solve_exactly(form, constants="written").value == Fraction(-5, 3)


@pytest.mark.parametrize(
    "number", [Fraction(1, 3), Fraction(-22, 7), Fraction("1e-300"), Fraction("0.123456789012345")]
)
def test_a_float_as_written(number):
    assert rational.fraction(rational.as_written(float(number))) == number


def test_every_float_as_written_rounds_to_itself():
    rng = np.random.default_rng(0)
    values = [*(rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200)), 5e-324, 2.0**-60]
    for value in map(float, [*values, sys.float_info.max / 2]):
        assert float(rational.fraction(rational.as_written(value))) == value


@pytest.mark.parametrize("goal", [cp.Minimize, cp.Maximize])
def test_infeasible_and_unbounded_models_are_proved_so(goal):
    worst = INF if goal is cp.Minimize else -INF
    for constraints in ([x >= 1 + 1e-12, x <= 1], [x == 1, 2 * x == 3], [cp.square(y) <= -1]):
        proof = checked(cm.solve_exactly(cp.Problem(goal(x), constraints)))
        assert (proof.infeasible, proof.lower, proof.upper, proof.x) == (True, worst, worst, None)
    for constraints in ([], [x == y], [cp.abs(x) <= y]):
        proof = checked(cm.solve_exactly(cp.Problem(goal(x + 0 * y), constraints)))
        assert (proof.unbounded, proof.lower, proof.value) == (True, -worst, None)
        assert proof.ray["x"] * worst < 0


@pytest.mark.slow
def test_where_one_side_cannot_be_proved_the_file_holds_the_other():
    """y >= x^2 lets -x fall for ever, but along no ray."""
    with pytest.warns(cm.ConvergenceWarning, match="no lower bound was proved"):
        proof = checked(cm.solve_exactly(minimum(-x, cp.square(x) <= y), 5))
    assert proof.lower == -INF < proof.upper < INF


@pytest.mark.slow
def test_prove_takes_anyones_answer():
    model = minimum(cp.norm(v - [3, 4]), cp.sum(v) == 1, v >= 0)
    best = checked(cm.prove(model, np.array([Fraction(0), Fraction(1)])))
    assert best.lower**2 <= 18 <= best.upper**2
    assert best.gap < 1e-20
    poor = checked(cm.prove(model, [1.0, 0.0]))
    assert (poor.upper**2, poor.x.tolist()) == (pytest.approx(20), [1, 0])
    assert checked(cm.prove(model, [0.3, 0.7 + 1e-11])).upper ** 2 == pytest.approx(18.18)
    with pytest.warns(cm.ConvergenceWarning, match="no upper bound was proved"):
        assert checked(cm.prove(model, [3.0, 4.0])).upper == INF
    line = minimum(x, x >= 1, x >= 0)
    assert checked(cm.prove(line, 2.0, [0.5, 0.5])).lower == Fraction(1, 2)


def test_max_time_leaves_the_enclosure_so_far(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    cm.solve_exactly(models.pentagon(), 10, max_time=10**9)
    for limit, least in ((next(ticks), 6), (0, 0)):
        with pytest.warns(cm.ConvergenceWarning, match="of 10000 digits"):
            proof = checked(cm.solve_exactly(models.pentagon(), 10_000, max_time=limit))
        assert proof.lower < 0 or proof.lower**2 < 5 < proof.upper**2
        assert proof.digits >= least


def test_what_has_no_exact_form_is_refused_by_name():
    p, wide = cp.Variable(pos=True), cp.Variable(6000)
    calls = {
        "geometric program": minimum(p + p * p, 1 / p <= 2 * p * p),
        "value of a function": minimum(x + cp.log(cp.Constant(2.0)), x >= 0),
        r"columns \+ equalities is 6,000": minimum(cp.sum(wide), wide >= 0),
        "not str": "model.mps",
    }
    for message, problem in calls.items():
        with pytest.raises(ValueError, match=message):
            cm.solve_exactly(problem)


def judged(seed):
    case = planted(seed)
    proof = checked(cm.solve_exactly(case.model, 8 if case.kind in ILL_POSED else 30))
    assert proof.lower <= (-case.optimum if proof.maximised else case.optimum) <= proof.upper
    return case, proof


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_planted_models_are_enclosed():
    for seed in range(5 * len(KINDS)):
        case, proof = judged(seed)
        assert case.kind in ILL_POSED or proof.digits >= 30, seed
        assert case.cone != "LP" or proof.lower == proof.upper, seed


MPS = """NAME diet
ROWS
 N cost
 G need
COLUMNS
 x cost 0.1 need 0.3
RHS
 rhs need {}
ENDATA
"""


def test_the_commands_write_a_proof_and_tie_it_to_its_problem(run):
    Path("a.mps").write_text(MPS.format(0.7))
    Path("b.mps").write_text(MPS.format(0.8))
    status, out, _ = run("prove a.mps a.json --digits 20 --json")
    assert (status, json.loads(out)["value"], json.loads(out)["constants"]) == (
        0,
        "7/30",
        "written",
    )
    assert "optimum: 7/30" in run("verify a.json")[1]
    assert run("verify a.json --problem a.mps")[0] == 0
    status, out, _ = run("verify a.json --problem b.mps")
    assert (status, "another problem" in out) == (1, True)
    assert run("prove a.mps f.json --constants float")[0] == 0
    assert "7/30" not in run("verify f.json --problem a.mps")[1]
    assert run("prove a.mps late.json --max-time 0")[0] == 1
    assert run("verify late.json")[0] == 0
    assert run("prove a.mps a.mps")[0] == run("prove a.mps c.json --constants other")[0] == 2


@pytest.mark.parametrize("name", ["step", "variant"])
def test_a_saved_problem_of_ours_is_tied_to_its_proof(name, run):
    problem = models.own_problems()[name]
    cm.save(problem, "a.npz")
    cm.save(problem.at(2.0), "b.npz")
    assert run("prove a.npz a.json")[0] == run("verify a.json --problem a.npz")[0] == 0
    assert run("verify a.json --problem b.npz")[0] == 1
