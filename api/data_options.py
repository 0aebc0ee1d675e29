"""DATA and its reader options, shared by the commands that take a data set."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from cvxmetric.datasets import Dataset


def _option(flags: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flags, metavar=metavar, help=text, rich_help_panel="Reading files")


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A .mat, .npz or CSV file, a folder of CSV files, or 'handwritten'."
    ),
]
Labels = Annotated[
    str | None, _option("--labels", "NAME", "The variable, file or column that holds the labels.")
]
Views = Annotated[
    str | None,
    _option("--views", "A,B", "The views: variables, files, column prefixes, or widths."),
]
Samples = Annotated[
    str | None, _option("--samples", "rows|columns", "Where the samples lie, if sizes cannot tell.")
]
Ignore = Annotated[str | None, _option("--ignore", "A,B", "CSV columns to leave out.")]
Header = Annotated[
    bool | None, _option("--header/--no-header", None, "Whether the CSV files name their columns.")
]
Decimal = Annotated[str | None, _option("--decimal", ".|,", "The CSV files' decimal mark.")]
Encoding = Annotated[
    str | None, _option("--encoding", "NAME", "The CSV files' encoding, if it is not UTF-8.")
]
MissingViews = Annotated[
    bool, _option("--missing-views", None, "Accept samples that lack a whole view.")
]


def load_data(
    data: str,
    labels: str | None = None,
    views: str | None = None,
    samples: str | None = None,
    ignore: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing_views: bool = False,
) -> Dataset:
    """`cvxmetric.load`, with each of its warnings as one line on standard error."""
    from cvxmetric.datasets import load

    with warnings_as_notes():
        return load(
            data,
            labels=labels,
            views=views,
            samples=samples,
            ignore=ignore,
            header=header,
            decimal=decimal,
            encoding=encoding,
            missing_views=missing_views,
        )


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """If the block fails, its error is the only line."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        yield
    for note in notes:
        print("note:", note.message, file=sys.stderr)
