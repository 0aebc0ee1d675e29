"""How far one method is ahead of another on the same splits, with a confidence interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from cvxmetric.formulations.checks import Array, Indices

NO_SPREAD = 1e-12  # a standard error below this is the rounding of equal differences


class Difference(NamedTuple):
    """A mean difference in accuracy, and its confidence interval from `low` to `high`.

    `p_value` is that of the two-sided t-test. These three are NaN if the differences do not vary,
    since nothing then measures their spread.
    """

    mean: float
    low: float
    high: float
    p_value: float


def over_splits(differences: Sequence[float], test_to_train: float, level: float) -> Difference:
    """The corrected resampled t interval (Nadeau and Bengio, Machine Learning 52, 2003).

    J splits of one data set share samples, so their mean does not have the variance s^2 / J of
    independent runs. The correction takes s^2 (1 / J + n_test / n_train).
    """
    count = len(differences)
    variance = np.var(differences, ddof=1) * (1 / count + test_to_train)
    return _t_interval(float(np.mean(differences)), math.sqrt(variance), count - 1, level)


def over_samples(differences: Array, weights: Array, groups: Indices, level: float) -> Difference:
    """The paired t interval for one split, in which each group of test samples counts once.

    With shares w that sum to 1 and G groups, the variance of m = sum w_i d_i is taken to be
    G / (G - 1) sum_g (sum_{i in g} w_i (d_i - m))^2. It holds for this training part only.
    """
    shares = weights / weights.sum()
    mean = float(shares @ differences)
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], shares * (differences - mean))
    count = len(sums)
    error = math.sqrt(sums @ sums * count / (count - 1)) if count > 1 else 0.0
    return _t_interval(mean, error, count - 1, level)


def _t_interval(mean: float, error: float, freedom: int, level: float) -> Difference:
    if error < NO_SPREAD:
        return Difference(mean, math.nan, math.nan, math.nan)
    radius = error * float(stats.t.ppf((1 + level) / 2, freedom))
    p_value = 2 * float(stats.t.sf(abs(mean) / error, freedom))
    return Difference(mean, mean - radius, mean + radius, p_value)
