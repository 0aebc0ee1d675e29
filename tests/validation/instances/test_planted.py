import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cvxmetric as cm
from cvxmetric.solvers.registry import own_solvers

PLANTED = {
    "step": cm.planted_step(5, 60, rank=2),
    "step, full rank": cm.planted_step(3, 40, rank=3, views=1),
    "step, ill-conditioned": cm.planted_step(4, 40, condition=100, seed=1),
    "step, degenerate": cm.planted_step(4, 40, degeneracy=0.6),
    "hard constraints": cm.planted_step(3, 24, rank=2, C=math.inf),
    "lasso": cm.planted_lasso(30),
    "lasso, full support": cm.planted_lasso(15, support=15),
    "lasso, empty support": cm.planted_lasso(15, support=0),
    "lasso, ill-conditioned": cm.planted_lasso(20, condition=300),
    "lasso, degenerate": cm.planted_lasso(20, degeneracy=1),
}
OURS = [(case, name) for case, p in PLANTED.items() for name in own_solvers(p.problem)]

seeds, shares = st.integers(0, 10**6), st.sampled_from([0, 0.3, 1])
conditions = st.sampled_from([1, 10, 1e4])


def literal_step(planted):
    """A_p, b_p and sum y lam A, from the paper's formulas."""
    step = planted.problem
    i, j = step.pairs.T
    u = np.stack([view[i] - view[j] for view in step.views])
    A = np.einsum("kpa,kpb->pab", u, u) / len(u)
    b = np.where(step.labels > 0, step.mu, step.beta)
    return A, b, np.tensordot(step.labels * planted.dual, A, axes=1)


@given(st.integers(1, 7), st.integers(28, 90), conditions, shares, st.booleans(), seeds, st.data())
def test_a_planted_step_meets_the_optimality_conditions(
    d, pairs, condition, degeneracy, hard, seed, data
):
    rank = data.draw(st.integers(1, d))
    settings = {"condition": condition, "degeneracy": degeneracy, "C": math.inf if hard else None}
    planted = cm.planted_step(d, pairs, rank=rank, seed=seed, **settings)
    step, M, lam = planted.problem, planted.x, planted.dual
    A, b, G = literal_step(planted)
    excess = step.labels * (np.tensordot(A, M) - b)
    caps = step.C * np.where(step.labels > 0, step.alpha, 1 - step.alpha)

    assert np.linalg.matrix_rank(M, rtol=1e-10) == rank
    assert np.linalg.eigvalsh(np.eye(d) + G)[0] > -1e-8
    assert np.abs((np.eye(d) + G) @ M).max() < 1e-8 * np.abs(M).max()
    assert ((lam >= 0) & (lam <= caps * (1 + 1e-12))).all()
    assert (lam[excess < -1e-8] == 0).all()
    np.testing.assert_allclose(lam[excess > 1e-8], caps[excess > 1e-8])
    assert step.objective(M) == pytest.approx(planted.optimum, rel=1e-9)
    assert np.mean(np.abs(excess) < 1e-8) >= degeneracy


@given(st.integers(1, 40), st.integers(1, 4), conditions, shares, seeds, st.data())
def test_a_planted_lasso_meets_the_optimality_conditions(
    doublets, views, condition, degeneracy, seed, data
):
    support = data.draw(st.integers(0, doublets))
    planted = cm.planted_lasso(
        doublets,
        views=views,
        support=support,
        condition=condition,
        degeneracy=degeneracy,
        seed=seed,
    )
    lasso, A, K = planted.problem, planted.x, np.array(planted.problem.kernels)
    residuals = lasso.z[:, None] - np.einsum("mij,jm->im", K, A)
    pull = 2 * np.einsum("mji,jm->im", K, residuals) / lasso.lam
    lengths, reach = np.linalg.norm(A, axis=1), np.linalg.norm(pull, axis=1)

    assert np.count_nonzero(lengths) == support
    np.testing.assert_allclose(pull * lengths[:, None], A, atol=1e-6)
    assert reach.max() < 1 + 1e-6
    assert np.sum(reach > 1 - 1e-6) == support + round(degeneracy * (doublets - support))
    assert np.linalg.eigvalsh(K).min() > 0
    assert lasso.objective(A) == pytest.approx(planted.optimum, rel=1e-9)


