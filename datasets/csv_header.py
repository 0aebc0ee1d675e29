"""Telling a CSV file's header from the titles above it and the samples below it.

The later rows show which columns hold numbers. The first sample is the first row that has values in
most of those columns, and the header is a full row of words above it. A row that looks like a
sample is still the header if it has a familiar heading, such as "label", or counts the columns.
"""

from __future__ import annotations

import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets.csv_dialect import MISSING, NUMBER
from cvxmetric.datasets.naming import NO_COINCIDENCE, names_labels, names_samples

FIGURE = re.compile(rf"{NUMBER.pattern}|\W{{0,2}}\d[\d.,]*\W?")  # also (2), $5 and 3%

Cells = NDArray[np.object_]


def find_header(top: Cells, has_header: bool | None, stem: str) -> tuple[int | None, int]:
    """The positions in `top`, a file's first rows, of the header, if any, and the first sample."""
    filled = top != ""
    figures = np.vectorize(FIGURE.fullmatch, otypes=[bool])(top)
    valued = figures | np.vectorize(MISSING.fullmatch, otypes=[bool])(top)

    # The later rows are samples, and show which columns are in use and which hold numbers.
    later = slice(len(top) // 2, None)
    width = filled[later].sum(axis=1).max()
    used = filled[later].any(axis=0)
    evidence = figures if width < 3 else valued  # in a label file, "NA" or "-" may be a class
    numeric = used & (2 * evidence[later].sum(axis=0) >= filled[later].sum(axis=0))

    # For each row: its values, and whether it names a class that a later row names too.
    values = (valued & (top != "-"))[:, numeric].sum(axis=1)
    recurs = np.array([(top[k] == top[k + 1 :]).any(axis=0) for k in range(len(top))])
    has_class = (recurs & filled & ~valued)[:, used & ~numeric].any(axis=1)
    is_words = (filled[:, numeric].sum(axis=1) > 2 * values) & ~has_class
    is_comment = np.array([cell.startswith(("# ", "sep=")) for cell in top[:, 0]])
    counts = filled[:, used].sum(axis=1) + ~filled[:, 0]  # row names may have an empty heading
    is_full = counts >= np.where(is_comment, max(width, 2), max(width - 1, min(width, 2)))

    # `above` has the full rows of words before the first sample. `suspects` may be either.
    if numeric.any():
        first = _first(2 * values > numeric.sum())
        above = np.flatnonzero((is_words & is_full)[:first]).tolist()
        is_headed = counts[above].max(initial=0) >= width
        suspects = [] if is_headed else [k for k in (first - 1, first) if 0 <= k < len(top) - 1]
    else:
        first = int((is_full & ~is_comment & ~filled[:, ~used].any(axis=1)).argmax())
        above = []
        suspects = [k for k in range(first) if any(map(names_labels, top[k]))]
        suspects += range(len(top))[first : first + 3]

    for k in suspects if has_header is not False else ():
        unique = top[k, filled[k] & ~valued[k] & ~recurs[k] & (numeric | (top[k] != "y"))]
        is_named = stem in top[k, ~recurs[k] & ~valued[k]] or any(map(_is_heading, unique))
        is_numbered = k == first and _is_numbered(top[k], top[k + 1 :], numeric)
        if is_full[k] and (is_named or is_numbered) and not has_class[k] and k not in above:
            return k, k + 1
    if above and has_header is not False:
        # A row of groups above the header, or of units below it, has fewer different names.
        header = max(reversed(above), key=lambda k: len(set(top[k, used]) - {""}))
        return header, header + 1 + _first((~is_words | (values > 0))[header + 1 : first])
    if has_header:
        return first, first + 1
    # A sample that lacks most of its values must be reported, not passed over as a title.
    is_gappy = has_class | valued[:, 0] | (~is_words & filled[:, used][:, -1] & numeric.any())
    return None, _first(is_gappy[:first])


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax()) if flags.any() else len(flags)


def _is_heading(cell: str) -> bool:
    return names_labels(cell) or names_samples(cell)


def counted_columns(row: Cells | list[str]) -> int:
    """The longest count, if the row is how pandas heads unnamed columns: 0, 1, 2, 0, 1, 0."""
    cells = ["0" if cell == "0.1" and k else cell for k, cell in enumerate(row) if cell]
    if cells[:1] != ["0"] or not all(map(str.isdecimal, cells)):
        return 0
    numbers = list(map(int, cells))
    return max(numbers) + 1 if all(b in (0, a + 1) for a, b in pairwise(numbers)) else 0


def _is_numbered(row: Cells, below: Cells, numeric: NDArray[np.bool_]) -> bool:
    """Whether the first row of a file is a header although it has only numbers."""
    if row[0] == "" and len(set(below[:, 0]) - {""}) == len(below) > 0:
        return not numeric[0] or all(map(str.isdigit, below[:, 0]))  # the corner above row names
    count = counted_columns(row[numeric]) or counted_columns(["0", *row[numeric]]) - 1
    has_decimals = re.search("[.,]", "".join(below[:, numeric].ravel())) is not None
    return count >= NO_COINCIDENCE or (has_decimals and count > 1 + (count < numeric.sum()))
