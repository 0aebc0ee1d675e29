"""Logistic discriminant metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.logdet.methods import LDMLProblem


class LDML(PriorLearner):
    """Logistic regression of a pair's label on its squared distance (Guillaumin et al., ICCV 2009).

    It learns one metric on the views side by side. A pair is similar with probability
    sigmoid(`bias_` - distance^2). `rho` weighs the LogDet divergence from the Euclidean metric,
    which is our addition: without it separable pairs leave no optimum.
    """

    rho: float = 1.0

    _joint = True

    def _own_steps(self) -> dict[str, bool]:
        return {"LogDet prior": True}

    def _learn(self, data: Training) -> list[Array]:
        problem = LDMLProblem(data.views, *self._pairs(data), self.rho)
        M = self._solve(problem).x
        self.bias_ = problem.bias(M)
        return self._factors(data, [M], [1.0])
