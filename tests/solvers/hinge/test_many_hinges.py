"""M-steps of 100,000 pairs and more."""

import itertools

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.solvers.hinge import continuation, interior_point
from cvxmetric.solvers.hinge.continuation import Continuation
from cvxmetric.solvers.hinge.restriction import Restriction
from cvxmetric.solvers.hinge.sorting import Search
from cvxmetric.solvers.hinge.whitening import Whitened
from cvxmetric.validation.instances.from_data import step_from_data


@pytest.fixture(scope="module")
def digits():
    return step_from_data(cm.load("handwritten"), 8, 120_000, C=1e-2)


def test_smoothing_alone_proves_the_optimum_that_the_working_set_finds(digits, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(interior_point, "_rounds")
        smoothed = cm.solve(digits)
    monkeypatch.setattr(interior_point, "SMOOTH_HINGES", np.inf)
    plain = cm.solve(digits)
    assert smoothed.status == plain.status == "optimal"
    assert smoothed.objective == pytest.approx(plain.objective, rel=1e-6)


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


def test_narrowing_a_working_set_equals_restricting_the_whole(make_step):
    whole, rng = Whitened.of(make_step()).program, np.random.default_rng(0)
    active, rows, kept = rng.random(60) < 0.5, np.arange(0, 60, 2), np.arange(0, 30, 3)
    narrowed = Restriction.of(whole, rows, active).narrowed(kept, active[rows])
    direct, factors = Restriction.of(whole, rows[kept], active), [rng.normal(size=(3, 2))]
    assert np.array_equal(narrowed.folded, direct.folded)
    assert narrowed.objective(factors) == pytest.approx(direct.objective(factors))


def test_a_sample_on_which_no_step_is_taken_does_not_narrow_the_band(digits, monkeypatch):
    monkeypatch.setattr(continuation, "SAMPLE_SETTLED", np.inf)
    search = Search(Whitened.of(digits))
    list(itertools.takewhile(lambda _: not search.part, Continuation(search, 1e-6).run(None)))
    assert len(search.part.rows) > len(digits.pairs) / 20
