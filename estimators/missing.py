"""Samples that lack whole views: each such view is predicted from those that the sample has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from cvxmetric.estimators.budget import FLOPS_AN_ENTRY, Budget
from cvxmetric.estimators.components import DENSE_ENTRY_LIMIT, leading_axes
from cvxmetric.estimators.inputs import Matrix, dense, stored_entries
from cvxmetric.estimators.scaling import SPARSE_SHARE, ViewScaling, density
from cvxmetric.formulations.checks import Array, Indices

AXES = 50  # a view: the others can predict little of its smaller components
MOST_AXES = 600  # in all, as each pattern of gaps inverts a block of their covariance
SHRINKAGE = 1.0  # the ridge is this times a view's mean variance, times components over samples
EM_STEPS = 5  # each leaves roughly the missing share of the error before it

MissingViews = bool | Literal["empty"]  # True: a row of NaN is missing; "empty": one of zeros too


class EmptyRowsWarning(UserWarning):
    """A sparse view has rows of zeros, which may stand for samples that lack the view."""


def as_missing_views(value: Any) -> MissingViews:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value == "empty":
        return "empty"
    raise ValueError(f"missing_views must be True or False, or 'empty', not {value!r}")


def most_axes(n_views: int) -> int:
    return max(min(AXES, MOST_AXES // n_views), 1)


def imputing_flops(n: int, widths: Sequence[int]) -> float:
    """About the work of one step, or of filling the gaps, if a third of the views is absent."""
    side = sum(min(width, most_axes(len(widths)), n) for width in widths)
    a_sample = 2 * side**2 + 10 * FLOPS_AN_ENTRY * side
    a_pattern = side**3 / 5 + FLOPS_AN_ENTRY * side**2
    return float(n * a_sample + min(n, 2 ** len(widths)) * a_pattern)


def absent_rows(view: Matrix) -> Array:
    """Which samples lack this view, whose rows are all finite or begin with NaN."""
    return np.isnan(dense(view[:, :1])).ravel()


def refuse_absent_views(views: Sequence[Matrix], names: Sequence[str]) -> None:
    for view, name in zip(views, names, strict=True):
        if absent_rows(view).all():
            state = "NaN" if np.isnan(dense(view[:1])).all() else "empty"
            raise ValueError(
                f"view {name!r} is {state} for every sample, so nothing can be learned"
            )


def empty_rows(view: Matrix) -> Array:
    """Which rows are all zero. A sparse view must store no zeros."""
    return np.diff(view.indptr) == 0 if sparse.issparse(view) else ~view.any(axis=1)


def with_empty_rows_absent(view: Matrix) -> Matrix:
    """The view with one NaN in each empty row, which is all that `absent_rows` looks for."""
    rows = np.flatnonzero(empty_rows(view))
    if not rows.size:
        return view
    marks = np.full(len(rows), np.nan)
    return view + sparse.csr_array((marks, (rows, np.zeros_like(rows))), shape=view.shape)


def doubt_about_empty_rows(views: Sequence[Matrix], names: Sequence[str]) -> str:
    """A warning's text if a sparse view has empty rows and others could stand in for it."""
    counts = []
    for view, name in zip(views, names, strict=True):
        count = np.count_nonzero(empty_rows(view))
        if count and (sparse.issparse(view) or density(view) < 1 - SPARSE_SHARE):
            counts.append(f"{count} in {name!r}")
    if not counts or len(views) == 1:
        return ""
    return (
        f"sparse views have empty rows ({', '.join(counts)}), which count as present; if those "
        "samples lack the view, pass missing_views='empty' (--missing-if-empty)"
    )


def completed_entries(view: Matrix) -> int:
    """About the entries that a view stores once its absent rows are predicted."""
    predicted = np.count_nonzero(absent_rows(view)) * view.shape[1] if sparse.issparse(view) else 0
    return stored_entries(view) + int(predicted)


def present(view: Matrix) -> Matrix:
    """The rows of the samples that have this view."""
    return view[~absent] if (absent := absent_rows(view)).any() else view


