"""What a fitted estimator can do: map samples, measure pairs, and give its matrices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted

from cvxmetric.estimators.components import DENSE_ENTRY_LIMIT
from cvxmetric.estimators.inputs import Matrix, dense, distinct_samples
from cvxmetric.estimators.missing import MissingViews, ViewImputer, completed_entries
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.estimators.training import Block
from cvxmetric.estimators.views import Layout, Samples, read_views
from cvxmetric.formulations.checks import Array, Indices, as_pairs
from cvxmetric.formulations.operators.differences import chunks

# What holds training data or grows with it. A saved model has none of these.
TRAINING_RECORD = ("problem_", "solution_", "pairs_", "pair_labels_", "triplets_", "_first_rng_")
FEWEST_ROWS = 512  # mapped at a time: with fewer, reading the factors takes longer than using them


class NoMatrixError(ValueError, AttributeError):
    """The matrix that was asked for does not exist, or would not fit. `hasattr` says False."""


class LearnedMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The map that `MetricLearner.fit` leaves: one factor on each block of scaled views."""

    missing_views: MissingViews
    verbose_feature_names_out: bool
    factors_: list[Array]
    scalings_: list[ViewScaling]
    widths_: list[int]
    _blocks_: list[Block]
    _layout_: Layout
    _imputer_: ViewImputer | None

    def transform(self, X: Any) -> Array:
        """Coordinates in which the learned distance is Euclidean.

        Parameters
        ----------
        X : array, sparse matrix or data frame, or a list or mapping of views
            Samples, in any form that `fit` takes.

        Returns
        -------
        ndarray of shape (samples, coordinates)
        """
        samples = self._read(X)
        points = self._points(samples)
        if samples.index is None or _get_output_config("transform", self)["dense"] != "pandas":
            return points
        import pandas as pd  # scikit-learn keeps the index of one frame, but not of several

        return pd.DataFrame(points, index=samples.index, copy=False)

    def pair_distance(self, X: Any, pairs: Any = None) -> Array:
        """The learned distance, not squared, between the two samples of each pair.

        Parameters
        ----------
        X : samples as for `transform`, or array of shape (count, 2, features)
            The samples or, without `pairs`, the pairs themselves, as in metric-learn.
        pairs : array of shape (count, 2), optional
            Row numbers in X. Only these rows are mapped.

        Returns
        -------
        ndarray of shape (count,)
        """
        if pairs is None:
            X, pairs = distinct_samples(X, 2, "pairs")
            samples = self._side_by_side(X)
        else:
            samples = self._read(X)
        rows, places = np.unique(as_pairs(pairs, len(samples)), return_inverse=True)
        points = self._points(samples, None if len(rows) == len(samples) else rows)
        first, second = places.reshape(-1, 2).T
        parts = chunks(len(first), points.shape[1])
        return np.concatenate(
            [np.linalg.norm(points[first[p]] - points[second[p]], axis=1) for p in parts]
        )

    def pair_score(self, X: Any, pairs: Any = None) -> Array:
        """Minus `pair_distance`, so that similar pairs score higher.

        Parameters
        ----------
        X, pairs
            As for `pair_distance`.

        Returns
        -------
        ndarray of shape (count,)
        """
        return -self.pair_distance(X, pairs)

    def get_metric(self) -> Callable[..., float]:
        """The learned distance as a function, which a later fit does not change.

        Returns
        -------
        callable
            ``metric(u, v, squared=False)`` for two rows of X in their original units. It can be
            the `metric` of scikit-learn's estimators.
        """
        check_is_fitted(self)
        frozen = copy.copy(self)
        for name in vars(self).keys() & TRAINING_RECORD:
            delattr(frozen, name)
        return partial(_distance, frozen)

    @property
    def components_(self) -> Array:
        """L, such that |L (u - v)| is the learned distance of two rows in their original units."""
        check_is_fitted(self)
        self._require_linear()
        _refuse_large(self._n_features_out * self.n_features_in_, "components_", "transform")
        L, top = np.zeros((self._n_features_out, self.n_features_in_)), 0
        for block, factor in zip(self._blocks_, self._whole_factors(), strict=True):
            for k, part in zip(block.members, block.split(factor), strict=True):
                scaled = part * self.scalings_[k].scale[:, None]
                # Views may share a column.
                np.add.at(L[top : top + factor.shape[1]].T, self._layout_.columns[k], scaled)
            top += factor.shape[1]
        return L

    def get_mahalanobis_matrix(self) -> Array:
        """The matrix of the learned distance, in the original units.

        Returns
        -------
        ndarray of shape (features, features)
            M = L'L for L = `components_`: the squared distance is (u - v)' M (u - v).
        """
        check_is_fitted(self)
        self._require_linear()
        _refuse_large(self.n_features_in_**2, "the Mahalanobis matrix", "components_")
        L = self.components_
        return L.T @ L

    @property
    def metrics_(self) -> list[Array]:
        """Each block's square matrix, on the scaled features. Built when asked for."""
        check_is_fitted(self)
        _refuse_large(sum(len(factor) ** 2 for factor in self.factors_), "metrics_", "factors_")
        return self._metrics()

    @property
    def view_names_(self) -> list[str]:
        """The keys of `views` or of X; else "view0", "view1" and so on."""
        check_is_fitted(self)
        return list(self._layout_.names)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns.

        Parameters
        ----------
        input_features : array of str, optional
            Only checked against the names that `fit` saw.

        Returns
        -------
        ndarray of str
            "hm3l0", "hm3l1" and so on or, with `verbose_feature_names_out`, "colour__hm3l0".
        """
        names = super().get_feature_names_out(input_features)
        if not self.verbose_feature_names_out:
            return names
        method, views = type(self).__name__.lower(), self._layout_.names
        sources = ["+".join(views[k] for k in block.members) for block in self._blocks_]
        counts = self._output_widths()
        counts[0] += len(names) - sum(counts)
        named = zip(sources, counts, strict=True)
        return np.array(
            [f"{view}__{method}{j}" for view, n in named for j in range(n)], dtype=object
        )

    def __dir__(self) -> list[str]:
        # Notebooks and scikit-learn's display read every attribute that is listed.
        return [name for name in super().__dir__() if name not in ("metrics_", "components_")]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "factors_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "factors_" in state:  # release 0.1 had neither
            state = {"_layout_": Layout.unnamed(state["widths_"]), "_imputer_": None} | state
        super().__setstate__(state)

    def _read(self, X: Any) -> Samples:
        check_is_fitted(self)
        return read_views(self, X, self._layout_)

    def _side_by_side(self, rows: Array) -> Samples:
        """`_read` for an array that cannot carry column names, as pairs cannot."""
        check_is_fitted(self)
        if rows.ndim != 2 or rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"the samples have {rows.shape[-1]} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input"
            )
        return Samples(self._layout_, [rows[:, columns] for columns in self._layout_.columns])

    def _points(self, samples: Samples, rows: Indices | None = None) -> Array:
        missing_views: MissingViews = self._imputer_ is not None
        if missing_views and self.missing_views == "empty":
            missing_views = "empty"
        views = samples.checked(missing_views, rows)
        n, points = views[0].shape[0], None
        for part in chunks(n, sum(map(completed_entries, views)) // n, least=FEWEST_ROWS):
            some = [view[part] for view in views]
            mapped = self._embed(self._imputer_.completed(some) if self._imputer_ else some)
            if points is None:  # the zero metric gives a column of zeros, which pipelines accept
                points = np.zeros((n, max(mapped.shape[1], 1)))
            points[part, : mapped.shape[1]] = mapped
        return np.asarray(points)

    def _embed(self, views: list[Matrix]) -> Array:
        """The coordinates of a few complete samples."""
        blocks = zip(self._blocks_, self.factors_, strict=True)
        return np.hstack([block.product(views, factor) for block, factor in blocks])

    def _view_variances(self, views: list[Matrix]) -> Array:
        """The variance of the coordinates when only one view varies, for each view."""
        blocks = zip(self._blocks_, self.factors_, strict=True)
        return np.array([part.var(axis=0).sum() for b, F in blocks for part in b.shares(views, F)])

    def _metrics(self) -> list[Array]:
        return [factor @ factor.T for factor in self.factors_]

    def _whole_factors(self) -> Iterator[Array]:
        """For each block, the matrix that takes its features to its coordinates."""
        return iter(self.factors_)

    def _output_widths(self) -> list[int]:
        return [factor.shape[1] for factor in self.factors_]

    @property
    def _n_features_out(self) -> int:
        return max(sum(self._output_widths()), 1)

    def _require_linear(self) -> None:
        instead = "get_metric() and pair_score work all the same"
        if any(block.feature_map is not None for block in self._blocks_):
            raise NoMatrixError(
                f"{type(self).__name__} is not linear in X, so it has no such matrix; {instead}"
            )
        named = zip(self._layout_.names, self.scalings_, strict=True)
        if normalised := [name for name, scaling in named if scaling.unit_rows]:
            raise NoMatrixError(
                f"the rows of {', '.join(normalised)} were normalised, so no matrix gives the "
                "distance in the original units: turn that off with scale='columns' or "
                f"scale=False, which can be set for each view; {instead}"
            )


def _distance(model: LearnedMetric, u: Any, v: Any, squared: bool = False) -> float:
    rows = np.array([np.ravel(dense(u)), np.ravel(dense(v))], dtype=np.float64)
    length = float(np.linalg.norm(np.subtract(*model._points(model._side_by_side(rows)))))
    return length**2 if squared else length


def _refuse_large(entries: int, what: str, instead: str) -> None:
    if entries > DENSE_ENTRY_LIMIT:
        raise NoMatrixError(
            f"{what} is too large: it would take {entries / 2**27:.1f} GiB, and the limit is "
            f"{DENSE_ENTRY_LIMIT / 2**27:.1f} GiB; use {instead} instead"
        )
