"""Xing's metric learning for clustering."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cvxmetric.estimators.inputs import warn
from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.pairs import all_pairs, each_once
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.mmc.problem import MMCProblem
from cvxmetric.formulations.operators.psd import signed_factors
from cvxmetric.solvers.solution import Solution

AMPLE_PAIRS = 20_000  # the optimum has a low rank, and with fewer it follows their noise
DRAWN_SHARE = 0.25  # of the pairs that exist: among all of them, those of large classes dominate
FEW_PAIRS = 3_000  # up to 77 samples, every pair is needed


class MMC(PairLearner):
    """Metric learning for clustering (Xing, Ng, Jordan and Russell, NIPS 2002).

    It learns one metric on the views side by side, which spreads dissimilar pairs furthest for a
    fixed sum of squared distances between similar ones. It is scaled so that the dissimilar pairs'
    mean distance is 1.

    Parameters
    ----------
    ridge : float
        Our addition: it shrinks the similar pairs' scatter towards a multiple of I. 0 is the
        paper's problem; a singular scatter then gets a tiny ridge, with a warning.
    pairs : {"random", "neighbors", "all"}
        How `fit` draws pairs from the classes: at random, half of them similar, and each kept
        once; each sample with its nearest of the same class and of others; or all.
    """

    ridge: float = 1.0

    _joint = True

    def _default_n_pairs(self, data: Training) -> int:
        share = int(DRAWN_SHARE * math.comb(len(data), 2))
        return min(max(super()._default_n_pairs(data), AMPLE_PAIRS), max(share, FEW_PAIRS))

    def _draw(self, data: Training, near: Sequence[Array]) -> tuple[Indices, Array]:
        """Repeats would balance the two kinds of pair, but MMC does not depend on their balance."""
        pairs, labels = super()._draw(data, near)
        if self.pairs != "random":
            return pairs, labels
        enough = len(pairs) >= math.comb(len(data), 2)
        return all_pairs(data.classes) if enough else each_once(pairs, labels)

    def _own_steps(self) -> dict[str, bool]:
        return {"shrunk scatter": self.ridge != 0}

    def _pose(self, data: Training) -> Posed:
        problem = MMCProblem(data.views, *self._pairs(data), self.ridge)
        if problem.ridge != self.ridge:
            warn(
                f"the similar pairs' scatter is singular, so MMC has no optimum at ridge="
                f"{self.ridge:g}: it used ridge={problem.ridge:g}. Lower max_features to avoid that"
            )

        def factors(solution: Solution) -> list[Array]:
            mean_distance = -solution.objective / (problem.labels < 0).sum()
            return [signed_factors(solution.x)[0][:, ::-1] / mean_distance]

        return Posed(problem, factors)
