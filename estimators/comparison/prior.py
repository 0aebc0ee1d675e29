"""Methods that stay near the Euclidean metric, and keep it where the data says nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from cvxmetric.estimators.inputs import Matrix
from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array


class PriorLearner(PairLearner):
    """Outside the span of a wide training sample, the optimal metric is a multiple of I.

    `transform` and `metrics_` include that part; `factors_` holds the part within the span.
    Directions that `max_features` cuts off are dropped instead, as after any PCA.
    """

    def _factors(
        self, data: Training, metrics: Sequence[Array], weights: Sequence[float], outside: float = 1
    ) -> list[Array]:
        """The factors of weights[k] metrics[k], which is weights[k] outside I beyond the span."""
        self._spans_: list[tuple[Array, float] | None] = [
            (block.basis, float(np.sqrt(weight * outside)))
            if block.basis is not None and block.basis.shape[1] != block.most
            else None
            for block, weight in zip(data.blocks, weights, strict=True)
        ]
        return [np.sqrt(w) * np.linalg.cholesky(M) for w, M in zip(weights, metrics, strict=True)]

    def _metrics(self) -> list[Array]:
        metrics = super()._metrics()
        for M, span in zip(metrics, self._spans_, strict=True):
            if span is not None:
                basis, gain = span
                M += gain**2 * (np.eye(len(M)) - basis @ basis.T)
        return metrics

    def _whole_factors(self) -> Iterator[Array]:
        for factor, span in zip(self.factors_, self._spans_, strict=True):
            yield factor if span is None else _mapped(np.eye(len(factor)), factor, *span)

    def _output_widths(self) -> list[int]:
        parts = zip(self.factors_, self._spans_, strict=True)
        return [factor.shape[1 if span is None else 0] for factor, span in parts]

    def _embed(self, views: list[Matrix]) -> Array:
        return np.hstack(
            [
                block.product(views, F)
                if span is None
                else _mapped(block.features(views), F, *span)
                for block, F, span in zip(self._blocks_, self.factors_, self._spans_, strict=True)
            ]
        )

    def _view_variances(self, views: list[Matrix]) -> Array:
        variances = super()._view_variances(views)
        for block, span in zip(self._blocks_, self._spans_, strict=True):
            # One view alone leaves the span of the views side by side.
            if span is not None and len(block.members) > 1:
                basis, gain = span
                for k, within in zip(block.members, block.shares(views, basis), strict=True):
                    whole = self.scalings_[k].apply(views[k]).var(axis=0).sum()
                    variances[k] += gain**2 * max(whole - within.var(axis=0).sum(), 0.0)
        return variances


def _mapped(features: Array, factor: Array, basis: Array, gain: float) -> Array:
    return gain * features + (features @ (factor - gain * basis)) @ basis.T
