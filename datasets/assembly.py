"""The last steps of every reader: cutting by widths, keeping the labels out, checking values."""

from __future__ import annotations

import math
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets import limits
from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import Matrix, absent_rows, are_whole, dense, stored
from cvxmetric.datasets.dataset import Dataset
from cvxmetric.datasets.masks import is_mask
from cvxmetric.datasets.naming import NO_COINCIDENCE
from cvxmetric.datasets.options import MISSING_VIEWS, NO_FEATURE, TO_KEEP, Options, option

PROBES = 64  # samples on which a column is first compared with the labels


@dataclass
class Labelled:
    """What a reader found: views with one sample per row, and what a CSV calls their columns."""

    views: dict[str, Matrix]
    y: NDArray[Any]
    titles: dict[str, list[str]] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)  # in the order of the sorted labels

    def feature(self, view: str, k: int) -> str:
        titles = self.titles.get(view, [])
        is_titled = len(titles) == self.views[view].shape[1]
        return titles[k] if is_titled else f"feature {k + 1} of {view!r}"


def assemble(name: str, found: Labelled, options: Options, account: Account) -> Dataset:
    y = _checked_labels(found.y, account)
    views = _as_floats(found.views, options.keep_sparse)
    widths = [view.shape[1] for view in views.values()]
    # Widths that add up with a copy of the labels counted ask for it.
    keep_copies = options.ignore == [] or sum(options.widths or []) == sum(widths)
    for key, view in list(views.items()):
        if len(views) > 2 and not options.views and is_mask(view, len(y), len(views) - 1):
            account.note(
                f"{key!r} is read as a view, but it has a 0 or 1 for each other view, like a "
                "mask; to settle it, list the views in views (--views)"
            )
        copies = _copies_of_labels(key, view, y, found, keep_copies, account)
        views[key] = view[:, np.setdiff1d(np.arange(view.shape[1]), copies)] if copies else view
    views = {key: view for key, view in views.items() if view.shape[1]}
    if not views:
        raise ValueError("there are no features but copies of the labels")
    views = _cut(views, options.widths) if options.widths else views
    _require_values(views, options.missing_views)
    arrays = [v if sparse.issparse(v) else np.ascontiguousarray(v) for v in views.values()]
    record = account.read_as, account.omissions(), account.notes
    class_names = dict(zip(np.unique(y).tolist(), found.class_names, strict=False))
    return Dataset(name, arrays, list(views), y, *record, class_names)


def _checked_labels(y: NDArray[Any], account: Account) -> NDArray[Any]:
    if y.dtype.kind in "US":
        y = np.strings.strip(y if y.dtype.kind == "U" else np.strings.decode(y, "utf-8"))
    missing = y == "" if y.dtype.kind == "U" else ~np.isfinite(y)
    if missing.any():
        raise ValueError(f"sample {missing.argmax() + 1} (counting from 1) has no label")
    if len(y) >= NO_COINCIDENCE and len(np.unique(y)) > 0.9 * len(y):
        account.note(
            "hardly any label repeats; if they are not the classes, give labels (--labels)"
        )
    spellings: dict[str, str] = {}
    for label in np.unique(y).tolist() if y.dtype.kind == "U" else ():
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if (other := spellings.setdefault(plain, label)) != label:
            account.note(f"{other!r} and {label!r} are read as different classes")
    return y.astype(np.int64) if are_whole(y) else y


def _as_floats(views: dict[str, Matrix], keep_sparse: bool) -> dict[str, Matrix]:
    """Sparse views are made dense if the whole data set is then within the limit."""
    keep_sparse |= sum(math.prod(view.shape) for view in views.values()) > limits.MOST_NUMBERS
    budget = limits.Budget()
    converted = {}
    for name, view in views.items():
        if view.dtype.kind not in "biuf":
            raise ValueError(f"view {name!r} must hold real numbers, not {view.dtype}")
        if 0 in view.shape:
            raise ValueError(f"view {name!r} is empty")
        budget.spend(2 * view.nnz + sum(view.shape) if sparse.issparse(view) else view.size)
    for name, view in views.items():
        if sparse.issparse(view):
            view = sparse.csr_array(view, dtype=np.float64)
            converted[name] = view if keep_sparse else view.toarray()
        else:
            converted[name] = np.ascontiguousarray(view, dtype=np.float64)
    return converted


