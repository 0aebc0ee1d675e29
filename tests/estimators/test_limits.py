"""`max_time` covers a whole fit, and a fit changes nothing outside its estimator.

Work is counted here on a clock that stands still; benchmarks/limits.py measures the seconds.
"""

import math
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

import cvxmetric as cm
from cvxmetric.estimators import solving
from cvxmetric.estimators.budget import FEWEST_SAMPLES, Budget
from cvxmetric.formulations.hierarchical import problem as whole


class PosedError(Exception):
    pass


@pytest.fixture
def posed(monkeypatch):
    """What a fit hands to the driver, on a machine of 5e10 operations a second."""

    def stop(problem, max_time, **_):
        raise PosedError(problem, max_time)

    def pose(model, X, y):
        with pytest.raises(PosedError) as caught:
            model.fit(X, y)
        return caught.value.args

    monkeypatch.setattr(Budget, "_speed", 5e10)
    monkeypatch.setattr(Budget, "left", property(lambda budget: budget.seconds))
    monkeypatch.setattr(solving, "run", stop)
    return pose


@pytest.mark.parametrize("method", [cm.HM3L, cm.MMC, cm.MWH])
def test_pairs_that_leave_no_time_to_iterate_are_thinned(method, posed):
    X, y = np.random.default_rng(0).standard_normal((2_000, 100)), np.arange(2_000) % 10
    model = method(pairs="all", max_time=2, max_iter=5, random_state=0)
    problem, _ = posed(model, X, y)
    assert 10_000 < len(problem.pairs) < 1_999_000 / 3
    assert np.mean(problem.labels > 0) == pytest.approx(199 / 1999, abs=1e-3)


def test_landmarks_and_missing_views_count_towards_the_time(posed):
    X, y = np.random.default_rng(0).standard_normal((3_000, 24)), np.arange(3_000) % 3
    model = cm.MKE(n_landmarks=3_000, max_time=2, max_features=None, max_samples=30)
    assert posed(model, X[:, :9], y)[0].sides[0] < 1_500
    for missing_views in (False, True):
        model = cm.EMGMML([20] * 24, missing_views=missing_views, max_time=0, n_pairs=9)
        problem = posed(model, np.tile(X, 20), y)[0]
        assert (len(problem.views[0]) < 3_000) == missing_views


def test_ample_time_changes_nothing(X, y):
    expected = cm.HM3L([3, 3], random_state=0).fit_transform(X, y)
    assert (cm.HM3L([3, 3], random_state=0, max_time=1e3).fit_transform(X, y) == expected).all()


def test_what_is_left_out_for_time_is_named(monkeypatch):
    monkeypatch.setattr(Budget, "_speed", 1.0)
    X, y = np.random.default_rng(0).standard_normal((900, 200)), np.arange(900) % 3
    cuts = r"used 32 principal components and 50\d of the 900 samples and 2,00\d of the 5,000 pairs"
    with pytest.warns(cm.ConvergenceWarning, match=cuts):
        model = cm.GMML(max_time=100, n_pairs=5_000).fit(X, y)
    assert len(model.problem_.views[0]) < FEWEST_SAMPLES + 3
    assert (np.equal(*y[model.pairs_.T]) == (model.pair_labels_ > 0)).all()
    assert model.transform(X).shape == (900, 32)


def test_the_solver_gets_only_the_time_that_the_set_up_has_left(X, y, monkeypatch):
    given, run = [], solving.run
    monkeypatch.setattr(Budget, "of", lambda seconds: Budget(seconds, Budget().began - 70))
    monkeypatch.setattr(solving, "run", lambda p, **k: given.append(k["max_time"]) or run(p, **k))
    cm.GMML(max_time=100).fit(X, y)
    assert given[0] <= 30


def test_no_time_at_all_still_gives_a_model(learner, X, y):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = learner(max_time=0).fit(X, y)
    assert np.isfinite(model.transform(X)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_global_bound_is_found_only_when_asked_for(X, y, monkeypatch):
    efforts, bound = [], whole.global_bound
    monkeypatch.setattr(whole, "global_bound", lambda *a: efforts.append(a[-1]) or bound(*a))
    model = cm.HM3L([3, 3], early_stopping=False, max_iter=5, n_pairs=40, random_state=0).fit(X, y)
    assert not any(efforts)
    asked = cm.certify(model.problem_, model.solution_.x)
    assert model.solution_.lower_bound < asked.lower_bound <= asked.objective < math.inf


def test_a_search_on_threads_leaves_the_process_as_it_was(X, y):
    pipeline = make_pipeline(cm.HM3L([3, 3], random_state=0), KNeighborsClassifier(1))
    search = GridSearchCV(pipeline, {"hm3l__C": [1, 2, 3, 4]}, cv=2, n_jobs=2, refit=False)
    search.scoring = lambda model, X, y: model[0].transform(X).std()
    with threadpool_limits(2), warnings.catch_warnings(record=True, action="always") as escaped:
        threads = [pool["num_threads"] for pool in threadpool_info()]
        with joblib.parallel_config(backend="threading"):
            search.fit(X, y)
        assert [pool["num_threads"] for pool in threadpool_info()] == threads
    assert not escaped


def test_no_estimator_touches_the_warning_filters():
    """They belong to the process, so threads would restore them in the wrong order."""
    for path in Path(solving.__file__).parent.rglob("*.py"):
        assert not {"catch_warnings", "filterwarnings", "simplefilter"} & set(
            path.read_text(encoding="utf-8").replace("(", ".").split(".")
        )
