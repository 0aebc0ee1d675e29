"""Every enclosure is held against fractions, on numbers of wildly different sizes."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from enclosures import ball_and_corner, encloses, wild
from hypothesis import given
from hypothesis import strategies as st
from rational_judge import differences, exact, forms, log, pivots, sqrt

from cvxmetric.formulations.repairs import largest_step, nearest_psd
from cvxmetric.proof import rational
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.definite import (
    Factored,
    Pencil,
    are_psd,
    eigenvalue_ceilings,
    gram,
    is_psd,
    log_determinant,
    lower_factor,
    upper_factor,
)
from cvxmetric.proof.pairs import Pairs, Precision, split_error, split_product

seeds = st.integers(0, 10_000)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "matmul"])
@given(seed=seeds, decades=st.sampled_from([0, 8, 150]))
def test_an_operation_encloses_its_exact_result(name, seed, decades):
    rng, operation = np.random.default_rng(seed), getattr(operator, name)
    (a, exact_a), (b, exact_b) = (ball_and_corner(rng, 4, 4, decades=decades) for _ in "ab")
    assert encloses(operation(a, b), (np.dot if name == "matmul" else operation)(exact_a, exact_b))


@given(seed=seeds)
def test_functions_enclose_their_exact_results(seed):
    ball, truth = ball_and_corner(np.random.default_rng(seed), 6)
    size = ball.signed(np.sign(ball.mid))
    assert encloses(size.log(), np.array([log(abs(value)) for value in truth]))
    assert encloses(size.sqrt(), np.array([sqrt(abs(value)) for value in truth]))
    assert encloses(ball.clip(0.0), np.maximum(truth, 0))
    assert encloses((ball * 1e-170).norms(), sqrt((truth**2).sum()) * Fraction(1e-170))


@given(seed=seeds)
def test_a_sum_that_cancels_keeps_its_digits(seed):
    rng = np.random.default_rng(seed)
    terms = rng.permutation(np.r_[(large := 1e6 * rng.normal(size=500)), -large, 1 / 3])
    assert encloses(Ball(terms).sum(), Fraction(1 / 3))
    assert Ball(terms).sum().rad < 1e-15


def test_an_overflow_has_infinite_ends():
    with np.errstate(all="ignore"):
        ball = Ball.of(1e300) * 1e300 - Ball.of(1e300) * 1e300
    assert (ball.lower, ball.upper) == (-np.inf, np.inf)


@given(seed=seeds, inner=st.sampled_from([1, 7, 300]))
def test_a_split_product_is_within_about_one_rounding(seed, inner):
    left, right = wild(np.random.default_rng(seed), 2, 3, inner, decades=2)
    errors = abs(exact(split_product(left, right)) - exact(left).dot(exact(right).T))
    lengths = np.outer(*(np.linalg.norm(rows, axis=1) for rows in (left, right)))
    assert (errors <= split_error(inner) * lengths).all()
    assert split_error(inner) < 1.2e-16


@pytest.mark.parametrize("precision", Precision)
@given(seed=seeds, offset=st.sampled_from([0, 1e9]), unit=st.sampled_from([1, 1e-160]))
def test_distances_and_scatters_enclose_the_exact_ones(precision, seed, offset, unit):
    rng = np.random.default_rng(seed)
    views = [unit * (offset + wild(rng, 5, 3, decades=3)) for _ in "ab"]
    pairs, M, w = rng.integers(5, size=(7, 2)), wild(rng, 3, 3), np.abs(wild(rng, 7))
    verified = Pairs(views, pairs)
    assert encloses(verified.forms(M, precision), sum(forms(view, pairs, M) for view in views))
    scatter = verified.scatter(w, precision)
    truth = sum((u.T * exact(w)).dot(u) for u in (differences(view, pairs) for view in views))
    assert encloses(scatter if isinstance(scatter, Ball) else rational.enclosure(scatter), truth)


@given(seed=seeds, offset=st.sampled_from([0, 1e9]))
def test_distances_after_a_map_enclose_the_exact_ones(seed, offset):
    rng = np.random.default_rng(seed)
    view, basis, M = wild(rng, 6, 4, decades=2), wild(rng, 4, 2, decades=2), wild(rng, 2, 2)
    view[3:] += offset
    pairs = rng.integers(6, size=(7, 2))
    v = differences(view, pairs).dot(exact(basis))
    assert encloses(Pairs([view], pairs).mapped_forms([basis], M), (v.dot(exact(M)) * v).sum(1))


@given(seed=seeds, side=st.sampled_from([2, 5, 20]), shift=st.sampled_from([0, 1e-16, 1e-14, 1e-9]))
def test_only_a_psd_matrix_is_proved_psd_and_exact_arithmetic_proves_each(seed, side, shift):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(side, side - 1))
    factor = np.rint(3 * factor) if seed % 2 else factor
    M = factor @ factor.T + shift * np.eye(side)
    truth = pivots(exact(M)) is not None
    assert is_psd(rational.matrix(M)) == truth
    assert is_psd(Ball(M)) <= truth
    assert is_psd(Ball(M)) or shift < 1e-9


@given(seed=seeds, side=st.sampled_from([2, 5, 12]), exactly=st.booleans())
def test_a_projection_is_psd_exactly_and_moves_a_rounded_matrix_little(seed, side, exactly):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(side, 2)) * wild(rng, side, 1)
    M = factor @ factor.T
    for projected in (nearest_psd(M, exactly), gram(factor)):
        assert pivots(exact(projected)) is not None
        np.testing.assert_allclose(projected, M, rtol=1e-12)
    assert pivots(exact(nearest_psd(rng.normal(size=(side, side))))) is not None


@pytest.mark.parametrize("convert", [Ball, rational.matrix])
@given(seed=seeds)
def test_the_largest_step_stays_in_the_cone_and_nearly_reaches_its_edge(convert, seed):
    F, G = np.random.default_rng(seed).normal(size=(2, 4, 6))
    base, change = F @ F.T, -30 * (G @ G.T)
    step, hoped = largest_step(Pencil(convert(base), convert(change)))
    assert pivots(exact(base) + Fraction(step) * exact(change)) is not None
    assert pivots(exact(base) + Fraction(step * (1 + 1e-9)) * exact(change)) is None
    assert step <= hoped <= step * (1 + 1e-9)


@given(seed=seeds)
def test_log_determinants_and_eigenvalues_are_enclosed(seed):
    F = np.random.default_rng(seed).normal(size=(4, 6))
    M = F @ F.T
    for matrix in (Ball(M), rational.matrix(M)):
        assert encloses(log_determinant(matrix), log(np.prod(pivots(exact(M)))))
    ceiling = Fraction(eigenvalue_ceilings(Ball(M))[-1])
    assert pivots(ceiling * exact(np.eye(4)) - exact(M)) is not None
    assert log_determinant(Ball(-M)) is None


def test_radii_on_one_side_of_the_diagonal_count_on_both():
    indefinite = np.array([[1, 0.1, -0.1], [0.1, 1, 0.999], [-0.1, 0.999, 1]])
    radii = np.array([[0, 0.1, 0.1], [0, 0, 0], [0, 0, 0]])
    mid = np.where(radii, 0, indefinite)
    assert pivots(exact(indefinite)) is None
    assert not is_psd(Ball(mid, radii))
    assert not is_psd(Ball(mid, radii).T)


@given(seed=seeds, width=st.sampled_from([0, 1e-3]), decades=st.sampled_from([0, 100]))
def test_two_factors_bracket_every_matrix_of_a_ball(seed, width, decades):
    rng = np.random.default_rng(seed)
    F = rng.normal(size=(4, 12)) * wild(rng, 4, 1, decades=decades)
    ball, signs = Ball(F @ F.T, width * np.abs(F @ F.T)), rng.choice([-1, 1], size=4)
    below, above = (exact(factor(ball)) for factor in (lower_factor, upper_factor))
    corner = exact(ball.rad * np.outer(signs, signs))
    assert pivots(exact(ball.mid) - corner - below.dot(below.T)) is not None
    assert pivots(above.dot(above.T) - exact(ball.mid) - corner) is not None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1, 1e-20, 1e-161])
def test_a_factor_vouches_only_for_its_own_matrix(dtype, unit):
    source = Factored([(unit * np.random.default_rng(0).normal(size=(6, 2))).astype(dtype)])
    (M,) = source.matrices
    assert pivots(exact(M)) is not None
    assert are_psd([M], source)
    assert not are_psd([M, M - np.eye(6)], source)
    assert not are_psd([np.triu(np.ones((2, 2))) + np.eye(2)])