def _copies_of_labels(
    name: str, view: Matrix, y: NDArray[Any], found: Labelled, keep: bool, account: Account
) -> list[int]:
    """The columns to leave out as equal to the labels. Those that recode them are only named."""
    rows = np.flatnonzero(~absent_rows(view))
    labels, firsts, classes = np.unique(y[rows], return_index=True, return_inverse=True)
    if not 1 < len(labels) < len(rows):
        return []
    leaders = rows[firsts[classes]]  # the first sample of each sample's class
    probes = np.linspace(0, len(rows) - 1, min(PROBES, len(rows))).astype(int)
    steady = np.flatnonzero((view[rows[probes]] != view[leaders[probes]]).sum(axis=0) == 0)
    columns = view[:, steady]
    steady = steady[(columns[rows] != columns[leaders]).sum(axis=0) == 0]
    codes = view[rows[firsts]][:, steady]  # the value that each class has in each such column
    filled = (codes != 0).sum(axis=0)
    copies = []
    is_told = False
    members = len(rows) / len(labels)
    for place in np.flatnonzero(filled >= len(labels) - 1):
        code = dense(codes[:, [place]]).ravel()
        k = int(steady[place])
        is_equal = y.dtype.kind != "U" and np.array_equal(code, labels)
        is_sure = len(rows) >= NO_COINCIDENCE
        if is_equal and is_sure and not keep:
            account.leave(found.feature(name, k), f"equals the labels, {NO_FEATURE}; {TO_KEEP}")
            copies.append(k)
        elif is_equal or (is_sure and members >= 2 and len(set(code)) == len(labels)):
            is_told = True
            account.note(
                f"{found.feature(name, k)} is read as a feature, but it gives the labels away: "
                "it has one value for each class"
            )
    marks = codes[:, np.flatnonzero(filled == 1)]  # as in a one-hot matrix
    if not is_told and members >= 3 and len(labels) > 2 and (marks != 0).sum(axis=1).all():
        account.note(f"view {name!r} gives the labels away: each class has a column of its own")
    return copies


def _cut(views: dict[str, Matrix], widths: list[int]) -> dict[str, Matrix]:
    actual = [view.shape[1] for view in views.values()]
    if actual == widths:
        return views
    if len(views) > 1:
        raise ValueError(f"the views have the widths {actual}, not {widths}")
    if min(widths) < 1 or sum(widths) != actual[0]:
        raise ValueError(
            f"the widths in {option('views', widths)} must be positive and cover the "
            f"{actual[0]} feature columns; they add up to {sum(widths)}"
        )
    (table,) = views.values()
    ends = np.cumsum(widths)
    return {f"view{k}": table[:, end - widths[k] : end] for k, end in enumerate(ends)}


def _require_values(views: dict[str, Matrix], missing_views: bool) -> None:
    absent = {name: absent_rows(view) & missing_views for name, view in views.items()}
    for name, view in views.items():
        if absent[name].all():
            raise ValueError(f"view {name!r} is missing for every sample")
        present = np.flatnonzero(~absent[name])
        rest = view[present] if absent[name].any() else view
        if (finite := np.isfinite(stored(rest))).all():
            continue
        first = int(finite.argmin())
        if sparse.issparse(rest):
            row, column = rest.tocoo().row[first], rest.indices[first]
        else:
            row, column = divmod(first, rest.shape[1])
        place = f"at sample {present[row] + 1}, feature {column + 1} (counting from 1)"
        if not np.isnan(rest[row, column]):
            raise ValueError(f"view {name!r} has infinity {place}")
        advice = "a sample may lack a whole view, but not a part of one"
        raise ValueError(
            f"view {name!r} has NaN {place}; {advice if missing_views else MISSING_VIEWS}"
        )
    if (viewless := np.all(list(absent.values()), axis=0)).any():
        raise ValueError(f"sample {viewless.argmax() + 1} (counting from 1) lacks every view")
