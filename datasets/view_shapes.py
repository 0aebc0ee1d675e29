"""Turning views, however they are stored, into matrices with one sample per row."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import Matrix, are_whole, is_numeric, is_table, size_of
from cvxmetric.datasets.limits import Budget, parsing
from cvxmetric.datasets.options import either, option

MOST_SLICES = 12  # a longer axis of a 3-D array counts pixels or time steps, not views
LISTED = "is read as the (row, column, value) list of a sparse matrix"
BAD_LIST = (
    "if it lists (row, column, value), then it repeats a place or its indices do not fit the "
    "samples: build the matrix yourself, as with MATLAB's sparse(i, j, v, m, n); "
)
CSR_PARTS = ("data", "indices", "indptr", "shape")


def with_sparse_joined(variables: dict[str, Any]) -> dict[str, Any]:
    """X_data, X_indices, X_indptr and X_shape, the usual way into an .npz file, become X."""
    joined = dict(variables)
    for prefix in [name.removesuffix("indptr") for name in variables if name.endswith("indptr")]:
        if all(is_numeric(variables.get(prefix + part)) for part in CSR_PARTS):
            data, indices, starts, shape = (joined.pop(prefix + p).ravel() for p in CSR_PARTS)
            by_columns = "csc" in str(joined.pop(prefix + "format", ""))
            is_csr = len(starts) == shape[0] + 1 and not by_columns
            with parsing("a sparse matrix's"):
                kind = sparse.csr_array if is_csr else sparse.csc_array
                matrix = kind((data, indices, starts), shape=tuple(shape))
                matrix.check_format(full_check=True)
            joined[prefix.strip("_.") or "X"] = matrix
    return joined


def from_entries(value: Matrix, n: int) -> Matrix | None:
    """The sparse matrix, if `value` lists (row, column, value) or (row, column) for n samples."""
    if sparse.issparse(value) or value.ndim != 2 or n in value.shape:
        return None
    entries = value if len(value) > value.shape[1] else value.T
    if entries.shape[1] not in (2, 3) or not are_whole(entries[:, :2]) or entries[:, :2].min() < 0:
        return None
    places = entries[:, :2].astype(np.int64)
    places -= places.min() > 0  # counted from 1, unless there is a 0
    shape = (places.max(axis=0) + 1).tolist()
    # The last samples may have no entries, but most must have some.
    axes = [k for k in (0, 1) if shape[k] <= n < 2 * len(np.unique(places[:, k]))]
    if not axes:
        return None
    if n not in shape:
        shape[axes[0]] = n
    Budget().spend(sum(shape))
    values = entries[:, 2] if entries.shape[1] == 3 else np.ones(len(entries))
    matrix = sparse.coo_array((values, tuple(places.T)), shape=shape).tocsr()
    return matrix if matrix.nnz == len(entries) else None  # no place is listed twice


def as_matrices(views: dict[str, Matrix], n: int, account: Account) -> dict[str, Matrix]:
    """Vectors become columns, lists of entries sparse matrices, and 3-D arrays matrices."""
    matrices = {}
    for name, view in views.items():
        view = view.squeeze() if view.ndim > 2 else view
        size = f"{name!r} ({size_of(view)})"
        if view.ndim < 2:
            matrices[name] = view.reshape(-1, 1)
        elif (listed := from_entries(view, n)) is not None:
            account.note(f"{size} {LISTED}")
            matrices[name] = listed
        elif view.ndim == 2 or n not in view.shape:
            matrices[name] = view
        elif (axis := _axis_of_views(view.shape, n, alone=len(views) == 1)) is not None:
            account.note(f"{size} is read as {view.shape[axis]} views")
            matrices |= {f"{name}({k})": v for k, v in enumerate(np.moveaxis(view, axis, 0), 1)}
        elif view.shape.count(n) == 1:
            account.note(f"{size} is flattened to one row per sample")
            matrices[name] = np.moveaxis(view, view.shape.index(n), 0).reshape(n, -1)
        else:
            raise ValueError(f"{size} has more than one axis that could count the {n} samples")
    return matrices


def _axis_of_views(shape: tuple[int, ...], n: int, alone: bool) -> int | None:
    """In a stack of n x n kernels, or in one array that holds every view."""
    others = [k for k, side in enumerate(shape) if side != n]
    if len(shape) != 3 or not others:
        return None
    shortest = min(reversed(others), key=shape.__getitem__)
    return shortest if len(others) == 1 or (alone and shape[shortest] <= MOST_SLICES) else None


def with_samples_as_rows(
    views: dict[str, Matrix], n: int, labels: str, samples: str | None
) -> dict[str, Matrix]:
    """The number of labels orients each view; a square one follows the others, or `samples`."""
    for name, view in views.items():
        if n not in view.shape:
            is_list = min(view.shape) == 3 and max(view.shape) > n
            raise ValueError(
                f"{name!r} is {size_of(view)}, but {labels!r} has {n} labels; {BAD_LIST * is_list}"
                f"if it is not a view, name the views with {option('views', ['A', 'B'])}"
            )
    oblong = [view for view in views.values() if view.shape != (n, n) and is_table(view)]
    seen = {"rows" if view.shape[0] == n else "columns" for view in oblong}
    samples = samples or (seen.pop() if len(seen) == 1 else None)
    oriented = {}
    for name, view in views.items():
        square = view.shape == (n, n)
        if square and samples is None and (view != view.T).sum():
            raise ValueError(
                f"{name!r} is square ({n} x {n}), so its samples could be its rows or its "
                f"columns; {either('samples')}"
            )
        by_columns = samples == "columns" if square else view.shape[0] != n
        oriented[name] = view.T if by_columns else view
    return oriented
