"""Efficient multi-modal geometric mean metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.prior import PriorLearner
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.emgmml.problem import EMGMMLProblem
from cvxmetric.solvers.solution import Solution


class EMGMML(PriorLearner):
    """Efficient multi-modal geometric mean metric learning (our reading of Liang et al., 2018).

    It is GMML on each view, with more weight on the views of lower loss.

    Parameters
    ----------
    ridge : float
        The weight, per pair, of the symmetrised LogDet divergence from the Euclidean metric. It
        must be positive, because the scatter matrices of wide data are singular.
    gamma : float or None
        The cost of the weights' squared norm. A larger one makes the weights more even. None gives
        the sum of the views' losses.

    Attributes
    ----------
    view_weights_ : ndarray of shape (views,)
        The weights, which sum to 1.
    """

    ridge: float = 1e-3
    gamma: float | None = None
    tol: float = 1e-6

    our_reading = True

    _passes = 10  # a closed form and its proof

    def _own_steps(self) -> dict[str, bool]:
        return {"regulariser always on": True}

    def _pose(self, data: Training) -> Posed:
        pairs, labels = self._pairs(data)
        ridge = as_number(self.ridge, "ridge", positive=True) * len(pairs)
        problem = EMGMMLProblem(data.views, pairs, labels, ridge, self.gamma)

        def factors(solution: Solution) -> list[Array]:
            self.view_weights_ = problem.weights(solution.x)
            return self._factors(data, solution.x, list(self.view_weights_))

        return Posed(problem, factors)
