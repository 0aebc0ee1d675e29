"""One CSV file that holds every view and a column of labels, or one that holds a matrix."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import Matrix
from cvxmetric.datasets.assembly import Labelled
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.csv_header import counted_columns
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import (
    ID_NAME,
    hints_at_labels,
    in_counting_order,
    names_labels,
    series_of,
    words,
)
from cvxmetric.datasets.options import NOT_ASKED, Options, listed, only_labels, option

PREFIX = re.compile(r"([^\W_]+)[_.:/ -]+\S.*|([^\W\d_]+)\d+")  # color_1, hog.a, lbp12


def from_csv(path: Path, options: Options, account: Account) -> Labelled:
    if options.samples == "columns":
        raise ValueError("a single CSV file must have one sample per row")
    table = Columns(path, options, Budget())
    for name in set(options.ignore or ()).difference(table.names):
        table.column(name)  # a misspelt name would leave its column among the features
    table.open(account)
    is_guessed = options.header is None and table.header is None
    if is_guessed and counted_columns(table.first) >= min(3, len(table.names)):
        raise ValueError(table.header_question())
    label = _label_column(table) if options.labels is None else table.column(options.labels)
    if is_guessed and label in table.text and not table.text[label].duplicated(keep=False).iloc[0]:
        raise ValueError(table.header_question())
    y = table.labels(label)
    table.take_sample_names()
    if options.named_views:
        groups = _by_given_prefixes(table, table.free, options.named_views)
        table.leave(sorted(set(table.free).difference(*groups.values())), NOT_ASKED, warn=False)
    else:
        columns = table.features()
        groups = {"view0": columns} if options.widths else _by_shared_prefixes(table, columns)
    views = {name: table.values(group) for name, group in groups.items()}
    titles = {name: list(map(table.source, group)) for name, group in groups.items()}
    for first, *others in titles.values():
        account.read_as[f"{first} and {len(others)} more" if others else first] = "views"
    return Labelled(views, y, titles)


def read_matrix(path: Path, options: Options) -> Matrix:
    """A file that holds one matrix of numbers, perhaps with a header and row names."""
    table = Columns(path, options, Budget())
    account = Account()
    table.open(account)
    table.take_sample_names()
    values = table.values(table.features())
    names = [table.names[k] for k in table.free]
    if len(set(map(series_of, names))) == 1 and names != sorted(names, key=in_counting_order):
        account.note(f"the columns are read in the order they have: {listed(names)}")
    account.warn(path)
    return values


def _label_column(table: Columns) -> int:
    names = table.names
    named = [k for k in table.columns if names_labels(names[k])]
    if "x" in map(words, names):  # "y" beside "x" is a coordinate
        named = [k for k in named if words(names[k]) != "y" or table.is_words(k)]
    repeated = [k for k in table.columns if table.is_words(k) and table.repeats(k)]
    repeated = [k for k in repeated if not ID_NAME.fullmatch(words(names[k]))]
    candidates = sorted({*named, *(k for k in repeated if hints_at_labels(names[k]))})
    if not all(map(table.is_split, repeated)):
        candidates = candidates or repeated
    if not candidates and table.header is None:
        raise ValueError(
            "there is no header to say which column holds the labels; give its number, "
            f"such as {option('labels', '1')} or, for the last, {option('labels', '-1')}"
        )
    only_labels(list(map(table.title, candidates)), list(map(table.title, table.columns)), "column")
    return candidates[0]


def _by_given_prefixes(
    table: Columns, columns: list[int], prefixes: list[str]
) -> dict[str, list[int]]:
    """Each column goes to its longest prefix; "v1" does not claim "v10_a" if "v1_a" exists."""
    groups = {}
    free = {k: table.names[k].casefold() for k in columns}
    for prefix in sorted(prefixes, key=len, reverse=True):
        start = prefix.casefold()
        rests = {k: name[len(start) :] for k, name in free.items() if name.startswith(start)}
        runs_on = str.isdigit if start[-1].isdigit() else str.isalpha
        whole = [k for k, rest in rests.items() if not (start[-1].isalnum() and runs_on(rest[:1]))]
        groups[prefix] = whole or list(rests)
        if not groups[prefix]:
            names = listed(filter(None, (table.names[k] for k in columns)))
            raise ValueError(f"no feature column starts with {prefix!r}; their names: {names}")
        for k in groups[prefix]:
            del free[k]
    return {prefix: groups[prefix] for prefix in prefixes}


def _by_shared_prefixes(table: Columns, columns: list[int]) -> dict[str, list[int]]:
    """One view a prefix, if every column has one and most are shared; otherwise one view."""
    groups = defaultdict(list)
    for k in columns:
        match = PREFIX.fullmatch(table.names[k])
        groups[(match[1] or match[2]) if match else ""].append(k)
    alone = sum(len(group) == 1 for group in groups.values())
    if "" in groups or len(groups) < 2 or 2 * alone > len(groups):
        return {"view0": columns}
    return dict(groups)
