"""cvxmetric verify: check a proof file in exact arithmetic."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from cvxmetric.problem_options import Class, given_problem


def command(
    proof: Annotated[
        Path | None, typer.Argument(metavar="PROOF", help="A file that Proof.save wrote.")
    ] = None,
    checker_path: Annotated[
        Path | None,
        typer.Option("--checker", metavar="FILE", help="Write out the stand-alone checker."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    problem: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Also check that the proof is about this problem's file, or module:function.",
        ),
    ] = None,
    kind: Class = None,
    seed: Annotated[int, typer.Option(min=0, help="For a function that takes a seed.")] = 0,
) -> None:
    """Check a proof file in exact arithmetic. Exit status 1 if its claim does not follow."""
    from cvxmetric.proof import checker
    from cvxmetric.validation.tables import json_text, write_text

    if proof is None and (checker_path is None or problem is not None):
        raise ValueError("give a proof file to check, or --checker FILE to write the checker")
    if checker_path is not None:
        source = Path(checker.__file__).read_text(encoding="utf-8")
        # The flag is easily mistaken for one that takes the proof.
        if checker_path.is_file() and checker_path.suffix != ".py":
            raise ValueError(f"--checker would overwrite {checker_path}: name a .py file")
        write_text(checker_path, source)
        typer.echo(f"wrote {checker_path}; run it as: python {checker_path} PROOF", err=True)
    if proof is None:
        if as_json:
            print(json_text({"checker": str(checker_path)}))
        return
    with proof.open("rb") as file:
        content = file.read(checker.MOST_BYTES + 1)
    try:
        found, passed = checker.check(content), True
    except checker.NotProved as error:
        found, passed = {"reason": str(error)}, False
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{proof} is not a readable proof file: {error}") from None
    if passed and problem is not None:
        from cvxmetric.validation.proofs.document import is_about

        with redirect_stdout(sys.stderr):  # a user's class may print
            passed = is_about(checker.read_document(content), given_problem(problem, kind, seed))
        other = {"reason": f"the proof holds, but it is about another problem than {problem}"}
        found = found | {"about": problem} if passed else other
    if as_json:
        print(json_text({"passed": passed, **found}))
    elif passed:
        print(*(f"{name}: {text}" for name, text in found.items()), sep="\n")
    else:
        print("NOT PROVED:", found["reason"])
    raise typer.Exit(0 if passed else 1)
