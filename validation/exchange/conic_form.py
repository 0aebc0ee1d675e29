"""The two convex problems in scalar variables and cones, as the SDPA and CBF writers need them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, TooLargeError
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep

MOST_COEFFICIENTS = 30_000_000  # about 1 GB of text
LINES_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class ConicForm:
    """min costs'x such that matrix x + offsets lies in the cones, taken in order.

    If `side` is not 0, x begins with the upper triangle, row by row, of a PSD matrix of that side.
    """

    costs: Array
    matrix: sparse.coo_array
    offsets: Array
    cones: list[tuple[str, int]]  # each with its name in CBF and its number of rows
    side: int = 0


def step_form(step: MetricStep) -> ConicForm:
    """x = (triangle of M, e), with the rows e - y (dist - b) >= 0, then e >= 0. Eq. 3 has no e."""
    count, y = len(step.pairs), step.labels
    _refuse_large(count * step.d * (step.d + 1) // 2)
    row, column = np.triu_indices(step.d)
    i, j = step.pairs.T
    by_entry = np.zeros((count, len(row)))
    for view in step.views:
        u = view[i] - view[j]
        by_entry += u[:, row] * u[:, column]
    by_entry *= np.where(row == column, 1.0, 2.0)  # one variable stands for M_ab and M_ba
    by_entry *= -y[:, None] / len(step.views)
    matrix, trace = sparse.coo_array(by_entry), (row == column).astype(np.float64)
    offsets = np.where(y > 0, step.mu, -step.beta)
    if math.isinf(step.C):
        return ConicForm(trace, matrix, offsets, [("L+", count)], step.d)
    identity = sparse.eye_array(count)
    return ConicForm(
        costs=np.concatenate([trace, step.C * np.where(y > 0, step.alpha, 1 - step.alpha)]),
        matrix=sparse.block_array([[matrix, identity], [None, identity]], format="coo"),
        offsets=np.concatenate([offsets, np.zeros(count)]),
        cones=[("L+", 2 * count)],
        side=step.d,
    )


def lasso_form(lasso: GroupLasso) -> ConicForm:
    """x = (A row by row, t, s), to minimise lam sum t + s with t_n >= |a^n| and s >= the loss.

    The rows are (t_n, a^n) for each n, then (s, 1/2, z - K_1 a_1, ..., z - K_V a_V).
    """
    N, V = lasso.shape
    _refuse_large(V * N * N)
    every = np.arange(N)
    a, t, s = np.arange(N * V).reshape(N, V), N * V + every, N * V + N
    selected = np.append(np.column_stack([t, a]), s)
    # The row of the constant 1/2 has no entry.
    blocks = [sparse.eye_array(s + 1, format="csr")[selected], sparse.coo_array((1, s + 1))]
    for m, kernel in enumerate(lasso.operator.each):
        K = sparse.coo_array(kernel.columns(every).T)
        blocks.append(sparse.coo_array((-K.data, (K.row, a[K.col, m])), shape=(N, s + 1)))
    return ConicForm(
        costs=np.concatenate([np.zeros(N * V), np.full(N, lasso.lam), [1.0]]),
        matrix=sparse.vstack(blocks, format="coo"),
        offsets=np.concatenate([np.zeros(len(selected)), [0.5], np.tile(lasso.z, V)]),
        cones=[("Q", 1 + V)] * N + [("QR", 2 + N * V)],
    )


def write_lines(stream: IO[str], *columns: Any) -> None:
    """One line a row, with every digit that tells two floats apart. Scalars are repeated."""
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
