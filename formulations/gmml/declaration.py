"""GMML in CVXPY (Zadeh, Hosseini and Sra, ICML 2016)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray], pairs: np.ndarray, y: np.ndarray, ridge: float
) -> cp.Problem:
    """The regularised problem, with the identity as the prior."""
    i, j = pairs.T
    z = np.hstack([view[i] - view[j] for view in views])
    n = z.shape[1]
    S = z[y == 1].T @ z[y == 1] + ridge * np.eye(n)
    D = z[y == -1].T @ z[y == -1] + ridge * np.eye(n)
    M = cp.Variable((n, n), symmetric=True, name="M")
    trace_of_D_over_M = cp.matrix_frac(np.linalg.cholesky(D), M)
    return cp.Problem(cp.Minimize(cp.trace(S @ M) + trace_of_D_over_M - 2 * n * ridge))
