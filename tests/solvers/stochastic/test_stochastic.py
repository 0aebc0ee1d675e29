import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.stochastic.solver import loss_subgradient
from cvxmetric.validation.instances.from_data import step_from_data

NAME, Stochastic = "stochastic-subgradient", cm.solvers.StochasticSubgradient
TERMS = {
    "logistic": {"loss": cm.losses.Logistic()},
    "squared, with weights": {"loss": cm.losses.SquaredHinge(), "weights": np.arange(600) % 3},
    "l1": {"penalties": [cm.penalties.L1(20)]},
    "two penalties": {"penalties": [cm.penalties.SpectralCap(0.02), cm.penalties.Frobenius(100)]},
}


@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_it_proves_one_percent_in_any_unit(make_step, scale):
    step = make_step(count=600, scale=scale, C=1 / scale**2)
    solution = cm.solve(step, NAME, 1e-2)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(cm.solve(step).objective, rel=1e-2)


@pytest.mark.parametrize("terms", TERMS)
def test_it_solves_variants(make_step, terms):
    variant = make_step(count=600).variant(**TERMS[terms])
    solution = cm.solve(variant, NAME, 1e-2)
    assert (solution.status, solution.violation) == ("optimal", 0)
    assert solution.objective == pytest.approx(cm.solve(variant).objective, rel=1e-2)


@pytest.mark.slow
def test_half_a_pass_over_many_pairs_comes_within_one_percent():
    step = step_from_data(cm.load("handwritten"), 10, 300_000, C=1 / 300)
    solution = run(step, NAME, max_iter=150_000 // 256)
    assert solution.trace[-1].passes <= 0.5
    assert solution.objective <= 1.01 * cm.solve(step).lower_bound


def test_a_batch_is_an_unbiased_estimate(make_step):
    program, factor = Whitened.of(make_step()).program, np.eye(3) / 2
    batches = [loss_subgradient(program, factor, rows) for rows in np.arange(60).reshape(6, 10)]
    slopes = program.weights * (program.operator.forward([factor]) > program.offsets)
    assert_allclose(np.mean(batches, axis=0), program.operator.adjoint(slopes)[0], atol=1e-12)


def test_the_seed_fixes_the_iterates(make_step):
    step = make_step()
    first, again, other = (run(step, Stochastic(8, seed), max_iter=40).x for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_problems_with_nothing_to_learn_end_at_zero(make_step):
    for problem in (make_step(C=0), make_step().variant(weights=np.zeros(60)), make_step(C=1e-6)):
        solution = cm.solve(problem, NAME)
        assert (solution.status, np.abs(solution.x).max()) == ("optimal", 0)


def test_it_comes_back_from_a_start_that_is_far_too_large(make_step):
    assert cm.solve(make_step(), NAME, 1e-2, start=1e3 * np.eye(3)).status == "optimal"


def test_bad_settings_name_their_cause(make_step, make_lasso):
    with pytest.raises(ValueError, match="batch must be a whole number"):
        Stochastic(batch=0)
    with pytest.raises(ValueError, match="finite C"):
        cm.solve(make_step(C=math.inf), NAME)
    with pytest.raises(ValueError, match="does not solve GroupLasso"):
        cm.solve(make_lasso(), Stochastic())


class TestAlgorithm1InBatches:
    def test_a_batch_of_all_pairs_is_the_papers_method(self, make_whole):
        whole, Algorithm1 = make_whole(), cm.solvers.Algorithm1
        plain, full = (run(whole, Algorithm1(0.01, batch), max_iter=20) for batch in (None, 30))
        assert np.array_equal(plain.x[0], full.x[0])

    def test_the_batches_gradients_average_to_the_whole(self, make_whole):
        hinges, W = make_whole().hinges, np.random.default_rng(0).normal(size=(2, 5))

        def gradient(part):
            points = part.embed(W)
            return part.gradient(part.weights * (part.residuals(points) > 0), points)

        batches = [gradient(hinges.sample(rows)) for rows in np.arange(30).reshape(5, 6)]
        assert_allclose(np.mean(batches, axis=0), gradient(hinges))

    def test_batches_reach_the_same_objective_in_fewer_passes(self, make_whole):
        whole = make_whole(count=600, C=0.05)
        plain, batched = (
            run(whole, cm.solvers.Algorithm1(batch=batch), max_iter=600) for batch in (None, 60)
        )
        assert batched.objective < 1.05 * plain.objective
        assert batched.trace[-1].passes < plain.trace[-1].passes / 4

    def test_the_estimator_runs_it_under_the_stochastic_methods_name(self, X, y):
        solvers = Stochastic(batch=8, seed=2), cm.solvers.Algorithm1(batch=8, seed=2), NAME
        fits = [
            cm.HM3L.published(views=[3, 3], solver=s, max_iter=5, random_state=0).fit(X, y)
            for s in solvers
        ]
        assert np.array_equal(fits[0].transform(X), fits[1].transform(X))
        assert fits[2].solution_.solver == "subgradient"
