"""MKE in CVXPY (our reading of McFee and Lanckriet, JMLR 2011)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(views: Sequence[np.ndarray], triplets: np.ndarray, beta: float) -> cp.Problem:
    """Each view holds the features F_k of a kernel K_k = F_k F_k', so M_k is F_k' W_k F_k."""
    Ms = [cp.Variable((X.shape[1],) * 2, symmetric=True, name=f"M{k}") for k, X in enumerate(views)]

    def d(a: np.ndarray, b: np.ndarray) -> cp.Expression:
        outer = (np.einsum("pa,pb->pab", X[a] - X[b], X[a] - X[b]) for X in views)
        return sum(
            A.reshape(len(a), -1) @ cp.vec(M, order="C") for A, M in zip(outer, Ms, strict=True)
        )

    i, j, impostor = triplets.T
    slack = cp.Variable(len(triplets), name="slack")
    return cp.Problem(
        cp.Minimize(sum(map(cp.trace, Ms)) + beta / len(triplets) * cp.sum(slack)),
        [1 + d(i, j) - d(i, impostor) <= slack, slack >= 0, *(M >> 0 for M in Ms)],
    )
