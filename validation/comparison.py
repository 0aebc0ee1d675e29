"""One figure of several results in one table: methods by data sets, or solvers by instances."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from cvxmetric.validation.tables import Cell, Table, Tabular


def compare(results: Any, column: str | None = None) -> Table:
    """A row for each method or solver, and a column for each data set or instance.

    Parameters
    ----------
    results : result, or list of results
        Those of `evaluate`, of `sweep` or of `cross_check`, all of one kind. An evaluation with
        `view_groups` gives a column for each group.
    column : str, optional
        The printed column that fills the cells, such as "linear SVM", "mAP" or "iterations". By
        default it is the evaluation's classifier, or the solvers' seconds.

    Returns
    -------
    Table
        It prints, and has `to_frame`, `to_csv` and `to_latex`. Each column's best is bold.
    """
    listed = list(results) if isinstance(results, list | tuple) else [results]
    if len(set(map(type, listed))) != 1 or not isinstance(listed[0], Tabular):
        raise ValueError(
            "compare takes a result of evaluate, sweep or cross_check, or a list of one kind"
        )
    parts = [result._compared(column) for result in listed]
    depth, names = len(parts[0].contest), parts[0].names
    cells: dict[tuple, dict[tuple, Cell]] = {}
    for part in parts:
        for row in part.rows:
            contest, rival = tuple(row[:depth]), tuple(row[depth : depth + len(names)])
            if contest in cells.setdefault(rival, {}):
                raise ValueError(f"{rival[0]} has two results on {contest[0]}: rename one of them")
            cells[rival][contest] = row[-1]
    contests = _unique(tuple(row[:depth]) for part in parts for row in part.rows)
    titles = _unique(part.title for part in parts)
    if len(titles) > 1:  # the results were measured in different ways
        titles = [f"{part.rows[0][0]}: {part.title}" for part in parts if part.rows]
    return Table(
        [*names, *_headings(contests)],
        [[*rival, *(found.get(contest) for contest in contests)] for rival, found in cells.items()],
        names,
        title="\n".join(titles),
        notes=_unique(note for part in parts for note in part.notes),
        caption=re.sub(r"\b1e-0?(\d+)\b", r"\\(10^{-\1}\\)", "; ".join(titles) + "."),
        comments=_unique(comment for part in parts for comment in part.comments),
    )


def _headings(contests: list[tuple]) -> list[str]:
    """Only the keys that differ between the columns: the data set, the group of views, or both."""
    varying = [k for k, keys in enumerate(zip(*contests, strict=True)) if len(set(keys)) > 1]
    return [": ".join(contest[k] for k in varying or [0]) for contest in contests]


def _unique(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))