@dataclass(frozen=True, eq=False)
class ViewImputer:
    """The conditional mean of a Gaussian on all views' leading principal components.

    Its covariance is fitted to the incomplete samples by expectation-maximisation (Dempster,
    Laird and Rubin, 1977), with a ridge. It holds no sample.
    """

    scalings: Sequence[ViewScaling]
    axes: Sequence[Array]  # orthonormal, on each scaled view
    precision: Array  # the inverse covariance of all the components

    @classmethod
    def fit(
        cls, views: Sequence[Matrix], scalings: Sequence[ViewScaling], budget: Budget | None = None
    ) -> ViewImputer:
        most = most_axes(len(views))
        axes = [leading_axes([present(v)], [s], most) for v, s in zip(views, scalings, strict=True)]
        scores, absent = _scores(views, scalings, axes)
        owner = np.repeat(np.arange(len(axes)), [part.shape[1] for part in axes])
        variances = np.sum(scores**2, axis=0) / np.count_nonzero(~absent, axis=0)
        means = (np.bincount(owner, variances) / np.bincount(owner))[owner]
        ridge = np.diag(np.where(means > 0, SHRINKAGE * means * len(owner) / len(scores), 1.0))
        precision = np.linalg.inv(np.diag(variances) + ridge)
        steps = EM_STEPS if absent.any() else 1
        if budget is not None:
            each = imputing_flops(len(scores), [view.shape[1] for view in views])
            if (fewer := budget.most(steps, 1, lambda steps: steps * each, share=1 / 3)) < steps:
                budget.cuts.append(f"{fewer} of the {steps} steps that model the missing views")
                steps = fewer
        for _ in range(steps):
            precision = np.linalg.inv(
                _expected_scatter(scores, absent, precision) / len(scores) + ridge
            )
        return cls(list(scalings), axes, np.ascontiguousarray(precision))

    def completed(self, views: Sequence[Matrix]) -> list[Matrix]:
        """The views, with a prediction in their own units for each absent row."""
        gaps = [absent_rows(view) for view in views]
        rows = np.flatnonzero(np.any(gaps, axis=0))
        if not rows.size:
            return list(views)
        scores, absent = _scores([view[rows] for view in views], self.scalings, self.axes)
        scores = _conditional_means(scores, absent, self.precision)
        parts = np.hsplit(scores, np.cumsum([axes.shape[1] for axes in self.axes])[:-1])
        whole = list(views)
        for k, (scaling, axes) in enumerate(zip(self.scalings, self.axes, strict=True)):
            if gaps[k].any():
                _refuse_large_prediction(views[k])
                scaled = parts[k][gaps[k][rows]] @ axes.T
                units = np.where(scaling.scale > 0, scaling.scale, np.inf)
                whole[k] = _with_rows(views[k], gaps[k], scaling.centre + scaled / units)
        return whole


def _refuse_large_prediction(view: Matrix) -> None:
    if completed_entries(view) - stored_entries(view) > DENSE_ENTRY_LIMIT:
        raise ValueError(
            f"{np.count_nonzero(absent_rows(view)):,} samples lack a sparse view of "
            f"{view.shape[1]:,} columns, and their predicted rows are dense; the limit is "
            f"{DENSE_ENTRY_LIMIT:,} entries: use fewer samples, or drop the view's rare columns"
        )


def _with_rows(view: Matrix, gaps: Array, rows: Array) -> Matrix:
    """A copy with these rows in its gaps."""
    if sparse.issparse(view):
        stacked = sparse.vstack([view[~gaps], sparse.csr_array(rows)], format="csr")
        sources = np.r_[np.flatnonzero(~gaps), np.flatnonzero(gaps)]
        return stacked[np.argsort(sources)]
    filled = view.copy()
    filled[gaps] = rows
    return filled


def _scores(
    views: Sequence[Matrix], scalings: Sequence[ViewScaling], axes: Sequence[Array]
) -> tuple[Array, Array]:
    """The principal components of all views side by side, and which are absent, and so zero."""
    scores, absent = [], []
    for view, scaling, basis in zip(views, scalings, axes, strict=True):
        gaps = absent_rows(view)
        part = np.zeros((view.shape[0], basis.shape[1]))
        if not gaps.all():
            part[~gaps] = scaling.product(present(view), basis)
        scores.append(part)
        absent.append(np.broadcast_to(gaps[:, None], part.shape))
    return np.hstack(scores), np.hstack(absent)


def _patterns(absent: Array) -> Iterator[tuple[Indices, Indices]]:
    """Each set of absent components, after the rows that have it."""
    patterns: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(absent.any(axis=1)).tolist():
        patterns.setdefault(absent[row].tobytes(), []).append(row)
    return ((np.array(rows), np.flatnonzero(absent[rows[0]])) for rows in patterns.values())


def _conditional_means(scores: Array, absent: Array, precision: Array) -> Array:
    """`scores`, whose absent components are zero, with their predictions in place."""
    means, gradients = scores.copy(), scores @ precision
    for rows, gap in _patterns(absent):
        block = precision.take(gap, axis=0).take(gap, axis=1)
        means[np.ix_(rows, gap)] = -np.linalg.solve(block, gradients[np.ix_(rows, gap)].T).T
    return means


def _expected_scatter(scores: Array, absent: Array, precision: Array) -> Array:
    """The E-step: that of the conditional means, plus the conditional covariances."""
    means = scores.copy()
    gradients = scores @ precision
    uncertainty = np.zeros_like(precision)
    for rows, gap in _patterns(absent):
        covariance = np.linalg.inv(precision.take(gap, axis=0).take(gap, axis=1))
        means[np.ix_(rows, gap)] = -gradients[np.ix_(rows, gap)] @ covariance
        uncertainty[np.ix_(gap, gap)] += len(rows) * covariance
    return means.T @ means + uncertainty
