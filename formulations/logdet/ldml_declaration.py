"""LDML in CVXPY (Guillaumin, Verbeek and Schmid, ICCV 2009)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray], pairs: np.ndarray, y: np.ndarray, rho: float
) -> cp.Problem:
    """The pairs' negative log-likelihood, plus our LogDet term."""
    i, j = pairs.T
    z = np.hstack([view[i] - view[j] for view in views])
    m, n = z.shape
    M = cp.Variable((n, n), symmetric=True, name="M")
    d, b = cp.Variable(m, name="d"), cp.Variable(name="b")
    divergence = cp.trace(M) - cp.log_det(M) - n
    return cp.Problem(
        cp.Minimize(rho * divergence + cp.sum(cp.logistic(cp.multiply(y, d - b)))),
        [np.einsum("pa,pb->pab", z, z).reshape(m, -1) @ cp.vec(M, order="C") == d],
    )
