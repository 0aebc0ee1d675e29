"""A problem in scalar variables and cones, as the SDPA and CBF writers need it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, TooLargeError
from cvxmetric.formulations.conic import ConicProblem, from_cvxpy
from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem, refuse_large_reference
from cvxmetric.proof.conic.cones import Kind

MOST_COEFFICIENTS = 30_000_000  # about 1 GB of text
LINES_AT_ONCE = 50_000
ROUNDED_FACTOR = "A singular quadratic form is held as a rounded factor, so the optimum may differ."
RELAXATION = "The model is not proved convex, so this may be only a relaxation of it."


class Written(NamedTuple):
    """What a file is to hold."""

    form: ConicForm
    maximised: bool = False  # the form minimises minus what the problem maximises
    caveats: tuple[str, ...] = ()  # where the form is not quite the problem, for a comment


def form_of(problem: Any) -> Written:
    """The papers' two problems have layouts of their own, which docs/other-languages.md fixes."""
    if type(problem) is MetricStep:
        return Written(step_form(problem))
    if type(problem) is GroupLasso:
        return Written(lasso_form(problem))
    if isinstance(problem, Problem) and not isinstance(problem, ConicProblem):
        if not problem.convex:
            raise ValueError(f"only a convex problem has cones, not a {type(problem).__name__}")
        refuse_large_reference(problem, "write the problem's data as .npz or .mat instead")
        conic = from_cvxpy(problem.to_cvxpy())
        maximised = False  # like its `objective`, whatever is declared
    else:
        conic = problem if isinstance(problem, ConicProblem) else from_cvxpy(problem)
        maximised = conic.maximised
    if conic.variables.is_logarithmic:
        raise ValueError(
            "a geometric program has cones only in the logarithms of its variables and objective, "
            "so the file would have another optimum: write it as .npz or .mat instead"
        )
    _refuse_large(conic.form.A.nnz)
    caveats = [] if conic.has_lower_bounds else [ROUNDED_FACTOR]
    caveats += [] if conic.model.is_dcp else [RELAXATION]
    return Written(conic.form, maximised, tuple(caveats))


def with_row(form: ConicForm, row: Any, constant: float) -> ConicForm:
    """With row x + constant >= 0 at the end."""
    return replace(
        form,
        A=sparse.vstack([form.A, row], format="csr"),
        b=np.append(form.b, constant),
        kinds=np.append(form.kinds, Kind.NONNEGATIVE),
        sizes=np.append(form.sizes, 1),
        alphas=np.append(form.alphas, 0.0),
    )


def step_form(step: MetricStep) -> ConicForm:
    """x = (triangle of M, e), with the rows e - y (dist - b) >= 0, then e >= 0. Eq. 3 has no e."""
    count = len(step.pairs)
    y = step.labels
    _refuse_large(count * step.d * (step.d + 1) // 2)
    row, column = np.triu_indices(step.d)
    i, j = step.pairs.T
    by_entry = np.zeros((count, len(row)))
    for view in step.views:
        u = view[i] - view[j]
        by_entry += u[:, row] * u[:, column]
    by_entry *= np.where(row == column, 1.0, 2.0)  # one variable stands for M_ab and M_ba
    by_entry *= -y[:, None] / len(step.views)
    matrix = sparse.coo_array(by_entry)
    costs = (row == column).astype(np.float64)
    offsets = np.where(y > 0, step.mu, -step.beta)
    if math.isfinite(step.C):
        identity = sparse.eye_array(count)
        costs = np.concatenate([costs, step.C * np.where(y > 0, step.alpha, 1 - step.alpha)])
        matrix = sparse.block_array([[matrix, identity], [None, identity]])
        offsets = np.concatenate([offsets, np.zeros(count)])
    return _form(
        costs,
        [sparse.eye_array(len(row), len(costs)), matrix],
        np.concatenate([np.zeros(len(row)), offsets]),
        [(Kind.SEMIDEFINITE, len(row), 1), (Kind.NONNEGATIVE, 1, len(offsets))],
    )


def lasso_form(lasso: GroupLasso) -> ConicForm:
    """x = (A row by row, t, s), to minimise lam sum t + s with t_n >= |a^n| and s >= the loss.

    The rows are (t_n, a^n) for each n, then (s, 1/2, z - K_1 a_1, ..., z - K_V a_V).
    """
    N, V = lasso.shape
    _refuse_large(V * N * N)
    every = np.arange(N)
    a = np.arange(N * V).reshape(N, V)
    t = N * V + every
    s = N * V + N
    selected = np.append(np.column_stack([t, a]), s)
    # The row of the constant 1/2 has no entry.
    blocks = [sparse.eye_array(s + 1, format="csr")[selected], sparse.coo_array((1, s + 1))]
    for m, kernel in enumerate(lasso.operator.each):
        K = sparse.coo_array(kernel.columns(every).T)
        blocks.append(sparse.coo_array((-K.data, (K.row, a[K.col, m])), shape=(N, s + 1)))
    return _form(
        np.concatenate([np.zeros(N * V), np.full(N, lasso.lam), [1.0]]),
        blocks,
        np.concatenate([np.zeros(len(selected)), [0.5], np.tile(lasso.z, V)]),
        [(Kind.SECOND_ORDER, 1 + V, N), (Kind.ROTATED, 2 + N * V, 1)],
    )


def _form(c: Array, blocks: list[Any], b: Array, cones: list[tuple[Kind, int, int]]) -> ConicForm:
    """Each of `cones` is a kind, a size and how many there are."""
    kinds, sizes, counts = np.transpose(cones)
    A = sparse.vstack(blocks, format="csr")
    alphas = np.zeros(counts.sum())
    return ConicForm(c, 0.0, A, b, np.repeat(kinds, counts), np.repeat(sizes, counts), alphas)


def triangles(form: ConicForm) -> tuple[Array, Array, Array]:
    """For each row, the number of its cone, and its row and column in a PSD cone's matrix."""
    i, j = np.zeros((2, len(form.b)), dtype=np.intp)
    for cone in form.cones:
        if isinstance(cone, Semidefinite):
            i[cone.rows], j[cone.rows] = cone.triangle
    return np.repeat(np.arange(len(form.kinds)), form.sizes), i, j


def sides(form: ConicForm) -> Array:
    """Of each cone's matrix, were it a PSD cone."""
    return np.sqrt(2 * form.sizes).astype(np.intp)


def write_lines(stream: IO[str], *columns: Any) -> None:
    """One line per row, with every digit that tells two floats apart. Scalars are repeated."""
    columns = np.broadcast_arrays(*columns)
    template = " ".join(["{}"] * len(columns)) + "\n"
    for start in range(0, len(columns[0]), LINES_AT_ONCE):
        parts = (column[start : start + LINES_AT_ONCE].tolist() for column in columns)
        stream.writelines(map(template.format, *parts))


def _refuse_large(coefficients: int) -> None:
    if coefficients > MOST_COEFFICIENTS:
        raise TooLargeError(
            f"the conic form has {coefficients:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}: write the problem's data as .npz or .mat instead"
        )
