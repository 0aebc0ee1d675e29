import numpy as np
import pytest
from scipy import sparse

from cvxmetric.formulations.conic.quadratic import square_root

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


@pytest.mark.parametrize("name", MATRICES)
def test_each_entry_is_right_in_its_own_units(name):
    F, P = square_root(MATRICES[name]), sparse.csr_array(MATRICES[name]).toarray()
    assert (abs((F.T @ F).toarray() - P) <= 1e-13 * np.sqrt(np.outer(*[P.diagonal()] * 2))).all()
    assert F.nnz <= 2 * np.count_nonzero(P)


def test_a_row_of_rounding_errors_is_allowed_and_a_negative_direction_is_not():
    assert square_root(np.array([[1, 1e-17], [1e-17, -1e-17]])).shape == (1, 2)
    for P in ([[1, 1], [1, 1 - 1e-11]], [[0, 1e-20], [1e-20, 0]], [[-1]]):
        with pytest.raises(ValueError, match="misses being semidefinite"):
            square_root(np.array(P))