@pytest.mark.parametrize("condition", [1e2, 1e5])
def test_condition_sets_the_conditioning(condition):
    K = cm.planted_lasso(60, condition=condition).problem.kernels[0]
    M = cm.planted_step(4, 100, rank=4, condition=condition).x
    for matrix in (K, M):
        assert condition / 30 < np.linalg.cond(matrix) < condition * 30


@pytest.mark.slow
@pytest.mark.parametrize(("case", "name"), OURS)
def test_our_solvers_recover_the_planted_optimum(case, name):
    planted = PLANTED[case]
    solver = own_solvers(planted.problem)[name]
    if not solver.accepts(planted.problem):
        with pytest.raises(ValueError, match=name):
            cm.solve(planted.problem, name)
        return
    tol = max(solver.tolerance, 1e-6)
    solution = cm.solve(planted.problem, name, tol)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(planted.optimum, rel=2 * tol)
    assert solution.lower_bound <= planted.optimum * (1 + 1e-9)


@pytest.mark.parametrize("reference", ["scs", "clarabel"])
@pytest.mark.parametrize("case", PLANTED)
def test_the_references_confirm_the_construction(case, reference):
    planted = PLANTED[case]
    solution = cm.solve(planted.problem, reference)
    assert solution.objective == pytest.approx(planted.optimum, rel=2e-6)
    assert np.linalg.norm(solution.x - planted.x) <= 1e-2 * np.linalg.norm(planted.x)


@given(st.integers(1, 6), st.integers(2, 40), seeds)
def test_an_infeasible_step_comes_with_its_proof(d, pairs, seed):
    planted = cm.planted_step(d, pairs, infeasible=True, seed=seed)
    A, b, G = literal_step(planted)
    assert (planted.dual >= 0).all()
    assert np.linalg.eigvalsh(G)[0] > -1e-12 * np.abs(A).max()
    assert -(planted.problem.labels * b) @ planted.dual > 0.1


@pytest.mark.parametrize("solver", ["scs", "clarabel", "pdhg", "interior-point"])
def test_solvers_prove_a_planted_conflict(solver):
    assert cm.solve(cm.planted_step(4, 30, infeasible=True).problem, solver).status == "infeasible"


def test_a_size_beyond_the_references_needs_no_solver():
    planted = cm.planted_step(60, 10_000, views=1, rank=6)
    assert cm.certify(planted.problem, planted.x, planted.dual).within(1e-9)


@pytest.mark.parametrize(
    ("plant", "settings", "cause"),
    [
        (cm.planted_step, {"d": 3, "rank": 4}, "rank must be at most d"),
        (cm.planted_step, {"pairs": 5, "rank": 4}, "takes 10 pairs"),
        (cm.planted_step, {"infeasible": True, "C": 1.0}, "hard constraints"),
        (cm.planted_step, {"pairs": 10**9}, "the limit is"),
        (cm.planted_lasso, {"doublets": 10**5}, "the limit is"),
        (cm.planted_lasso, {"doublets": 5, "support": 6}, "support must be at most"),
        (cm.planted_lasso, {"condition": 0.5}, "condition must lie in"),
        (cm.planted_lasso, {"degeneracy": 2}, "degeneracy must lie in"),
    ],
)
def test_impossible_settings_are_named(plant, settings, cause):
    with pytest.raises(ValueError, match=cause):
        plant(**settings)


def test_named_instances_have_their_stated_sizes():
    step, lasso = cm.instance("step-S"), cm.instance("lasso-S-0.01")
    assert (step.d, len(step.pairs), step.C, step.labels.sum()) == (10, 1000, 1.0, 0)
    assert lasso.shape == (300, 6)
    assert lasso.lam == pytest.approx(0.01 * lasso.lam_max)
