"""Heterogeneous multi-metric learning."""

from __future__ import annotations

from cvxmetric.estimators.comparison.triplets import TripletLearner
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.triplets.methods import HMMLProblem


class HMML(TripletLearner):
    """Heterogeneous multi-metric learning (our reading of Zhang et al., FUSION 2011).

    It is LMNN with one metric per view, and margins on the sum of the views' squared distances.

    Parameters
    ----------
    mu : float
        The weight of the triplets' hinge losses; the neighbours' distances get 1 - mu.
    ridge : float
        Our addition: the price of the trace, without which wide data has no proved bound.
    """

    mu: float = 0.5
    ridge: float = 0.01
    max_features: int | None = 60

    our_reading = True

    def _own_steps(self) -> dict[str, bool]:
        return {"cost on the trace": self.ridge != 0} | super()._own_steps()

    def _problem(self, views: list[Array], neighbours: Indices, impostors: Indices) -> HMMLProblem:
        return HMMLProblem(views, neighbours, impostors, self.mu, self.ridge)
