"""M-steps of 100,000 pairs and more."""

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap
from cvxmetric.solvers.hinge import interior_point
from cvxmetric.solvers.variants import newton
from cvxmetric.validation.instances.from_data import step_from_data


@pytest.fixture(scope="module")
def digits():
    return step_from_data(cm.load("handwritten"), 8, 120_000, C=1e-2)


def test_thin_factors_alone_prove_the_optimum_that_path_following_finds(digits, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(interior_point, "follow")
        thin = cm.solve(digits)
    monkeypatch.setattr(interior_point, "polish", lambda *_: pytest.fail("it needed polishing"))
    run = interior_point.Search.run
    monkeypatch.setattr(
        interior_point.Search, "run", lambda self, tol, _: run(self, tol, lambda: self.gap < 0.1)
    )
    followed = cm.solve(digits)
    assert thin.status == followed.status == "optimal"
    assert thin.objective == pytest.approx(followed.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("loss", "penalties"),
    [
        *((loss, []) for loss in (SquaredHinge(), Huber(0.1), Logistic())),
        *((Hinge(), [h]) for h in (Frobenius(1), L1(0.3), RowNorms(1))),
        *((Hinge(), [h]) for h in (SpectralCap(1), DiagonalCap(0.5))),
    ],
    ids=str,
)
def test_thin_factors_alone_prove_each_variant(digits, loss, penalties, monkeypatch):
    monkeypatch.delattr(newton, "StepForm")
    solution = cm.solve(digits.variant(loss, penalties), "newton")
    assert solution.status == "optimal"
    assert not cm.certify(digits, solution.x).within(1e-5)  # so the variant is another problem


def test_a_variant_that_changes_nothing_takes_the_same_steps(digits):
    plain, variant = cm.solve(digits), cm.solve(digits.variant())
    assert (variant.solver, variant.iterations) == (plain.solver, plain.iterations)
    assert variant.objective == pytest.approx(plain.objective, rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"C": 1e-7}, {"C": 1e3}, {"alpha": 0}, {"alpha": 1}, {"mu": 0}, {"mu": 1.5}, {"C": np.inf}],
    ids=str,
)
def test_extreme_settings_end_with_a_proof(digits, settings):
    step = cm.MetricStep(digits.views, digits.pairs, digits.labels, **{"C": 1e-2} | settings)
    assert cm.solve(step).status in ("optimal", "infeasible")


@pytest.mark.slow
def test_copies_of_few_pairs_are_solved_though_they_share_their_kinks(make_step):
    few, copies = make_step(), 2048
    pairs, labels = np.tile(few.pairs, (copies, 1)), np.tile(few.labels, copies)
    solution = cm.solve(cm.MetricStep(few.views, pairs, labels, C=1 / copies))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(cm.solve(few).objective, rel=2e-6)
