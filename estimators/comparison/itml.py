"""Information-theoretic metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.logdet.methods import ITMLProblem


class ITML(PriorLearner):
    """The metric nearest to the Euclidean one, in LogDet divergence, that keeps similar pairs
    within one bound and dissimilar pairs beyond another (Davis et al., ICML 2007).

    It learns one metric on the views side by side. `gamma` is the price of missing a bound.
    `bounds` are the two squared distances, on the scaled features; by default the 5th and 95th
    percentiles over the pairs.
    """

    gamma: float = 1.0
    bounds: tuple[float, float] | None = None

    _joint = True

    def _learn(self, data: Training) -> list[Array]:
        problem = ITMLProblem(data.views, *self._pairs(data), self.gamma, self.bounds)
        return self._factors(data, [self._solve(problem).x], [1.0])
