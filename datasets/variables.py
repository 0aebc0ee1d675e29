"""Finding the views and the labels among the variables of a .mat or .npz file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.dataset import Dataset, are_whole, assemble, split_by_widths
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import find, hints_at_labels, in_counting_order, words
from cvxmetric.datasets.options import Options, listed, only_labels, option

VIEW_NAME_LISTS = ("view names", "viewnames", "view meaning")

Variables = dict[str, Any]


def from_variables(name: str, variables: Variables, options: Options) -> Dataset:
    asked = [] if options.widths else options.views or []
    known = list(variables)
    chosen = [known[find(view, known, "variable")] for view in asked]
    label_name = _label_variable(variables, chosen, options)
    y = _as_label_vector(variables[label_name])
    if y is None:
        raise ValueError(
            f"{label_name!r} cannot hold the labels: they must be a vector of numbers, "
            "a cell of text, or a one-hot matrix"
        )
    rest = {key: value for key, value in variables.items() if key != label_name}
    views = _named_views(rest, chosen or _view_variables(rest, len(y)))
    views = _with_samples_as_rows(views, len(y), label_name, options.samples)
    data = assemble(name, views, y, options.missing_views)
    if options.widths and options.widths != data.widths:
        if len(views) > 1:
            raise ValueError(f"the views have the widths {data.widths}, not {options.widths}")
        views = split_by_widths(data.views[0], options.widths)
        return assemble(name, views, y, options.missing_views)
    return data


def _is_matrix(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) or sparse.issparse(value)
    return is_array and value.ndim in (1, 2) and value.dtype.kind not in "US"


def _is_table(value: Any) -> bool:
    return _is_matrix(value) and value.ndim == 2 and min(value.shape) > 1


def _is_cell_of_views(value: Any) -> bool:
    return isinstance(value, list) and any(map(_is_table, value))


def _dense(value: Any) -> NDArray[Any]:
    Budget().spend(math.prod(value.shape))
    return value.toarray() if sparse.issparse(value) else value


def _as_label_vector(value: Any) -> NDArray[Any] | None:
    if isinstance(value, list) and value:
        if all(isinstance(cell, str) for cell in value):
            Budget().spend(len(value) * max(map(len, value)))
            return np.array(value)
        if not all(map(_is_matrix, value)):
            return None
        if all(cell.shape == (1, 1) for cell in value):
            return np.array([_dense(cell).item() for cell in value])
        first, *copies = (_dense(cell) for cell in value)  # often there is one copy a view
        same = all(np.array_equal(first, copy) for copy in copies)
        return _as_label_vector(first) if same else None
    if not (isinstance(value, np.ndarray) or sparse.issparse(value)):
        return None
    if value.dtype.kind not in "biufUS" or value.ndim not in (1, 2) or 0 in value.shape:
        return None
    array = _dense(value)
    if array.size == max(array.shape):
        return array.ravel()
    if array.dtype.kind in "US":
        return None
    one_hot = array if len(array) >= array.shape[1] else array.T
    if np.isin(one_hot, (-1, 0, 1)).all() and ((one_hot == 1).sum(axis=1) == 1).all():
        return one_hot.argmax(axis=1)
    return None


def _label_variable(variables: Variables, views: list[str], options: Options) -> str:
    known = [name for name in variables if name not in views]
    if options.labels is not None:
        return known[find(options.labels, known, "variable")]
    sides = {
        side
        for value in variables.values()
        for part in (value if isinstance(value, list) else [value])
        if _is_table(part)
        for side in part.shape
    }
    vectors: dict[str, NDArray[Any]] = {}
    for name in sorted(known, key=lambda name: not hints_at_labels(name)):
        value = variables[name]
        if not hints_at_labels(name) and (_is_table(value) or _is_cell_of_views(value)):
            continue
        y = _as_label_vector(value)
        if y is None or len(y) < 2 or any(np.array_equal(y, seen) for seen in vectors.values()):
            continue
        vectors[name] = y
    classes = [
        name
        for name, y in vectors.items()
        if len(y) in sides and len(np.unique(y)) < len(y) and (y.dtype.kind in "US" or are_whole(y))
    ]
    # Labels of the wrong length come last, so that the message can give both lengths.
    hinted = [name for name in vectors if hints_at_labels(name)]
    fitting = [name for name in hinted if len(vectors[name]) in sides]
    candidates = [name for name in fitting if name in classes] or fitting or hinted or classes
    return only_labels(candidates, known, "variable")


def _view_variables(variables: Variables, n: int) -> list[str]:
    cells = [name for name, value in variables.items() if _is_cell_of_views(value)]
    cells = [name for name in cells if not hints_at_labels(name)] or cells
    if len(cells) > 1:
        raise ValueError(
            f"more than one cell could hold the views: {listed(cells)}; "
            f"choose, as in {option('views', cells[:1])}"
        )
    if cells:
        return cells
    tables = [name for name, value in variables.items() if _is_table(value)]
    tables = [name for name in tables if not _repeats_labels(name, variables[name])]
    if not tables:
        raise ValueError(f"none of the variables is a matrix of features: {listed(variables)}")
    # A vector is a view if it is numbered like the others (X1, X2, X3) or holds measurements.
    stems = {name.rstrip("0123456789") for name in tables}
    narrow = [
        name
        for name, value in variables.items()
        if _is_matrix(value)
        and math.prod(value.shape) == n == max(value.shape)
        and (name.rstrip("0123456789") in stems or not are_whole(_dense(value)))
    ]
    return sorted(tables + narrow, key=in_counting_order)


def _repeats_labels(name: str, value: Any) -> bool:
    return hints_at_labels(name) and _as_label_vector(value) is not None


def _named_views(variables: Variables, chosen: list[str]) -> Variables:
    views: Variables = {}
    for name in chosen:
        value = variables[name]
        if isinstance(value, list):
            views |= {f"{name}{{{k}}}": cell for k, cell in enumerate(value, 1)}
        else:
            views[name] = value
    for name, view in views.items():
        if not _is_matrix(view):
            raise ValueError(f"{name!r} is not a matrix of numbers, so it cannot be a view")
    stored = [value for name, value in variables.items() if words(name) in VIEW_NAME_LISTS]
    titles = _as_label_vector(stored[0]) if stored else None
    in_order = chosen == sorted(chosen, key=in_counting_order)
    if titles is not None and in_order and len(titles) == len(set(titles)) == len(views):
        return dict(zip(titles.astype(str).tolist(), views.values(), strict=True))
    return views


def _with_samples_as_rows(views: Variables, n: int, labels: str, samples: str | None) -> Variables:
    """The number of labels orients each view; a square one follows the others, or `samples`."""
    views = {name: view[:, None] if view.ndim == 1 else view for name, view in views.items()}
    for name, view in views.items():
        if n not in view.shape:
            raise ValueError(
                f"{name!r} is {view.shape[0]} x {view.shape[1]}, but {labels!r} has {n} labels; "
                f"if it is not a view, name the views with {option('views', ['A', 'B'])}"
            )
    oblong = [view for view in views.values() if view.shape != (n, n) and _is_table(view)]
    seen = {"rows" if view.shape[0] == n else "columns" for view in oblong}
    samples = samples or (seen.pop() if len(seen) == 1 else None)
    oriented = {}
    for name, view in views.items():
        square = view.shape == (n, n)
        if square and samples is None and (_dense(view) != _dense(view.T)).any():
            raise ValueError(
                f"{name!r} is square ({n} x {n}), so its samples could be its rows or its "
                f"columns; say which with {option('samples', 'rows')} or "
                f"{option('samples', 'columns')}"
            )
        oriented[name] = (
            view.T if (samples == "columns" if square else view.shape[0] != n) else view
        )
    return oriented
