"""MT-SRML with PSD metrics as a constraint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm

SETTINGS = {"views": [3, 3], "n_pairs": 40, "random_state": 0}


def sums_of_doublets(model):
    problem, (i, j) = model.problem_, model.problem_.pairs.T
    differences = (view[i] - view[j] for view in problem.views)
    return [(u.T * a) @ u for u, a in zip(differences, model.solution_.x.T, strict=True)]


def test_the_metrics_are_the_optimums_own(X, y):
    poster, model = (cm.MTSRML.published(psd=psd, **SETTINGS).fit(X, y) for psd in (False, True))
    assert min(np.linalg.eigvalsh(D)[0] for D in sums_of_doublets(poster)) < -1e-3
    assert model.solution_.status == "optimal"
    assert model.solution_.objective > poster.solution_.objective
    assert_allclose(model.metrics_, sums_of_doublets(model), atol=1e-8)
    assert set(model.additions) - set(poster.additions) == {"PSD constraint"}


@pytest.mark.slow
def test_a_warm_start_survives_a_change_of_psd(X, y):
    model = cm.MTSRML(warm_start=True, **SETTINGS)
    for psd, ratio in [(False, 0.03), (True, 0.03), (True, 0.02), (False, 0.02)]:
        assert model.set_params(psd=psd, lam_ratio=ratio).fit(X, y).solution_.status == "optimal"
        assert getattr(model.problem_, "psd", False) == psd


def test_the_model_can_be_saved(X, y, tmp_path):
    cm.save(model := cm.MTSRML(psd=True, **SETTINGS).fit(X, y), tmp_path / "model.npz")
    loaded = cm.load_model(tmp_path / "model.npz")
    assert loaded.psd is True
    assert_allclose(loaded.transform(X), model.transform(X))


def test_psd_is_a_flag(X, y):
    with pytest.raises(ValueError, match="psd"):
        cm.MTSRML(psd="no", **SETTINGS).fit(X, y)
