"""Metric learning with a multi-wing harmonium."""

from __future__ import annotations

import math

import numpy as np

from cvxmetric.estimators.base import PairLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.mwh.problem import MWHProblem


class MWH(PairLearner):
    """The means of `n_components` hidden units that explain all views and separate the pairs
    (our Gaussian reading of Xie and Xing, IJCAI 2013).

    `pull` weighs the similar pairs' mean squared distance, and `push` the dissimilar pairs' mean
    shortfall from `margin`; with both 0 the pairs play no part. `noise` is the variance of a
    visible unit given the hidden ones, as a share of the features' mean variance. `margin` is in
    units of the mean squared distance between two samples.
    """

    n_components: int = 50
    pull: float = 1.0
    push: float = 1.0
    margin: float = 1.0
    noise: float = 1.0

    our_reading = True

    _joint = True

    def _learn(self, data: Training) -> list[Array]:
        noise = as_number(self.noise, "noise", positive=True)
        unit = math.sqrt(noise * float(np.mean(data.X**2)) or 1.0)
        margin = as_number(self.margin, "margin", positive=True) * 2 * data.X.shape[1] / noise
        settings = self.n_components, self.pull, self.push, margin
        pairs, labels = self._pairs(data)
        problem = MWHProblem([data.X / unit], pairs, labels, *settings)
        return [self._solve(problem).x / unit]
