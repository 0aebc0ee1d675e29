"""Metric learning with a multi-wing harmonium."""

from __future__ import annotations

import math

import numpy as np

from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import as_number
from cvxmetric.formulations.mwh.problem import MWHProblem


class MWH(PairLearner):
    """Metric learning with a multi-wing harmonium (our reading of Xie and Xing, IJCAI 2013).

    It maps a sample to the means of Gaussian hidden units that explain all views and separate the
    pairs. With `pull` and `push` both 0 the pairs play no part.

    Parameters
    ----------
    n_components : int
        The number of hidden units.
    pull : float
        The weight of the similar pairs' mean squared distance.
    push : float
        The weight of the dissimilar pairs' mean shortfall from `margin`.
    margin : float
        In units of the mean squared distance between two samples.
    noise : float
        The variance of a visible unit given the hidden ones, as a share of the features' mean
        variance.
    """

    n_components: int = 50
    pull: float = 1.0
    push: float = 1.0
    margin: float = 1.0
    noise: float = 1.0

    our_reading = True

    _joint = True

    def _pose(self, data: Training) -> Posed:
        noise = as_number(self.noise, "noise", positive=True)
        unit = math.sqrt(noise * float(np.mean(data.X**2)) or 1.0)
        margin = as_number(self.margin, "margin", positive=True) * 2 * data.X.shape[1] / noise
        settings = self.n_components, self.pull, self.push, margin
        pairs, labels = self._pairs(data)
        problem = MWHProblem([data.X / unit], pairs, labels, *settings)
        return Posed(problem, lambda solution: [solution.x / unit])
