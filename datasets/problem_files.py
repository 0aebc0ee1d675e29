"""Telling a file that holds an optimisation problem from one that holds a data set."""

from __future__ import annotations

import math
import os
from enum import StrEnum
from pathlib import Path
from typing import Any

from cvxmetric.datasets.arrays import is_numeric
from cvxmetric.datasets.limits import ForeignFileError

FORMAT = "cvxmetric"  # in the header of our own .npz files
TEXT_FORMATS = {
    ".mps": "MPS",
    ".qps": "QPS",
    ".cbf": "CBF",
    ".dat-s": "SDPA",
    ".sdpa": "SDPA",
    ".dat": "dense SDPA",
}
PROBLEM_SUFFIXES = (*TEXT_FORMATS, ".mat", ".npz")


class Layout(StrEnum):
    """How the variables of a .mat or .npz file state a problem."""

    SAVED = "a problem, a solution or a model that cvxmetric saved"
    SEDUMI = "a conic program in SeDuMi's layout (A or At, b, c, K)"
    SDPT3 = "a conic program in SDPT3's layout (blk, At, C, b)"
    OSQP = "a quadratic program in OSQP's layout (P, q, r, A, l, u)"
    CUTEST = "a linear or quadratic program with bounded rows (Q, c, A, rl, ru, lb, ub)"
    QUADPROG = "a linear or quadratic program in quadprog's layout (H, f, A, b, Aeq, beq, lb, ub)"
    UNKNOWN = "what looks like a linear or quadratic program"


# The pairs of a matrix and a vector by which an objective, or else a constraint, is usually given.
OBJECTIVES = [("H", "f"), ("H", "c"), ("H", "g"), ("P", "q"), ("Q", "c"), ("Q", "f"), ("Q", "q")]
CONSTRAINTS = [("A", "b"), ("At", "b"), ("Aeq", "beq"), ("Aineq", "bineq"), ("G", "h")]
CONSTRAINTS += [("A", side) for side in ("l", "u", "rl", "ru")]


READERS = (
    "problems are read by cvxmetric.read_problem, and by the commands check, certify, export and "
    "bench"
)


class ProblemFileError(ForeignFileError):
    """A data set was asked for, and the file holds an optimisation problem."""


def is_gzipped(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".gz"


def format_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix before any .gz, in lower case."""
    return Path(Path(path).stem if is_gzipped(path) else path).suffix.lower()


def own_names(variables: dict[str, Any]) -> dict[str, Any]:
    """A file's variables or, if it holds nothing but one struct, the fields of that struct."""
    if len({name.partition(".")[0] for name in variables}) != 1:
        return variables
    return {name.partition(".")[2] or name: value for name, value in variables.items()}


def is_saved(variables: dict[str, Any]) -> bool:
    """Whether they have the header that `cvxmetric.save` writes."""
    return "cvxmetric_version" in variables or str(variables.get("format")) == FORMAT


def layout_of(variables: dict[str, Any]) -> Layout | None:
    """None for a data set. Views may be called A or P, so the shapes must fit as well."""
    if is_saved(variables):
        return Layout.SAVED
    named = own_names(variables)
    names = named.keys()
    if {"blk", "b"} <= names:
        return Layout.SDPT3
    if names & {"A", "At"} and "b" in names and any(name.startswith("K.") for name in names):
        return Layout.SEDUMI
    if {"P", "q", "A", "l", "u"} <= names:
        return Layout.OSQP
    if {"c", "A", "rl", "ru"} <= names:
        return Layout.CUTEST
    has_quadratic = any(_is_quadratic(*map(named.get, pair)) for pair in OBJECTIVES)
    has_costs = any(_is_vector(named.get(name)) for name in "cfq")
    has_rows = any(_fit(named.get(matrix), named.get(vector)) for matrix, vector in CONSTRAINTS)
    if not (has_quadratic or (has_costs and has_rows)):
        return None
    # A matrix under another name must not be left out, with only a warning.
    is_quadprog = "f" in names and not names & {"P", "Q", "G", "At"}
    return Layout.QUADPROG if is_quadprog else Layout.UNKNOWN


def _is_vector(value: Any) -> bool:
    return is_numeric(value) and max(value.shape) == math.prod(value.shape) > 1


def _is_quadratic(matrix: Any, vector: Any) -> bool:
    return _is_vector(vector) and is_numeric(matrix) and matrix.shape == (max(vector.shape),) * 2


def _fit(matrix: Any, vector: Any) -> bool:
    """Whether the vector has one entry for each row, or each column, of the matrix."""
    if not (is_numeric(matrix) and is_numeric(vector) and matrix.ndim == 2):
        return False
    return max(vector.shape) == math.prod(vector.shape) in matrix.shape
