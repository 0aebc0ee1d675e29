"""Both convex problems in the Conic Benchmark Format, version 1. Its indices count from 0."""

from __future__ import annotations

from typing import IO, Any

import numpy as np

from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.exchange.conic_form import ConicForm, lasso_form, step_form, write_lines
from cvxmetric.validation.files import PathLike, atomic


def write_cbf(problem: Problem, path: PathLike) -> None:
    """Write a `MetricStep` or a `GroupLasso` as a .cbf file whose minimum is the problem's.

    The variables begin with M's upper triangle or with A, either of them row by row.
    """
    form = _form(problem)
    count, A = len(form.costs), form.matrix
    paid, constant = np.flatnonzero(form.costs), np.flatnonzero(form.offsets)
    with atomic(path) as scratch, scratch.open("w", newline="\n") as stream:
        stream.write(f"VER\n1\n\nOBJSENSE\nMIN\n\nVAR\n{count} 1\nF {count}\n")
        if form.side:
            _section(stream, "PSDCON", [form.side])
        stream.write(f"\nCON\n{len(form.offsets)} {len(form.cones)}\n")
        stream.writelines(f"{cone} {rows}\n" for cone, rows in form.cones)
        _section(stream, "OBJACOORD", paid, form.costs[paid])
        _section(stream, "ACOORD", A.row, A.col, A.data)
        _section(stream, "BCOORD", constant, form.offsets[constant])
        row, column = np.triu_indices(form.side)
        _section(stream, "HCOORD", 0, np.arange(len(row)), column, row, 1.0)  # lower triangle


def _form(problem: Problem) -> ConicForm:
    if type(problem) is MetricStep:
        return step_form(problem)
    if type(problem) is GroupLasso:
        return lasso_form(problem)
    raise ValueError(f"CBF holds a MetricStep or a GroupLasso, not a {type(problem).__name__}")


def _section(stream: IO[str], keyword: str, *columns: Any) -> None:
    if count := np.broadcast(*columns).size:
        stream.write(f"\n{keyword}\n{count}\n")
        write_lines(stream, *columns)
