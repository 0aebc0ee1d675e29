"""Heterogeneous multi-metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.triplets import TripletLearner
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.triplets.methods import HMMLProblem


class HMML(TripletLearner):
    """LMNN with one metric a view, and margins on the sum of the views' squared distances
    (our reading of Zhang, Huang, Nasrabadi and Zhang, FUSION 2011).

    `mu` weighs the push against the pull. `ridge`, our addition, also charges for the metrics'
    traces.
    """

    mu: float = 0.5
    ridge: float = 0.01
    max_features: int | None = 60

    our_reading = True

    def _own_steps(self) -> dict[str, bool]:
        return {"cost on the trace": self.ridge != 0} | super()._own_steps()

    def _problem(self, views: list[Array], neighbours: Indices, impostors: Indices) -> HMMLProblem:
        return HMMLProblem(views, neighbours, impostors, self.mu, self.ridge)
