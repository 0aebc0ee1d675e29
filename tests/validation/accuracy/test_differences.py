import math

import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import FunctionTransformer

import cvxmetric as cm
from cvxmetric.validation.accuracy.differences import over_samples, over_splits
from cvxmetric.validation.accuracy.splits import Split

Y = np.repeat([0, 1], [60, 30])
HALVES = {
    "left": FunctionTransformer(lambda X: X[:, :2]),
    "right": FunctionTransformer(lambda X: X[:, 2:]),
}


def samples(seed):
    """Two halves of one distribution, so that neither is truly better."""
    return np.random.default_rng(seed).normal(size=(90, 4)) + Y[:, None]


def test_the_corrected_interval_by_hand():
    # s^2 = 0.0004, and 0.0004 (1/3 + 2/3) = 0.02^2. With 2 degrees of freedom, P(|T| < t) is
    # t / sqrt(2 + t^2).
    found = over_splits([0.02, 0.04, 0.06], 2 / 3, level=0.95)
    radius = 0.02 * math.sqrt(2 * 0.95**2 / (1 - 0.95**2))
    assert found == pytest.approx((0.04, 0.04 - radius, 0.04 + radius, 1 - 2 / math.sqrt(6)))


def test_equal_differences_claim_no_certainty():
    mean, *rest = over_splits([0.3 - 0.2, 0.2 - 0.1], 0.25, 0.95)
    assert mean == pytest.approx(0.1)
    assert np.isnan(rest).all()
    assert np.isnan(over_samples(np.arange(3.0), np.ones(3), np.zeros(3, int), 0.95)[1:]).all()


def test_one_split_is_the_paired_t_test_and_copies_in_a_group_add_nothing():
    gains = np.array([1.0, 0, 0, -1, 1, 1, 0])
    test = stats.ttest_1samp(gains, 0)
    expected = gains.mean(), *test.confidence_interval(0.9), test.pvalue
    for copies in 1, 5:
        rows = np.repeat(np.arange(7), copies)
        assert over_samples(gains[rows], np.ones(len(rows)), rows, 0.9) == pytest.approx(expected)


def test_the_outputs_hold_the_difference_from_the_baseline():
    result = cm.evaluate([samples(0)], HALVES, y=Y, splits=4, baseline="right", rivals=False)
    gains = np.subtract(result.row("left").scores(), result.row("right").scores())
    found = result.difference("left", "right")
    assert found == over_splits(gains, 18 / 72, 0.95)
    assert result.difference("right", "left").low == pytest.approx(-found.high)
    assert [row["difference"] for row in result.to_dict()["rows"]] == [found._asdict(), None]
    assert ",".join(map(repr, found)) in result.to_csv()
    for text in str(result), result.to_latex().replace("$-$", "-"):
        assert f"{found.low:+.3f} to {found.high:+.3f}" in text
    with pytest.raises(ValueError, match="level"):
        result.difference("left", "right", level=95)


def test_one_split_compares_the_score_that_was_asked_for():
    result = cm.evaluate([samples(1)], HALVES, y=Y, splits=1, per_class=True, rivals=False)
    found = result.difference("left", "right")
    assert found.mean == pytest.approx(result.row("left").mean() - result.row("right").mean())
    assert found.low < found.mean < found.high


@pytest.mark.slow
def test_the_interval_covers_the_truth_where_the_plain_one_does_not():
    splits = [Split.stratified(Y, seed) for seed in range(10)]
    covered = []
    for X in map(samples, range(1000)):
        gains = np.zeros(len(splits))
        for sign, half in (1, X[:, :2]), (-1, X[:, 2:]):
            distances = np.linalg.norm(half[:, None] - half, axis=2)
            for j, s in enumerate(splits):
                guesses = Y[s.train][distances[np.ix_(s.test, s.train)].argmin(axis=1)]
                gains[j] += sign * np.mean(guesses == Y[s.test])
        covered.append([over_splits(gains, ratio, 0.95).p_value > 0.05 for ratio in (0.25, 0)])
    corrected, plain = np.mean(covered, axis=0)
    assert corrected > 0.88
    assert plain < 0.8
