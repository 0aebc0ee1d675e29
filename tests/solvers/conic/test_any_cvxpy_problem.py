import math
import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from conic_models import DEGENERATE, LISTED, every_symmetric_cone
from numpy.testing import assert_allclose, assert_equal

import cvxmetric as cm
from cvxmetric.formulations.conic import factorisation
from cvxmetric.formulations.conic.entry import as_problem
from cvxmetric.solvers.driver import run

MODELS = LISTED | DEGENERATE
QUICK = LISTED.keys() - {"capped_step"}
SAMPLES = Path(__file__).parents[2] / "validation/exchange/samples"


def scaled(x, factor):
    return {name: factor * part for name, part in x.items()} if isinstance(x, dict) else factor * x


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in MODELS]
)
def test_a_model_is_proved_and_a_wrong_answer_refuted(name):
    model = MODELS[name]()
    solution = cm.solve(model)
    assert solution.status == "optimal"
    assert [variable.value for variable in model.variables()] == [None] * len(model.variables())
    assert (model.status, model.value) == (None, None)
    assert all(y.value is None for each in model.constraints for y in each.dual_variables)
    assert solution.value == pytest.approx(model.solve(solver="CLARABEL"), rel=2e-6)
    assert cm.certify(model, solution.x, solution.dual).within(1e-6)
    wrong = cm.certify(model, scaled(solution.x, 0.95), solution.dual)
    assert not wrong.within(1e-5)
    assert wrong.findings()


def test_a_maximum_is_reported_in_its_own_sign():
    model = every_symmetric_cone()
    solution = cm.solve(model)
    model.solve(solver="CLARABEL")
    for result in (solution, cm.certify(model)):
        assert result.value == pytest.approx(17.75) == -result.objective
        assert -result.lower_bound == result.bound >= 17.75
        assert "(maximised=True, value=17.7" in repr(result)
        assert "objective" not in repr(result)
    least = cm.solve(every_symmetric_cone(cp.Minimize))
    assert (least.value, least.bound) == (least.objective, least.lower_bound)


TARGET = np.array([[1.0, -3.0], [-1.0, -2.0]])
ATTRIBUTES = {
    "nonneg": ({"nonneg": True}, [[1, 0], [0, 0]]),
    "nonpos": ({"nonpos": True}, [[0, -3], [-1, -2]]),
    "bounds": ({"bounds": [-np.array([[np.inf, 1], [2, 1.5]]), 0.5]}, [[0.5, -1], [-1, -1.5]]),
    "symmetric": ({"symmetric": True}, [[1, -2], [-2, -2]]),
    "PSD": ({"PSD": True}, [[1.6, -0.8], [-0.8, 0.4]]),
    "NSD": ({"NSD": True}, [[-0.6, -1.2], [-1.2, -2.4]]),
    "diag": ({"diag": True}, [[1, 0], [0, -2]]),
    "sparsity": ({"sparsity": ([0, 1], [1, 1])}, [[0, -3], [0, -2]]),
}


@pytest.mark.filterwarnings("ignore:Reading from a sparse")  # CVXPY, of its own call
@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_variables_attribute_is_its_domain(name):
    attribute, nearest = ATTRIBUTES[name]
    X = cp.Variable((2, 2), **attribute)
    problem = cm.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(X - TARGET))))
    solution = cm.solve(problem, tol=1e-9)
    assert_allclose(solution.x, nearest, atol=1e-4)
    assert solution.lower_bound <= np.sum((TARGET - nearest) ** 2) + 1e-14
    outside = cm.certify(problem, TARGET, solution.dual)
    assert not outside.within(1e-3)
    assert_allclose(outside.x, nearest, atol=1e-12)


def test_parameters_are_read_when_the_problem_is_taken():
    x, floor = cp.Variable(value=7.0), cp.Parameter(value=2.0)
    model = cp.Problem(cp.Minimize(cp.square(x)), [x >= floor * floor])
    taken, floor.value = cm.from_cvxpy(model), 3.0
    assert [cm.solve(p).objective for p in (taken, model)] == pytest.approx([16, 81])
    assert x.value == 7


