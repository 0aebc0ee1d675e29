"""MWH's convex relaxation in CVXPY (our reading of Xie and Xing, IJCAI 2013)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    pairs: np.ndarray,
    y: np.ndarray,
    pull: float,
    push: float,
    margin: float,
    smoothing: float,
) -> cp.Problem:
    """The problem in Q = W W' with no limit on the rank, which is exact if W is square."""
    X, (i, j), similar = np.hstack(views), pairs.T, y == 1
    z, n = X[i] - X[j], X.shape[1]
    V = np.cov(X, rowvar=False, bias=True).reshape(n, n)
    Q = cp.Variable((n, n), symmetric=True, name="Q")
    d = np.einsum("pa,pb->pab", z, z).reshape(len(z), -1) @ cp.vec(Q, order="C")
    total = -cp.trace(V @ Q) / 2 - cp.log_det(np.eye(n) - Q) / 2
    if similar.any():
        total += pull * cp.mean(d[similar])
    if not similar.all():
        total += push * smoothing * cp.mean(cp.logistic((margin - d[~similar]) / smoothing))
    return cp.Problem(cp.Minimize(total), [Q >> 0])
