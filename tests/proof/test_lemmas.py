"""No radius is less than its lemma in docs/rounding.md derives, or more than a few times that.

Random data rounds far less than the worst case, so no comparison with fractions could show it.
"""

import numpy as np
import pytest
from scipy import sparse

from cvxmetric.proof.ball import UNIT, Ball, gamma
from cvxmetric.proof.conic.equations import Equations, gram_matrix, solution_radii
from cvxmetric.proof.definite import gram, margin
from cvxmetric.proof.kernels import DoubletKernel
from cvxmetric.proof.many_pairs import CentredSamples
from cvxmetric.proof.pairs import Pairs, Precision, envelope, split_error
from cvxmetric.proof.sparse import BallMatrix

VIEWS, SAMPLES, WIDTH, COUNT = 3, 11, 37, 23
RNG = np.random.default_rng(0)
X = RNG.normal(size=(VIEWS, SAMPLES, WIDTH))
PAIRS = RNG.permutation(np.column_stack(np.triu_indices(SAMPLES, 1)))[:COUNT]
Z = X[:, PAIRS[:, 0]] - X[:, PAIRS[:, 1]]
F, WEIGHTS = RNG.normal(size=(WIDTH, 50)), RNG.random(COUNT)
M = F @ F.T
SCALE = np.sqrt(np.diagonal(M))


def covers(radius, roundings, size, most=1.5):
    ratios = radius / (roundings * UNIT * size)
    return ratios.min() >= 1 - 1e-13 and ratios.max() <= most


def test_lemma_2_a_chain_of_roundings():
    assert covers(gamma(np.array([1, 1e6, 1e12])), np.array([1, 1e6, 1e12]), 1.005)


def test_lemma_3_balls():
    a, b = Ball(F), Ball(F[::-1] * 3)
    assert all(covers(c.rad, 1, np.abs(c.mid)) for c in (a + b, a * b, a / b))
    assert covers((a @ b.T).rad, 50, np.abs(a.mid) @ np.abs(b.mid.T))


@pytest.mark.parametrize(("length", "bits"), [(3, 25), (1000, 21), (2**20, 15)])
def test_lemma_5_split_products(length, bits):
    assert covers(np.array(split_error(length)), 1 + 4 * length**0.5 / 2**bits * (length + 1), 1)


def test_lemma_6_the_margin_of_a_factorisation():
    assert covers(margin(Ball(M)), WIDTH * (WIDTH + 4), SCALE**2)
    radii = 1e-6 * np.abs(M)
    assert covers(margin(Ball(M, radii)), 1 / UNIT, SCALE * (radii @ (1 / SCALE)))


def test_lemma_7_the_raise_of_a_gram_matrix():
    assert covers(np.diagonal(gram(F) - M), WIDTH * (50 + 2), SCALE**2)


def test_lemma_9_distances():
    assert envelope(M) == pytest.approx(SCALE)
    sizes = ((np.abs(Z) @ SCALE) ** 2).sum(axis=0)
    assert covers(Pairs(X, PAIRS).forms(M).rad, 2 * WIDTH + VIEWS + 2, sizes)
    lengths = np.linalg.norm(np.abs(X - X[:, :1]) @ SCALE, axis=0)
    quick = CentredSamples(X, X[:, 0], 0.0).forms(M, SCALE).of(PAIRS)
    assert covers(quick.rad, WIDTH + VIEWS * WIDTH + 6, lengths[PAIRS].sum(axis=1) ** 2)


def test_lemma_10_scatters():
    lengths = np.sqrt(WEIGHTS @ (Z**2).sum(axis=0))
    for precision, roundings in ((Precision.PLAIN, COUNT + VIEWS + 6), (Precision.SPLIT, 8)):
        radii = Pairs(X, PAIRS).scatter(WEIGHTS, precision).rad
        assert covers(radii, roundings, np.outer(lengths, lengths))
    degrees = np.bincount(PAIRS.ravel(), np.repeat(WEIGHTS, 2), SAMPLES)
    lengths = np.sqrt(degrees @ ((X - X[:, :1]) ** 2).sum(axis=0))
    radii = CentredSamples(X, X[:, 0], 0.0).scatter(PAIRS, WEIGHTS).rad
    roundings = np.bincount(PAIRS.ravel()).max() + 512 + 8
    assert covers(radii, roundings, 2 * np.outer(lengths, lengths))


def test_lemma_11_kernel_products():
    v, squares = WEIGHTS - 0.5, (Z[0] ** 2).sum(axis=1)
    radii = DoubletKernel(X[0], PAIRS).times(v, np.arange(COUNT), Precision.PLAIN).rad
    assert covers(radii, 2 * WIDTH + COUNT + 2 * SAMPLES + 16, squares * (np.abs(v) @ squares))


def test_lemma_14_no_shift_counts_that_the_rounding_of_the_gram_matrix_could_undo():
    row = BallMatrix.exact(np.ones((1, 4096)))  # scaled to the length 1/2

    def radii(shift):
        return solution_radii(row, Ball(np.ones(1)), Equations(np.arange(1), np.ones(4096), shift))

    rounding = 4096 * UNIT / 4
    assert radii(1.9 * rounding) is None
    assert covers(radii(3 * rounding), 1 / UNIT, 1 / 128 / np.sqrt(1.5 * rounding))


@pytest.mark.parametrize("long_columns", [0, 1, 60])
def test_lemma_14_the_gram_matrix_holds_every_column_once(long_columns):
    """Small integers, so that no product rounds."""
    rng = np.random.default_rng(long_columns)
    M = np.hstack([np.eye(100), rng.integers(-9, 10, (100, long_columns)), np.eye(100, k=3)])
    found = gram_matrix(sparse.csr_array(M))
    assert sparse.issparse(found) == (long_columns == 0)
    assert np.array_equal(sparse.csr_array(found).toarray(), M @ M.T)
