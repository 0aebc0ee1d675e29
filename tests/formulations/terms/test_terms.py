"""What our terms know beyond their four methods, against exact arithmetic and the general way."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from rational_judge import exact
from rational_variants import loss_conjugate, loss_value, penalty_conjugate, penalty_value

from cvxmetric.losses import Hinge, Huber, Logistic, Loss, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, Penalty, RowNorms, SpectralCap
from cvxmetric.proof.ball import Ball

LOSSES = pytest.mark.parametrize("loss", [Hinge(), SquaredHinge(), Huber(0.3), Logistic()], ids=str)
FINITE = [Frobenius(0.7, np.arange(9.0).reshape(3, 3) / 7), L1(0.3), RowNorms(0.7)]
PENALTIES = pytest.mark.parametrize("h", [*FINITE, SpectralCap(0.9), DiagonalCap(0.9)], ids=str)
SEEDS = st.integers(0, 10_000)


def test_values_by_hand():
    r, x = np.array([-1.0, 0.25, 2.0]), np.array([[3.0, -4.0], [0.0, 1.0]])
    assert_allclose(Hinge().value(r), [0, 0.25, 2])
    assert_allclose(SquaredHinge().value(r), [0, 0.0625, 4])
    assert_allclose(Huber(0.5).value(r), [0, 0.0625, 1.75])
    assert_allclose(Logistic().value(np.log([1, 3])), np.log([2, 4]))
    assert [h.value(x) for h in (Frobenius(2), L1(2), RowNorms(2))] == [26, 16, 12]
    assert Frobenius(2, centre=[[3, -4], [2, 1]]).value(x) == 4


@LOSSES
@given(r=st.floats(-1e3, 1e3), width=st.sampled_from([0.0, 1e-14, 0.5]))
def test_a_loss_is_enclosed(loss, r, width):
    ball = loss.enclosure(Ball(np.array([r]), np.array([width])))
    for shift in (-1, 0, 1):
        value = loss_value(loss, Fraction(r) + shift * Fraction(width))
        assert ball.lower[0] <= value <= ball.upper[0]


@LOSSES
@given(s=st.floats(0, 1))
def test_a_losss_conjugate_is_rounded_up(loss, s):
    ceiling, value = (
        loss.conjugate_ceiling(Ball(np.array([s])))[0],
        loss_conjugate(loss, Fraction(s)),
    )
    assert value <= ceiling <= value + 1e-13


@LOSSES
@pytest.mark.parametrize("step", [1e-3, 1.0, 1e4])
def test_a_losss_shortcuts_follow_from_its_prox(loss, step):
    r = np.random.default_rng(0).normal(size=200) * np.repeat([1, step], 100)
    assert_allclose(loss.envelope(r, step), Loss.envelope(loss, r, step), atol=1e-11)
    assert_allclose(loss.curvature(r, step), Loss.curvature(loss, r, step), 1e-4, 1e-7)
    assert_allclose(loss.subgradient(r), Loss.subgradient(loss, r), rtol=1e-3, atol=1e-6)


def matrix(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 3)) * 10 ** rng.uniform(-2, 2)
    return x + x.T


@pytest.mark.parametrize("h", FINITE, ids=str)
@given(seed=SEEDS)
def test_a_penalty_is_enclosed(h, seed):
    ball = h.enclosure(x := np.triu(matrix(seed)))
    assert ball.lower <= penalty_value(h, exact(x)) <= ball.upper <= ball.mid * (1 + 1e-13)


@PENALTIES
@given(seed=SEEDS)
def test_any_guess_is_made_admissible_and_its_conjugate_rounded_up(h, seed):
    Z = h.admissible(matrix(seed))
    value = penalty_conjugate(h, exact(Z))
    assert value <= h.conjugate_ceiling(Ball(Z)) <= value + 1e-12 * (abs(value) + np.abs(Z).max())


@pytest.mark.parametrize("cap", [SpectralCap(0.9), DiagonalCap(0.9)], ids=str)
@given(seed=SEEDS)
def test_a_point_on_the_edge_of_a_cap_passes_only_if_it_is_inside(cap, seed):
    x = cap.prox(matrix(seed), 1.0) * (1 + seed % 3 * 2.0**-52)
    assert cap.violation(x) > 0 or penalty_value(cap, exact(x)) == 0


@PENALTIES
def test_a_penaltys_shortcuts_follow_from_its_prox(h):
    x = matrix(0)
    assert_allclose(h.subgradient(x, 0.4), Penalty.subgradient(h, x, 0.4), atol=1e-12)
    ours, general = h.in_units(4.0, 0.5), Penalty.in_units(h, 4.0, 0.5)
    assert_allclose(ours.prox(x, 0.4), general.prox(x, 0.4), atol=1e-12)


def test_a_subclass_that_changes_the_mathematics_inherits_no_shortcut():
    class Doubled(L1):
        def value(self, x):
            return 2 * super().value(x)

    assert Doubled(1.0).enclosure(np.ones((2, 2))).mid == 8
    assert not Doubled.entrywise


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        (Huber, [0], "delta"),
        (L1, [-1], "rho"),
        (RowNorms, [np.nan], "rho"),
        (SpectralCap, ["1"], "c"),
        (Frobenius, [1, [1, 2]], "centre must be a matrix"),
    ],
)
def test_bad_settings_are_refused(kind, settings, cause):
    with pytest.raises(ValueError, match=cause):
        kind(*settings)
