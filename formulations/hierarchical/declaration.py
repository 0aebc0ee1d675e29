"""A convex upper model of HM3L's P-step in CVXPY. Eq. 5 itself is not convex."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    pairs: np.ndarray,
    y: np.ndarray,
    gamma: float,
    mu: float,
    beta: float,
    C: float,
    alpha: float,
    trace_of_M: float,
    roots: np.ndarray,
    current: np.ndarray,
) -> cp.Problem:
    """Eq. 5 with M fixed, and the dissimilar pairs' distances linearised at W = `current`.

    With M = V diag(roots)^2 V', the variable is W = diag(roots) V' [P_1 ... P_K].
    """
    (i, j), K, similar = pairs.T, len(views), y == 1
    W = cp.Variable(current.shape, name="W")
    mapped, tangent, start = [], 0, 0
    for view in views:
        u, columns = view[i] - view[j], slice(start, start := start + view.shape[1])
        if similar.any():
            mapped.append(u[similar] @ W[:, columns].T)
        if not similar.all():
            now, new = u[~similar] @ current[:, columns].T, u[~similar] @ W[:, columns].T
            tangent += cp.sum(cp.multiply(now, 2 * new - now), axis=1) / K
    cost = trace_of_M + gamma * cp.sum_squares(cp.multiply(1 / roots, W))
    if similar.any():
        dist = cp.square(cp.norm(cp.hstack(mapped), 2, axis=1)) / K  # eq. 1
        cost += alpha * C * cp.sum(cp.pos(dist - mu))
    if not similar.all():
        cost += (1 - alpha) * C * cp.sum(cp.pos(beta - tangent))
    return cp.Problem(cp.Minimize(cost))
