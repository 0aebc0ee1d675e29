"""What all estimators share. A method is a subclass that builds a problem from `Training`."""

from __future__ import annotations

import math
import sys
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from cvxmetric.estimators.inputs import (
    Matrix,
    as_flag,
    class_numbers,
    dense,
    generator,
    split_views,
)
from cvxmetric.estimators.pairs import MOST_PAIRS, all_pairs, neighbour_pairs, random_pairs
from cvxmetric.estimators.scaling import ViewScaling, warn_of_uneven_scales
from cvxmetric.estimators.training import Block, FeatureMap, Training
from cvxmetric.formulations.checks import Array, Indices, as_count, as_labels, as_pairs
from cvxmetric.formulations.operators.differences import chunks
from cvxmetric.formulations.operators.principal_axes import principal_axes
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.driver import Callback, solve
from cvxmetric.solvers.registry import SolverLike
from cvxmetric.solvers.solution import Record, Solution

DENSE_ENTRY_LIMIT = 400_000_000  # of sparse input, which centring makes dense: 3 GiB
SECONDS_BETWEEN_REPORTS = 1.0


@dataclass_transform(eq_default=False, kw_only_default=True)
@dataclass(eq=False, repr=False)
class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """A transformer whose Euclidean distances are those of a learned metric.

    A subclass lists its parameters as annotated class attributes, and implements `_learn`.
    """

    views: Sequence[int] | None = None
    _: KW_ONLY
    scale: bool = True
    max_features: int | None = None
    solver: SolverLike = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    max_time: float | None = None
    random_state: Any = None
    verbose: bool = False

    our_reading: ClassVar[bool] = False  # True: we could not check the method against its paper
    _joint: ClassVar[bool] = False  # one factor on the views side by side, not one a view
    _reduce_to_span: ClassVar[bool] = True  # False: the method is at home with wide views

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(eq=False, repr=False, kw_only=True)(cls)

    @abstractmethod
    def _learn(self, data: Training) -> Sequence[Array]:
        """Pose the problem, `_solve` it, and return F_k with M_k = F_k F_k' for each block."""

    def _feature_map(self, scaled: Array, rng: np.random.Generator) -> FeatureMap | None:
        """A picklable non-linear map of one block, fitted here; the metric acts on its output."""
        return None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from class labels. X is the views side by side, or a list of them."""
        return self._fit(X, y, None)

    def fit_pairs(self, X: Any, pairs: Any, labels: Any) -> Self:
        """Learn from pairs of row numbers, labelled +1 (similar) or -1 (dissimilar)."""
        return self._fit(X, None, (pairs, labels))

    def transform(self, X: Any) -> Array:
        """Coordinates in which the learned distance is Euclidean."""
        check_is_fitted(self)
        return self._embed(split_views(self, X, self.widths_, reset=False))

    def pair_distance(self, X: Any, pairs: Any) -> Array:
        """The learned distance, not squared, between the two rows of X in each pair."""
        check_is_fitted(self)
        points = self._embed(split_views(self, X, self.widths_, reset=False))
        first, second = as_pairs(pairs, len(points)).T
        parts = chunks(len(first), points.shape[1])
        return np.concatenate(
            [np.linalg.norm(points[first[p]] - points[second[p]], axis=1) for p in parts]
        )

    @property
    def additions(self) -> list[str]:
        """The steps of ours that these parameters switch on; empty for a method as published.

        The scaling of the views is not listed: every method and every rival gets the same.
        """
        reduced = {f"PCA to {self.max_features} features": self.max_features is not None}
        return [step for step, on in (self._own_steps() | reduced).items() if on]

    def _own_steps(self) -> dict[str, bool]:
        """Each step that we add to this method, and whether it is on."""
        return {}

    @property
    def metrics_(self) -> list[Array]:
        """The square matrices F F' of `factors_`, on the scaled features. Built when asked for."""
        check_is_fitted(self)
        return [factor @ factor.T for factor in self.factors_]

    def __dir__(self) -> list[str]:
        # Notebooks and scikit-learn's display read every attribute that is listed.
        return [name for name in super().__dir__() if name != "metrics_"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "factors_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def _solve(self, problem: Problem, **overrides: Any) -> Solution:
        """Solve with this estimator's settings, and keep `problem_`, `solution_` and `n_iter_`."""
        settings = {name: getattr(self, name) for name in ("solver", "tol", "max_iter", "max_time")}
        settings["callback"] = self._progress()
        solution = solve(problem, **(settings | overrides))
        self.problem_: Any = problem
        self.solution_, self.n_iter_ = solution, max(solution.iterations, 1)
        self._say(
            f"{solution.status} after {solution.iterations} iterations of {solution.solver}, "
            f"objective {solution.objective:.6g}, gap {solution.gap:.2g}"
        )
        return solution

    def _say(self, text: str) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: {text}", file=sys.stderr, flush=True)

    def _progress(self) -> Callback:
        last = -math.inf

        def report(r: Record) -> None:
            nonlocal last
            if time.perf_counter() - last >= SECONDS_BETWEEN_REPORTS:
                last = time.perf_counter()
                self._say(f"iteration {r.iteration}, objective {r.objective:.6g}, gap {r.gap:.2g}")

        return report

    def _fit(self, X: Any, y: Any, given: tuple[Any, Any] | None) -> Self:
        self._forget()
        try:
            data = self._prepare(split_views(self, X, self.views, reset=True), y, given)
            factors = self._learn(data)
            if not self.scale and hasattr(self, "solution_") and not self.solution_.converged:
                warn_of_uneven_scales(data.raw)
            self._blocks_ = [replace(block, basis=None) for block in data.blocks]
            lifted = (b.lifted(f) for b, f in zip(data.blocks, factors, strict=True))
            # Pickling makes a strided array contiguous, and BLAS would then round differently.
            self.factors_ = [np.ascontiguousarray(factor) for factor in lifted]
        except BaseException:
            self._forget()
            raise
        return self

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _prepare(self, raw: list[Matrix], y: Any, given: tuple[Any, Any] | None) -> Training:
        n = raw[0].shape[0]
        if given is None:
            y = class_numbers(y, n)
            if lonely := np.count_nonzero(np.bincount(y) == 1):
                warnings.warn(
                    f"{lonely} of the classes in y have only 1 sample, which has no similar pair",
                    stacklevel=4,
                )
        else:
            pairs = as_pairs(given[0], n)
            given = pairs, as_labels(given[1], len(pairs))
        entries = sum(math.prod(view.shape) for view in raw if sparse.issparse(view))
        if entries > DENSE_ENTRY_LIMIT:
            raise ValueError(
                f"sparse X has {entries:,} entries once centred; the limit is "
                f"{DENSE_ENTRY_LIMIT:,}: keep fewer columns, with TruncatedSVD for example"
            )
        rng = generator(self.random_state)
        self.widths_ = [view.shape[1] for view in raw]
        scaling = ViewScaling.fit if as_flag(self.scale, "scale") else ViewScaling.centring
        self.scalings_ = [scaling(dense(view)) for view in raw]
        groups = [tuple(range(len(raw)))] if self._joint else [(k,) for k in range(len(raw))]
        return Training(raw, [self._block(raw, group, rng) for group in groups], rng, y, given)

    def _block(self, raw: list[Matrix], group: tuple[int, ...], rng: np.random.Generator) -> Block:
        most = None if self.max_features is None else as_count(self.max_features, "max_features")
        block = Block(group, tuple(self.scalings_[k] for k in group))
        features = block.features(raw)
        if (feature_map := self._feature_map(features, rng)) is not None:
            return replace(block, feature_map=feature_map)
        n, width = features.shape
        if (self._reduce_to_span and width >= n) or (most is not None and width > most):
            return replace(block, basis=principal_axes(features, most))
        return block

    @property
    def _n_features_out(self) -> int:
        return max(sum(factor.shape[1] for factor in self.factors_), 1)

    def _embed(self, views: list[Matrix]) -> Array:
        """The zero metric gives one column of zeros, which later pipeline steps accept."""
        points = np.zeros((views[0].shape[0], self._n_features_out))
        for rows in chunks(len(points), self.n_features_in_, least=512):
            part = [view[rows] for view in views]
            mapped = np.hstack(
                [b.features(part) @ f for b, f in zip(self._blocks_, self.factors_, strict=True)]
            )
            points[rows, : mapped.shape[1]] = mapped
        return points


class PairLearner(MetricLearner):
    """A method that learns from similar and dissimilar pairs."""

    pairs: str = "random"
    n_pairs: int | None = None
    n_neighbors: int = 3

    _pair_limit: ClassVar[int] = MOST_PAIRS

    def _default_n_pairs(self, data: Training) -> int:
        """The literature's 40 c (c - 1) for c classes, kept within sensible bounds."""
        c = int(data.classes.max()) + 1
        return min(max(40 * c * (c - 1), 1_000), 50_000)

    def _pairs(self, data: Training, near: Sequence[Array] = ()) -> tuple[Indices, Array]:
        """The user's pairs and labels or those drawn from y, kept as `pairs_`, `pair_labels_`.

        Neighbours are found in the views `near`, or else in those of `data`.
        """
        if data.given is not None:
            self._refuse_many(len(data.given[0]), "pass fewer")
        self.pairs_, self.pair_labels_ = data.given or self._draw(data, near)
        self._say(f"{len(self.pairs_):,} pairs of {len(data):,} samples")
        return self.pairs_, self.pair_labels_

    def _draw(self, data: Training, near: Sequence[Array]) -> tuple[Indices, Array]:
        n, k = len(data), as_count(self.n_neighbors, "n_neighbors")
        count = as_count(
            self._default_n_pairs(data) if self.n_pairs is None else self.n_pairs, "n_pairs", 2
        )
        if self.pairs == "all":
            self._refuse_many(n * (n - 1) // 2, "use pairs='random' and set n_pairs")
            return all_pairs(data.classes)
        if self.pairs == "random":
            self._refuse_many(count, "lower n_pairs")
            return random_pairs(data.classes, count, data.rng)
        if self.pairs == "neighbors":
            self._refuse_many(min(count, 2 * k * n), "lower n_pairs or n_neighbors")
            return neighbour_pairs(near or data.views, data.classes, k, count, data.rng)
        raise ValueError(f"pairs must be 'random', 'neighbors' or 'all', not {self.pairs!r}")

    def _refuse_many(self, count: int, remedy: str) -> None:
        if count > self._pair_limit:
            raise ValueError(
                f"{count:,} pairs are too many for {type(self).__name__} "
                f"(the limit is {self._pair_limit:,}): {remedy}"
            )