def test_variables_may_share_a_name_and_be_the_keys_of_a_point():
    variables = [cp.Variable(name=name) for name in ("x", "x", "x_2")]
    model = cp.Problem(cp.Minimize(1 + sum(cp.abs(v - k) for k, v in enumerate(variables))))
    assert cm.solve(model).x == pytest.approx({"x": 0, "x_3": 1, "x_2": 2}, abs=1e-5)
    assert cm.certify(model, {v: k for k, v in enumerate(variables)}).within(1e-8)
    with pytest.raises(ValueError, match="must have the keys x, x_3, x_2, not x"):
        cm.certify(model, {"x": 0})
    with pytest.raises(ValueError, match="x has no value"):
        cm.certify(model)


@pytest.mark.slow
def test_explain_names_the_users_constraints():
    x = cp.Variable(3, name="x")
    budget, floor = (cp.sum(x) <= 3).set_label("budget"), x >= 0.5
    model = cp.Problem(cp.Maximize(cp.sum(cp.log(x))), [floor, budget])
    assert "constraint 1 (budget) is broken" in cm.certify(model, [2, 2, 2]).explain()
    assert "(0.5 <= x) is broken; worst: 2" in cm.certify(model, [1, 1, 0.4]).explain()
    assert "constraint 1 (budget) has slack" in cm.certify(model, [0.9] * 3).explain()
    assert "the domain of log(x)" in cm.certify(model, [1, 1, -1]).explain()
    conflict = cp.Problem(model.objective, [x[0] <= 9, x >= 2, budget])
    text = cm.certify(conflict, [1, 1, 1]).explain()
    assert text.endswith("meets constraint 1 (2.0 <= x) and constraint 2 (budget); worst: 1, 2")


def test_a_problem_with_no_bound_says_so():
    X = cp.Variable((2, 2), PSD=True)
    no_dual = cp.Problem(cp.Minimize(X[0, 1]), [X[0, 0] == 0])  # its optimum is 0
    solution = run(no_dual)
    assert solution.lower_bound <= 0 <= solution.upper_bound
    assert solution.status == "optimal" or "no bound can be proved" in solution.message


def test_without_a_bound_the_message_gives_one_for_points_up_to_a_size():
    A, x = np.random.default_rng(0).normal(size=(9, 3)), cp.Variable(3)
    copied = np.column_stack([A[:, :2], 0.3 * A[:, 0] + A[:, 1]])
    solution = run(cp.Problem(cp.Minimize(cp.norm1(copied @ x - A[:, 2]))), "interior-point")
    bound = float(solution.message.rpartition("in size lies below ")[2])
    assert 0.99 * solution.objective < bound <= solution.objective


def test_a_rounded_copy_of_a_column_is_named_and_not_called_unbounded():
    A, x = np.random.default_rng(0).normal(size=(9, 3)), cp.Variable(3)
    copied = np.column_stack([A[:, :2], 0.3 * A[:, 0] + A[:, 1]])
    with pytest.warns(cm.ConvergenceWarning, match="as along a rounded copy of a column"):
        cm.solve(cp.Problem(cp.Minimize(cp.norm1(copied @ x - A[:, 2]))), "interior-point")


def test_a_problem_that_only_infinite_points_meet_is_not_optimal():
    X = cp.Variable((2, 2), symmetric=True)
    weak = cp.Problem(cp.Minimize(X[0, 1]), [X >> 0, X[0, 0] == 0, X[0, 1] == 1])
    assert run(weak).status in ("stalled", "infeasible")


@pytest.mark.slow
def test_a_bisection_whose_dual_has_no_interior_is_proved():
    """SDPLIB's gpp: <11', Y> = 0. On a cycle the optimum is n times the Laplacian's lambda_2."""
    n, x, t = 16, cp.Variable(16), cp.Variable()
    cycle = 2 * np.eye(n) - np.roll(np.eye(n), 1, 0) - np.roll(np.eye(n), -1, 0)
    model = cp.Problem(cp.Maximize(cp.sum(x)), [cycle + t * np.ones((n, n)) - cp.diag(x) >> 0])
    solution, optimum = cm.solve(model), n * (2 - 2 * math.cos(2 * math.pi / n))
    assert solution.bound >= optimum - 1e-14
    assert solution.value == pytest.approx(optimum)


