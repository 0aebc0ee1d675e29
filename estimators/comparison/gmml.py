"""Geometric mean metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import as_number
from cvxmetric.formulations.gmml.problem import GMMLProblem, ScatterProblem, WeightedGMMLProblem


class GMML(PriorLearner):
    """Geometric mean metric learning (Zadeh, Hosseini and Sra, ICML 2016).

    It learns one metric on the views side by side: a point on the geodesic from the similar pairs'
    inverse scatter to the dissimilar pairs' scatter.

    Parameters
    ----------
    t : float
        The place on that geodesic, from 0 to 1.
    ridge : float
        The weight, per pair, of the symmetrised LogDet divergence from the Euclidean metric. It
        must be positive, because the scatter matrices of wide data are singular.
    """

    t: float = 0.5
    ridge: float = 1e-3
    tol: float = 1e-6

    _joint = True
    _passes = 10  # a closed form and its proof

    def _own_steps(self) -> dict[str, bool]:
        return {"regulariser always on": True}

    def _pose(self, data: Training) -> Posed:
        pairs, labels = self._pairs(data)
        ridge = as_number(self.ridge, "ridge", positive=True) * len(pairs)
        problem: ScatterProblem
        if self.t == 0.5:
            problem = GMMLProblem(data.views, pairs, labels, ridge)
        else:
            problem = WeightedGMMLProblem(data.views, pairs, labels, ridge, self.t)
        outside = ridge ** (2 * problem.t - 1)
        return Posed(problem, lambda solution: self._factors(data, [solution.x], [1.0], outside))
