"""A 0/1 matrix, stored beside the views, that says which views each sample has."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import Matrix, absent_rows, dense, is_binary, is_table
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import MASK_WORD, hints_at_indices, series_of, words
from cvxmetric.datasets.options import Options, option


def is_mask(value: Any, n: int, n_views: int) -> bool:
    """Whether it has a 0 or 1 for each sample and view."""
    return is_table(value) and sorted(value.shape) == sorted((n, n_views)) and is_binary(value)


def masks_among(matrices: dict[str, Matrix], suspects: Collection[str], n: int) -> list[str]:
    """The suspects that fit the other matrices as masks, and are not numbered like them."""
    for width in sorted({min(matrices[name].shape) for name in suspects}, reverse=True):
        masks = [name for name in suspects if is_mask(matrices[name], n, width)]
        series = [series_of(name) for name in matrices if name not in masks]
        if masks and len(series) == width and set(series).isdisjoint(map(series_of, masks)):
            return masks
    return []


def without_masks(
    files: dict[str, Matrix], options: Options, account: Account
) -> dict[str, Matrix]:
    """`masked`, where the masks are still among the views, and known by their names."""
    named = [name for name in files if hints_at_indices(name) or MASK_WORD.search(words(name))]
    masks = [] if options.named_views else masks_among(files, named, files[min(files)].shape[0])
    views = {name: value for name, value in files.items() if name not in masks}
    return masked(views, {name: files[name] for name in masks}, options, account)


def masked(
    views: dict[str, Matrix], masks: dict[str, Matrix], options: Options, account: Account
) -> dict[str, Matrix]:
    """The views with NaN where the only mask says, if samples may lack views."""
    for name, value in masks.items():
        why = "looks like a 0/1 mask of the views that each sample has, so it is not a view; "
        if not options.missing_views:
            account.leave(name, f"{why}to apply it, pass {option('missing_views', True)}")
        elif len(masks) > 1:
            account.leave(name, f"{why}to apply it, leave the other masks out with ignore")
        elif (absent := _absent(name, value, list(views.values()))) is None:
            account.leave(name, f"{why}it is not applied, since 1 could mean present or absent")
        else:
            account.read_as[name] = "mask"
            return {k: _blanked(v, absent[:, j]) for j, (k, v) in enumerate(views.items())}
    return views


def _absent(name: str, value: Matrix, views: list[Matrix]) -> NDArray[np.bool_] | None:
    """Blank rows show which of 0 and 1 means absent. Without them it is 0, as is usual."""
    ones = dense(value if value.shape[0] == views[0].shape[0] else value.T) == 1
    blank = np.column_stack([absent_rows(v) | ((v != 0).sum(axis=1) == 0) for v in views])
    for absent in (~ones, ones):
        if blank[absent].all() and not absent.all(axis=1).any():
            return absent
    return ~ones if ones.any(axis=1).all() and "miss" not in words(name) else None


def _blanked(view: Matrix, absent: NDArray[np.bool_]) -> Matrix:
    if not sparse.issparse(view):
        return np.where(absent[:, None], np.nan, view)
    Budget().spend(2 * int(absent.sum()) * view.shape[1])
    gaps = sparse.csr_array(np.where(absent, np.nan, 0)[:, None])
    return view + gaps @ sparse.csr_array(np.ones((1, view.shape[1])))
