"""Choosing the reader for a source."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cvxmetric.datasets.dataset import Dataset
from cvxmetric.datasets.limits import about
from cvxmetric.datasets.naming import TEXT_SUFFIXES
from cvxmetric.datasets.numpy_files import read_npz
from cvxmetric.datasets.options import Options, as_names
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
) -> Dataset:
    """Read a .mat, .npz or CSV file, or a folder with one CSV a view and a label file.

    "handwritten" is the embedded Multiple Features set (R. Duin, UCI Machine Learning
    Repository, doi:10.24432/C5HC70, CC BY 4.0). The keywords settle what a file leaves open:

    labels: the variable, file or column of the labels. Columns may be numbered, from 1 or -1.
    views: variables, files or column prefixes; or the widths into which one table is cut.
    samples: "rows" or "columns", for square matrices and for a folder of transposed tables.
    ignore: CSV columns that are not features.
    header, decimal, encoding: of CSV files. The default encoding is UTF-8.
    missing_views: accept a sample whose whole view is NaN, and leave it so.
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
    )
    path = HANDWRITTEN if source == "handwritten" else Path(source).expanduser()
    with about(source if isinstance(source, str) else path):
        if source == "" or not path.exists():
            raise ValueError("no such file or folder; the embedded data set is 'handwritten'")
        return _read(path, options)


def _read(path: Path, options: Options) -> Dataset:
    # Each parser is imported only for its own kind of file.
    suffix = path.suffix.lower()
    if path.is_dir():
        from cvxmetric.datasets.csv_folder import from_folder

        return from_folder(path, options)
    if suffix in TEXT_SUFFIXES:
        from cvxmetric.datasets.csv_file import from_csv

        return from_csv(path, options)
    if suffix == ".mat":
        from cvxmetric.datasets.matlab import read_mat

        return from_variables(path.stem, read_mat(path), options)
    if suffix == ".npz":
        options = replace(options, samples=options.samples or "rows")
        return from_variables(path.stem, read_npz(path), options)
    raise ValueError(
        "unknown kind of file: give a .mat, .npz, .csv, .tsv or .txt file, or a folder of CSV files"
    )
