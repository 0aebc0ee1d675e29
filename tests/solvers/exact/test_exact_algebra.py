"""The multi-precision method's linear algebra, held against exact rationals."""

import numpy as np
import pytest

from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.rational import arb, fmpq, fmpq_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.cones import Block, Semidefinite
from cvxmetric.solvers.exact.equations import Equations, times


@pytest.mark.parametrize(("seed", "density"), [(0, 0.1), (1, 0.3), (2, 1.0), (3, 1.0)])
def test_dependent_equations_are_solved_exactly(seed, density):
    rng = np.random.default_rng(seed)
    A = rng.integers(-9, 9, (12, 20)) * (rng.random((12, 20)) < density)
    A = np.vstack([A, rng.integers(-1, 2, (4, 12)) @ A])
    rows = [{k: fmpq(int(a), 7) for k, a in enumerate(row) if a} for row in A]
    equations, right = Equations(rows), times(rows, exact.rationals(rng.normal(size=20)))
    assert times(rows, equations.moved([fmpq(1)] * 20, right)) == right
    square = A[np.ix_(equations.independent, equations.basic)]
    assert fmpq_mat(square.tolist()).rank() == len(square) == fmpq_mat(A.tolist()).rank()


@pytest.mark.parametrize(("side", "density"), [(4, 0.5), (14, 0.01), (14, 1.0)])
def test_each_way_to_the_schur_complement_keeps_the_precision(side, density):
    rng = np.random.default_rng(side)
    i, j = np.triu_indices(side)
    S, Y = (F @ F.T + 1e-9 * np.eye(side) for F in rng.normal(size=(2, side, side // 2)))
    B = rng.normal(size=(len(i), 3)) * (rng.random((len(i), 3)) < density)
    B[:3] += np.eye(3)
    rows = np.flatnonzero(B.any(axis=1))
    with exact.precision(300):
        s, y = exact.balls(S[i, j]), exact.balls(Y[i, j] * (2 - (i == j)))
        cone = Semidefinite(Kind.SEMIDEFINITE, None, s[None], y[None])
        block = Block(*np.nonzero(B[rows]), exact.balls(B[B != 0]))
        found = exact.rationals(cone.gram(0, rows, block) + arb(0))
    S, Y, *A = (
        exact.matrix(fmpq_mat, exact.rationals(v[cone.places])) for v in (S[i, j], Y[i, j], *B.T)
    )
    P = S.inv()
    wanted = np.array([[np.trace(exact.entries(a * P * b * Y)) for b in A] for a in A])
    assert np.abs(found - wanted).max() < np.abs(wanted).max() * fmpq(1, 2**240)
