"""LMNN in CVXPY (Weinberger and Saul, JMLR 2009)."""

from __future__ import annotations

import cvxpy as cp
import numpy as np


def declare(
    X: np.ndarray, neighbours: np.ndarray, triplets: np.ndarray, mu: float, trace_price: float
) -> cp.Problem:
    """The paper's SDP, plus our price on the trace. A triplet is (anchor, neighbour, impostor)."""
    M = cp.Variable((X.shape[1],) * 2, symmetric=True, name="M0")

    def d(a: np.ndarray, b: np.ndarray) -> cp.Expression:
        z = X[a] - X[b]
        return np.einsum("pa,pb->pab", z, z).reshape(len(z), -1) @ cp.vec(M, order="C")

    i, j, impostor = triplets.T
    slack = cp.Variable(len(triplets), name="slack")
    pull, push = cp.sum(d(*neighbours.T)), cp.sum(slack)
    return cp.Problem(
        cp.Minimize((1 - mu) * pull + mu * push + trace_price * cp.trace(M)),
        [1 + d(i, j) - d(i, impostor) <= slack, slack >= 0, M >> 0],
    )
