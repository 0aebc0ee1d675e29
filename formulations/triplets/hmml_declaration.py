"""HMML in CVXPY (our reading of Zhang, Huang, Nasrabadi and Zhang, FUSION 2011)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    neighbours: np.ndarray,
    triplets: np.ndarray,
    mu: float,
    trace_price: float,
) -> cp.Problem:
    """LMNN's SDP on the sum of the views' distances, plus our price on the traces."""
    Ms = [cp.Variable((X.shape[1],) * 2, symmetric=True, name=f"M{k}") for k, X in enumerate(views)]

    def d(a: np.ndarray, b: np.ndarray) -> cp.Expression:
        outer = (np.einsum("pa,pb->pab", X[a] - X[b], X[a] - X[b]) for X in views)
        return sum(
            A.reshape(len(a), -1) @ cp.vec(M, order="C") for A, M in zip(outer, Ms, strict=True)
        )

    i, j, impostor = triplets.T
    slack = cp.Variable(len(triplets), name="slack")
    pull, push, traces = cp.sum(d(*neighbours.T)), cp.sum(slack), sum(map(cp.trace, Ms))
    return cp.Problem(
        cp.Minimize((1 - mu) * pull + mu * push + trace_price * traces),
        [1 + d(i, j) - d(i, impostor) <= slack, slack >= 0, *(M >> 0 for M in Ms)],
    )
