"""Sparse products and sums, held against fractions."""

from fractions import Fraction

import numpy as np
import pytest
from enclosures import ball_and_corner, encloses, wild
from rational_judge import exact
from scipy import sparse

from cvxmetric.proof.ball import Ball
from cvxmetric.proof.sparse import BallMatrix, magnified, sums_of_products

pytestmark = pytest.mark.parametrize("seed", range(6))


def matrix_and_corner(rng, shape, unit=1.0):
    rows, columns = np.nonzero(rng.random(shape) < 0.7)
    values, corner = ball_and_corner(rng, len(rows), decades=3, unit=unit)
    dense = exact(np.zeros(shape))
    dense[rows, columns] = corner
    return BallMatrix.of(values, rows, columns, shape), dense


def as_ball(matrix):
    return Ball(matrix.mid.toarray(), matrix.rad.toarray())


@pytest.mark.parametrize("units", [(1, 1), (1e-160, 1e-160), (1e280, 1e-310)])
def test_products_are_enclosed(seed, units):
    rng = np.random.default_rng(seed)
    (A, exact_A), (B, exact_B) = (matrix_and_corner(rng, (5, 5), unit) for unit in units)
    (x, exact_x), (b, exact_b) = (ball_and_corner(rng, 5, decades=3, unit=units[1]) for _ in "xb")
    assert encloses(as_ball(A @ B), exact_A.dot(exact_B))
    assert encloses(A.times(x, b), exact_A.dot(exact_x) + exact_b)
    assert encloses(A.T[1:].times(x), exact_A.T[1:].dot(exact_x))
    assert (exact(A.largest.toarray()) >= abs(exact_A)).all()
    bounds = magnified(abs(A.mid), np.abs(x.mid))
    assert (exact(bounds) >= abs(exact(A.mid.toarray())).dot(abs(exact(x.mid)))).all()


@pytest.mark.parametrize("unit", [1, 1e-155, 1e-170])
def test_sums_of_products_are_enclosed(seed, unit):
    rng = np.random.default_rng(seed)
    (a, exact_a), (b, exact_b) = (ball_and_corner(rng, 12, unit=unit) for _ in "ab")
    sums = np.arange(12) // 4
    for left, truth in ((a, exact_a), (Ball(a.mid), exact(a.mid))):
        assert encloses(sums_of_products(left, b, sums, 3), (truth * exact_b).reshape(3, 4).sum(1))
    floats = (exact(a.mid) * exact(b.mid)).reshape(3, 4).sum(1)
    assert encloses(sums_of_products(Ball(a.mid), Ball(b.mid), sums, 3), floats)


def test_a_product_that_cancels_keeps_its_digits_and_an_exact_one_has_no_radius(seed):
    rng = np.random.default_rng(seed)
    row, x = wild(rng, 2, 20, decades=4)
    A = BallMatrix.exact(sparse.csr_array(np.r_[row, -row, 3.0][None]))
    result = A.times(np.r_[x, x, 0.5], 0.25)
    assert result.mid == 1.75
    assert result.rad < 1e-20
    whole = rng.integers(-1000, 1000, (2, 20)) / 8
    assert BallMatrix.exact(whole).times(whole[0], 0.5).rad.max() == 0
    rounded = A.times(np.r_[x, x, 0.1])
    assert encloses(rounded, 3 * Fraction(0.1))
    assert rounded.rad < 1e-16


def test_an_entry_that_may_be_zero_and_an_overflow_are_enclosed(seed):
    size, first = 2.0**seed, np.zeros(1, dtype=int)
    noise = BallMatrix.of(Ball(np.array([size]), 1.5 * size), first, first, (1, 1))
    assert noise.mid.nnz == 0
    assert noise.entries()[2].upper >= 2.5 * size
    with np.errstate(all="ignore"):
        assert BallMatrix.exact(np.eye(1) * 1e200).times(np.full(1, 1e200 * size)).rad == np.inf
