"""Large margin nearest neighbours."""

from __future__ import annotations

from cvxmetric.estimators.comparison.triplets import TripletLearner
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.triplets.methods import LMNNProblem


class LMNN(TripletLearner):
    """Large margin nearest neighbours (Weinberger and Saul, JMLR 2009).

    It learns one metric on the views side by side, which keeps each sample's neighbours close
    and other classes a unit further away than them. With `ridge=0`, `max_features=None` and
    `max_samples=None` it is the paper's problem.

    Parameters
    ----------
    mu : float
        The weight of the triplets' hinge losses; the neighbours' distances get 1 - mu.
    ridge : float
        Our addition: the price of the trace, without which wide data has no proved bound.
    """

    mu: float = 0.5
    ridge: float = 0.01
    max_features: int | None = 200

    _joint = True

    def _own_steps(self) -> dict[str, bool]:
        return {"cost on the trace": self.ridge != 0} | super()._own_steps()

    def _problem(self, views: list[Array], neighbours: Indices, impostors: Indices) -> LMNNProblem:
        return LMNNProblem(views[0], neighbours, impostors, self.mu, self.ridge)
