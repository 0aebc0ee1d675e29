import math
import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.proof import deadline

seeds = st.integers(0, 10_000)
GOOD = {"views": [np.eye(3)], "pairs": [[0, 1], [0, 2]], "labels": [1, -1]}


def test_the_objective_by_hand():
    views = [[[0], [1], [1]], [[0], [3], [1]]]  # the pairs' A are 5 and 1
    step = cm.MetricStep(views, [[0, 1], [0, 2]], [1, -1], C=10, alpha=0.2)
    assert_allclose(step.distances([[0.5]]), [2.5, 0.5])
    assert step.objective([[0.5]]) == pytest.approx(0.5 + 2 * (2.5 - 0.5) + 8 * (1.5 - 0.5))


@given(seed=seeds)
def test_eq_4_with_its_least_slacks_is_the_hinge_form_of_eq_5(make_step, seed):
    step = make_step(seed, C=3.0, alpha=0.3)
    root = np.random.default_rng(seed).normal(size=(3, 2)) / 3
    declared = step.to_cvxpy()
    declared.var_dict["M"].value = M = root @ root.T
    declared.var_dict["slack"].value = np.zeros(len(step.pairs))
    declared.var_dict["slack"].value = np.maximum(declared.constraints[0].expr.value, 0)
    assert declared.objective.value == pytest.approx(step.objective(M), rel=1e-12)


def test_a_user_can_extend_the_declaration(make_step):
    step = make_step()
    declared = step.to_cvxpy()
    M = declared.var_dict["M"]
    diagonal = cp.Problem(declared.objective, [*declared.constraints, cp.upper_tri(M) == 0])
    assert diagonal.solve("CLARABEL") > cm.solve(step).objective
    assert step.to_cvxpy().var_dict["M"].value is None


@pytest.mark.parametrize("chunk", [1, 1 << 17])
def test_the_operator_and_its_adjoint_are_those_of_the_pair_matrices(
    make_step, pair_matrices, chunk, monkeypatch
):
    monkeypatch.setattr(deadline, "CHUNK_ENTRIES", chunk)
    step, rng = make_step(count=300), np.random.default_rng(0)
    A, operator = step.labels[:, None, None] * pair_matrices(step), step.program.operator
    M, F, w = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), rng.normal(size=300)
    M += M.T
    assert_allclose(operator.apply([M]), np.tensordot(A, M), atol=1e-11)
    assert_allclose(operator.adjoint(w)[0], np.tensordot(w, A, 1))
    assert_allclose(operator.linearised([F])[1](w)[0], np.tensordot(w, A, 1) @ F)
    assert operator.apply([M]) @ w == pytest.approx(np.vdot(M, operator.adjoint(w)[0]))


@given(seed=seeds, noise=st.sampled_from([1e-8, 1e-3, 1.0, 1e3]))
def test_weak_duality_near_and_far_from_the_optimum(make_step, pair_matrices, seed, noise):
    step, rng = make_step(seed), np.random.default_rng(seed)
    best = cm.solve(step, tol=1e-9)
    x, guess = best.x + noise * rng.normal(size=(3, 3)), best.dual + noise * rng.normal(size=60)
    proof = cm.certify(step, x, guess)
    assert proof.lower_bound <= best.objective
    assert best.lower_bound <= proof.objective
    lam = proof.dual
    assert 0 <= lam.min() <= lam.max() <= 0.5
    slack = np.eye(3) + np.tensordot(step.labels * lam, pair_matrices(step), 1)
    assert np.linalg.eigvalsh(slack)[0] >= -1e-12
    assert proof.lower_bound == pytest.approx(lam @ np.where(step.labels > 0, -0.5, 1.5))


@pytest.mark.parametrize("error", [1e-7, 1e-4, 1e-1, 10])
def test_certify_finds_a_gap_between_the_true_error_and_twice_it(error):
    planted = cm.planted_step(d=5, pairs=80, rank=2)
    proof = cm.certify(planted.problem, planted.x + error * np.eye(5))
    true_error = 1 - planted.optimum / proof.objective
    assert true_error * (1 - 1e-5) <= proof.gap <= 2 * true_error


def test_a_matrix_that_is_not_psd_is_repaired_scored_and_reported():
    proof = cm.certify(cm.MetricStep(**GOOD), np.diag([2.0, -1.0, 0.0]))
    assert_allclose(proof.x, np.diag([2.0, 0, 0]), atol=1e-15)
    assert proof.objective == pytest.approx(2 + 0.5 * (2 - 0.5))
    assert proof.violation == pytest.approx(1)
    assert not proof.within(0.01)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
def test_input_becomes_float64_before_any_arithmetic(dtype):
    step = cm.MetricStep([np.array([[0], [100]], dtype)], np.array([[0, 1]], dtype), [1])
    assert step.distances([[1]]) == pytest.approx([10_000], rel=1e-15)


def test_a_problem_is_immutable_and_picklable():
    view = np.eye(3)
    step = cm.MetricStep(**GOOD | {"views": [view]})
    view[:] = 7
    for copy in (step, pickle.loads(pickle.dumps(step))):
        assert_allclose(copy.distances(np.eye(3)), [2, 2])
        with pytest.raises(AttributeError, match="immutable"):
            copy.C = 2
        with pytest.raises(ValueError, match="read-only"):
            copy.views[0][0, 0] = 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"views": [np.diag([1, np.nan, 1])]}, r"view 0 contains NaN at index \(1, 1\)"),
        ({"views": [np.diag([1, 1, np.inf])]}, "infinity"),
        ({"views": [np.eye(3), np.ones((2, 3))]}, "view 0 has 3 and view 1 has 2"),
        ({"views": [np.eye(3), np.ones((3, 2))]}, r"widths are \[3, 2\]"),
        ({"views": np.eye(3)}, "list of arrays"),
        ({"pairs": [], "labels": []}, "no pairs"),
        ({"pairs": [[0, 1], [0, 3]]}, "3, out of range"),
        ({"pairs": [[0, 1], [-1, 2]]}, "-1, out of range"),
        ({"pairs": [[0, 1], [0.5, 2]]}, "whole"),
        ({"labels": [1, 0]}, r"labels\[1\] is 0"),
        ({"labels": [1]}, "2 pairs"),
        ({"C": -1}, "C must not be negative"),
        ({"C": math.nan}, "C must be a number"),
        ({"mu": -1}, "mu must not be negative"),
        ({"beta": math.inf}, "beta must be finite"),
        ({"alpha": 1.5}, r"alpha must lie in \[0, 1\]"),
    ],
)
def test_bad_input_is_refused_by_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        cm.MetricStep(**GOOD | change)


@pytest.mark.parametrize("reference", ["scs", "clarabel"])
def test_a_problem_too_large_for_a_reference_is_refused_before_memory_is_taken(
    make_step, reference
):
    step = make_step(d=150)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"too large .* use solver='interior-point'"):
        cm.solve(step, reference)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 60 * 150**2
