"""Pairwise-constrained multiple metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.logdet.methods import PMMLProblem


class PMML(PriorLearner):
    """Pairwise-constrained multiple metric learning (our reading of Cui et al., CVPR 2013).

    It learns one metric per view, each near the Euclidean one in LogDet divergence, whose mean
    squared distance tells similar from dissimilar pairs. The metrics are divided by the number of
    views, so they add up to that mean.

    Parameters
    ----------
    gamma : float
        The price of the mean hinge loss.
    mu : float or None
        The squared distance that parts similar from dissimilar pairs. None is the pairs' median.
    tau : float or None
        The margin on either side of `mu`. None is a fifth of it.
    """

    gamma: float = 100.0
    mu: float | None = None
    tau: float | None = None

    our_reading = True

    def _pose(self, data: Training) -> Posed:
        problem = PMMLProblem(data.views, *self._pairs(data), self.gamma, self.mu, self.tau)
        K = len(data.views)
        return Posed(problem, lambda solution: self._factors(data, solution.x, [1 / K] * K))
