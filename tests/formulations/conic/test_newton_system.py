import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.newton import NewtonSystem
from cvxmetric.formulations.conic.schur import SchurComplement
from cvxmetric.proof.conic.cones import Kind

SIDE = 30
SIZE = SIDE * (SIDE + 1) // 2


def columns(rng, densities):
    parts = [sparse.random_array((SIZE, 1), density=density, rng=rng) for density in densities]
    return sparse.hstack(parts, format="csr")


@pytest.mark.parametrize("densities", [[0.003] * 4, [1, 0.5], [0.003, 1, 0, 0.005, 0.5]], ids=str)
def test_the_schur_complement_of_sparse_and_dense_matrices(densities):
    rng, cone = np.random.default_rng(0), Semidefinite(np.arange(SIZE)[None], np.zeros(1))
    F, Y = rng.normal(size=(SIDE, SIDE)), columns(rng, densities)
    scaled = F @ cone.matrices(Y.toarray().T, 2) @ F.T
    schur, traces = SchurComplement(cone, Y), np.einsum("aij,bji->ab", scaled, scaled)
    assert_allclose(schur.at(F), traces, rtol=1e-10)
    U = schur.triangular_root(F)
    assert_allclose(U.T @ U, traces, atol=1e-12 * traces.max())


def test_a_step_is_accurate_where_the_schur_complement_is_singular_in_float64():
    rng = np.random.default_rng(0)
    A = columns(rng, [0.5] * 3).toarray()
    A[:, 2] = A[:, 1] + 1e-9 * A[:, 2]
    cones = np.array([Kind.SEMIDEFINITE]), np.array([SIZE]), np.zeros(1)
    form = ConicForm(np.ones(3), 0.0, sparse.csr_array(A), np.zeros(SIZE), *cones)
    system, p = NewtonSystem(form, form.gradient(form.centre()), form.centre()), np.arange(3.0)
    w = system.solve(p, np.zeros(SIZE)).w
    assert_allclose(A.T @ system.multipliers(w), p, atol=1e-4)  # y is near 1e9
