"""Points whose residuals prove more than an iterate's own.

The objective's error is of second order in the iterate's, but the residuals must be scaled down by
their worst violation, which is of first order. Points here are stacked on their correlations.
"""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import best_on_ray
from cvxmetric.solvers.box_qp import bounded_minimum
from cvxmetric.solvers.group_lasso.rows import Rows
from cvxmetric.solvers.group_lasso.shrinkage import TINY, lengths

DAMPING = 1e-9  # on a unit diagonal, as columns may repeat


def gap_on_rows(rows: Rows, point: Array, dual_point: Array) -> float:
    """The relative gap of the problem without the other rows. It takes no product."""
    at_zero = len(rows.targets) * float(rows.problem.z @ rows.problem.z)
    loss, dual_loss = (
        at_zero - float(np.vdot(a, rows.targets + c)) for a, c in (point, dual_point)
    )
    linear = at_zero - float(np.vdot(dual_point[0], rows.targets))
    bound = best_on_ray(linear, dual_loss, lengths(dual_point[1]).max(), 2 * rows.mu)[1]
    return 1 - bound / (loss + 2 * rows.mu * lengths(point[0]).sum() or 1.0)


def projected(rows: Rows, point: Array) -> Array:
    """The point whose residuals are the best that meet the dual constraints, linearised here.

    Each row moves by some t_n >= -|a^n| along its correlation c^n. That is one bounded
    least-squares problem with an unknown a row, whatever the number of views.
    """
    if (grams := rows.grams) is None:
        return point
    reach = lengths(point[1])
    directions = point[1] / (reach + TINY)
    H = sum(e[:, None] * gram * e for e, gram in zip(directions, grams, strict=True))
    roots = np.sqrt(np.diagonal(H)) + TINY
    H = H / roots / roots[:, None]
    np.fill_diagonal(H, 1 + DAMPING)
    step = bounded_minimum(
        H, np.where(reach > 0, reach - rows.mu, 0) / roots, lengths(point[0]) * roots
    )
    return point if step is None else rows.stacked(point[0] + directions * (step / roots))
