"""EMGMML in CVXPY (our reading of Liang, Hu, Zhu and Wang, 2018)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray], pairs: np.ndarray, y: np.ndarray, ridge: float, gamma: float
) -> cp.Problem:
    """In the weights w and N_k = w_k M_k, in which the problem is jointly convex."""
    i, j = pairs.T
    w = cp.Variable(len(views), nonneg=True, name="w")
    total = gamma * cp.sum_squares(w)
    for k, view in enumerate(views):
        z, n = view[i] - view[j], view.shape[1]
        S, D = (z[y == sign].T @ z[y == sign] + ridge * np.eye(n) for sign in (1, -1))
        N = cp.Variable((n, n), symmetric=True, name=f"N{k}")
        total += cp.trace(S @ N) + cp.matrix_frac(w[k] * np.linalg.cholesky(D), N)
        total -= 2 * n * ridge * w[k]
    return cp.Problem(cp.Minimize(total), [cp.sum(w) == 1])
