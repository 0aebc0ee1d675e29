"""HM3L's M-step in CVXPY (Zhang, Patel and Chellappa, CVPR 2017)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    pairs: np.ndarray,
    y: np.ndarray,
    mu: float,
    beta: float,
    C: float | cp.Parameter | None,
    alpha: float,
) -> cp.Problem:
    """Eq. 4 with eq. 5's cost on the slacks, or eq. 3 if C is None."""
    i, j = pairs.T
    K, d = len(views), views[0].shape[1]
    u = np.stack([view[i] - view[j] for view in views])
    A = np.einsum("kpa,kpb->pab", u, u, optimize=True).reshape(len(y), d * d) / K
    b = np.where(y == 1, mu, beta)

    M = cp.Variable((d, d), symmetric=True, name="M")
    dist = A @ cp.vec(M, order="C")  # eq. 1
    if C is None:  # eq. 3
        return cp.Problem(cp.Minimize(cp.trace(M)), [cp.multiply(y, dist - b) <= 0, M >> 0])
    slack = cp.Variable(len(y), name="slack")  # eq. 4
    share = np.where(y == 1, alpha, 1 - alpha)
    return cp.Problem(
        cp.Minimize(cp.trace(M) + C * (share @ slack)),
        [cp.multiply(y, dist - b) <= slack, M >> 0, slack >= 0],
    )
