"""What scikit-learn's users have already, after the same scaling as our methods."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from cvxmetric.estimators.base import MetricLearner
from cvxmetric.estimators.inputs import Matrix
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.principal_axes import principal_axes

NCA_SAMPLES = 10_000  # it holds several samples x samples matrices
NCA_RANK, NCA_COMPONENTS = 1_000, 100  # past that rank its square map takes minutes to fit


class Euclidean(MetricLearner):
    """The scaled views side by side."""

    _joint, _reduce_to_span = True, False

    def fit(self, X: Any, y: Any = None, **unsupported: Any) -> Self:
        """The classes play no part, so any will do: one sample each, for example."""
        self._refuse_fit_keywords(unsupported)
        return self.fit_pairs(X, [[0, 1]], [-1])

    def _learn(self, data: Training) -> list[Array]:
        return [np.empty((self.n_features_in_, 0))]

    @property
    def _n_features_out(self) -> int:
        return self.n_features_in_

    def _embed(self, views: list[Matrix]) -> Array:
        return self._blocks_[0].features(views)


class NCA(MetricLearner):
    """scikit-learn's NCA with its defaults. Large data is cut to its principal components.

    `iterations` is its `max_iter`: stopping early is the only regulariser that it has.
    """

    iterations: int = 50

    _joint, _reduce_to_span = True, False

    def _learn(self, data: Training) -> list[Array]:
        rows = np.sort(data.rng.permutation(len(data))[:NCA_SAMPLES])
        X = data.X[rows]
        if min(X.shape) > NCA_RANK:
            axes = principal_axes(X, NCA_COMPONENTS)
        else:
            axes = principal_axes(X) if X.shape[1] >= len(X) else np.eye(X.shape[1])
        model = NeighborhoodComponentsAnalysis(max_iter=self.iterations)
        model.fit(X @ axes, data.classes[rows])
        return [axes @ model.components_.T]


class LDA(MetricLearner):
    """scikit-learn's LDA with `shrinkage`, within the span of the training sample."""

    shrinkage: float = 0.5

    _joint = True

    def _learn(self, data: Training) -> list[Array]:
        model = LinearDiscriminantAnalysis(solver="eigen", shrinkage=self.shrinkage)
        model.fit(data.X, data.classes)
        return [model.scalings_[:, : data.classes.max()]]


RIVALS = {"Euclidean": Euclidean, "NCA": NCA, "LDA": LDA}
