"""Every loss with every penalty, by every solver."""

from itertools import combinations

import pytest
from own_terms import small_lasso, small_step

import cvxmetric as cm
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap

LOSSES = [Hinge(), SquaredHinge(), Huber(0.3), Logistic()]
FINITE = [Frobenius(0.1), L1(0.1), RowNorms(0.1)]
PENALTIES = [*FINITE, SpectralCap(2.0), DiagonalCap(1.0)]


def up_to_two(penalties):
    pairs = (pytest.param(pair, marks=pytest.mark.slow) for pair in combinations(penalties, 2))
    return [(), *combinations(penalties, 1), *pairs]


def assert_agree(problem, solvers):
    report = cm.cross_check(problem, solvers)
    assert report.passed, report


@pytest.mark.parametrize("penalties", up_to_two(PENALTIES), ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_every_step_variant_agrees_with_its_reference(loss, penalties):
    assert_agree(small_step(C=5.0).variant(loss, penalties), ["newton", "clarabel"])


@pytest.mark.parametrize("psd", [False, True])
@pytest.mark.parametrize("penalties", up_to_two(FINITE), ids=str)
def test_every_lasso_variant_agrees_with_its_reference(penalties, psd):
    assert_agree(small_lasso().variant(penalties, psd=psd), ["newton", "clarabel"])
