"""What the commands that read a problem share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cvxmetric.formulations.problem import Problem

FUNCTION = re.compile(r"[^(]+:[A-Za-z_][\w.]*\s*(\(.*)?", re.DOTALL)

Class = Annotated[
    str | None,
    typer.Option(
        "--class", metavar="MODULE:CLASS", help="The class of a saved problem of your own."
    ),
]


def is_model(source: str) -> bool:
    """Whether it is an SDPA file or module:function, and so neither data nor a saved problem."""
    from cvxmetric.datasets.problem_files import TEXT_FORMATS, format_suffix

    is_function = bool(FUNCTION.fullmatch(source)) and not Path(source).exists()
    return is_function or format_suffix(source) in TEXT_FORMATS


def models(source: str, seed: int = 0) -> dict[str, Problem]:
    """By their titles. `module:f(n=[1, 2])` stands for two, as in a sweep."""
    from cvxmetric.validation.sweeps.entries import built, instance_entries

    found = {}
    for entry in instance_entries(source):
        try:
            found[entry.label] = built(entry.value, seed)[0]
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise ValueError(f"{entry.label}: {cause}") from None
    return found


def given_problem(source: str, target: str | None, seed: int = 0) -> Problem:
    """From a saved file, an SDPA file or module:function."""
    from cvxmetric.validation.exchange.storage import load_problem
    from cvxmetric.validation.sweeps.specs import imported

    if is_model(source):
        if target is not None:
            raise ValueError("--class is for a problem that was saved as .npz or .mat")
        first, *others = models(source, seed).values()
        if others:
            raise ValueError(f"{source} stands for {len(others) + 1} problems; give one")
        return first
    if target is not None and ":" not in target:
        raise ValueError(f"--class takes module:Class or file.py:Class, not {target!r}")
    return load_problem(source, None if target is None else imported(target, Path()))
