"""Finding the views among the variables of a .mat or .npz file, and accounting for the rest."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import (
    Unreadable,
    are_whole,
    cells,
    is_binary,
    is_numeric,
    is_table,
    opaque,
    size_of,
    stored,
)
from cvxmetric.datasets.assembly import Labelled
from cvxmetric.datasets.label_variables import (
    as_labels,
    label_variable,
    labels_or_none,
    repeats,
    with_label_column_split,
)
from cvxmetric.datasets.masks import is_mask, masked, masks_among
from cvxmetric.datasets.naming import (
    find,
    hints_at_indices,
    in_counting_order,
    is_label_name,
    part_of,
    series_of,
    words,
)
from cvxmetric.datasets.options import IGNORED, NOT_ASKED, Options, listed, option
from cvxmetric.datasets.parts import ELSEWHERE, in_the_part_of, read_in_parts
from cvxmetric.datasets.view_shapes import (
    as_matrices,
    from_entries,
    with_samples_as_rows,
    with_sparse_joined,
)

VIEW_NAME_LISTS = ("view names", "viewnames", "view meaning")
CLASS_NAME_LISTS = re.compile(r"(class|label|target|category) ?(names?|meaning)|classes|categories")

Variables = dict[str, Any]


def from_variables(variables: Variables, options: Options, account: Account) -> Labelled:
    variables = _with_cells_opened(with_sparse_joined(variables), options)
    variables = with_label_column_split(variables, options)
    for ignored in options.ignore or ():
        if not (matches := [name for name in variables if words(name) == words(ignored)]):
            account.note(f"there is no variable {ignored!r} to ignore")
        for name in [ignored] if ignored in matches else matches:
            account.leave(name, IGNORED, warn=False)
    variables = {name: value for name, value in variables.items() if name not in account}
    found = read_in_parts(list(variables), options, account, partial(_read, variables, account))
    found.class_names = _stored_class_names(variables, found.y, account)
    for name in [name for name in variables if name not in account]:
        account.leave(name, *_why_unused(name, variables[name], found.y, options, account))
    return found


def _with_cells_opened(variables: Variables, options: Options) -> Variables:
    """Where an option names an element, as in X{2}, that cell's elements become variables."""
    asked = [options.labels or "", *options.named_views, *(options.ignore or ())]
    opened = {name.partition("{")[0] for name in asked if name.endswith("}")}
    flat: Variables = {}
    for name, value in variables.items():
        flat |= _elements(name, value) if name in opened else {name: value}
    return flat


def _elements(name: str, value: Any) -> Variables:
    if not isinstance(value, list):
        return {name: value}
    return {f"{name}{{{k}}}": cell for k, cell in enumerate(cells(value), 1)}


def _read(variables: Variables, account: Account, options: Options) -> Labelled:
    known = list(variables)
    chosen = [known[find(view, known, "variable")] for view in options.named_views]
    others = [name for name in known if name not in chosen]
    if options.labels is None:
        labels = label_variable(variables, others)
    else:
        labels = others[find(options.labels, others, "variable")]
    try:
        y = as_labels(variables[labels])
    except ValueError as cause:
        raise ValueError(
            f"{labels!r} cannot hold the labels: it {cause}; "
            f"another variable can be named with {option('labels', 'NAME')}"
        ) from None
    rest = {name: variables[name] for name in in_the_part_of(labels, known) if name != labels}
    chosen = chosen or _view_variables(rest, y)
    account.read_as |= {labels: "labels"} | dict.fromkeys(chosen, "views")
    _refuse_cells_of_samples({name: variables[name] for name in chosen}, len(y))
    views = {k: v for name in chosen for k, v in _elements(name, variables[name]).items()}
    for name, view in views.items():
        if not is_numeric(view):
            fault = str(view) if isinstance(view, Unreadable) else "is not a matrix of numbers"
            raise ValueError(f"{name!r} cannot be a view: it {fault}")
    views = as_matrices(views, len(y), account)
    views = with_samples_as_rows(views, len(y), labels, options.samples)
    spare = {name: value for name, value in rest.items() if name not in chosen}
    masks = {k: v for k, v in spare.items() if is_mask(v, len(y), len(views)) and not repeats(v, y)}
    if chosen == sorted(chosen, key=in_counting_order):
        views = masked(views, masks, options, account)
        views = _with_stored_names(views, variables, account)
    return Labelled(views, y)


def _refuse_cells_of_samples(variables: Variables, n: int) -> None:
    for name, value in variables.items():
        shapes = [part.shape for part in cells(value) if is_numeric(part)]
        if len(shapes) < 2 or any(n in shape for shape in shapes):
            continue
        if n in (len(shapes), sum(s[0] for s in shapes), sum(s[-1] for s in shapes)):
            raise ValueError(
                f"{name!r} has a cell for each sample or group of samples, not for each view; "
                f"join them into one matrix per view, as with vertcat({name}{{:}})"
            )


