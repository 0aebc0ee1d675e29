"""Finding the views in X: by widths, by column names, or as a list or a mapping of tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array, validate_data

from cvxmetric.estimators import frames
from cvxmetric.estimators.inputs import Matrix, same_rows, warn
from cvxmetric.estimators.missing import MissingViews, absent_rows, with_empty_rows_absent
from cvxmetric.formulations.checks import Indices, as_count

# Common types are widened, and all values checked, only for the rows that are used.
AS_NUMBERS = {
    "dtype": [np.float64, np.float32, np.int64, np.int32, np.uint8],
    "accept_sparse": "csr",
    "ensure_all_finite": False,
}


@dataclass(frozen=True, eq=False)
class Layout:
    """Which columns of X make which view."""

    names: list[str]
    widths: list[int]
    headings: list[list[str] | None]  # of each view, if it came from a frame
    positions: list[list[int]] | None = None  # in X, if `views` picked them

    @classmethod
    def unnamed(cls, widths: list[int]) -> Layout:
        return cls(_names(None, len(widths)), widths, [None] * len(widths))

    @property
    def columns(self) -> list[Any]:
        """For each view, what selects its columns in X."""
        return self.positions or [slice(*span) for span in pairwise(np.cumsum([0, *self.widths]))]


@dataclass(frozen=True, eq=False)
class Samples:
    """The views of X as arrays of numbers, whose values are not yet checked."""

    layout: Layout
    views: list[Matrix]
    index: Any = None  # of the frames that they came from
    reordered: bool = False  # whether those frames had their rows in different orders

    def __len__(self) -> int:
        return self.views[0].shape[0]

    def checked(self, missing_views: MissingViews, rows: Indices | None = None) -> list[Matrix]:
        """These rows in float64, which is not copied. NaN may only stand for a whole view."""
        views = [_widened(view if rows is None else view[rows]) for view in self.views]
        numbers = np.arange(len(self)) if rows is None else rows
        for view, name in zip(views, self.layout.names, strict=True):
            _require_finite(view, name, numbers, bool(missing_views))
        if missing_views == "empty":
            views = [with_empty_rows_absent(view) for view in views]
        if missing_views:
            viewless = numbers[np.all([absent_rows(view) for view in views], axis=0)]
            if viewless.size:
                state = "empty or NaN" if missing_views == "empty" else "NaN"
                raise ValueError(f"row {viewless[0]} of X is {state} in every view")
        return views


def checked_views(given: Sequence[Any], names: list[str], missing_views: bool) -> list[Matrix]:
    """Float64 views of equally many rows, held to the same rules as an estimator's X."""
    views = same_rows(_as_numbers(given, names))
    layout = Layout(names, [view.shape[1] for view in views], [None] * len(views))
    return Samples(layout, views).checked(missing_views)


def read_views(model: Any, X: Any, layout: Layout | None = None) -> Samples:
    """X's views by the layout that was fitted or, in `fit`, by the model's `views`."""
    listed = [part for part in X if part is not None] if isinstance(X, list | tuple) else []
    if isinstance(X, Mapping) or (listed and all(np.ndim(part) == 2 for part in listed)):
        return _from_tables(model, X, layout)
    if _picks_columns(model.views) if layout is None else layout.positions:
        return _from_columns(model, X, layout)
    array = validate_data(model, X, reset=layout is None, **AS_NUMBERS)
    if layout is None:
        widths = [array.shape[1]] if model.views is None else _as_widths(model.views)
        if sum(widths) != array.shape[1]:
            raise ValueError(
                f"views {widths} cover {sum(widths)} columns, but X has {array.shape[1]}"
            )
        found = frames.text_headings(X)
        headings = [found and found[part] for part in Layout.unnamed(widths).columns]
        layout = Layout(_names(model.views, len(widths)), widths, headings)
    return Samples(layout, [array[:, part] for part in layout.columns], frames.row_index(X))


def _from_columns(model: Any, X: Any, layout: Layout | None) -> Samples:
    """One table, of which only the chosen columns need to hold numbers."""
    found, fitting = frames.headings(X), layout is None
    table = X if found else check_array(X, input_name="X", **AS_NUMBERS)
    if layout is None:
        layout = _picked(model.views, table)
    positions = layout.columns
    if found and not fitting and all(layout.headings):
        named = zip(layout.headings, layout.names, strict=True)
        positions = [frames.positions_of(wanted or [], found, name) for wanted, name in named]
    else:
        validate_data(model, table, reset=fitting, skip_check_array=True)
    parts = [_safe_indexing(table, columns, axis=1) for columns in positions]
    return Samples(layout, _as_numbers(parts, layout.names), frames.row_index(X))


def _picked(views: Mapping[Any, Any], table: Any) -> Layout:
    names = _names(views, len(views))
    found = frames.headings(table)
    positions = [frames.chosen_columns(views[key], table, str(key)) for key in views]
    if not all(positions):
        raise ValueError(f"views gives {names[positions.index([])]!r} no column")
    if unused := sorted(set(range(table.shape[1])).difference(*positions)):
        shown = frames.listed([found[k] for k in unused] if found else unused)
        warn(f"these columns of X are in none of the views, and are not used: {shown}")
    headings = [found and [found[k] for k in columns] for columns in positions]
    return Layout(names, list(map(len, positions)), headings, positions)


