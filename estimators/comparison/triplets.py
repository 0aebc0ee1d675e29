"""What LMNN, HMML and MKE share: triplets from classes or pairs, and one factor per block."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from cvxmetric.estimators.base import MetricLearner
from cvxmetric.estimators.comparison.factors import hinge_factors
from cvxmetric.estimators.components import DENSE_ENTRY_LIMIT
from cvxmetric.estimators.inputs import distinct_samples
from cvxmetric.estimators.pairs import nearest_neighbours
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array, Indices, as_count
from cvxmetric.formulations.triplets.problem import TripletProblem, refuse_many_triplets


class TripletLearner(MetricLearner):
    """A method that wants each sample's neighbours nearer to it than its impostors.

    `fit` takes every sample of another class as an impostor. `fit_pairs` takes a sample's similar
    partners as its neighbours, and its dissimilar ones as its impostors.

    Parameters
    ----------
    n_neighbors : int
        How many of the nearest samples of its class are a sample's neighbours in `fit`.
    max_samples : int or None
        Of more samples `fit` takes a random subset, since the triplets grow as their square.

    Attributes
    ----------
    triplets_ : ndarray of shape (count, 3)
        After `fit_triplets`, the triplets that it was given.
    """

    n_neighbors: int = 3
    max_samples: int | None = 3000

    _remedy: ClassVar[str] = "raise mu or lower ridge"  # for a metric of zero

    def fit_triplets(self, X: Any, triplets: Any = None) -> Self:
        """Learn from exactly these triplets.

        Parameters
        ----------
        X : samples as for `fit`, or array of shape (count, 3, features)
            The samples or, without `triplets`, the triplets themselves, as in metric-learn.
        triplets : array of shape (count, 3), optional
            Row numbers in X: an anchor, a sample that should be nearer to it, and one further.

        Returns
        -------
        self
        """
        if triplets is None:
            X, triplets = distinct_samples(X, 3, "triplets")
        return self._fit(X, triplets=triplets)

    @abstractmethod
    def _problem(
        self, views: list[Array], neighbours: Indices, impostors: Indices
    ) -> TripletProblem:
        """The method's problem on these triplets."""

    def _own_steps(self) -> dict[str, bool]:
        limited = self.max_samples is not None and self._from_classes_
        return {f"at most {self.max_samples} samples": limited}

    def _pose(self, data: Training) -> Posed:
        if data.triplets is not None:
            self.triplets_ = data.triplets
            problem = self._problem(*_from_triplets(data.views, data.triplets))
        elif data.given is not None:
            problem = self._problem(data.views, *self._from_pairs(*data.given))
        else:
            problem = self._problem(*self._from_classes(data))
        self._say(f"{problem.n_triplets:,} triplets of {len(data):,} samples")
        return Posed(problem, lambda s: hinge_factors(s, problem.blocks(s.x), self._remedy))

    def _from_classes(self, data: Training) -> tuple[list[Array], Indices, Indices]:
        k = as_count(self.n_neighbors, "n_neighbors")
        views = data.views
        y = data.classes
        if self.max_samples is not None and len(y) > as_count(self.max_samples, "max_samples", 3):
            rows = np.sort(data.rng.permutation(len(y))[: self.max_samples])
            views, y = [view[rows] for view in views], y[rows]
        sizes = np.bincount(y)
        # Before the search for neighbours, which is quadratic too.
        refuse_many_triplets(int(sizes * (len(y) - sizes) @ np.minimum(k, sizes - 1)), listed=False)
        return views, nearest_neighbours(views, y, k)[0], y

    def _from_pairs(self, pairs: Indices, labels: Array) -> tuple[Indices, Indices]:
        both_ways = np.vstack([pairs, pairs[:, ::-1]])
        similar = np.tile(labels > 0, 2)
        if similar.all() or not similar.any():
            raise ValueError(f"{type(self).__name__} needs both similar and dissimilar pairs")
        return both_ways[similar], both_ways[~similar]


def _from_triplets(views: list[Array], triplets: Indices) -> tuple[list[Array], Indices, Indices]:
    """Views, neighbours and impostors that make exactly these triplets.

    A problem joins every neighbour of an anchor with every impostor of it. So where an anchor has
    several neighbours, each further one gets a copy of the anchor's row, with its own impostors.
    """
    refuse_many_triplets(len(triplets), listed=True)
    neighbours, owner = np.unique(triplets[:, :2], axis=0, return_inverse=True)
    further = 1 + np.flatnonzero(neighbours[1:, 0] == neighbours[:-1, 0])
    rows = np.r_[np.arange(len(views[0])), neighbours[further, 0]]
    if len(rows) * sum(view.shape[1] for view in views) > DENSE_ENTRY_LIMIT:
        raise ValueError(
            f"{len(neighbours):,} distinct pairs of an anchor and a neighbour are too many for "
            "views this wide: pass fewer triplets, or lower max_features"
        )
    neighbours[further, 0] = len(views[0]) + np.arange(len(further))
    impostors = np.column_stack([neighbours[owner.ravel(), 0], triplets[:, 2]])
    return [view[rows] for view in views], neighbours, impostors
