"""Large margin multi-metric learning."""

from __future__ import annotations

import numpy as np

from cvxmetric.estimators.comparison.factors import hinge_factors
from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.lm3l.problem import LM3LProblem
from cvxmetric.solvers.solution import Solution

MOST_DEFAULT_PAIRS = 4000  # each makes a hinge in every view


class LM3L(PairLearner):
    """Large margin multi-metric learning (our reading of Hu, Lu, Yuan and Tan, ACCV 2014).

    It maps all views into one space, in which a sample's views agree. The distance is a weighted
    sum of the views' squared distances.

    Parameters
    ----------
    q : float
        The exponent of the views' weights, above 1. A larger one keeps them more even.
    mu : float
        The squared distance that parts similar from dissimilar pairs in each view.
    tau : float
        The margin on either side of `mu`.
    eta : float
        The price of disagreement between a sample's views.
    ridge : float
        Our addition: the price of the maps' size. It may be 0 if the data has full rank.

    Attributes
    ----------
    view_weights_ : ndarray of shape (views,)
        The weights, which sum to 1.
    step_gap_ : float
        The proved gap of the maps at those weights.
    """

    q: float = 8.0
    mu: float = 1.0
    tau: float = 0.5
    eta: float = 0.1
    ridge: float = 0.001
    max_features: int | None = 30

    our_reading = True

    def _default_n_pairs(self, data: Training) -> int:
        return min(super()._default_n_pairs(data), MOST_DEFAULT_PAIRS)

    def _own_steps(self) -> dict[str, bool]:
        return {"cost on the trace": self.ridge != 0}

    def _pose(self, data: Training) -> Posed:
        settings = self.q, self.mu, self.tau, self.eta, self.ridge
        problem = LM3LProblem(data.views, *self._pairs(data), *settings)

        def factors(solution: Solution) -> list[Array]:
            x, spans = solution.x, problem.uniform.spans
            self.view_weights_, self.step_gap_ = x.weights, problem.gaps(x)[0]
            (W,) = hinge_factors(solution, [x.Q], remedy="lower eta or ridge")
            return [np.sqrt(w) * W[rows] for w, rows in zip(x.weights, spans, strict=True)]

        return Posed(problem, factors)