def _from_tables(model: Any, X: Any, layout: Layout | None) -> Samples:
    """A list or a mapping of views."""
    fitting = layout is None
    named_by = model.views if isinstance(model.views, Mapping) else X
    names = _names(named_by, len(X)) if layout is None else layout.names
    parts = _by_name(X, names, model.missing_views and not fitting) if isinstance(X, Mapping) else X
    if len(parts) != len(names):
        raise ValueError(f"expected {len(names)} views, but got {len(parts)}")
    headings = [frames.text_headings(part) for part in parts]
    parts, index, reordered = frames.matched_rows(list(parts), names, model.missing_views)
    if layout is not None:
        n = next(np.shape(part)[0] for part in parts if part is not None)
        absent = (np.broadcast_to(np.nan, (n, width)) for width in layout.widths)
        parts = [gap if part is None else part for part, gap in zip(parts, absent, strict=True)]
    views = same_rows(_as_numbers(parts, names))

    widths = [view.shape[1] for view in views]
    expected = (
        layout.widths if layout else _as_widths(widths if model.views is None else model.views)
    )
    if expected != widths:
        raise ValueError(f"expected views of widths {expected}, but got {widths}")
    layout = layout or Layout(names, widths, headings)
    for name, seen, now in zip(names, layout.headings, headings, strict=True):
        if seen and now and seen != now:
            raise ValueError(
                f"the feature names of view {name!r} must be those of fit, in the same order: "
                f"expected {frames.listed(seen)}, but got {frames.listed(now)}"
            )
    if fitting or not any(layout.headings):
        validate_data(model, _header(headings, sum(widths)), reset=fitting, skip_check_array=True)
    return Samples(layout, views, index, reordered)


def _by_name(X: Mapping[Any, Any], names: list[str], may_lack: bool) -> list[Any]:
    """The views in the order of `names`, with None for one that is left out."""
    given = {str(key): part for key, part in X.items() if part is not None}
    if not given or given.keys() - names or (len(given) < len(names) and not may_lack):
        raise ValueError(f"expected the views {names}, but X holds {list(given)}")
    return [given.get(name) for name in names]


def _header(headings: list[list[str] | None], width: int) -> Any:
    """An empty table, from which scikit-learn records or compares the width and the names."""
    names = [name for part in headings for name in part or ()]
    if len(names) == len(set(names)) == width:
        import pandas as pd

        return pd.DataFrame(columns=names)
    return np.empty((0, width))


def _as_numbers(parts: Sequence[Any], names: list[str]) -> list[Matrix]:
    views = []
    for part, name in zip(parts, names, strict=True):
        try:
            views.append(check_array(part, **AS_NUMBERS))
        except ValueError as error:
            raise ValueError(f"view {name!r}: {error}") from None
    return views


def _names(views: Any, count: int) -> list[str]:
    return (
        list(map(str, views)) if isinstance(views, Mapping) else [f"view{k}" for k in range(count)]
    )


def _picks_columns(views: Any) -> bool:
    return isinstance(views, Mapping) and not all(isinstance(v, Integral) for v in views.values())


def _as_widths(views: Any) -> list[int]:
    if _picks_columns(views):
        raise ValueError("views picks columns of one table, but X is a list or a mapping of views")
    if isinstance(views, str) or not np.iterable(views):
        raise ValueError(f"views must be a list of widths, such as [76, 216], not {views!r}")
    widths = list(views.values() if isinstance(views, Mapping) else views)
    if any(getattr(width, "ndim", 0) for width in widths):
        raise ValueError("views must be the widths of the views; pass the arrays to fit")
    return [as_count(width, "each width in views") for width in widths]


def _widened(view: Matrix) -> Matrix:
    if not sparse.issparse(view):
        return view.astype(np.float64, copy=False)
    rows = sparse.csr_array(view, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def _require_finite(view: Matrix, name: str, numbers: Indices, missing_views: bool) -> None:
    """Only whole rows of NaN pass, and only if samples may lack a view."""
    if np.isfinite(view.data if sparse.issparse(view) else view).all():
        return
    gaps = np.asarray((view != view).sum(axis=1))
    infinite = np.asarray((abs(view) == np.inf).sum(axis=1))
    if infinite.any():
        raise ValueError(f"view {name!r} contains infinity in row {numbers[infinite.argmax()]}")
    if (partly := (gaps > 0) & (gaps < view.shape[1])).any():
        raise ValueError(
            f"view {name!r} contains NaN in part of row {numbers[partly.argmax()]}: fill it in "
            "first, with SimpleImputer for example. missing_views=True is for whole views of NaN"
        )
    if not missing_views:
        raise ValueError(
            f"view {name!r} is all NaN in row {numbers[gaps.argmax()]}; if samples may lack a "
            "view, pass missing_views=True"
        )
