import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.formulations.problem import flatten
from cvxmetric.solvers.linalg import split_like

KINDS = ["eq4", "doublets", "kernels", "huber", "weighted lasso", "triplets"]


@pytest.fixture(scope="module")
def posed(problems):
    step, lasso, classes = problems["eq4"], problems["doublets"], np.arange(12) % 2
    weights = np.arange(len(step.pairs)) % 3
    neighbours = np.column_stack([np.arange(12), (np.arange(12) + 2) % 12])
    return problems | {
        "huber": step.variant(cm.losses.Huber(0.5), weights=weights, thresholds=1 + weights),
        "logistic": step.variant(cm.losses.Logistic(), weights=weights),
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

    def losses(x):
        return summed_losses(problem, o, o.forward(x))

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


@pytest.mark.parametrize("kind", KINDS)
def test_the_linear_operator_is_forward_and_adjoint(posed, kind):
    o, x = cm.oracles(posed[kind]), drawn(posed[kind], 2)
    image = o.operator @ flatten(x)
    assert o.passes == 1
    assert_allclose(image, o.forward(x).ravel())
    assert_allclose(o.operator.T @ image, flatten(o.adjoint(o.forward(x))))
    assert (o.operator @ np.eye(o.operator.shape[1], 2)).shape == (image.size, 2)


def summed_losses(problem, o, values):
    loss = np.square if "z" in vars(problem) else getattr(problem, "loss", cm.losses.Hinge()).value
    return np.sum(o.weights @ loss(values - o.offsets))


@pytest.mark.parametrize("kind", [*KINDS, "logistic"])
def test_no_point_beats_the_prox_of_the_losses(posed, kind):
    problem, rng = posed[kind], np.random.default_rng(0)
    o = cm.oracles(problem)
    values = o.offsets + rng.normal(size=o.offsets.shape)

    def cost(z):
        return 0.7 * summed_losses(problem, o, z) + np.sum((z - values) ** 2) / 2

    z = o.loss_prox(values, 0.7)
    for move in np.vstack([np.eye(z.size), -np.eye(z.size)]):
        assert cost(z + 1e-4 * move.reshape(z.shape)) > cost(z)
    assert o.passes == 0


def test_the_prox_of_hard_constraints_projects_on_them(problems):
    step = problems["eq4"].at(math.inf)
    weights = np.arange(len(step.pairs)) % 2
    o = cm.oracles(step.variant(weights=weights))
    values = o.offsets + np.linspace(-1, 1, o.rows)
    assert_allclose(
        o.loss_prox(values, 1), np.where(weights, np.minimum(values, o.offsets), values)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_linear_minimiser_meets_the_dual_bound(posed, kind):
    """<G, s> + g(s) >= (1 - t) radius on the whole set, if -G / t is a subgradient of g at 0."""
    problem, o = posed[kind], cm.oracles(posed[kind])
    G = shaped(problem, 1e3 * flatten(drawn(problem, 4)))
    s = o.linear_minimiser(G, 5.0)
    assert problem.objective(s) - summed_losses(problem, o, o.forward(s)) == pytest.approx(
        5, rel=1e-5
    )
    t = -flatten(G) @ flatten(s) / 5
    for factor, is_subgradient in ((1.0001, True), (0.9999, False)):
        moved = o.prox(shaped(problem, -flatten(G) / (factor * t)), 1)
        assert (not flatten(moved).any()) == is_subgradient
    assert not flatten(o.linear_minimiser(shaped(problem, flatten(G) / (1.01 * t)), 5.0)).any()


def test_frank_wolfe_on_the_oracles_approaches_the_optimum(problems):
    smooth = problems["eq4"].variant(cm.losses.Huber(1.0))
    o = cm.oracles(smooth).whitened()
    N, radius = o.zero(), smooth.objective(np.zeros((3, 3)))
    for k in range(1500):
        N = N + 2 / (k + 2) * (o.linear_minimiser(o.subgradient(N), radius) - N)
    assert cm.certify(smooth, o.restore(N)).within(1e-2)


@pytest.mark.parametrize("kind", ["eq4", "huber", "triplets"])
def test_whitened_oracles_describe_the_same_problem(posed, kind):
    plain = cm.oracles(posed[kind])
    o, G = plain.whitened(), drawn(posed[kind], 5)
    N = o.prox(G, 1e-9)
    assert_allclose(o.forward(N), plain.forward(o.restore(N)), atol=1e-9)
    vertex = o.restore(o.linear_minimiser(o.adjoint(-1e3 * o.offsets), 2.0))
    assert_allclose(
        flatten(vertex),
        flatten(plain.linear_minimiser(plain.adjoint(-1e3 * o.offsets), 2.0)),
        atol=1e-6,
    )


def test_whitening_undoes_the_features_scales(problems):
    step = problems["eq4"]
    skewed = cm.MetricStep([view * [1e2, 1e3, 1e5] for view in step.views], step.pairs, step.labels)

    def spread(o):
        values = np.linalg.svd(o.operator @ np.eye(9), compute_uv=False)
        return values[0] / values[5]

    assert spread(cm.oracles(skewed).whitened()) < 20 < 1e5 < spread(cm.oracles(skewed))


def test_the_norm_of_one_unknown_and_of_a_zero_operator():
    assert cm.oracles(cm.MetricStep([[[0], [3]]], [[0, 1]], [1])).norm == pytest.approx(9)
    assert cm.oracles(cm.MetricStep([np.ones((2, 2))], [[0, 1]], [1])).norm == 0


def test_bad_input_names_its_cause(problems):
    o, M = cm.oracles(problems["eq4"]), np.eye(3)
    penalised = cm.oracles(problems["eq4"].variant(penalties=[cm.penalties.L1(0.1)]))
    for call, cause in [
        (lambda: o.forward(np.eye(2)), "shape"),
        (lambda: o.subgradient(M, [o.rows]), "between 0 and"),
        (lambda: o.subgradient(M, [0.5]), "row numbers"),
        (lambda: o.prox(M, -1), "step"),
        (lambda: cm.oracles(problems["eq4"].at(math.inf)).subgradient(M), "finite C"),
        (lambda: o.loss_prox(M, 1), "shape"),
        (lambda: o.linear_minimiser(M, -1), "radius"),
        (lambda: penalised.linear_minimiser(M, 1), "penalties"),
        (penalised.whitened, "penalties"),
        (cm.oracles(problems["doublets"]).whitened, "cannot be whitened"),
        (lambda: cm.oracles(problems["whole"]), "no oracles"),
        (lambda: cm.oracles(problems["doublets"].variant(psd=True)), "psd"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
