import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.formulations.problem import flatten
from cvxmetric.solvers.lbfgs import split_like

KINDS = ["eq4", "doublets", "kernels", "huber", "weighted lasso", "triplets"]


@pytest.fixture(scope="module")
def posed(problems):
    step, lasso, classes = problems["eq4"], problems["doublets"], np.arange(12) % 2
    weights = np.arange(len(step.pairs)) % 3
    neighbours = np.column_stack([np.arange(12), (np.arange(12) + 2) % 12])
    return problems | {
        "huber": step.variant(cm.losses.Huber(0.5), weights=weights, thresholds=1 + weights),
        "weighted lasso": lasso.variant(weights=1 + weights),
        "triplets": cm.HMMLProblem(step.views, neighbours, classes, ridge=1e-2),
    }


def drawn(problem, seed):
    """Any point of the right shape, feasible or not."""
    like, rng = problem.initial_point(), np.random.default_rng(seed)
    if isinstance(like, list):
        return [rng.normal(size=M.shape) for M in like]
    return rng.normal(size=like.shape)


def shaped(problem, vector):
    like = problem.initial_point()
    return split_like(vector, like) if isinstance(like, list) else vector.reshape(like.shape)


@pytest.mark.parametrize("kind", KINDS)
def test_the_adjoint_and_the_norm_are_those_of_the_operators_matrix(posed, kind):
    problem, o = posed[kind], cm.oracles(posed[kind])
    units = np.eye(len(flatten(problem.initial_point())))
    matrix = np.column_stack([o.forward(shaped(problem, e)).ravel() for e in units])
    w = np.random.default_rng(0).normal(size=o.offsets.shape)
    assert_allclose(flatten(o.adjoint(w)), w.ravel() @ matrix, rtol=1e-9, atol=1e-9)
    assert o.norm == pytest.approx(np.linalg.norm(matrix, 2))


def test_the_m_steps_operator_is_the_signed_distance(make_step, pair_matrices):
    step, M = make_step(), np.diag([1.0, -2.0, 3.0])
    assert_allclose(cm.oracles(step).forward(M), step.labels * np.tensordot(pair_matrices(step), M))


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_subgradients_add_up_and_the_passes_count_them(posed, kind):
    o, x = cm.oracles(posed[kind]), drawn(posed[kind], 1)
    parts = np.array_split(np.random.default_rng(0).permutation(o.rows), 3)
    total = sum(flatten(o.subgradient(x, rows)) for rows in parts)
    assert o.passes == pytest.approx(1)
    assert_allclose(total, flatten(o.subgradient(x)), rtol=1e-9, atol=1e-9)
    assert_allclose(flatten(o.subgradient(x, [1, 1])), 2 * flatten(o.subgradient(x, [1])))
    o.passes = 0
    o.prox(o.adjoint(o.forward(x)), 1 / o.norm)
    assert o.passes == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_proximal_subgradient_step_obeys_the_descent_inequality(posed, kind):
    """For p = prox(x - t s): f(y) >= losses(x) + <s, y - x> + g(p) + <(x - p)/t - s, y - p>."""
    problem, o, t = posed[kind], cm.oracles(posed[kind]), 1e-3
    loss = np.square if "z" in vars(problem) else getattr(problem, "loss", cm.losses.Hinge()).value

    def losses(x):
        return np.sum(o.weights @ loss(o.forward(x) - o.offsets))

    x = problem.project(drawn(problem, 0))
    s = flatten(o.subgradient(x))
    p = o.prox(shaped(problem, flatten(x) - t * s), t)
    slope = (flatten(x) - flatten(p)) / t - s
    for seed, length in enumerate([1e-4, 1e-4, 1e-2, 1.0]):
        y = problem.project(shaped(problem, flatten(p) + length * flatten(drawn(problem, seed))))
        assert losses(y) >= losses(x) + s @ (flatten(y) - flatten(x)) - 1e-9 * losses(x)
        g_y, g_p = (problem.objective(z) - losses(z) for z in (y, p))
        assert g_y >= g_p + slope @ (flatten(y) - flatten(p)) - 1e-9 * problem.objective(y)


def test_the_prox_of_a_variant_holds_its_penalties(problems):
    variant = problems["eq4"].variant(penalties=[cm.penalties.L1(0.3), cm.penalties.SpectralCap(1)])
    x, M = 2 * drawn(variant, 3), cp.Variable((3, 3), PSD=True)
    cost = 0.5 * (cp.trace(M) + 0.3 * cp.sum(cp.abs(M))) + cp.sum_squares(M - x) / 2
    cp.Problem(cp.Minimize(cost), [M << np.eye(3)]).solve("CLARABEL")
    assert_allclose(cm.oracles(variant).prox(x, 0.5), M.value, atol=1e-4)


def test_a_method_made_of_oracles_is_proved_optimal(problems):
    def proximal_gradient(problem):
        o, A = cm.oracles(problem), problem.initial_point()
        eta = 1 / (2 * o.norm**2)
        for _ in range(2000):
            A = o.prox(A - eta * o.subgradient(A), eta)
        return A

    assert cm.solve(problems["kernels"], proximal_gradient).status == "optimal"


def test_the_norm_of_one_unknown_and_of_a_zero_operator():
    assert cm.oracles(cm.MetricStep([[[0], [3]]], [[0, 1]], [1])).norm == pytest.approx(9)
    assert cm.oracles(cm.MetricStep([np.ones((2, 2))], [[0, 1]], [1])).norm == 0


def test_bad_input_names_its_cause(problems):
    o, M = cm.oracles(problems["eq4"]), np.eye(3)
    for call, cause in [
        (lambda: o.forward(np.eye(2)), "shape"),
        (lambda: o.subgradient(M, [o.rows]), "between 0 and"),
        (lambda: o.subgradient(M, [0.5]), "row numbers"),
        (lambda: o.prox(M, -1), "step"),
        (lambda: cm.oracles(problems["eq4"].at(math.inf)).subgradient(M), "finite C"),
        (lambda: cm.oracles(problems["whole"]), "no oracles"),
        (lambda: cm.oracles(problems["doublets"].variant(psd=True)), "psd"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
