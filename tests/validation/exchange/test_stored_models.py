"""CVXPY models of every kind, and their solutions, through a file and back."""

from dataclasses import fields
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from conic_models import every_symmetric_cone
from numpy.testing import assert_equal
from problem_files import CBF, MPS, QPS, write

import cvxmetric as cm

SAMPLES = Path(__file__).with_name("samples")


def hermitian():
    rho, H = cp.Variable((2, 2), hermitian=True), np.array([[1, 1 - 2j], [1 + 2j, 3]])
    return cp.Problem(cp.Minimize(cp.real(cp.trace(H @ rho))), [rho >> 0, cp.trace(rho) == 1])


def complex_and_real():
    z, t = cp.Variable(2, complex=True, name="z"), cp.Variable(name="t")
    return cp.Problem(cp.Minimize(t), [cp.abs(z[0]) <= t, z == np.array([3 + 4j, 1j])])


def geometric():
    x = cp.Variable(3, pos=True)
    surface = 2 * (x[0] * x[1] + x[1] * x[2] + x[0] * x[2])
    return cp.Problem(cp.Minimize(surface), [cp.prod(x) >= 27])


def stated_cones():
    x = cp.Variable(3)
    cones = [
        cp.ExpCone(0, 1, x[0]),
        cp.PowCone3D(x[1], 1, 2, 0.5),
        cp.SOC(x[2], cp.Constant([3, 4])),
    ]
    return cp.Problem(cp.Minimize(cp.sum(x)), cones)


def quadratic():
    x = cp.Variable(2, bounds=[1, 2])
    return cp.Problem(cp.Minimize(cp.quad_form(x, np.array([[2, 1], [1, 2]])) - 4))


def fractions():
    """Neither a third nor a seventh is a float."""
    x = cp.Variable(3)
    return cp.Problem(cp.Maximize(cp.geo_mean(x) / 7), [cp.sum(x) <= 21])


def unbounded():
    x, t = cp.Variable(2, name="x"), cp.Variable(name="t")
    return cp.Problem(cp.Maximize(cp.sum(x)), [x >= 0, x[0] - x[1] <= t, t <= 1])


def infeasible():
    x = cp.Variable(2)
    return cp.Problem(cp.Minimize(x[0]), [cp.Variable() <= 9, x >= 1, cp.sum(x) <= 1])


OPTIMA = {
    hermitian: 2 - 6**0.5,
    complex_and_real: 5,
    geometric: 54,
    stated_cones: 10,
    quadratic: 2,
    fractions: 1,
    every_symmetric_cone: 17.75,
}
MODELS = [*OPTIMA, unbounded, infeasible]


def through_a_file(item, path):
    cm.save(item, path)
    return (cm.load_solution if isinstance(item, cm.Solution) else cm.load_problem)(path)


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("model", MODELS)
def test_a_stored_model_is_proved_as_the_original_is(tmp_path, model, suffix):
    problem = cm.from_cvxpy(model())
    stored = through_a_file(problem, tmp_path / f"p.{suffix}")
    assert_equal(stored.arguments(), problem.arguments())
    first, again = cm.solve(problem), cm.solve(stored)
    if model in OPTIMA:
        assert again.status == "optimal"
        assert again.value == pytest.approx(OPTIMA[model], rel=2e-6)
        assert cm.certify(stored, first.x, first.multipliers)
        assert list(map(type, again.multipliers)) == list(map(type, first.multipliers))
    else:
        assert (again.status, again.conflict) == (model.__name__, first.conflict)


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_solution_has_every_field(tmp_path, model):
    solution = cm.solve(model())
    stored = through_a_file(solution, tmp_path / "s.npz")
    for field in fields(solution):
        assert_equal(getattr(stored, field.name), getattr(solution, field.name), field.name)
    if model in OPTIMA:
        assert len(stored.multipliers) == len(model().constraints)
        assert min(stored.upper_bound, stored.upper_to_rounding) < np.inf
    elif model is unbounded:
        assert stored.ray["x"].sum() > 0
    else:
        assert stored.conflict == (1, 2)


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_a_cvxpy_problem_is_saved_as_it_is(tmp_path, suffix):
    assert cm.solve(through_a_file(geometric(), tmp_path / f"p.{suffix}")).value == pytest.approx(
        54
    )


@pytest.mark.parametrize(("name", "text"), [("p.mps", MPS), ("p.qps", QPS), ("p.cbf", CBF)])
def test_a_problem_from_another_format_is_stored_whole(tmp_path, name, text):
    problem = cm.read_problem(write(tmp_path / name, text))
    assert_equal(through_a_file(problem, tmp_path / "p.npz").arguments(), problem.arguments())


def many_atoms():
    """What the samples v2-atoms hold. They must never be written again."""
    x, X = cp.Variable(3, name="x"), cp.Variable((3, 3), symmetric=True, name="X")
    a, P = np.array([1, 2, 3]), np.array([[2, 1, 0], [1, 2, 1], [0, 1, 2]])
    by_entry = cp.abs(x - a) + cp.exp(x) + cp.huber(x - a, 0.25) + cp.kl_div(x, a) + cp.logistic(x)
    by_entry += cp.maximum(x, 1) + x**3 + cp.inv_pos(x) - cp.entr(x) - cp.log(x) - cp.sqrt(x)
    of_vector = cp.log_sum_exp(x) + cp.pnorm(x - a, 3) + cp.norm_inf(x) + cp.quad_form(x - a, P)
    of_vector += cp.sum_largest(x, 2) + cp.dotsort(x, [1, 2]) - cp.geo_mean(x, [1, 1, 2])
    of_matrix = cp.lambda_max(X) + cp.matrix_frac(a, X) + cp.normNuc(X - P) - cp.log_det(X)
    objective = cp.sum(by_entry) + of_vector + of_matrix
    return cp.Problem(cp.Minimize(objective), [cp.norm(x) <= 1, cp.diag(X) == x])


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_a_model_of_version_2_has_all_its_atoms_and_constraints(tmp_path, suffix):
    stored = cm.load_problem(SAMPLES / f"v2-atoms.{suffix}")
    model = many_atoms()
    point = {"x": np.array([0.5, 1, 2]), "X": np.diag([0.5, 1, 2]) + 0.25 * (1 - np.eye(3))}
    for name, value in point.items():
        model.var_dict[name].value = value
    for problem in (stored, through_a_file(stored, tmp_path / f"p.{suffix}")):
        worth = problem.evaluate(point)
        assert worth.objective == pytest.approx(model.objective.value, rel=1e-12)
        assert worth.violation == pytest.approx(5.25**0.5 - 1)


def test_a_solution_of_version_2_is_still_proved():
    solution = cm.load_solution(SAMPLES / "v2-atoms-solution.npz")
    assert (solution.status, solution.multipliers, solution.ray) == ("optimal", None, None)
    assert cm.certify(cm.load_problem(SAMPLES / "v2-atoms.npz"), solution.x, solution.dual)
