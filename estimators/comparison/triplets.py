"""What LMNN, HMML and MKE share: triplets from classes or pairs, and one factor a block."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from cvxmetric.estimators.base import MetricLearner
from cvxmetric.estimators.comparison.factors import hinge_factors
from cvxmetric.estimators.pairs import nearest_neighbours
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, Indices, as_count
from cvxmetric.formulations.triplets.problem import TripletProblem, refuse_many_triplets


class TripletLearner(MetricLearner):
    """A method that wants each sample's neighbours nearer to it than its impostors.

    `fit` takes the `n_neighbors` nearest samples of the same class as neighbours, and all those
    of other classes as impostors; of more than `max_samples` samples it takes a random subset.
    `fit_pairs` takes a sample's similar and dissimilar partners.
    """

    n_neighbors: int = 3
    max_samples: int | None = 3000

    _remedy: ClassVar[str] = "raise mu or lower ridge"  # for a metric of zero

    @abstractmethod
    def _problem(
        self, views: list[Array], neighbours: Indices, impostors: Indices
    ) -> TripletProblem:
        """The method's problem on these triplets."""

    def _own_steps(self) -> dict[str, bool]:
        return {f"at most {self.max_samples} samples": self.max_samples is not None}

    def _learn(self, data: Training) -> list[Array]:
        if data.given is None:
            problem = self._problem(*self._from_classes(data))
        else:
            problem = self._problem(data.views, *self._from_pairs(*data.given))
        self._say(f"{problem.n_triplets:,} triplets of {len(problem.views[0]):,} samples")
        solution = self._solve(problem)
        return hinge_factors(solution, problem.blocks(solution.x), self._remedy)

    def _from_classes(self, data: Training) -> tuple[list[Array], Indices, Indices]:
        k, views, y = as_count(self.n_neighbors, "n_neighbors"), data.views, data.classes
        if self.max_samples is not None and len(y) > as_count(self.max_samples, "max_samples", 3):
            rows = np.sort(data.rng.permutation(len(y))[: self.max_samples])
            views, y = [view[rows] for view in views], y[rows]
        sizes = np.bincount(y)
        # Before the search for neighbours, which is quadratic too.
        refuse_many_triplets(int(sizes * (len(y) - sizes) @ np.minimum(k, sizes - 1)), listed=False)
        return views, nearest_neighbours(views, y, k)[0], y

    def _from_pairs(self, pairs: Indices, labels: Array) -> tuple[Indices, Indices]:
        both_ways, similar = np.vstack([pairs, pairs[:, ::-1]]), np.tile(labels > 0, 2)
        if similar.all() or not similar.any():
            raise ValueError(f"{type(self).__name__} needs both similar and dissimilar pairs")
        return both_ways[similar], both_ways[~similar]
