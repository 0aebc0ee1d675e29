"""The M-step in SDPA's sparse format: min c'x such that sum_i x_i F_i - F_0 is PSD."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cvxmetric.datasets.limits import parsing, require_file
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.exchange.conic_form import step_form, write_lines
from cvxmetric.validation.files import PathLike, atomic

NUMBER_WIDTH = 40  # characters, at most, of a number in a solution file


def write_sdpa(problem: Problem, path: PathLike) -> None:
    """Write a `MetricStep` as a .dat-s file whose optimum is the problem's, with the same sign.

    x is M's upper triangle, row by row, then one slack a pair unless C is infinite. Block 1 is M.
    Block 2 is diagonal: slack - y (dist - b) for each pair, then the slacks.
    """
    if type(problem) is not MetricStep:
        raise ValueError(f"SDPA holds a MetricStep only, not a {type(problem).__name__}")
    form = step_form(problem)
    row, column = np.triu_indices(form.side)
    constant, A = np.flatnonzero(form.offsets), form.matrix
    with atomic(path) as scratch, scratch.open("w", newline="\n") as stream:
        stream.write(f"{len(form.costs)}\n2\n{form.side} {-len(form.offsets)}\n")
        stream.write(" ".join(map(str, form.costs.tolist())) + "\n")
        # Each line is: matrix, block, row, column, value.
        write_lines(stream, 0, 2, constant + 1, constant + 1, -form.offsets[constant])
        write_lines(stream, np.arange(len(row)) + 1, 1, row + 1, column + 1, 1.0)
        write_lines(stream, A.col + 1, 2, A.row + 1, A.row + 1, A.data)


def read_csdp_solution(path: Path, step: MetricStep) -> Array:
    """M from the solution file that CSDP writes for `write_sdpa`'s. Its first line is x."""
    row, column = np.triu_indices(step.d)
    count = len(row) + (len(step.pairs) if np.isfinite(step.C) else 0)
    require_file(path)
    with parsing("a CSDP solution"), path.open("rb") as stream:
        x = np.array(stream.readline(NUMBER_WIDTH * (count + 1)).split()[: count + 1], dtype=float)
    if len(x) != count:
        raise ValueError(
            f"its first line has {'more' if len(x) > count else 'fewer'} numbers than the "
            f"{count} variables of this problem"
        )
    M = np.empty((step.d, step.d))
    M[row, column] = M[column, row] = x[: len(row)]
    return M