def test_a_small_direction_of_a_quadratic_form_counts():
    x, P = cp.Variable(2), np.array([[1e6, 0.5], [0.5, 1e-6]])
    solution = cm.solve(cp.Problem(cp.Minimize(cp.quad_form(x, P)), [x[1] >= 1e3]))
    assert solution.lower_bound <= 0.75 == pytest.approx(solution.objective)


@pytest.mark.slow
def test_a_huge_scale_or_point_buys_no_tolerance():
    x, X = cp.Variable(), cp.Variable((2, 2), symmetric=True)
    steep = cp.Problem(cp.Minimize(cp.exp(100 - x) + cp.square(x)))
    assert not run(steep, lambda problem: 60.0).converged
    loose = cp.Problem(cp.Minimize(cp.abs(X[0, 1]) + 1), [X >> np.diag([0, 10])])
    assert not cm.certify(loose, np.diag([1e15, 0])).within(1e-3)


def test_a_problem_with_no_cost_or_an_optimum_of_zero_is_solved():
    x, A = cp.Variable(2), np.array([[1, 2], [3, 4], [5, 7]])
    for objective in (cp.Constant(0), cp.sum_squares(A @ x - A @ [1, 1]), x[0] - 1):
        solution = cm.solve(cp.Problem(cp.Minimize(objective), [x >= 1, cp.sum(x) <= 5]))
        assert solution.lower_bound <= 0 == pytest.approx(solution.objective, abs=1e-6)


