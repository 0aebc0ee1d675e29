"""Choosing the reader for a source."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.assembly import Labelled, assemble
from cvxmetric.datasets.dataset import Dataset
from cvxmetric.datasets.limits import about
from cvxmetric.datasets.naming import TEXT_SUFFIXES
from cvxmetric.datasets.numpy_files import read_npz
from cvxmetric.datasets.options import Options, as_names
from cvxmetric.datasets.problem_files import (
    PROBLEM_SUFFIXES,
    READERS,
    TEXT_FORMATS,
    Layout,
    ProblemFileError,
    format_suffix,
    layout_of,
)
from cvxmetric.datasets.variables import from_variables

# R. Duin, Multiple Features, UCI Machine Learning Repository, doi:10.24432/C5HC70. CC BY 4.0.
HANDWRITTEN = Path(__file__).with_name("handwritten.npz")


def load(
    source: str | os.PathLike[str] = "handwritten",
    *,
    labels: str | int | os.PathLike[str] | None = None,
    views: str | Iterable[str] | Iterable[int] | None = None,
    samples: str | None = None,
    ignore: str | Iterable[str | int] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing_views: bool = False,
    keep_sparse: bool = False,
) -> Dataset:
    """Read labelled multi-view data from a file or a folder.

    The keywords settle what a file leaves open. Where it can be read in two ways, the error names
    the one to give.

    Parameters
    ----------
    source : str or path, default "handwritten"
        A .mat, .npz, .csv, .tsv or .txt file, or a folder with one CSV file per view.
        ``"handwritten"`` is the embedded Multiple Features set (R. Duin, UCI Machine Learning
        Repository, doi:10.24432/C5HC70, CC BY 4.0).
    labels : str, int or path, optional
        The variable, file or column of the labels. Columns may be numbered, from 1 or from -1.
        In a folder, ``"info.csv:diet"`` is a column of a file; ``"data:-1"`` is the last
        column of a matrix, and ``"data{3}"`` an element of a cell.
    views : list of str or list of int, optional
        The variables, files or column prefixes that are views, in this order; or the widths into
        which one table is cut.
    samples : {"rows", "columns"}, optional
        Where the samples lie in square matrices, or in a folder's tables.
    ignore : list of str or int, optional
        Variables, files or CSV columns to leave out without a warning. An empty list keeps the
        columns that count the rows or equal the labels.
    header : bool, optional
        Whether the CSV files name their columns.
    decimal : {".", ","}, optional
        The CSV files' decimal mark.
    encoding : str, optional
        The CSV files' encoding, if it is not UTF-8.
    missing_views : bool, default False
        Accept a sample that lacks a whole view: it is NaN there, its row of a CSV file is empty or
        absent, or a 0/1 mask says so. That row of the view is NaN in the result.
    keep_sparse : bool, default False
        Keep sparse views sparse at any size. By default they stay sparse only if the data set
        would have more than 250,000,000 numbers as dense arrays.

    Returns
    -------
    Dataset
        The views and labels, with an account of what was read as what (`Dataset.describe`).

    Raises
    ------
    ValueError
        If the source is missing, damaged, too large or ambiguous, if a value is missing, or if it
        holds an optimisation problem, which `read_problem` reads.

    Warns
    -----
    UserWarning
        For each variable, file or column that could have been a view or the labels, and was not
        used or could not be read.
    """
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"source must be a path or 'handwritten', not {type(source).__name__}")
    options = Options(
        labels=None if labels is None else str(labels),
        views=as_names(views),
        samples=samples,
        ignore=as_names(ignore),
        header=header,
        decimal=decimal,
        encoding=encoding or Options.encoding,
        missing_views=missing_views,
        keep_sparse=keep_sparse,
    )
    path = HANDWRITTEN if source == "handwritten" else Path(source).expanduser()
    account = Account()
    title = source if isinstance(source, str) else path
    with about(title):
        if source == "" or not path.exists():
            raise ValueError("no such file or folder; the embedded data set is 'handwritten'")
        name = path.resolve().name if path.is_dir() else path.stem
        data = assemble(name, _read(path, options, account), options, account)
    account.warn(title)
    return data


def _read(path: Path, options: Options, account: Account) -> Labelled:
    # Each parser is imported only for its own kind of file.
    suffix = path.suffix.lower()
    if path.is_dir():
        from cvxmetric.datasets.csv_folder import Folder

        return Folder(path, options, account).read()
    if suffix in TEXT_SUFFIXES:
        from cvxmetric.datasets.csv_file import from_csv

        return from_csv(path, options, account)
    if suffix == ".mat":
        from cvxmetric.datasets.matlab import read_mat

        return _from_variables(read_mat(path, account), options, account)
    if suffix == ".npz":
        options = replace(options, samples=options.samples or "rows")
        return _from_variables(read_npz(path), options, account)
    wanted = "give a .mat, .npz, .csv, .tsv or .txt file, or a folder of CSV files"
    if format_suffix(path) in TEXT_FORMATS:
        raise ProblemFileError(
            f"by its name it holds a problem in the {TEXT_FORMATS[format_suffix(path)]} format, "
            f"not a data set; {READERS}. For data, {wanted}"
        )
    if format_suffix(path) in PROBLEM_SUFFIXES:
        raise ProblemFileError(f"if it holds a data set, unpack it; packed {READERS}")
    raise ValueError(f"unknown kind of file: {wanted}")


def _from_variables(variables: dict[str, Any], options: Options, account: Account) -> Labelled:
    layout = layout_of(variables)
    # Views may happen to have a problem's shapes and names. Naming the labels settles that.
    is_overruled = layout in (Layout.UNKNOWN, Layout.SAVED) and options.labels is not None
    if layout is not None and not is_overruled:
        raise ProblemFileError(f"it holds {layout}, not a data set; {READERS}")
    return from_variables(variables, options, account)
