"""Efficient multi-modal geometric mean metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.emgmml.problem import EMGMMLProblem


class EMGMML(PriorLearner):
    """GMML on each view, with more weight on the views of lower loss (Liang et al., 2018).

    `ridge` is GMML's. The weighting is our reading of the paper: `view_weights_` sum to 1, and
    a larger `gamma` makes them more even. By default `gamma` is the sum of the views' losses.
    """

    ridge: float = 1e-3
    gamma: float | None = None
    tol: float = 1e-6

    our_reading = True

    def _own_steps(self) -> dict[str, bool]:
        return {"regulariser always on": True}

    def _learn(self, data: Training) -> list[Array]:
        pairs, labels = self._pairs(data)
        ridge = as_number(self.ridge, "ridge", positive=True) * len(pairs)
        problem = EMGMMLProblem(data.views, pairs, labels, ridge, self.gamma)
        metrics = self._solve(problem).x
        self.view_weights_ = problem.weights(metrics)
        return self._factors(data, metrics, list(self.view_weights_))