X2 = cp.Variable((2, 2), PSD=True, name="X")
REFUSED = {
    "the objective is not convex": (-cp.norm(X2), []),
    r"constraint 1 \(.*\) is not convex": (X2[0, 0], [X2 >= 0, cp.norm1(X2) >= 1]),
    "n is integer": (cp.Variable(integer=True, name="n"), []),
    "b is boolean": (cp.Variable(boolean=True, name="b"), []),
    "an integer constraint": (X2[0, 0], [cp.FiniteSet(X2[0, 0], [1, 2])]),
    "p has no value": (X2[0, 0] + cp.Parameter(name="p"), []),
    "NaN": (X2[0, 0], [X2[0, 1] >= np.nan]),
    "no variables": (cp.Constant(1), []),
    "perspective holds a model": (
        cp.perspective(cp.square(X2[0, 0]), cp.Variable(nonneg=True)),
        [],
    ),
    "misses being semidefinite": (cp.quad_form(X2[0], np.diag([1, -1e-11])), []),
    "only approximates von_neumann_entr": (-cp.von_neumann_entr(X2, (2, 2)), []),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unfit_model_is_refused_with_the_cause(cause):
    objective, constraints = REFUSED[cause]
    with pytest.raises(ValueError, match=cause):
        cm.solve(cp.Problem(cp.Minimize(objective), constraints))


def test_a_model_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(factorisation, "LARGEST_DENSE", 10)
    with pytest.raises(ValueError, match="the limit is 10"):
        cm.solve(LISTED["max_cut"]())


@pytest.mark.parametrize("name", ["logistic", "max_cut", "power_cone"])
def test_cross_check_passes_the_right_solvers_alone(name):
    def nearly(problem):
        return scaled(cm.solve(problem).x, 0.99)

    report = cm.cross_check(LISTED[name](size=4), ["scs", "clarabel", "auto", nearly])
    assert [row.passed for row in report.rows] == [True, True, True, False]
    assert not report.faults
    assert ("MINUS" in str(report)) == (name != "logistic")


@pytest.mark.slow
def test_a_sweep_takes_models_functions_and_sdpa_files(tmp_path):
    cm.write_sdpa(LISTED["linear"](size=2), tmp_path / "p.dat-s")
    instances = [LISTED["max_cut"](size=4), "conic_models:svm(size=3)", str(tmp_path / "p.dat-s")]
    rows = cm.sweep(instances, ["clarabel", "auto"]).rows
    assert [row.solved for row in rows] == [True] * 6
    assert sum("a maximum" in row.message for row in rows) == 2


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_a_model_and_its_solution_are_saved(suffix, tmp_path):
    problem = cm.from_cvxpy(every_symmetric_cone())
    cm.save(problem, tmp_path / f"p.{suffix}")
    cm.save(solution := cm.solve(problem), tmp_path / "s.npz")
    stored = [
        cm.load_problem(p) for p in (tmp_path / f"p.{suffix}", SAMPLES / f"v2-conic.{suffix}")
    ]
    for loaded in (*stored, pickle.loads(pickle.dumps(problem))):
        certificate = cm.certify(loaded, cm.load_solution(tmp_path / "s.npz").x)
        assert certificate.within(1e-6)
        assert certificate.value == pytest.approx(17.75)
    assert_equal(stored[0].arguments(), problem.arguments())
    assert cm.load_solution(tmp_path / "s.npz").value == solution.value


class Nearest(cm.Problem):
    """The point of the simplex nearest to y. It has no dual, and its x ignores the constraints."""

    def __init__(self, y, weight=1.0):
        self.y, self.weight = np.array(y), weight

    def initial_point(self):
        return np.eye(len(self.y))[0]

    def objective(self, x):
        return self.weight * np.sum((x - self.y) ** 2)

    def to_cvxpy(self):
        x = cp.Variable(len(self.y), name="x")
        return cp.Problem(cp.Minimize(cp.sum_squares(x - self.y)), [x >= 0, cp.sum(x) == 1])


class WithIntercept(cm.Problem):
    def initial_point(self):
        return {"w": np.zeros(2), "b": 0.0}

    def objective(self, x):
        return np.abs(x["w"] - x["b"] - [1, 3]).sum() + x["w"] @ x["w"]

    def to_cvxpy(self):
        w, b = cp.Variable(2, name="w"), cp.Variable(name="b")
        return cp.Problem(cp.Minimize(cp.norm1(w - b - [1, 3]) + cp.sum_squares(w)))


@pytest.mark.slow
def test_a_subclass_needs_no_dual_bound():
    problem = Nearest([1.0, 0.5, -1.0])
    for subclass, optimum in ((problem, 1.125), (WithIntercept(), 1.5)):
        solution = cm.solve(subclass)
        assert solution.lower_bound <= optimum == pytest.approx(solution.objective)
    assert vars(problem).keys() == {"y", "weight"}
    assert cm.certify(problem, [0.75, 0.25, 0]).within(1e-9)
    assert "constraint 0 (0.0 <= x) is broken" in cm.certify(problem, [1.1, 0, -0.1]).explain()
    report = cm.cross_check(problem, ["scs", lambda p: p.y, lambda p: [0.75, 0.25, 0]])
    assert [row.passed for row in report.rows] == [True, False, True]
    problem.y = np.array([0.0, 0.0, 3.0])
    assert cm.solve(problem).objective == pytest.approx(4)


def test_a_subclass_whose_objective_is_not_the_declared_one_is_refused():
    """Otherwise a bound on one function would be taken for a bound on another."""
    with pytest.raises(ValueError, match=r"objective gives 0.9375 where `to_cvxpy` gives 1.25"):
        cm.certify(Nearest([1.0, 0.5, -1.0], weight=0.75), [1, 0, 0])
    undeclared = type("Undeclared", (Nearest,), {"to_cvxpy": cm.Problem.to_cvxpy})
    with pytest.raises(ValueError, match="must define `to_cvxpy` or `dual_bound`"):
        as_problem(undeclared([1.0]))


def test_the_advice_to_a_subclass_that_adds_a_constraint_works():
    class Capped(cm.MetricStep):
        def to_cvxpy(self):
            plain = super().to_cvxpy()
            capped = [*plain.constraints, cp.diag(plain.var_dict["M"]) <= 1]
            return cp.Problem(plain.objective, capped)

    # One dissimilar pair at distance m: m + 5 [3 - m]+ is least at 3, or under the cap at 1.
    step = Capped([[[1.0], [0.0]]], [[0, 1]], [-1], beta=3, C=10)
    for call in (cm.solve, cm.cross_check):
        with pytest.raises(ValueError, match=r"cvxmetric.from_cvxpy\(problem.to_cvxpy\(\)\)"):
            call(step)
    solution = cm.solve(cm.from_cvxpy(step.to_cvxpy()))
    assert solution.lower_bound <= 11 == pytest.approx(solution.objective)
