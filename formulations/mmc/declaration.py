"""MMC in CVXPY (Xing, Ng, Jordan and Russell, NIPS 2002)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray], pairs: np.ndarray, y: np.ndarray, ridge: float
) -> cp.Problem:
    """The greatest sum of dissimilar pairs' distances within a budget, negated; with our ridge."""
    i, j = pairs.T
    z = np.hstack([view[i] - view[j] for view in views])
    similar, dissimilar, n = z[y == 1], z[y == -1], z.shape[1]
    M = cp.Variable((n, n), symmetric=True, name="M")
    length = cp.Variable(len(dissimilar), name="length")
    outer = np.einsum("pa,pb->pab", dissimilar, dissimilar).reshape(len(dissimilar), -1)
    trace_price = ridge * (np.sum(similar**2) / n or 1.0)
    return cp.Problem(
        cp.Minimize(-cp.sum(length)),
        [
            cp.square(length) <= outer @ cp.vec(M, order="C"),
            cp.trace(similar.T @ similar @ M) + trace_price * cp.trace(M) <= 1,
            M >> 0,
        ],
    )
