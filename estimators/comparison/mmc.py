"""Xing's metric learning for clustering."""

from __future__ import annotations

from cvxmetric.estimators.base import PairLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.mmc.problem import MMCProblem
from cvxmetric.formulations.operators.psd import signed_factors

FEWEST_DEFAULT_PAIRS = 20_000  # the optimum has a low rank, and with fewer it follows their noise


class MMC(PairLearner):
    """The metric that spreads dissimilar pairs furthest for a fixed sum of squared distances
    between similar ones (Xing et al., NIPS 2002).

    It learns one metric on the views side by side, scaled so that the dissimilar pairs' mean
    distance is 1. `ridge`, our addition, shrinks the similar pairs' scatter towards a multiple
    of I; `ridge=0` is the paper's problem.
    """

    ridge: float = 1.0

    _joint = True

    def _default_n_pairs(self, data: Training) -> int:
        return max(super()._default_n_pairs(data), FEWEST_DEFAULT_PAIRS)

    def _own_steps(self) -> dict[str, bool]:
        return {"shrunk scatter": self.ridge != 0}

    def _learn(self, data: Training) -> list[Array]:
        problem = MMCProblem(data.views, *self._pairs(data), self.ridge)
        solution = self._solve(problem)
        mean_distance = -solution.objective / (problem.labels < 0).sum()
        return [signed_factors(solution.x)[0][:, ::-1] / mean_distance]
