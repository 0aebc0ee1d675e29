"""Pairwise-constrained multiple metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.logdet.methods import PMMLProblem


class PMML(PriorLearner):
    """One metric a view, each near the Euclidean one in LogDet divergence, whose mean squared
    distance tells similar from dissimilar pairs (our reading of Cui et al., CVPR 2013).

    Similar pairs should fall `tau` below the threshold `mu` and dissimilar ones `tau` above it;
    `gamma` weighs the mean hinge loss. By default `mu` is the pairs' median and `tau` a fifth of
    it. The metrics are divided by the number of views, so they add up to that mean.
    """

    gamma: float = 100.0
    mu: float | None = None
    tau: float | None = None

    our_reading = True

    def _learn(self, data: Training) -> list[Array]:
        problem = PMMLProblem(data.views, *self._pairs(data), self.gamma, self.mu, self.tau)
        K = len(data.views)
        return self._factors(data, self._solve(problem).x, [1 / K] * K)
