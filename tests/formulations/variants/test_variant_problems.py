"""What a variant is: its objective, its certificate and its input."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from own_terms import Nuclear, small_lasso, small_step
from rational_variants import false_claims, hard_variant

import cvxmetric as cm
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap

STEP, LASSO = small_step(C=5.0), small_lasso()
# One dissimilar pair with the difference (3, 4) / 5 and c = 4. Alone it gives M = m u u'.
ONE_PAIR = cm.MetricStep([[[0, 0], [0.6, 0.8]]], [[0, 1]], [-1], beta=2.0, C=8.0)
# K = I and z = (3, 1): each row is 2 (z - a) = its penalties' slope.
IDENTITY = cm.GroupLasso([np.eye(2)], [3.0, 1.0], 1.0)


@pytest.mark.parametrize(
    ("problem", "optimum"),
    [
        (ONE_PAIR.variant(), 2),
        (ONE_PAIR.variant(thresholds=[0.5]), 0.5),
        (ONE_PAIR.variant(weights=[0.1]), 0.8),  # M = 0
        (ONE_PAIR.variant(SquaredHinge()), 2 - 1 / 16),  # r = 1/8
        (ONE_PAIR.variant(Huber(1.0)), 2 - 1 / 8),  # r = 1/4
        (ONE_PAIR.variant(Logistic()), 2 + math.log(3) + 4 * math.log(4 / 3)),  # expit r = 1/4
        (ONE_PAIR.variant(penalties=[Frobenius(2.0)]), 5.75),  # m = 3/2
        (ONE_PAIR.variant(penalties=[SpectralCap(0.5)]), 6.5),
        (ONE_PAIR.variant(penalties=[DiagonalCap(0.5)]), 1 + 4 * (2 - 0.98)),  # every entry 1/2
        (IDENTITY.variant(weights=[2, 0]), 5),  # a = (2, 1)
        (IDENTITY.variant([L1(2.0)]), 6.75 + 1),  # a = (3/2, 0)
        (IDENTITY.variant([Frobenius(2.0)]), 5.875 + 0.875),  # a = (5/4, 1/4)
        # The two doublets are equal, so only a_1 + a_2 matters, and a metric needs it >= 0.
        (cm.GroupLasso.from_doublets([[[0], [1]]], [[0, 1]] * 2, [-3, 1], 1).variant(psd=True), 10),
    ],
    ids=repr,
)
@pytest.mark.parametrize("solver", ["newton", "pdhg", "clarabel"])
def test_cases_solved_by_hand(problem, optimum, solver):
    solution = cm.solve(problem, solver)
    assert solution.lower_bound <= optimum * (1 + 1e-15)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)


def optimum(problem):
    return pytest.approx(cm.solve(problem, tol=1e-8).objective, rel=1e-7)


@pytest.mark.parametrize("problem", [STEP, LASSO], ids=["step", "lasso"])
def test_a_variant_without_changes_is_the_papers_problem(problem):
    paper = cm.solve(problem, tol=1e-8)
    assert paper.objective == optimum(problem.variant())
    assert cm.certify(problem.variant(), paper.x, paper.dual).within(1e-7)


def test_a_weight_counts_a_pair_so_many_times():
    weights = np.arange(40) % 3
    rows = np.repeat(np.arange(40), weights)
    repeated = cm.MetricStep(STEP.views, STEP.pairs[rows], STEP.labels[rows], C=STEP.C)
    assert cm.solve(repeated, tol=1e-8).objective == optimum(STEP.variant(weights=weights))


def test_row_norms_and_weights_on_the_lasso_raise_lam():
    doubled = cm.solve(LASSO.at(2 * LASSO.lam), tol=1e-8).objective
    assert doubled == optimum(LASSO.variant([RowNorms(LASSO.lam)]))
    assert doubled == optimum(LASSO.variant(weights=np.full(24, 2)))


@pytest.mark.slow
def test_psd_gives_metrics_where_the_paper_does_not():
    def lowest(A):
        u = [view[LASSO.pairs[:, 0]] - view[LASSO.pairs[:, 1]] for view in LASSO.views]
        return min(np.linalg.eigvalsh((U.T * a) @ U)[0] for U, a in zip(u, A.T, strict=True))

    paper, problem = cm.solve(LASSO), LASSO.variant(psd=True)
    solution = cm.solve(problem)
    assert lowest(paper.x) < -1e-3
    assert lowest(solution.x) > -1e-14
    assert not cm.certify(problem, paper.x).within(1e-3)
    assert not false_claims(problem, solution)


def test_a_variant_of_a_variant_adds_to_it():
    twice = STEP.variant(Logistic(), [L1(1)], np.full(40, 2)).variant(None, L1(2), np.full(40, 3))
    once = STEP.at(6 * STEP.C).variant(Logistic(), [L1(3)])
    assert twice.objective(np.eye(4)) == pytest.approx(once.objective(np.eye(4)))


@pytest.fixture(scope="module", params=["step", "lasso"])
def solved(request):
    rng = np.random.default_rng(0)
    if request.param == "step":
        penalties = [Frobenius(0.1, rng.normal(size=(4, 4))), RowNorms(0.1), SpectralCap(2)]
        problem = STEP.variant(Huber(0.3), penalties, *rng.uniform(0.3, 2, (2, 40)))
    else:
        penalties = [Frobenius(3, rng.normal(size=(24, 3)) / 100), L1(1)]
        problem = LASSO.variant(penalties, rng.uniform(0.3, 2, 24), psd=True)
    return problem, cm.solve(problem, tol=1e-9)


def shaken(value, noise, rng):
    if isinstance(value, dict):
        return {name: shaken(part, noise, rng) for name, part in value.items()}
    if isinstance(value, list):
        return [shaken(part, noise, rng) for part in value]
    return value + noise * np.abs(value).max(initial=0) * rng.normal(size=value.shape)


@given(seed=st.integers(0, 10_000), noise=st.sampled_from([1e-12, 1e-6, 0.1, 100.0]))
def test_weak_duality_near_and_far_from_the_optimum(solved, seed, noise):
    (problem, best), rng = solved, np.random.default_rng(seed)
    bound = problem.dual_bound(shaken(best.dual, noise, rng))[1]
    assert best.objective * (1 - 1e-8 - 1e3 * noise) <= bound <= best.objective + best.rounding
    assert best.lower_bound <= problem.objective(problem.project(shaken(best.x, noise, rng)))


def test_a_wrong_answer_is_refuted_and_its_gap_explained(solved):
    problem, best = solved
    assert cm.certify(problem, best.x).within(1e-8)
    wrong = cm.certify(problem, 0.8 * best.x)
    assert not wrong.within(1e-4)
    parts = [finding.size for finding in problem.explain(wrong.x, wrong.dual)]
    assert sum(parts) == pytest.approx(wrong.objective - wrong.lower_bound, rel=1e-4)


@pytest.mark.slow
def test_the_exact_judge_accepts_the_answer_and_no_more(solved):
    problem, best = solved
    assert not false_claims(problem, best, 1e-9)
    for figure in ("lower_bound", "objective"):
        assert false_claims(problem, replace(best, **{figure: getattr(best, figure) * (1 + 1e-8)}))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(k, marks=pytest.mark.slow) for k in range(10, 250))]
)
def test_no_claim_is_false_where_float64_is_strained(seed):
    _, problem = hard_variant(seed)
    best = cm.solve(problem, tol=1e-9, max_iter=300)
    assert not false_claims(problem, best, 1e-9)
    others = [] if best.status == "infeasible" else [best.x]
    assert not false_claims(problem, cm.solve(problem, "pdhg", max_iter=20), others=others)


def test_hard_constraints_that_a_cap_rules_out_are_proved_infeasible():
    hard = ONE_PAIR.at(math.inf)
    assert cm.solve(hard.variant(penalties=[SpectralCap(2.01)])).objective == pytest.approx(2)
    for cap in (SpectralCap(1.99), DiagonalCap(1.0)):
        solution = cm.solve(problem := hard.variant(penalties=[cap]))
        assert solution.status == "infeasible"
        assert not false_claims(problem, solution)


def test_a_variant_keeps_its_own_copies_and_can_be_pickled():
    weights, penalty, x = np.ones(40), Nuclear(0.1), np.eye(4)
    problem = STEP.variant(penalties=[penalty], weights=weights)
    before, weights[:], penalty.rho = problem.objective(x), 2, 5.0
    assert pickle.loads(pickle.dumps(problem)).objective(x) == before
    assert_allclose(problem.distances(x), STEP.distances(x))


class Changed(cm.MetricStep):
    def objective(self, x):
        return 2 * super().objective(x)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: STEP.variant(Hinge), r"write Hinge\(...\)"),
        (lambda: STEP.variant("hinge"), "cvxmetric.losses"),
        (lambda: STEP.variant(L1(1)), "the loss must be"),
        (lambda: STEP.variant(penalties=[Hinge()]), "cvxmetric.penalties"),
        (lambda: STEP.variant(penalties=[Frobenius(1, np.eye(3))]), r"x is \(4, 4\)"),
        (lambda: STEP.variant(weights=[1, 2]), "there are 40 pairs"),
        (lambda: STEP.variant(weights=-np.ones(40)), r"weights\[0\] is -1"),
        (lambda: STEP.variant(thresholds=np.full(40, np.nan)), "thresholds"),
        (lambda: STEP.at(math.inf).variant(Logistic()), "use a finite C"),
        (lambda: STEP.variant(Logistic()).at(math.inf), "use a finite C"),
        (lambda: LASSO.variant([SpectralCap(1)]), "does not apply to a group lasso"),
        (lambda: LASSO.variant(weights=np.ones(3)), "there are 24 rows"),
        (lambda: LASSO.variant(psd="yes"), "True or False"),
        (lambda: IDENTITY.variant(psd=True), "from_doublets"),
        (lambda: Changed(STEP.views, STEP.pairs, STEP.labels).variant(), "would drop"),
        (lambda: STEP.variant().dual_bound({"lam": np.ones(40)}), "key 'pairs'"),
    ],
)
def test_bad_input_is_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
