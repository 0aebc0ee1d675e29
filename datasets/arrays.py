"""Questions about the values in a file: arrays, sparse matrices, text, and lists for cells."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.limits import Budget

Matrix = Any  # a NumPy array or a SciPy sparse array
EXACT_INTEGERS = 2**53  # float64 holds every integer below this


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that only MATLAB can decode, such as a string array or a table."""

    kind: str

    def __str__(self) -> str:
        remedy = {
            "string": "cellstr",
            "categorical": "cellstr",
            "table": "table2array or table2cell",
        }.get(self.kind, "double or cellstr")
        return (
            f"is a MATLAB {self.kind}, which cannot be read outside MATLAB; "
            f"to use it, convert it there with {remedy} and save again"
        )


def is_numeric(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) or sparse.issparse(value)
    return is_array and value.ndim > 0 and value.dtype.kind in "biufc"


def is_table(value: Any) -> bool:
    """Whether it is numeric and has at least two axes longer than 1."""
    return is_numeric(value) and min(value.shape) > 0 and sum(n > 1 for n in value.shape) > 1


def cells(value: Any) -> list[Any]:
    """The elements of a cell, however nested, or else the value alone."""
    if isinstance(value, list):
        return [element for cell in value for element in cells(cell)]
    return [value]


def opaque(value: Any) -> Unreadable | None:
    """What in it cannot be read, and could be data."""
    unread = (cell for cell in cells(value) if isinstance(cell, Unreadable))
    return next((cell for cell in unread if cell.kind != "function_handle"), None)


def dense(value: Matrix) -> NDArray[Any]:
    Budget().spend(math.prod(value.shape))
    return value.toarray() if sparse.issparse(value) else value


def stored(value: Matrix) -> NDArray[Any]:
    """The entries, without those that a sparse matrix leaves out."""
    return value.data if sparse.issparse(value) else value


def are_whole(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "f":
        return bool(((values == np.rint(values)) & (np.abs(values) < EXACT_INTEGERS)).all())
    return values.dtype.kind in "biu"


def is_binary(value: Matrix) -> bool:
    return bool(((stored(value) == 0) | (stored(value) == 1)).all())


def absent_rows(view: Matrix) -> NDArray[np.bool_]:
    """Which samples are NaN in every feature."""
    if not sparse.issparse(view):
        return (view != view).all(axis=1)
    entries = view.tocoo()
    gaps = np.bincount(entries.row[np.isnan(entries.data)], minlength=view.shape[0])
    return gaps == view.shape[1]


def size_of(value: Matrix) -> str:
    return " x ".join(map(str, value.shape))
