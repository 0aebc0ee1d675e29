"""Matching the rows of a folder's files: where the samples begin, and which sample is which."""

from __future__ import annotations

from itertools import permutations
from typing import Any

import pandas as pd

from cvxmetric.datasets.arrays import Matrix
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.csv_dialect import NUMBER
from cvxmetric.datasets.csv_header import counted_columns
from cvxmetric.datasets.limits import about
from cvxmetric.datasets.naming import NO_COINCIDENCE, words
from cvxmetric.datasets.options import MISSING_VIEWS, either, listed, option
from cvxmetric.datasets.view_shapes import LISTED, from_entries

Tables = dict[str, Columns]


def settle_headers(tables: Tables, labels: str) -> None:
    """Where a file's first rows could be a header or samples, the other files decide."""
    views = [table for name, table in tables.items() if name != labels] or [tables[labels]]
    if views[0].options.header is False:
        return
    tops = (t.first if t.header is None else t.names for t in views)
    numbered = any(counted_columns(top) >= max(1, min(3, sum(map(bool, top)))) for top in tops)
    spare = {name: _possible_header_rows(table, numbered) for name, table in tables.items()}
    sure = [table for name, table in tables.items() if not spare[name]]
    n = max(map(len, sure), default=0)
    if views[0].options.samples == "columns":
        n = len(views[0].columns) - len(views[0].name_columns(views[0].columns))
    for name, table in tables.items():
        extra = 1 if any(table.first[0] == t.names[0] != "" for t in sure) else len(table) - n
        with about(name):
            if 0 < extra <= spare[name] and n:
                table.read(table.start + extra - 1, table.start + extra)
            # Taking a header for a label would shift every label by one row.
            elif spare[name] and (not n or (name == labels and extra == 0 and table.text)):
                sizes = f"without it there are {len(table) - 1} samples here, and {n} elsewhere"
                raise ValueError(f"{table.header_question()}" + f"; {sizes}" * bool(n))


def _possible_header_rows(table: Columns, numbered: bool) -> int:
    if (
        numbered
        and counted_columns(table.first)
        and (table.header is None or not table.columns[1:])
    ):
        return 1
    if (
        table.header is not None
        or not table.columns
        or not all(map(table.is_words, table.columns[1:] or table.columns))
    ):
        return 0
    repeated = table.frame[table.columns[-1]].duplicated(keep=False).to_numpy()
    return min(int(repeated.argmax()) if repeated.any() else 1, 3)


def keyed_files(tables: Tables, labels: str) -> list[str]:
    """Those whose first column names the samples, as its recurring in other files shows.

    It must have the same heading there, and the same distinct values, or some of them if views
    may be missing. Without a heading, the label file must have it.
    """
    keys = {
        name: (words(table.names[k]), set(table.frame[k]))
        for name, table in tables.items()
        if table.columns[1:] and len(table) >= NO_COINCIDENCE
        if table.is_distinct(k := table.columns[0])
    }
    recurs = set.issubset if tables[labels].options.missing_views else set.__eq__
    pairs = [(a, b) for a, b in permutations(keys, 2) if keys[a][0] == keys[b][0]]
    pairs = [(a, b) for a, b in pairs if recurs(keys[a][1], keys[b][1])]
    headings = {keys[a][0] for a, _ in pairs} - {""}
    unheaded = {name for a, b in pairs if b == labels for name in (a, b)}
    return [name for name in keys if keys[name][0] in headings or name in unheaded]


def aligned(
    views: dict[str, Matrix], names: dict[str, Any], tables: Tables, labels: str, n: int
) -> dict[str, Matrix]:
    """The views with their rows in the order of the labels, and NaN for those that they lack."""
    options = tables[labels].options
    for file, view in views.items():
        table = tables[file]
        if options.samples == "columns":
            view, headings = view.T, [table.names[k] for k in table.free]
            are_names = all(headings) and not any(map(NUMBER.fullmatch, headings))
            names[file] = headings if are_names else None
        may_lack = options.missing_views and len(view) < n
        top = table.head_rows[table.start - 1] + 1 if table.start else 0
        # pandas numbers a shortened table afresh, so 0, 1, 2 do not say which rows are gone.
        is_named = names[labels] and names[file] and names[file] != list(range(len(view)))
        if may_lack and not names[file] and table.frame.index[-1] < top + n <= table.end_row:
            view = pd.DataFrame(view, table.frame.index - top).reindex(range(n)).to_numpy()
        elif not names[file] and (matrix := from_entries(view, n)) is not None:
            table.account.note(f"{file} {LISTED}")
            view = matrix if matrix.shape[0] == n else matrix.T
        elif len(view) != n and not (may_lack and is_named):
            hints = [f"if its samples are its columns, pass {option('samples', 'columns')}"]
            hints *= view.shape[1] in (n, n - 1)  # the labels may have an unknown header
            hints += [f"if a header was misjudged, {either('header')}"] * (abs(len(view) - n) == 1)
            lacking = "to say which it lacks, name the samples in every file"
            hints += [lacking if may_lack else MISSING_VIEWS] * (len(view) < n)
            raise ValueError(
                "; ".join([f"{file} has {len(view)} samples, and {labels} has {n}", *hints])
            )
        views[file] = view
    first, *others = [file for file in tables if names[file]] or [labels]
    for file in [file for file in others if names[file] != names[first]]:
        order, own = pd.Index(names[first]), pd.Index(names[file])
        has, lacks = (file, first) if len(own) < n else (first, file)
        if unmatched := pd.Index(names[has]).difference(names[lacks], sort=False).tolist():
            raise ValueError(
                f"{has} has samples that {lacks} lacks: {listed(unmatched, 5)}; to match rows by "
                f"position, leave the names out with {option('ignore', 'COLUMN')}"
            )
        if len(others) + 1 < len(tables) or not (order.is_unique and own.is_unique):
            raise ValueError(
                f"{first} and {file} list their samples in different orders, and they can be "
                "matched only if every file names each sample once"
            )
        views[file] = pd.DataFrame(views[file], own).reindex(order).to_numpy()
    return views
