"""Geometric mean metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.gmml.problem import GMMLProblem, ScatterProblem, WeightedGMMLProblem


class GMML(PriorLearner):
    """The point at `t` on the geodesic from the similar pairs' inverse scatter to the dissimilar
    pairs' scatter (Zadeh et al., ICML 2016).

    It learns one metric on the views side by side. `ridge` times the number of pairs weighs the
    symmetrised LogDet divergence from the Euclidean metric.
    """

    t: float = 0.5
    ridge: float = 1e-3
    tol: float = 1e-6

    _joint = True

    def _own_steps(self) -> dict[str, bool]:
        return {"regulariser always on": True}

    def _learn(self, data: Training) -> list[Array]:
        pairs, labels = self._pairs(data)
        ridge = as_number(self.ridge, "ridge", positive=True) * len(pairs)
        problem: ScatterProblem
        if self.t == 0.5:
            problem = GMMLProblem(data.views, pairs, labels, ridge)
        else:
            problem = WeightedGMMLProblem(data.views, pairs, labels, ridge, self.t)
        return self._factors(data, [self._solve(problem).x], [1.0], ridge ** (2 * problem.t - 1))
