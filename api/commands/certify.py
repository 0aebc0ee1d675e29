"""cvxmetric certify: how far from the optimum is an answer computed elsewhere?"""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from cvxmetric import data_options as reading
from cvxmetric.problem_options import FILES, Class, given_problem


def command(
    problem: Annotated[
        str,
        typer.Argument(
            metavar="PROBLEM",
            help=f"The .npz or .mat file that export wrote, {FILES}, or module:function for "
            "a function that returns a problem, such as a cvxpy.Problem.",
        ),
    ],
    answer: Annotated[
        Path,
        typer.Argument(
            metavar="ANSWER", help="The point: .npy, .npz, .mat, CSV, or CSDP's .sol file."
        ),
    ],
    tol: Annotated[float, typer.Option(help="The largest relative gap that passes.")] = 1e-6,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The point's name in an .npz or .mat file.")
    ] = None,
    kind: Class = None,
    seed: Annotated[int, typer.Option(min=0, help="For a function that takes a seed.")] = 0,
    ignore: reading.Ignore = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Prove how far an answer is from the optimum. Exit status 1 if it misses the tolerance."""
    from cvxmetric.datasets.options import Options, as_names
    from cvxmetric.formulations.conic import as_problem
    from cvxmetric.validation.exchange.answers import read_answer
    from cvxmetric.validation.exchange.verdict import assess
    from cvxmetric.validation.tables import json_text

    options = Options(
        ignore=as_names(ignore),
        header=header,
        decimal=decimal,
        encoding=encoding or Options.encoding,
    )
    with redirect_stdout(sys.stderr):  # a user's class may print
        with reading.warnings_as_notes():
            posed = as_problem(given_problem(problem, kind, seed))
            x, dual = read_answer(answer, posed, variable, options)
        verdict = assess(posed, x, dual, tol)
    print(json_text(verdict.to_dict()) if as_json else verdict)
    raise typer.Exit(0 if verdict.passed else 1)
