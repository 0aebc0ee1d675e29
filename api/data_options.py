"""DATA and its reader options, shared by the commands that take a data set."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

if TYPE_CHECKING:
    from cvxmetric.datasets import Dataset

MOST_LINES = 8  # of things left out, and names in each, before a command runs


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
Ignore = Annotated[
    str | None, _option("--ignore", "A,B", "Variables, files or CSV columns to leave out.")
]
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
MissingIfEmpty = Annotated[
    bool, _option("--missing-if-empty", None, "The same, and a row of zeros is missing too.")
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
    """`cvxmetric.load`, with its account on standard error before the command's first output."""
    dataset = load_quietly(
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
    account = dataset.describe(most=MOST_LINES)
    if account != dataset.describe():
        account += "\n  (cvxmetric describe lists them all)"
    _print_before_any_output(account)
    return dataset


def load_quietly(data: str, **options: Any) -> Dataset:
    """`cvxmetric.load` without the warnings that the data set's account repeats."""
    from cvxmetric.datasets import load
    from cvxmetric.datasets.account import ReadingWarning

    with warnings.catch_warnings(action="ignore", category=ReadingWarning):
        return load(data, **options)


def _print_before_any_output(text: str) -> None:
    """At once to a terminal. Elsewhere, an option that is refused next gives one line alone."""
    # Newer versions of typer carry their own copy of click.
    context = getattr(typer.main, "click", typer.main).get_current_context(silent=True)
    if context is None or sys.stderr.isatty():
        print(text, file=sys.stderr)
        return
    pending = [partial(print, text, file=sys.stderr, flush=True)]
    context.with_resource(redirect_stdout(_Prefaced(sys.stdout, pending)))
    context.with_resource(redirect_stderr(_Prefaced(sys.stderr, pending)))


class _Prefaced:
    """A stream that makes the pending calls before it is first written to."""

    def __init__(self, stream: TextIO, pending: list[Any]) -> None:
        self.stream, self.pending = stream, pending

    def write(self, text: str) -> int:
        while text and self.pending:
            self.pending.pop()()
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """If the block fails, its error is the only line."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        yield
    for note in notes:
        print("note:", note.message, file=sys.stderr)
