"""The parts of the variants' Newton systems, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_terms import Nuclear

from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap
from cvxmetric.solvers.envelopes import PenaltyTerm
from cvxmetric.solvers.linalg import pack, unpack
from cvxmetric.solvers.variants.lasso_system import _woodbury
from cvxmetric.solvers.variants.step_form import packed_hessian

PENALTIES = [Frobenius(2), L1(1), RowNorms(3), SpectralCap(1), DiagonalCap(0.1), Nuclear(2)]


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_the_hessian_is_the_derivative_of_the_envelopes_gradient(penalty):
    rng = np.random.default_rng(0)
    basis, (x, move) = rng.normal(size=(5, 5)), rng.normal(size=(2, 15))
    v = unpack(x, 5)

    def gradient(t):
        y = basis.T @ penalty.subgradient(v + t * basis @ unpack(move, 5) @ basis.T, 0.5) @ basis
        return pack(y + y.T) / 2

    derivative = (gradient(1e-6) - gradient(-1e-6)) / 2e-6
    assert np.abs(derivative).max() > 1
    hessian = packed_hessian(PenaltyTerm(penalty, v, 1.0).jacobian(v, 2.0), basis)
    assert_allclose(hessian @ move, derivative, atol=1e-4 * np.abs(derivative).max())


def test_woodburys_identity_solves_the_lassos_system():
    rng = np.random.default_rng(0)
    roots, (outer, right) = rng.normal(size=(3, 5, 5)), rng.uniform(-0.5, 0.5, (2, 3, 5))
    blocks = roots @ roots.mT + np.eye(5)
    D = _woodbury(blocks.copy(), outer)(right)
    assert_allclose(np.einsum("mij,mj->mi", blocks, D) - outer * (outer * D).sum(axis=0), right)
