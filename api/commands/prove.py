"""cvxmetric prove: solve a problem to many digits, and write the proof file."""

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
    proof: Annotated[Path, typer.Argument(metavar="PROOF", help="The proof file to write.")],
    digits: Annotated[int, typer.Option(min=1, help="To which the two bounds should agree.")] = 30,
    constants: Annotated[
        str | None,
        typer.Option(
            metavar="float|written",
            help="Read each number as the float that it is, or as it is written. By default, a "
            "text file is read as written, and anything else as floats.",
        ),
    ] = None,
    max_time: Annotated[
        float | None, typer.Option(min=0, help="Seconds, after which the bounds so far are kept.")
    ] = None,
    kind: Class = None,
    seed: Annotated[int, typer.Option(min=0, help="For a function that takes a seed.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Solve a problem exactly and write the proof. Exit status 1 if it misses the digits."""
    from cvxmetric.datasets.problem_files import TEXT_FORMATS, format_suffix
    from cvxmetric.validation.files import require_writable
    from cvxmetric.validation.proofs.proof import solve_exactly
    from cvxmetric.validation.tables import json_text

    require_writable(proof)
    if proof.exists() and Path(problem).exists() and proof.samefile(problem):
        raise ValueError(f"the proof would overwrite the problem {problem}")
    if constants is None:
        constants = "written" if format_suffix(Path(problem)) in TEXT_FORMATS else "float"
    with redirect_stdout(sys.stderr), reading.warnings_as_notes():  # a user's class may print
        posed = given_problem(problem, kind, seed)
        found = solve_exactly(posed, digits, max_time=max_time, constants=constants)
    found.save(proof)
    passed = found.digits >= digits
    if as_json:
        print(json_text({"passed": passed, "proof": str(proof), **found._to_dict(digits)}))
    else:
        print(f"proved: {found._claim}\nconstants: {constants}\nwrote {proof}")
    raise typer.Exit(0 if passed else 1)
