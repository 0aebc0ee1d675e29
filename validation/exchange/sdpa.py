"""Convex problems in SDPA's sparse format: min c'x such that sum_i x_i F_i - F_0 is PSD."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cvxmetric.datasets.limits import parsing, require_file
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Point, Problem
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.validation.exchange.conic_form import (
    form_of,
    sides,
    triangles,
    with_row,
    write_lines,
)
from cvxmetric.validation.files import PathLike, atomic

if TYPE_CHECKING:
    import cvxpy as cp

NUMBER_WIDTH = 40  # characters, at most, of a number in a solution file


def write_sdpa(problem: Problem | cp.Problem, path: PathLike) -> None:
    """Write a convex problem as a .dat-s file with the same minimum.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
        The file's x begins with the problem's variables, row by row, and of a symmetric matrix the
        upper triangle. SDPA only minimises, so a maximum changes its sign, and the file says so.
    path : str or path
        A failure leaves it as it was.

    Raises
    ------
    ValueError
        If the problem has exponential or power cones, which `write_cbf` can hold, or is a
        geometric program.

    Notes
    -----
    Each PSD cone is a block, and so is each second-order cone, as an arrow matrix. The last block
    is diagonal and holds the linear rows, an equality as two. A constant in the objective is the
    cost of one more variable, whose optimum is 1.
    """
    form, maximised, caveats = form_of(problem)
    for kind in (Kind.EXPONENTIAL, Kind.POWER):
        if kind in form.kinds:
            raise ValueError(f"SDPA cannot hold this problem's {kind.name.lower()} cones; CBF can")
    form = _without_offset(form)
    block_sides, places, selection = _blocks(form)
    F = (selection @ sparse.hstack([-form.b[:, None], form.A], format="csr")).tocoo()
    order = np.lexsort((F.row, F.col, places[0, F.row], F.col > 0))
    with atomic(path) as scratch, scratch.open("w", newline="\n") as stream:
        if maximised:
            stream.write('"The minimum of this problem is minus the maximum that was asked for.\n')
        stream.writelines(f'"{caveat}\n' for caveat in caveats)
        stream.write(f"{len(form.c)}\n{len(block_sides)}\n")
        stream.writelines(" ".join(map(str, row.tolist())) + "\n" for row in (block_sides, form.c))
        # Each line is: matrix, block, row, column, value.
        write_lines(stream, F.col[order], *(places[:, F.row[order]] + 1), F.data[order])


def _without_offset(form: ConicForm) -> ConicForm:
    """Also with at least one row, as the format needs a block."""
    count = len(form.c)
    sign = np.sign(form.offset)
    if sign:
        A = sparse.hstack([form.A, sparse.csr_array((len(form.b), 1))])
        wider = replace(form, c=np.append(form.c, form.offset), offset=0.0, A=A)
        return with_row(wider, sign * sparse.eye_array(1, count + 1, k=count), -sign)
    return form if len(form.b) else with_row(form, sparse.csr_array((1, count)), 1.0)


def _blocks(form: ConicForm) -> tuple[Indices, Indices, Any]:
    """The blocks' sides, each entry's (block, row, column), and the entries in terms of the rows.

    t >= |x| is [t x'; x t I] PSD, and 2 u v >= x'x is [u x'; x 2 v I] PSD.
    """
    cone, i, j = triangles(form)
    rows = np.arange(len(form.b))
    kind = form.kinds[cone]
    first = form.starts[cone]
    is_block = form.kinds > Kind.NONNEGATIVE
    block = (np.cumsum(is_block) - 1)[cone]
    is_rotated = kind == Kind.ROTATED
    is_arrow = is_rotated | (kind == Kind.SECOND_ORDER)
    is_psd = kind == Kind.SEMIDEFINITE

    # An arrow has a corner, an arm along its first row, and a shaft along the rest of its diagonal.
    column = rows - first - is_rotated
    corner = is_arrow & (rows == first)
    arm = is_arrow & (column > 0)
    # The last block is diagonal. It has the linear rows, and then minus each equality.
    linear = np.concatenate([rows[kind <= Kind.NONNEGATIVE], rows[kind == Kind.ZERO]])
    along = np.arange(len(linear))
    signs = np.where(along < np.count_nonzero(kind <= Kind.NONNEGATIVE), 1, -1)

    parts = [  # the form's row, its factor, and the block, row and column that it fills
        (rows[is_psd], 1, block[is_psd], i[is_psd], j[is_psd]),
        (rows[corner], 1, block[corner], 0, 0),
        (rows[arm], 1, block[arm], 0, column[arm]),
        ((first + is_rotated)[arm], 1 + is_rotated[arm], block[arm], column[arm], column[arm]),
        (linear, signs, is_block.sum(), along, along),
    ]
    entries = np.hstack([np.broadcast_arrays(*part) for part in parts])
    count = entries.shape[1]
    selection = sparse.csr_array((entries[1], (np.arange(count), entries[0])), (count, len(rows)))
    arrow_sides = form.sizes - (form.kinds == Kind.ROTATED)
    found = np.where(form.kinds == Kind.SEMIDEFINITE, sides(form), arrow_sides)[is_block]
    if len(linear):
        found = np.append(found, -len(linear))
    return found, entries[2:], selection


def read_csdp_solution(path: Path, problem: MetricStep | ConicProblem) -> Point:
    """The point in the solution file that CSDP writes for `write_sdpa`'s. Its first line is x."""
    if isinstance(problem, ConicProblem):
        count = len(problem.form.c) + bool(problem.form.offset)
        return problem.variables.point(_first_line(path, count))
    row, column = np.triu_indices(problem.d)
    x = _first_line(path, len(row) + (len(problem.pairs) if np.isfinite(problem.C) else 0))
    M = np.empty((problem.d, problem.d))
    M[row, column] = M[column, row] = x[: len(row)]
    return M


def _first_line(path: Path, count: int) -> Array:
    require_file(path)
    with parsing("a CSDP solution"), path.open("rb") as stream:
        x = np.array(stream.readline(NUMBER_WIDTH * (count + 1)).split()[: count + 1], dtype=float)
    if len(x) != count:
        raise ValueError(
            f"its first line has {'more' if len(x) > count else 'fewer'} numbers than the "
            f"{count} variables of this problem"
        )
    return x
