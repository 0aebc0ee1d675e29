"""PMML in CVXPY (our reading of Cui, Li, Xu, Shan and Chen, CVPR 2013)."""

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
    tau: float,
) -> cp.Problem:
    """The views' mean LogDet divergence, plus the mean hinge on their mean distance."""
    (i, j), m, K = pairs.T, len(pairs), len(views)
    divergence = distances = 0
    for k, view in enumerate(views):
        z, n = view[i] - view[j], view.shape[1]
        M = cp.Variable((n, n), symmetric=True, name=f"M{k}")
        divergence += cp.trace(M) - cp.log_det(M) - n
        distances += np.einsum("pa,pb->pab", z, z).reshape(m, -1) @ cp.vec(M, order="C")
    d = cp.Variable(m, name="d")
    hinges = cp.pos(cp.multiply(y, d - mu) + tau)
    return cp.Problem(
        cp.Minimize(divergence / K + gamma * cp.sum(hinges) / m), [distances / K == d]
    )
