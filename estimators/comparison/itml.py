"""Information-theoretic metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.logdet.methods import ITMLProblem


class ITML(PriorLearner):
    """Information-theoretic metric learning (Davis et al., ICML 2007).

    It learns one metric on the views side by side: the nearest to the Euclidean one, in LogDet
    divergence, that keeps similar pairs within one bound and dissimilar pairs beyond another.

    Parameters
    ----------
    gamma : float
        The price of missing a bound.
    bounds : pair of float or None
        The two squared distances, on the scaled features. None is the 5th and 95th percentiles
        over the pairs.
    """

    gamma: float = 1.0
    bounds: tuple[float, float] | None = None

    _joint = True

    def _pose(self, data: Training) -> Posed:
        problem = ITMLProblem(data.views, *self._pairs(data), self.gamma, self.bounds)
        return Posed(problem, lambda solution: self._factors(data, [solution.x], [1.0]))
