"""Large margin multi-metric learning."""

from __future__ import annotations

import numpy as np

from cvxmetric.estimators.base import PairLearner
from cvxmetric.estimators.comparison.factors import hinge_factors
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.lm3l.problem import LM3LProblem

MOST_DEFAULT_PAIRS = 4000  # each makes a hinge in every view


class LM3L(PairLearner):
    """Maps of all views into one space, in which a sample's views agree and each view keeps
    similar pairs within `mu - tau` and dissimilar ones beyond `mu + tau` (our reading of Hu, Lu,
    Yuan and Tan, ACCV 2014).

    The distance sums the views' squared distances by the learned `view_weights_`, which a larger
    `q` keeps more even. `eta` is the price of disagreement between views. `ridge`, our addition,
    charges for the maps' size. `step_gap_` is the proved gap of the maps at the final weights.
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

    def _learn(self, data: Training) -> list[Array]:
        settings = self.q, self.mu, self.tau, self.eta, self.ridge
        problem = LM3LProblem(data.views, *self._pairs(data), *settings)
        x = self._solve(problem).x
        self.view_weights_, self.step_gap_ = x.weights, problem.gaps(x)[0]
        (W,) = hinge_factors(self.solution_, [x.Q], remedy="lower eta or ridge")
        return [
            np.sqrt(w) * W[rows] for w, rows in zip(x.weights, problem.uniform.spans, strict=True)
        ]
