"""A quadratic form enters the conic form through a factor, which must never overstate it."""

import cvxpy as cp
import numpy as np
import pytest
from conic_judge import exact, is_psd, matrix
from scipy import sparse

import cvxmetric as cm
from cvxmetric.proof.conic.quadratic import deficits
from cvxmetric.proof.sparse import BallMatrix

RNG = np.random.default_rng(0)
DIFFERENCES = sparse.csr_array(np.diff(np.eye(40), axis=0)[:, RNG.permutation(40)])
MATRICES = {
    "singular covariance": np.cov(RNG.normal(size=(30, 10))),
    "unlike units": np.cov(RNG.normal(size=(6, 20)) * np.logspace(-8, 8, 6)[:, None]),
    "Laplacian": DIFFERENCES.T @ DIFFERENCES,
    "sparse and definite": DIFFERENCES.T @ DIFFERENCES + sparse.diags_array(RNG.random(40)),
    "an empty row": np.diag([2, 0, 3]),
    "zero": np.zeros((2, 2)),
}


def dense(name):
    return sparse.csr_array(MATRICES[name]).toarray() * 1.0


@pytest.mark.parametrize("name", MATRICES)
def test_both_bounds_hold_the_exact_value_at_a_fixed_point(name):
    P = dense(name)
    point = RNG.normal(size=len(P)) / np.sqrt(P.diagonal() + (P.diagonal() == 0))
    x = cp.Variable(len(P))
    form = cp.quad_form(x, cp.psd_wrap(MATRICES[name]))
    solution = cm.solve(cp.Problem(cp.Minimize(form + 1), [x == point]))
    value = 1 + (matrix([point]) * matrix(P) * matrix(point[:, None]))[0, 0]
    assert solution.status == "optimal"
    assert exact(solution.lower_bound) <= value <= exact(solution.upper_bound)


@pytest.mark.parametrize("noise", [0, 1e-15, 1e-3])
@pytest.mark.parametrize("name", ["singular covariance", "unlike units", "an empty row"])
def test_the_deficits_make_up_for_any_factor(name, noise):
    P = dense(name)[:8, :8]
    values, vectors = np.linalg.eigh(P)
    F = (vectors * np.sqrt(values.clip(0))).T * (1 + noise * RNG.normal(size=P.shape))
    e = deficits(BallMatrix.exact(P), sparse.csr_array(F))
    remainder = matrix(P) - matrix(F.T) * matrix(F) + matrix(np.diag(e))
    assert is_psd((remainder + remainder.transpose()).tolist())


@pytest.mark.parametrize("P", [[[1, 1], [1, 1 - 1e-11]], [[0, 1e-20], [1e-20, 0]]])
def test_a_negative_direction_is_refused(P):
    form = cp.quad_form(cp.Variable(2), cp.psd_wrap(np.array(P)))
    with pytest.raises(ValueError, match="misses being semidefinite"):
        cm.solve(cp.Problem(cp.Minimize(form)))
