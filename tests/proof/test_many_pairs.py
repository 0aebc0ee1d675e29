"""The quick ways for 100,000 pairs or more, against fractions and against the plain ways."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hard_instances import KINDS, spoiled
from numpy.testing import assert_allclose
from rational_judge import Step, differences, exact, forms, scatter

import cvxmetric as cm
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.proof import compiled
from cvxmetric.proof.many_pairs import CentredSamples
from cvxmetric.proof.pairs import Pairs, Precision, envelope
from cvxmetric.solvers.driver import run

ALL_PAIRS = np.column_stack(np.triu_indices(8, 1))
CLASSES = np.arange(8) % 3


def hard_views(kind, seed):
    rng = np.random.default_rng(seed)
    return [spoiled(rng, kind, CLASSES, 3) for _ in range(2)], rng


def encloses(ball, values):
    return (abs(exact(ball.mid) - values) <= exact(ball.rad)).all()


@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1), (2, 1), (3, 1), (0, 1e-161)])
@pytest.mark.parametrize("kind", KINDS)
def test_products_of_the_samples_enclose_the_exact_forms_and_scatter(kind, seed, unit):
    views, rng = hard_views(kind, seed)
    views = [unit * view for view in views]
    samples = CentredSamples(views, [v[0] for v in views], Pairs(views, ALL_PAIRS).underflow)
    M, weights = rng.normal(size=(3, 3)), rng.random(len(ALL_PAIRS))
    quick = samples.forms(M, envelope(M)).of(ALL_PAIRS)
    assert encloses(quick, sum(forms(view, ALL_PAIRS, M) for view in views))
    rows = (differences(view, ALL_PAIRS) for view in views)
    scatter = sum((u.T * exact(weights)).dot(u) for u in rows)
    assert encloses(samples.scatter(ALL_PAIRS, weights), scatter)


@pytest.mark.parametrize("kind", KINDS)
def test_the_forms_of_many_pairs_are_true_and_tight_even_beside_far_rows(kind):
    views, _ = hard_views(kind, 0)
    M, last = np.diag([1.0, 2.0, 3.0]), slice(-len(ALL_PAIRS), None)
    ball = Pairs(views, np.tile(ALL_PAIRS, (4096, 1))).forms(M)[last]
    assert encloses(ball, sum(forms(view, ALL_PAIRS, M) for view in views))
    assert (ball.rad <= 1e-11 * ball.mid + 1e-200).all()


@pytest.mark.parametrize("kind", ["plain", "far groups"])
def test_the_scatter_of_many_pairs_is_true_and_tight_even_beside_far_rows(kind):
    views, _ = hard_views(kind, 0)
    pairs = np.tile(ALL_PAIRS[ALL_PAIRS[:, 0] // 4 == ALL_PAIRS[:, 1] // 4], (9000, 1))
    ball = Pairs(views, pairs).scatter(np.ones(len(pairs)), Precision.PLAIN)
    assert encloses(ball, sum(scatter(view, pairs[:12], 9000) for view in views))
    assert (np.diagonal(ball.rad) <= 1e-10 * np.diagonal(ball.mid)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_copies_of_few_pairs_have_the_exact_objective_and_optimum_of_the_few(kind):
    views, _ = hard_views(kind, 0)
    labels, copies = np.where(np.equal(*CLASSES[ALL_PAIRS.T]), 1, -1), 4096
    few = cm.MetricStep(views, ALL_PAIRS, labels)
    many = cm.MetricStep(
        views, np.tile(ALL_PAIRS, (copies, 1)), np.tile(labels, copies), C=1 / copies
    )
    small = run(few)
    certificate = cm.certify(many, small.x, np.tile(small.dual, copies) / copies)
    objective, _ = Step(few).point(small.x)
    assert abs(Fraction(certificate.objective) - objective) <= certificate.rounding
    assert certificate.objective == pytest.approx(small.objective, rel=1e-7)
    assert certificate.lower_bound <= objective
    merged = sum(map(exact, certificate.dual.reshape(copies, -1)))
    assert Step(few).dual(merged) >= certificate.lower_bound


def test_the_fused_loops_agree_with_numpy_however_they_are_shared_out(monkeypatch):
    monkeypatch.setattr(compiled, "NUMBERS_A_THREAD", 500)
    monkeypatch.setattr(compiled, "NUMBERS_AT_ONCE", 5000)
    rng = np.random.default_rng(0)
    plain = Differences(rng.normal(size=(30, 2, 4)), rng.integers(30, size=(2001, 2)))
    fused = replace(plain, fused=True)
    M, F = rng.normal(size=(4, 4)), rng.normal(size=(4, 2))
    weights = rng.normal(size=2001) * rng.integers(2, size=2001)
    assert_allclose(fused.traces(), plain.traces())
    assert_allclose(fused.inner(M + M.T), plain.inner(M + M.T), atol=1e-12)
    assert_allclose(fused.weighted_sum(weights), plain.weighted_sum(weights))
    assert_allclose(fused.weighted_product(weights, F), plain.weighted_sum(weights) @ F)
