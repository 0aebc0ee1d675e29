"""Which variable of a .mat or .npz file holds the labels, and the shapes that they come in."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.arrays import (
    Unreadable,
    are_whole,
    cells,
    dense,
    is_numeric,
    is_table,
    opaque,
    size_of,
    stored,
)
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import base_of, is_label_name, names_labels, names_splits
from cvxmetric.datasets.options import Options, listed, only_labels, option


def as_labels(value: Any) -> NDArray[Any]:
    """One label per sample. The ValueError otherwise says what the value is: "is empty"."""
    if isinstance(value, list):
        return _from_cell(value)
    if isinstance(value, Unreadable):
        raise ValueError(str(value))
    if isinstance(value, str):
        raise ValueError("is one row of text; save it as a column, or as a cell of text")
    if value.dtype.kind not in "biufUS" or value.ndim == 0:
        raise ValueError("is not a vector of numbers, a cell of text, or a one-hot matrix")
    if 0 in value.shape:
        raise ValueError("is empty")
    if sum(side > 1 for side in value.shape) <= 1:
        return dense(value).ravel()
    fault = f"is a {size_of(value)} array, and not one-hot"
    if value.ndim > 2 or not is_numeric(value):
        raise ValueError(fault)
    table = value if value.shape[0] >= value.shape[1] else value.T
    if sparse.issparse(table) and table.nnz == table.shape[0] == (table == 1).sum():
        table = table.tocsr()
        if (np.diff(table.indptr) == 1).all():
            return table.indices
    table = dense(table)
    if (table == table[:, :1]).all():  # one copy per view
        return table[:, 0]
    if not np.isin(table, (-1, 0, 1)).all():
        raise ValueError(fault)
    counts = (table == 1).sum(axis=1)
    if (counts != 1).any():
        sample = int((counts != 1).argmax())
        raise ValueError(
            f"gives sample {sample + 1} (counting from 1) {counts[sample]} classes, "
            "and each sample must have exactly one"
        )
    return table.argmax(axis=1)


def _from_cell(elements: list[Any]) -> NDArray[Any]:
    if not elements:
        raise ValueError("is empty")
    if all(isinstance(element, str) for element in elements):
        Budget().spend(len(elements) * max(map(len, elements)))
        return np.array(elements)
    if any(isinstance(element, str) for element in elements):
        raise ValueError("is a cell that mixes text with other values")
    first, *others = map(as_labels, elements)
    if all(len(part) == 1 for part in (first, *others)):
        return np.concatenate([first, *others])
    if not all(np.array_equal(first, copy) for copy in others):
        raise ValueError(
            "is a cell of vectors that differ; the views must have the same samples in the same "
            "order, and then one vector can be chosen as NAME{1}"
        )
    return first


def labels_or_none(value: Any) -> NDArray[Any] | None:
    try:
        return as_labels(value)
    except ValueError:
        return None


def repeats(value: Any, y: NDArray[Any]) -> bool:
    """Whether it is the labels again, perhaps one-hot or numbered otherwise."""
    if any(is_table(cell) and min(cell.shape) > len(np.unique(y)) for cell in cells(value)):
        return False
    other = labels_or_none(value)
    if other is None or len(other) != len(y):
        return False
    return len(set(zip(y, other, strict=True))) == len(np.unique(y)) == len(np.unique(other))


def is_classes(y: NDArray[Any]) -> bool:
    return len(np.unique(y)) < len(y) and (y.dtype.kind in "US" or are_whole(y))


def label_variable(variables: dict[str, Any], candidates: list[str]) -> str:
    """A usual name wins; otherwise the only vector of classes, unless there is cause for doubt."""
    tables = [cell for value in variables.values() for cell in cells(value) if is_table(cell)]
    sides = {side for table in tables for side in table.shape}
    vectors: dict[str, NDArray[Any]] = {}
    for name in sorted(candidates, key=lambda name: not is_label_name(name)):
        value = variables[name]
        may_be_one_hot = is_table(value) and tables[1:] and stored(value).sum() == max(value.shape)
        if is_label_name(name) or may_be_one_hot or not any(map(is_table, cells(value))):
            y = labels_or_none(value)
            if y is None or len(y) < 2:
                continue
            if not any(np.array_equal(y, seen) for seen in vectors.values()):
                vectors[name] = y
    fitting = [name for name, y in vectors.items() if len(y) in sides]
    classes = [name for name in fitting or vectors if is_classes(vectors[name])]
    usual = [name for name in candidates if names_labels(base_of(name).rpartition(".")[2])]
    hinted = [name for name in fitting if is_label_name(name)]
    hinted = [name for name in hinted if name in classes] or hinted
    # A usual name that is unusable is chosen too, so that the message gives the real cause.
    broken = [name for name in usual if _is_unusable(variables[name], sides)]
    if hinted and (set(hinted) & set(usual) or not broken):
        return only_labels(hinted, candidates, "variable")
    if broken:
        return broken[0]
    classes = classes or [name for name in usual if name in vectors]
    if not classes:
        raise ValueError(
            f"cannot tell which variable holds the labels among {listed(candidates)}; name it with "
            f"{option('labels', 'NAME')}, where NAME{{3}} is an element of a cell and NAME:-1 the "
            "last column of a matrix"
        )
    chosen = only_labels(classes, candidates, "variable")
    doubts = [f"{name!r} {cause}" for name in candidates if (cause := opaque(variables[name]))]
    if names_splits(chosen):
        doubts.append(f"{chosen!r} is named like a split of the data")
    if is_table(variables[chosen]) and chosen not in usual:
        doubts.append(f"{chosen!r} is one-hot, but could be a view")
    if doubts:
        raise ValueError(
            f"the labels are in doubt: {doubts[0]}; "
            f"if they are {chosen!r}, pass {option('labels', chosen)}"
        )
    return chosen


def _is_unusable(value: Any, sides: set[int]) -> bool:
    """Whether it was meant for labels and cannot serve, unlike class names or a view named Y."""
    if (y := labels_or_none(value)) is not None:
        return len(y) not in sides and is_classes(y)
    if is_table(value):
        return bool(np.isin(stored(value), (-1, 0, 1)).all())
    if isinstance(value, str):
        return len(value) in sides
    return not any(map(is_table, cells(value)))


def with_label_column_split(variables: dict[str, Any], options: Options) -> dict[str, Any]:
    """Under labels="data:-1", that column of the matrix becomes a variable of its own."""
    match = re.fullmatch(r"(.+):(-?\d+)", options.labels or "")
    table: Any = variables.get(match[1]) if match else None
    if not match or not is_table(table) or table.ndim > 2:
        return variables
    table = table.T if options.samples == "columns" else table
    number = int(match[2])
    if not 0 < abs(number) <= table.shape[1]:
        raise ValueError(f"{match[1]!r} has {table.shape[1]} columns, counted from 1 or from -1")
    table = table.tocsc() if sparse.issparse(table) else table
    k = number - (number > 0)
    rest = table[:, np.delete(np.arange(table.shape[1]), k)]
    rest = rest.T if options.samples == "columns" else rest
    return variables | {match[1]: rest, match[0]: table[:, [k]]}