def _view_variables(variables: Variables, y: NDArray[Any]) -> list[str]:
    """The one cell of matrices, or else every matrix that is neither labels nor bookkeeping."""
    tables = [name for name, value in variables.items() if _could_be_views(name, value)]
    n = len(y)
    tables = [name for name in tables if not repeats(variables[name], y)] or tables
    in_cells = [name for name in tables if isinstance(variables[name], list)]
    in_cells = [name for name in in_cells if not is_label_name(name)] or in_cells
    fitting = [name for name in tables if all(_fits(v, n) for v in cells(variables[name]))]
    in_cells = [name for name in in_cells if name in fitting] or in_cells
    if len(in_cells) > 1:
        raise ValueError(
            f"more than one cell could hold the views: {listed(in_cells)}; "
            f"choose, as in {option('views', in_cells[:1])}"
        )
    if in_cells:
        return in_cells
    if not tables:
        _refuse_cells_of_samples(variables, n)
        causes = [f"; {name!r} {cause}" for name, v in variables.items() if (cause := opaque(v))]
        raise ValueError(
            f"none of the variables is a matrix of features: {listed(variables)}"
            + "".join(causes[:1])
        )
    # A matrix of another size is an error if it seems meant for a view, and otherwise left out.
    plain = [name for name in fitting if variables[name].ndim == 2] or fitting or tables
    series = set(map(series_of, plain))
    views = [
        name
        for name, value in variables.items()
        if name in plain
        or (name in tables and (series_of(name) in series or _is_near(value, n)))
        # A vector is a view if it is numbered like the others (X1, X2, X3) or holds measurements.
        or (_is_vector(value, n) and (series_of(name) in series or not are_whole(stored(value))))
    ]
    masks = masks_among({name: variables[name] for name in views}, views, n)
    return sorted((name for name in views if name not in masks), key=in_counting_order)


def _could_be_views(name: str, value: Any) -> bool:
    tables = [cell for cell in cells(value) if is_table(cell)]
    if tables and is_label_name(name):
        # Y is as usual a name for a second view as for labels.
        is_tags = words(name) != "y" and all(map(is_binary, tables))
        return not is_tags and labels_or_none(value) is None
    is_index = hints_at_indices(name) and all(are_whole(stored(table)) for table in tables)
    return bool(tables) and not is_index


def _fits(value: Any, n: int) -> bool:
    return is_numeric(value) and (n in value.shape or from_entries(value, n) is not None)


def _is_near(value: Any, n: int) -> bool:
    return value.ndim == 2 and any(n / 2 <= side <= 2 * n for side in value.shape)


def _is_vector(value: Any, n: int) -> bool:
    return is_numeric(value) and math.prod(value.shape) == n == max(value.shape)


def _with_stored_names(views: Variables, variables: Variables, account: Account) -> Variables:
    for name in [name for name in variables if words(name) in VIEW_NAME_LISTS]:
        titles = labels_or_none(variables[name])
        if titles is not None and len(titles) == len(set(titles)) == len(views):
            account.read_as[name] = "view names"
            return dict(zip(titles.astype(str).tolist(), views.values(), strict=True))
    return views


def _stored_class_names(variables: Variables, y: NDArray[Any], account: Account) -> list[str]:
    """A list of text with a name for each class, if the labels are numbers."""
    for name, value in variables.items():
        if y.dtype.kind in "US" or name in account or not CLASS_NAME_LISTS.fullmatch(words(name)):
            continue
        titles = labels_or_none(value)
        if titles is None or titles.dtype.kind not in "US":
            continue
        if len(titles) == len(set(titles)) == len(np.unique(y)) < len(y):
            account.read_as[name] = "class names"
            text = titles if titles.dtype.kind == "U" else np.strings.decode(titles, "utf-8")
            return np.strings.strip(text).tolist()
    return []


def _why_unused(
    name: str, value: Any, y: NDArray[Any], options: Options, account: Account
) -> tuple[str, bool]:
    """The reason, and whether the variable could have been a view or the labels."""
    if cause := opaque(value):
        return str(cause), True
    n = len(y)
    parts = {part_of(k) for k, role in account.read_as.items() if role == "labels"}
    if any(map(is_table, cells(value))) and not repeats(value, y):
        if options.named_views:
            return NOT_ASKED, False
        if part_of(name) and part_of(name) not in parts and any(parts):
            return ELSEWHERE, True
        what = f"a cell of {len(value)}" if isinstance(value, list) else size_of(value)
        return f"({what}) is not read as a view; if it is one, list it in views (--views)", True
    if repeats(value, y):
        return "repeats the labels", False
    vector = labels_or_none(value)
    if vector is not None and len(vector) == n:
        advice = f"if it holds the labels, pass {option('labels', name)}"
        return f"has a value per sample; {advice}", True
    if is_label_name(name) and part_of(name):
        return ELSEWHERE, True
    # One value per sample of a part, or vectors that differ from view to view.
    is_long = any(max(getattr(cell, "shape", None) or [0]) > n / 2 for cell in cells(value))
    is_long |= isinstance(value, list) and len(value) > n / 2
    return f"is neither a matrix nor a vector of {n} values", is_long
