"""What the commands that read a problem share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cvxmetric.formulations.problem import Problem

FUNCTION = re.compile(r"[^(]+:[A-Za-z_][\w.]*\s*(\(.*)?", re.DOTALL)

FILES = "an MPS, QPS, CBF, SDPA or SeDuMi file, which may be gzipped"

Class = Annotated[
    str | None,
    typer.Option(
        "--class", metavar="MODULE:CLASS", help="The class of a saved problem of your own."
    ),
]


def is_model(source: str) -> bool:
    """Whether its name alone says that it is a problem. A .mat or .npz file may also be data."""
    from cvxmetric.datasets.problem_files import TEXT_FORMATS, format_suffix

    path = Path(source)
    is_function = bool(FUNCTION.fullmatch(source)) and not path.exists()
    return is_function or (format_suffix(path) in TEXT_FORMATS and not path.is_dir())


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
    """From a file or module:function. `target` names the class of a saved problem."""
    from cvxmetric.validation.exchange.reading import read_problem
    from cvxmetric.validation.exchange.storage import load_problem
    from cvxmetric.validation.sweeps.specs import imported

    if is_model(source):
        if target is not None:
            raise ValueError("--class is for a problem that was saved as .npz or .mat")
        first, *others = models(source, seed).values()
        if others:
            raise ValueError(f"{source} stands for {len(others) + 1} problems; give one")
        return first
    if target is None:
        return read_problem(source)
    if ":" not in target:
        raise ValueError(f"--class takes module:Class or file.py:Class, not {target!r}")
    return load_problem(source, imported(target, Path()))
