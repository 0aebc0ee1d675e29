"""Logistic discriminant metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.logdet.methods import LDMLProblem
from cvxmetric.solvers.solution import Solution


class LDML(PriorLearner):
    """Logistic discriminant metric learning (Guillaumin, Verbeek and Schmid, ICCV 2009).

    It learns one metric on the views side by side, by logistic regression of a pair's label on its
    squared distance.

    Parameters
    ----------
    rho : float
        Our addition: the weight of the LogDet divergence from the Euclidean metric, without which
        separable pairs leave no optimum.

    Attributes
    ----------
    bias_ : float
        A pair is similar with probability sigmoid(`bias_` - distance^2).
    """

    rho: float = 1.0

    _joint = True

    def _own_steps(self) -> dict[str, bool]:
        return {"LogDet prior": True}

    def _pose(self, data: Training) -> Posed:
        problem = LDMLProblem(data.views, *self._pairs(data), self.rho)

        def factors(solution: Solution) -> list[Array]:
            self.bias_ = problem.bias(solution.x)
            return self._factors(data, [solution.x], [1.0])

        return Posed(problem, factors)
