"""The papers' methods, and telling them from ours."""

import pytest
from sklearn.base import clone

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [cm.HM3L, cm.MTSRML])
def test_a_published_method_has_no_additions_and_survives_cloning(method, X, y):
    model = clone(method.published(views=[3, 3], n_pairs=80, random_state=0))
    assert type(model) is method
    assert model.fit(X, y).additions == []
    assert len(model.pairs_) <= 80
    assert method().additions


@pytest.mark.parametrize(
    ("model", "additions"),
    [
        (cm.HM3L.published(init="discriminant"), ["discriminant start"]),
        (cm.HM3L.published(pairs="neighbors"), ["neighbour pairs"]),
        (cm.HM3L.published(early_stopping=True, max_iter=None), ["early stopping"]),
        (cm.HM3L.published(solver="direct"), ["another solver than Algorithm 1"]),
        (cm.HM3L.published(solver=cm.solvers.Algorithm1(step=0.1), C=2), []),
        (cm.MTSRML.published(mix=0.1), ["Euclidean share"]),
        (cm.MTSRML.published(max_features=5), ["PCA to 5 features"]),
        (cm.LMNN(max_features=None, max_samples=None), ["cost on the trace"]),
        (cm.MMC(ridge=0), []),
        (cm.ITML(), []),
    ],
)
def test_additions_follow_the_parameters(model, additions):
    assert model.additions == additions


def test_six_methods_are_our_readings():
    readings = {name for name in METHODS if getattr(cm, name).our_reading}
    assert readings == {"HMML", "MKE", "LM3L", "PMML", "EMGMML", "MWH"}
