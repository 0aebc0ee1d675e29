"""A fitted model describes the metric that `transform` uses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

import cvxmetric as cm


def loss_and_penalty(model, views):
    """Eq. 2's terms, from the fitted matrices and pair by pair."""
    loss = 0.0
    for view, scaling, D in zip(views, model.scalings_, model.metrics_, strict=True):
        scaled = scaling.apply(view)
        for (i, j), label in zip(model.pairs_, model.pair_labels_, strict=True):
            u = scaled[i] - scaled[j]
            loss += (-label - u @ D @ u) ** 2
    return loss, model.problem_.lam * sum(map(np.linalg.norm, model.solution_.x))


@pytest.mark.parametrize("make", [cm.MTSRML, cm.MTSRML.published])
def test_mtsrml_reports_the_objective_of_its_projected_matrices(make, X, y, capsys):
    wide = np.random.default_rng(0).normal(size=(30, 40)) + y[:, None]
    model = make(random_state=0, verbose=True).fit([X, wide], y)
    assert model.metric_objective_ == pytest.approx(sum(loss_and_penalty(model, [X, wide])))
    assert model.metric_objective_ > 1.01 * model.solution_.objective
    assert f"used has the objective {model.metric_objective_:.6g}" in capsys.readouterr().err


def test_the_psd_constraint_makes_the_two_objectives_equal(X, y):
    model = cm.MTSRML.published([3, 3], psd=True, n_pairs=40, random_state=0).fit(X, y)
    assert model.metric_objective_ == pytest.approx(model.solution_.objective, rel=1e-6)


def test_the_projection_more_than_doubles_the_objective_on_msrc(shared_data):
    data = cm.load(shared_data / "msrc.npz")
    model = cm.MTSRML.published(random_state=0).fit(data.views, data.y)
    loss, penalty = loss_and_penalty(model, data.views)
    assert (model.solution_.objective, loss) == pytest.approx((1182, 2101), rel=1e-3)
    assert model.metric_objective_ == pytest.approx(loss + penalty)


def test_a_solver_that_diverges_is_the_only_cause_given():
    solver = cm.solvers.APG(step=0.002, restart=False, screening=False)
    model = cm.MTSRML.published([5, 8], solver=solver, random_state=0)
    with pytest.warns(cm.ConvergenceWarning, match="diverged") as notes:
        model.fit(*load_wine(return_X_y=True))
    assert len(notes) == 1


@pytest.mark.parametrize(
    "model",
    [
        cm.HM3L(),
        cm.HM3L(max_features=4),
        cm.HM3L.published(solver=cm.solvers.Algorithm1(step=1e-4), max_iter=5),
    ],
)
def test_hm3l_gives_the_papers_matrices_and_a_file_keeps_them(model, X, y, tmp_path):
    views = [X, np.random.default_rng(0).normal(size=(30, 40))]
    model.set_params(n_components=3, random_state=0).fit(views, y)
    cm.save(model, tmp_path / "model.npz")
    scaled = [scaling.apply(view) for scaling, view in zip(model.scalings_, views, strict=True)]
    settings = {name: getattr(model.problem_, name) for name in ("gamma", "mu", "beta", "C")}
    whole = cm.HierarchicalMetric(scaled, model.pairs_, model.pair_labels_, 3, **settings)
    for fitted in (model, cm.load_model(tmp_path / "model.npz")):
        M, Ps = fitted.shared_metric_, fitted.projections_
        assert_allclose(M, model.solution_.x[0])
        assert whole.objective((M, Ps)) == pytest.approx(fitted.metric_objective_)
        for P, metric in zip(Ps, fitted.metrics_, strict=True):
            assert_allclose(P.T @ M @ P, metric, atol=1e-10)
