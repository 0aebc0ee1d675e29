"""ITML in CVXPY (Davis, Kulis, Jain, Sra and Dhillon, ICML 2007)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    pairs: np.ndarray,
    y: np.ndarray,
    gamma: float,
    bounds: tuple[float, float],
) -> cp.Problem:
    """The problem with slack: pair p's bound xi_p may stretch by a factor r_p, at a price."""
    i, j = pairs.T
    z = np.hstack([view[i] - view[j] for view in views])
    m, n = z.shape
    M = cp.Variable((n, n), symmetric=True, name="M")
    d, r = cp.Variable(m, name="d"), cp.Variable(m, name="r")
    xi = np.where(y == 1, bounds[0], bounds[1])
    return cp.Problem(
        cp.Minimize(cp.trace(M) - cp.log_det(M) - n + gamma * cp.sum(r - cp.log(r) - 1)),
        [
            np.einsum("pa,pb->pab", z, z).reshape(m, -1) @ cp.vec(M, order="C") == d,
            cp.multiply(y, d / xi - r) <= 0,
        ],
    )
