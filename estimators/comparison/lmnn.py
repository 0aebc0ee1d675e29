"""Large margin nearest neighbours."""

from __future__ import annotations

from cvxmetric.estimators.comparison.triplets import TripletLearner
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.triplets.methods import LMNNProblem


class LMNN(TripletLearner):
    """The metric that pulls each sample's neighbours close and pushes other classes a unit
    further away than them (Weinberger and Saul, JMLR 2009).

    It learns one metric on the views side by side. `mu` weighs the push against the pull.
    `ridge`, our addition, also charges for the metric's trace; `ridge=0` with
    `max_features=None` is the paper's problem.
    """

    mu: float = 0.5
    ridge: float = 0.01
    max_features: int | None = 200

    _joint = True

    def _own_steps(self) -> dict[str, bool]:
        return {"cost on the trace": self.ridge != 0} | super()._own_steps()

    def _problem(self, views: list[Array], neighbours: Indices, impostors: Indices) -> LMNNProblem:
        return LMNNProblem(views[0], neighbours, impostors, self.mu, self.ridge)
