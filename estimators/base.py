"""What all estimators share. A method is a subclass that poses a problem on `Training`."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from cvxmetric.estimators import solving
from cvxmetric.estimators.budget import Budget
from cvxmetric.estimators.docstrings import inherit_docstring
from cvxmetric.estimators.fitted import LearnedMetric
from cvxmetric.estimators.frames import row_index
from cvxmetric.estimators.inputs import (
    as_flag,
    distinct_samples,
    generator,
    holds_pairs,
    labelled_rows,
    pair_signs,
    warn,
)
from cvxmetric.estimators.metric_learn import MetricLearnAdvice
from cvxmetric.estimators.missing import (
    EmptyRowsWarning,
    MissingViews,
    ViewImputer,
    as_missing_views,
    doubt_about_empty_rows,
    refuse_absent_views,
)
from cvxmetric.estimators.preparation import EIGH_FLOPS, Reduction, fitted_scalings
from cvxmetric.estimators.scaling import scale_by_view, warn_of_uneven_scales
from cvxmetric.estimators.training import Block, FeatureMap, Posed, Training
from cvxmetric.estimators.views import Samples, read_views
from cvxmetric.formulations.checks import Array, as_count, as_labels, as_pairs
from cvxmetric.solvers.registry import SolverLike
from cvxmetric.solvers.solution import Solution, Status

IMPORTANCE_SAMPLES = 2_000  # their variances are within a few percent of all samples'


@dataclass_transform(eq_default=False, kw_only_default=True)
@dataclass(eq=False, repr=False)
class MetricLearner(MetricLearnAdvice, LearnedMetric):
    """A transformer whose Euclidean distances are those of a learned metric.

    A subclass lists its parameters as annotated class attributes, describes them in its docstring,
    and implements `_pose`, or `_learn` if it poses no problem.

    Parameters
    ----------
    views : list of int or mapping
        The widths of the views that stand side by side in X, or a mapping from each view's name
        to its width or its columns (names, positions or a slice). None is one view, or those of
        a list or mapping X.
    scale : bool or {"columns", "rows"}, or a list or mapping of them by view
        "columns" standardises a view and "rows" gives its rows unit length; then its mean squared
        distance is made 1. True is "rows" if more than half of the view is zero, else "columns".
        False only centres it.
    max_features : int or None
        Keep this many principal components of each view, or of all together if the method has
        one metric. Sparse input then stays sparse.
    missing_views : bool or "empty"
        Accept samples whose whole view is NaN, and predict that view from their others. With
        "empty", a row of zeros is missing too, so a sparse view needs no NaN.
    unlabelled : label or None
        The value of y that marks a sample without a class. Such rows are in no pair or triplet,
        but count for scaling and principal components.
    solver : str, Solver or callable
        As in `cvxmetric.solve`.
    tol : float
        The proved relative gap at which the solver stops.
    max_iter : int or None
        The most iterations of the solver.
    max_time : float or None
        Seconds for the whole fit. If they are too few to start solving, fewer components,
        samples or pairs are used, with a warning.
    warm_start : bool
        On the same data, draw the last fit's pairs again and start from its solution.
    random_state : int, Generator, RandomState or None
        The seed of the pairs and of other draws.
    verbose : bool
        Print progress on standard error.
    verbose_feature_names_out : bool
        Begin each output column's name with that of its view.

    Attributes
    ----------
    factors_ : list of ndarray
        For each view a factor F, such that its metric on the scaled features is F F'. A method
        that learns one metric on all the views has one factor.
    metrics_ : list of ndarray
        Those square matrices, built when asked for.
    components_ : ndarray of shape (coordinates, features)
        The linear map in the original units, as in metric-learn.
    view_importances_ : ndarray of shape (views,)
        Each view's share of the mean squared learned distance between training samples.
    view_names_ : list of str
        The views' names.
    widths_ : list of int
        The views' widths.
    scalings_ : list
        Each view's scaling.
    problem_ : Problem
        The problem that was posed. It holds the scaled training data.
    solution_ : Solution
        Its answer, with the status and the proved gap.
    metric_objective_ : float
        The objective of the metric that `transform` uses. It is `solution_.objective` for all
        methods but `MTSRML`, which changes its matrices after solving.
    n_iter_ : int
        The solver's iterations, or 1 if it needed none.
    n_features_in_ : int
        The number of columns in X.
    """

    views: Sequence[int] | Mapping[Any, Any] | None = None
    _: KW_ONLY
    scale: Any = True
    max_features: int | None = None
    missing_views: MissingViews = False
    unlabelled: Any = None
    solver: SolverLike = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    max_time: float | None = None
    warm_start: bool = False
    random_state: Any = None
    verbose: bool = False
    verbose_feature_names_out: bool = False

    our_reading: ClassVar[bool] = False  # True: we could not check the method against its paper
    _joint: ClassVar[bool] = False  # one factor on the views side by side, not one per view
    _reduce_to_span: ClassVar[bool] = True  # False: the method is at home with wide views
    _kernel: ClassVar[bool] = False  # True: the metric acts on the output of `_feature_maps`
    _passes: ClassVar[int] = 40  # over the data, that `max_time` must leave room for
    _from_classes_ = True  # a fit to pairs or triplets sets its own to False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(eq=False, repr=False, kw_only=True)(cls)
        inherit_docstring(cls)

    def fit(self, X: Any, y: Any = None, **unsupported: Any) -> Self:
        """Learn from class labels.

        Parameters
        ----------
        X : array, sparse matrix or data frame, or a list or mapping of views
            The samples. An array of shape (count, 2, features) holds pairs, as in metric-learn.
        y : array of shape (samples,)
            The classes or, for pairs, +1 or True where they are similar.
        **unsupported
            None is accepted. The error for one of metric-learn's says what to write instead.

        Returns
        -------
        self
        """
        self._refuse_fit_keywords(unsupported)
        if holds_pairs(X):
            samples, pairs = distinct_samples(X, 2, "pairs")
            return self.fit_pairs(samples, pairs, pair_signs(y, len(pairs)))
        return self._fit(X, y=y)

    def fit_pairs(self, X: Any, pairs: Any, labels: Any) -> Self:
        """Learn from pairs of your own.

        Parameters
        ----------
        X : array, sparse matrix or data frame, or a list or mapping of views
            The samples.
        pairs : array of shape (count, 2)
            Row numbers in X.
        labels : array of shape (count,)
            +1 for a similar pair, -1 for a dissimilar one.

        Returns
        -------
        self
        """
        return self._fit(X, pairs=pairs, labels=labels)

    @property
    def additions(self) -> list[str]:
        """The steps of ours that these parameters switch on; empty for a method as published.

        After a fit to pairs or triplets, the steps that need class labels are left out, since they
        did not run. The scaling of the views is not listed: every method and rival gets the same.
        """
        shared = {
            f"PCA to {self.max_features} features": self.max_features is not None,
            "missing views predicted": bool(self.missing_views),
        }
        return [step for step, on in (self._own_steps() | shared).items() if on]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags

    def _pose(self, data: Training) -> Posed:
        """The method's problem, not yet solved."""
        raise NotImplementedError(f"{type(self).__name__} poses no problem")

    def _learn(self, data: Training) -> Sequence[Array]:
        """F_k with M_k = F_k F_k' for each block."""
        posed = self._pose(data)
        return posed.factors(self._solve(posed, data))

    def _own_steps(self) -> dict[str, bool]:
        """Each step that we add to this method, and whether it is on."""
        return {}

    def _feature_maps(self, data: Training, most: int | None) -> Iterator[FeatureMap]:
        """A picklable non-linear map of each view, fitted here, with at most `most` outputs."""
        raise NotImplementedError

    def _set_up_flops(self, n: int, width: int) -> float:
        """About the work on one block until a solver has made a few iterations."""
        return self._passes * (n * width**2 / 2 + EIGH_FLOPS * width**3 / 4)

    def _solve(
        self, posed: Posed, data: Training, planned_stop: bool = False, **overrides: Any
    ) -> Solution:
        """Solve with this estimator's settings, and keep `problem_`, `solution_` and `n_iter_`."""
        settings = {name: getattr(self, name) for name in ("solver", "tol", "max_iter")}
        settings["start"] = solving.warm_start(posed.problem, data.previous) or posed.start
        settings["max_time"] = data.budget.for_solver
        solution = solving.solved(posed.problem, self._say, **(settings | overrides))
        self.problem_: Any = posed.problem
        self.solution_, self.n_iter_ = solution, max(solution.iterations, 1)
        self.metric_objective_ = solution.objective
        self._say(solving.ending(solution))
        if not (solution.converged or (planned_stop and solution.status is Status.ITERATION_LIMIT)):
            solving.warn_of_ending(type(self).__name__, solution, self.tol)
        return solution

    def _say(self, text: str) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: {text}", file=sys.stderr, flush=True)

    def _fit(self, X: Any, **guidance: Any) -> Self:
        try:
            data = self._prepare(X, **guidance)
            factors = self._learn(data)
            self._blocks_ = [replace(block, basis=None) for block in data.blocks]
            lifted = (b.lifted(f) for b, f in zip(data.blocks, factors, strict=True))
            # Storing makes a strided array contiguous, and BLAS would then round differently.
            self.factors_ = [np.ascontiguousarray(factor) for factor in lifted]
            step = -(-len(data) // IMPORTANCE_SAMPLES)
            variances = self._view_variances([view[::step] for view in data.raw])
            self.view_importances_ = variances / (variances.sum() or 1.0)
            self._warn_of_causes(data)
        except BaseException:
            self._forget()
            raise
        return self

    def _warn_of_causes(self, data: Training) -> None:
        choices = scale_by_view(self.scale, self._layout_.names)
        unscaled = [view for view, how in zip(data.raw, choices, strict=True) if not how]
        if unscaled and hasattr(self, "solution_") and not self.solution_.converged:
            warn_of_uneven_scales(unscaled)
        if data.budget.cuts:
            warn(
                f"max_time={self.max_time:g} is too short for all the data, so "
                f"{type(self).__name__} used {' and '.join(data.budget.cuts)}",
                ConvergenceWarning,
            )

    def _forget(self) -> dict[str, Any]:
        """Remove what the last fit left, and return it."""
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        for name in fitted:
            delattr(self, name)
        return fitted

    def _prepare(self, X: Any, **guidance: Any) -> Training:
        """The training data, with `y`, `pairs` and `labels`, or `triplets` as its guidance."""
        last = self._forget()
        budget = Budget.of(self.max_time)
        as_missing_views(self.missing_views)
        for name in ("warm_start", "verbose_feature_names_out"):
            as_flag(getattr(self, name), name)
        if not (self.warm_start and "solution_" in last):
            last.clear()
        seeded = isinstance(self.random_state, int | np.integer) or "_first_rng_" not in last
        rng = generator(self.random_state) if seeded else last["_first_rng_"]
        self._first_rng_ = copy.deepcopy(rng)
        previous = (last["problem_"], last["solution_"]) if last else None

        samples = read_views(self, X)
        self._layout_, self.widths_ = samples.layout, list(samples.layout.widths)
        data = _guided(samples, rng, self.unlabelled, **guidance)
        self._from_classes_ = data.y is not None
        return self._with_blocks(samples, replace(data, budget=budget, previous=previous))

    def _groups(self, n_views: int) -> list[tuple[int, ...]]:
        """The views of each block."""
        return [tuple(range(n_views))] if self._joint else [(k,) for k in range(n_views)]

    def _with_blocks(self, samples: Samples, data: Training) -> Training:
        names = samples.layout.names
        choices = scale_by_view(self.scale, names)
        reduction, count = Reduction(
            self._groups(len(names)),
            None if self.max_features is None else as_count(self.max_features, "max_features"),
            self._reduce_to_span,
            self._kernel,
            self._set_up_flops,
            bool(self.missing_views),
        ).within(data.budget, samples.views, may_drop=data.y is not None)
        used = None
        if count < len(samples):
            data = data.with_fewer_samples(count)
            used = data.rows
            data.budget.cuts.append(f"{len(data.classes):,} of the {len(samples):,} samples")
        checked = samples.checked(self.missing_views, used)
        refuse_absent_views(checked, names)
        doubt = doubt_about_empty_rows(checked, names)
        if doubt:
            warn(doubt, EmptyRowsWarning)
        raw = reduction.stored_for_work(checked)
        self.scalings_ = fitted_scalings(raw, choices, names)
        self._imputer_ = None
        if self.missing_views:
            self._imputer_ = ViewImputer.fit(raw, self.scalings_, data.budget)
        data = replace(data, raw=self._imputer_.completed(raw) if self._imputer_ else raw)

        blocks = [Block(g, tuple(self.scalings_[k] for k in g)) for g in reduction.groups]
        if self._kernel:
            maps = zip(blocks, self._feature_maps(data, reduction.most), strict=True)
            blocks = [replace(block, feature_map=feature_map) for block, feature_map in maps]
        else:
            blocks = [reduction.block(data.raw, block) for block in blocks]
        if used is None and data.rows is not None:
            data = replace(data, raw=[view[data.rows] for view in data.raw])
        return replace(data, blocks=blocks)


inherit_docstring(MetricLearner)


def _guided(samples: Samples, rng: np.random.Generator, marker: Any, **given: Any) -> Training:
    """Training data that has no blocks yet, with its checked classes, pairs or triplets."""
    data = Training(samples.views, [], rng)
    n = len(samples)
    if "triplets" in given:
        return replace(data, triplets=as_pairs(given["triplets"], n, "triplets", width=3))
    if "pairs" in given:
        pairs = as_pairs(given["pairs"], n)
        return replace(data, given=(pairs, as_labels(given["labels"], len(pairs))))
    y = given["y"]
    if samples.reordered and row_index(y) is not None and samples.index.isin(y.index).all():
        y = y.loc[samples.index]
    rows, classes = labelled_rows(y, n, marker)
    if lonely := np.count_nonzero(np.bincount(classes) == 1):
        warn(f"{lonely} of the classes in y have only 1 sample, which has no similar pair")
    return replace(data, y=classes, rows=rows if len(rows) < n else None)
