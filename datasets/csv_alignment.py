"""Matching the rows of a folder's files: where the samples begin, and which sample is which."""

from __future__ import annotations

from itertools import permutations

import numpy as np
import pandas as pd

from cvxmetric.datasets.arrays import Matrix
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.csv_dialect import NUMBER
from cvxmetric.datasets.csv_header import counted_columns
from cvxmetric.datasets.naming import NO_COINCIDENCE, words
from cvxmetric.datasets.options import MISSING_VIEWS, either, listed, option
from cvxmetric.datasets.view_shapes import LISTED, from_entries


def settle_headers(labels: Columns, views: list[Columns]) -> None:
    """Where a file's first rows could be a header or samples, the other files' lengths decide."""
    tops = (table.first if table.header is None else table.names for table in views)
    numbered = any(counted_columns(top) >= np.clip(sum(map(bool, top)) - 1, 1, 3) for top in tops)
    spare = {table: _possible_header_rows(table, numbered) for table in [labels, *views]}
    n = max((len(table) for table in spare if not spare[table]), default=0)
    if labels.options.samples == "columns":
        n = len(views[0].columns) - len(views[0].name_columns(views[0].columns))
    headings = {table.names[0] for table in spare if table.names[0][:1].isalpha()}
    for table in filter(spare.get, spare):
        extra = 1 if table.first[0] in headings else len(table) - n
        if n and 0 < extra <= spare[table]:
            table.read(table.start + extra - 1, table.start + extra)
        elif not n or (extra == 0 and table is labels and table.text):
            # Taking a header for a label would shift every label by one row.
            sizes = f"; without it there are {len(table) - 1} samples here, and {n} elsewhere"
            raise ValueError(f"{table.path.name}: {table.header_question()}{sizes * bool(n)}")


def _possible_header_rows(table: Columns, numbered: bool) -> int:
    if table.header is not None or table.options.header is False or not table.columns:
        return 0
    if not all(map(table.is_words, table.columns[1:] or table.columns)):
        return int(numbered and counted_columns(table.first) > 0)
    repeated = table.cells(table.columns[-1]).duplicated(keep=False).to_numpy()
    return min(int(repeated.argmax()) if repeated.any() else 1, 3)


def keyed(labels: Columns, views: list[Columns]) -> set[Columns]:
    """The files whose first column has the heading and the distinct values of another's."""
    wide = [t for t in {labels, *views} if t.columns[1:] and len(t) >= NO_COINCIDENCE]
    keys = {t: set(t.cells(t.columns[0])) for t in wide if t.is_distinct(t.columns[0])}
    heading = {table: words(table.names[table.columns[0]]) for table in keys}
    recurs = set.issubset if labels.options.missing_views else set.__eq__
    pairs = [(a, b) for a, b in permutations(keys, 2) if heading[a] == heading[b]]
    # Two views may share an unheaded feature, so there the labels must have it too.
    pairs = [(a, b) for a, b in pairs if (heading[a] or b is labels) and recurs(keys[a], keys[b])]
    return {t for t in keys for a, b in pairs if t in (a, b) or heading[t] == heading[a] != ""}


def samples_of(table: Columns, labels: Columns, n: int) -> Matrix:
    """The file's features with one sample per row, and NaN in those rows that it leaves empty."""
    view = table.values(table.features())
    options = table.options
    if options.samples == "columns":
        view = view.T
        headings = [table.names[k] for k in table.free]
        are_names = all(headings) and not any(map(NUMBER.fullmatch, headings))
        table.samples = headings if are_names else None
    may_lack = options.missing_views and len(view) < n
    # pandas numbers a shortened table afresh, so 0, 1, 2 do not say which rows are gone.
    is_named = labels.samples and table.samples and table.samples != list(range(len(view)))
    if len(view) == n or (may_lack and is_named):
        return view
    top = table.head_rows[table.start - 1] + 1 if table.start else 0
    if not table.samples and may_lack and table.rows[-1] < top + n <= table.end_row:
        return pd.DataFrame(view, table.rows - top).reindex(range(n)).to_numpy()
    if not table.samples and (matrix := from_entries(view, n)) is not None:
        table.account.note(f"{table.path.name} {LISTED}")
        return matrix if matrix.shape[0] == n else matrix.T
    hints = [f"it has {len(view)} samples, and {labels.path.name} has {n}"]
    if n - view.shape[1] in (0, 1):
        hints.append(f"if they are its columns, pass {option('samples', 'columns')}")
    if abs(len(view) - n) == 1:
        hints.append(f"if a header was misjudged, {either('header')}")
    if may_lack:
        hints.append("to say which it lacks, name the samples in every file")
    elif len(view) < n:
        hints.append(MISSING_VIEWS)
    raise ValueError("; ".join(hints))


def aligned(views: dict[str, Matrix], tables: dict[str, Columns]) -> dict[str, Matrix]:
    """The views with their rows in the order of the first table, and NaN for those they lack."""
    names = {file: pd.Index(table.samples) for file, table in tables.items() if table.samples}
    first = next(iter(names), "")
    for file in [file for file in names if not names[file].equals(names[first])]:
        has, lacks = (file, first) if len(names[file]) < len(names[first]) else (first, file)
        if unmatched := names[has].difference(names[lacks], sort=False).tolist():
            raise ValueError(
                f"{has} has samples that {lacks} lacks: {listed(unmatched, 5)}; to match rows by "
                f"position, leave the names out with {option('ignore', 'COLUMN')}"
            )
        if len(names) < len(tables) or not (names[first].is_unique and names[file].is_unique):
            raise ValueError(
                f"{first} and {file} list their samples in different orders, and they can be "
                "matched only if every file names each sample once"
            )
        views[file] = pd.DataFrame(views[file], names[file]).reindex(names[first]).to_numpy()
    return views
