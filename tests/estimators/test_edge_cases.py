"""Inputs that break similar libraries, for every estimator."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS
from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.pairs import all_pairs
from cvxmetric.solvers.registry import solver_names

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PAIR_LEARNERS = [
    getattr(cm, name) for name in METHODS if issubclass(getattr(cm, name), PairLearner)
]


def assert_usable(model, X):
    points = model.transform(X)
    assert np.isfinite(points).all()
    assert points.any()
    assert np.isfinite(model.solution_.objective)
    for M in model.metrics_:
        assert_allclose(M, M.T, atol=1e-12 * np.abs(M).max())
        assert np.linalg.eigvalsh(M)[0] >= -1e-10 * np.abs(M).max()


def test_pairs_at_zero_distance(learner, X, y):
    X, y = np.vstack([X, X[0], X[0]]), np.r_[y, y[0], y[1]]
    assert_usable(learner().fit(X, y), X)
    assert_usable(learner().fit_pairs(X, *all_pairs(y)), X)


def test_a_class_of_one_sample_warns_and_is_not_paired_with_itself(learner, X, y):
    y = np.r_[y[:29] % 2, 2]
    model = learner()
    wanted = {"pairs": "neighbors", "n_neighbors": 3}
    model.set_params(**{k: v for k, v in wanted.items() if k in model.get_params()})
    with pytest.warns(UserWarning, match="only 1 sample"):
        assert_usable(model.fit(X, y), X)
    if isinstance(model, PairLearner):
        assert (model.pairs_[:, 0] != model.pairs_[:, 1]).all()


@pytest.mark.slow
def test_renaming_the_classes_changes_nothing(learner, X, y):
    model = learner().fit(X, y)
    for names in ([9, -1, 5], ["oak", "elm", "ash"]):
        renamed = learner().fit(X, np.array(names)[y])
        assert_array_equal(renamed.transform(X), model.transform(X))
    if isinstance(model, PairLearner):
        assert_array_equal(renamed.pairs_, model.pairs_)
        first, second = model.pairs_.T
        assert_array_equal(model.pair_labels_ > 0, y[first] == y[second])


def test_the_global_random_state_and_the_input_are_untouched(learner, X, y):
    state, original = np.random.get_state(), X.copy()  # noqa: NPY002
    learner(random_state=None).fit(X, y)
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    assert_array_equal(X, original)


@pytest.mark.parametrize("method", PAIR_LEARNERS)
def test_too_many_pairs_are_refused_with_the_option_to_change(method):
    n = 2_000 if method is cm.MTSRML else 4_000
    X = np.random.default_rng(0).standard_normal((n, 2))
    with pytest.raises(ValueError, match=r"pairs are too many .* n_pairs"):
        method(pairs="all").fit(X, np.arange(n) % 3)


@pytest.mark.parametrize("width", [3, 50])
def test_transform_agrees_with_the_metrics(learner, X, y, width):
    rng = np.random.default_rng(2)
    X = np.hstack([X, X[:, :1] + rng.standard_normal((30, width - 3))])
    model = learner(views=[3, width]).fit(X, y)
    new = X + rng.standard_normal(X.shape)
    pairs, _ = all_pairs(y)
    squared = np.zeros(len(pairs))
    for block, M in zip(model._blocks_, model.metrics_, strict=True):
        features = block.features(np.split(new, [3], axis=1))
        u = features[pairs[:, 0]] - features[pairs[:, 1]]
        squared += np.vecdot(u @ M, u)
    assert_allclose(pdist(model.transform(new), "sqeuclidean"), squared, rtol=1e-8)
    assert_allclose(model.pair_distance(new, pairs) ** 2, squared, rtol=1e-8)


@pytest.mark.slow
def test_a_wide_view_costs_no_square_matrix(learner, y):
    X = np.random.default_rng(3).standard_normal((30, 3_003)) + y[:, None]
    model = learner(views=[3, 3_000], max_iter=2)
    tracemalloc.start()
    with warnings.catch_warnings(action="ignore", category=cm.ConvergenceWarning):
        model.fit_transform(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3_000**2 / 2


@pytest.mark.parametrize("method", [cm.HM3L, cm.MTSRML])
def test_a_loose_conic_answer_is_repaired_and_scored_again(learner, X, y):
    model = learner(solver="scs", tol=1e-3, n_pairs=60).fit(X, y)
    assert_usable(model, X)
    assert model.solution_.objective == pytest.approx(model.problem_.objective(model.solution_.x))
    assert 0 <= model.solution_.repair < 1e-2


def test_a_huge_view_changes_nothing_when_scaled(learner, X, y):
    """A power of two changes no digit, so both fits pose one problem and take the same steps."""
    huge = X * np.repeat([1, 2.0**20], 3)
    expected = pdist(learner().fit_transform(X, y))
    assert_allclose(pdist(learner().fit_transform(huge, y)), expected, atol=1e-12 * expected.max())


def test_a_huge_view_without_scaling_is_solved_or_reported(learner, X, y):
    huge = X * np.repeat([1, 1e6], 3)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        model = learner(scale=False, max_iter=30).fit(huge, y)
    assert model.solution_.status != "infeasible"
    assert model.solution_.converged or "scale=True" in " ".join(str(n.message) for n in notes)
    assert np.isfinite(model.transform(huge)).all()


@pytest.mark.parametrize("method", [cm.HM3L, cm.MTSRML])
def test_every_solver_reports_its_iteration_limit(learner, X, y):
    problem = learner().fit(X, y).problem_
    # High precision proves a small lasso within two steps.
    for solver in sorted(set(solver_names(problem)) - {"high-precision"}):
        model = learner(solver=solver, max_iter=2, tol=1e-12, n_pairs=60)
        with pytest.warns(cm.ConvergenceWarning, match="iteration_limit"):
            model.fit(X, y)
        assert not model.solution_.converged
        assert model.n_iter_ == model.solution_.iterations == 2


def test_an_inaccurate_conic_answer_is_flagged(X, y):
    with pytest.warns(cm.ConvergenceWarning):
        model = cm.MTSRML([3, 3], solver="scs", tol=1e-12, max_iter=50).fit(X, y)
    assert model.solution_.gap > 1e-12
    assert not model.solution_.converged


def test_a_failed_refit_leaves_no_earlier_result(learner, X, y):
    def broken(problem):
        raise RuntimeError("out of order")

    model = learner().fit(X, y)
    with pytest.raises(cm.SolverError, match=r"broken.*out of order"):
        model.set_params(solver=broken).fit(X, y)
    assert not hasattr(model, "solution_")
    with pytest.raises(NotFittedError):
        model.transform(X)


@pytest.mark.parametrize("columns", [[1], [3, 4, 5]])
def test_a_zero_column_and_a_constant_view(learner, X, y, columns):
    X[:, columns] = 0.0 if len(columns) == 1 else 7.1
    assert_usable(learner().fit(X, y), X)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_narrow_types_are_widened_before_any_arithmetic(learner, X, y, dtype):
    narrow = (10 * X + 120).astype(dtype)
    expected = learner().fit_transform(narrow.astype(np.float64), y)
    assert_array_equal(learner().fit_transform(narrow, y), expected)


def test_views_that_do_not_match_the_data(learner, X, y):
    with pytest.raises(ValueError, match="cover 7 columns, but X has 6"):
        learner(views=[3, 4]).fit(X, y)
    with pytest.raises(ValueError, match=r"same number of rows, not \[30, 29\]"):
        learner().fit([X[:, :3], X[1:, 3:]], y)
    with pytest.raises(ValueError, match="30 samples, but y has 29"):
        learner().fit(X, y[1:])


def test_every_setting_refuses_nonsense_by_name(learner, X, y):
    for name in learner().get_params().keys() - {"verbose"}:
        with pytest.raises(ValueError, match=name):
            learner(**{name: "nonsense"}).fit(X, y)
