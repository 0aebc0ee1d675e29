"""A call in metric-learn's style that is not supported says what to write instead."""

import re

import numpy as np
import pytest

import cvxmetric as cm


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        ("cm.ITML_Supervised()", AttributeError, "write ITML"),
        ("from cvxmetric import MMC_Supervised", ImportError, "write MMC"),
        ("from cvxmetric import NCA", ImportError, "NeighborhoodComponentsAnalysis"),
        ("cm.ITML(n_constraints=200)", TypeError, "write n_pairs"),
        ("cm.MMC(preprocessor=X)", TypeError, "fit_pairs(X, pairs, labels)"),
        ("cm.LMNN(regularization=0.3)", TypeError, "mu=1 - regularization"),
        ("cm.LMNN(learn_rate=1e-6)", TypeError, "leave it out"),
        ("cm.LMNN(n_components=2)", TypeError, "max_features"),
        ("cm.LMNN().set_params(k=3)", ValueError, "write n_neighbors"),
        ("cm.ITML().fit(X, y, bounds=(1, 2))", TypeError, "ITML(bounds=...)"),
        ("cm.ITML().fit(X, y, colour=1)", TypeError, "unexpected keyword argument 'colour'"),
        ("cm.ITML().fit(X[triplets])", ValueError, "fit_triplets"),
        ("cm.MMC().predict(X[pairs])", AttributeError, "PairClassifier(MMC())"),
        ("cm.ITML().fit(X, y).score_pairs(X[pairs])", AttributeError, "write pair_distance"),
        ("cm.ITML().fit(X, y).pair_score(pairs)", ValueError, "pass the samples X before them"),
        ("cm.PairClassifier(cm.ITML()).set_threshold(1)", AttributeError, "assign to threshold_"),
        ("cm.PairClassifier(cm.ITML()).transform(X)", AttributeError, "estimator_.transform"),
        (
            "cm.PairClassifier(cm.ITML()).fit(X[pairs], [1, -1], calibration_params={})",
            TypeError,
            "calibrate_threshold",
        ),
    ],
)
def test_the_error_says_what_to_write(call, error, advice, X, y):
    triplets = np.array([[0, 1, 2], [3, 4, 5]])
    names = {"cm": cm, "X": X, "y": y, "pairs": triplets[:, :2], "triplets": triplets}
    with pytest.raises(error, match=re.escape(advice)):
        exec(call, names)


def test_a_name_that_a_method_has_is_left_alone_and_the_others_stay_absent(X, y):
    model = cm.HM3L(n_components=2).set_params(init="pca")
    assert (model.n_components, model.init) == (2, "pca")
    assert not hasattr(model, "predict")
    assert not hasattr(cm, "ITML_Supervised")
    assert len(cm.ITML().fit(X, y).problem_.bounds) == 2  # as the advice on `bounds_` says
