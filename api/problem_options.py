"""What the commands that read a saved problem share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cvxmetric.formulations.problem import Problem

Class = Annotated[
    str | None,
    typer.Option(
        "--class", metavar="MODULE:CLASS", help="The class of a saved problem of your own."
    ),
]


def saved_problem(path: str | Path, target: str | None) -> Problem:
    from cvxmetric.validation.exchange.storage import load_problem
    from cvxmetric.validation.sweeps.specs import imported

    if target is not None and ":" not in target:
        raise ValueError(f"--class takes module:Class or file.py:Class, not {target!r}")
    return load_problem(path, None if target is None else imported(target, Path()))
