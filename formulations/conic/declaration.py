"""A conic form in CVXPY."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse


def declare(form: Any, columns: dict[str, np.ndarray]) -> cp.Problem:
    """min c'x + offset with A x + b in the cones. Constraint k is that of `form.cones[k]`."""
    parts, ties = [], []
    for name, places in columns.items():
        is_symmetric = places.ndim == 2 and np.array_equal(places, places.T)
        entries = cp.vec(cp.Variable(places.shape, name=name, symmetric=is_symmetric), order="C")
        distinct, first, inverse = np.unique(places.ravel(), return_index=True, return_inverse=True)
        parts.append(entries[first[distinct >= 0]])
        if (places < 0).any():
            ties.append(entries[np.flatnonzero(places < 0)] == 0)
        if not is_symmetric and len(distinct) < places.size:
            ties.append(entries == entries[first[inverse]])
    others = len(form.c) - sum(part.size for part in parts)
    if others:
        parts.append(cp.Variable(others, name="_epigraphs"))
    x = cp.hstack(parts)

    constraints = []
    for cone in form.cones:
        kind, rows = type(cone).__name__, cone.rows
        if kind == "Semidefinite":
            rows = rows[:, cone.places]
        elif kind == "Rotated":  # 2 u v >= x'x as u + 2 v >= |(u - 2 v, 2 x)|
            turn = sparse.block_diag([[[1, 2], [1, -2]], 2 * sparse.eye_array(rows.shape[1] - 2)])
        s = form.A[rows.ravel()] @ x + form.b[rows.ravel()]
        s = cp.reshape(s, rows.shape[1:] if rows.shape[:-2] == (1,) else rows.shape, order="C")
        s = s @ turn.T if kind == "Rotated" else s
        if kind in ("SecondOrder", "Rotated"):
            constraints.append(cp.SOC(s[:, 0], s[:, 1:], axis=1))
        elif kind == "Exponential":
            constraints.append(cp.ExpCone(s[:, 0], s[:, 1], s[:, 2]))
        elif kind == "Power":
            constraints.append(cp.PowCone3D(s[:, 0], s[:, 1], s[:, 2], cone.alpha))
        else:
            constraints.append(
                -s == 0 if kind == "Zero" else s >= 0 if kind == "Nonnegative" else cp.PSD(s)
            )
    return cp.Problem(cp.Minimize(form.c @ x + form.offset), constraints + ties)
