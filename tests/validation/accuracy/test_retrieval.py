import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import FunctionTransformer

import cvxmetric as cm
from cvxmetric.validation.accuracy import retrieval

Y = np.repeat([0, 1, 2], [30, 20, 10])
X = np.random.default_rng(0).normal(size=(60, 3)) + Y[:, None]


def test_scores_by_hand():
    # The ranking for class 1 is hit, miss, hit, miss. Class 2 is not in the gallery.
    gallery, y = np.arange(1.0, 5)[:, None], np.array([1, 0, 1, 0])
    scores = retrieval.retrieval_scores(gallery, y, np.zeros((2, 1)), np.array([1, 2]))
    assert list(scores) == ["mAP", "P@1", "P@3"]
    assert_allclose(list(scores.values()), [[(1 + 2 / 3) / 2, 0], [1, 0], [2 / 3, 0]])


def test_a_metric_of_zero_scores_the_classs_share_whatever_the_order():
    scores = retrieval.retrieval_scores(np.zeros((60, 1)), Y, np.zeros((3, 1)), np.arange(3))
    assert_allclose(list(scores.values()), [[1 / 2, 1 / 3, 1 / 6]] * 6)


def test_average_precision_is_scikit_learns_with_ties_and_in_chunks(monkeypatch):
    monkeypatch.setattr(retrieval, "WORKING_MEBIBYTES", 0.001)
    points = np.rint(X)
    found = retrieval.retrieval_scores(points[::2], Y[::2], points[1::2], Y[1::2])["mAP"]
    rows = zip(cdist(points[1::2], points[::2]), Y[1::2], strict=True)
    assert_allclose(found, [average_precision_score(Y[::2] == k, -row) for row, k in rows])


@pytest.mark.parametrize("per_class", [False, True])
def test_evaluate_lets_the_test_part_query_the_training_part(per_class):
    result = cm.evaluate(
        [X], FunctionTransformer(), y=Y, splits=2, rivals=False, per_class=per_class
    )
    (row,), expected = result.rows, []
    for split in result.protocol.splits:
        nearest = cdist(X[split.test], X[split.train]).argsort(axis=1)[:, :5]
        truth = Y[split.test]
        shares = (Y[split.train][nearest] == truth[:, None]).mean(axis=1)
        by_class = [shares[truth == k].mean() for k in range(3)]
        expected.append(np.mean(by_class if per_class else shares))
    assert_allclose(row.scores("P@5"), expected)
    assert_allclose(row.scores("P@1"), row.scores("1-NN"))
    assert result.to_dict()["rows"][0]["retrieval"]["mAP"]["splits"] == row.scores("map")
    assert result.to_frame()["mAP mean"][0] == row.mean("mAP")
    assert f"{row.mean('mAP'):.3f}±{row.std('mAP'):.3f}" in str(result)
