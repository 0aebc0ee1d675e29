"""`cvxmetric describe`: what a data set's files were read as."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from cvxmetric import data_options as reading


def command(
    data: reading.Data = "handwritten",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    labels: reading.Labels = None,
    views: reading.Views = None,
    samples: reading.Samples = None,
    ignore: reading.Ignore = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    missing_views: reading.MissingViews = False,
) -> None:
    """Say what in DATA is read as the views and the labels, and what is left out and why."""
    dataset = reading.load_quietly(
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
    print(json.dumps(dataset.to_dict(), indent=2) if as_json else dataset.describe())
