"""LM3L's convex step in CVXPY (our reading of Hu, Lu, Yuan and Tan, ACCV 2014)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    pairs: np.ndarray,
    y: np.ndarray,
    prices: np.ndarray,
    mu: float,
    tau: float,
    eta: float,
    ridge: float,
) -> cp.Problem:
    """The SDP in Q = W W', where W stacks the views' maps. `prices` weigh the views' losses."""
    (i, j), m, K = pairs.T, len(pairs), len(views)
    ends = np.cumsum([0, *(view.shape[1] for view in views)]).tolist()
    blocks = [(X - X.mean(axis=0), slice(ends[k], ends[k + 1])) for k, X in enumerate(views)]
    Q = cp.Variable((ends[-1],) * 2, symmetric=True, name="Q")
    slack = cp.Variable(K * m, name="slack")
    margins = []
    for view, (_, a) in zip(views, blocks, strict=True):
        z = view[i] - view[j]
        d = np.einsum("pa,pb->pab", z, z).reshape(m, -1) @ cp.vec(Q[a, a], order="C")
        margins.append(tau + cp.multiply(y, d - mu))
    disagreements = [  # the mean of |W_k' x_ik - W_l' x_il|^2 over the samples
        cp.sum(cp.multiply(X.T @ X / len(X), Q[a, a]))
        + cp.sum(cp.multiply(Z.T @ Z / len(X), Q[b, b]))
        - 2 * cp.sum(cp.multiply(X.T @ Z / len(X), Q[a, b]))
        for (X, a), (Z, b) in combinations(blocks, 2)
    ]
    coupling = sum(term / len(disagreements) for term in disagreements)
    losses = sum(price * cp.sum(slack[k * m : (k + 1) * m]) / m for k, price in enumerate(prices))
    return cp.Problem(
        cp.Minimize(losses + eta * coupling + ridge / K * cp.trace(Q)),
        [cp.hstack(margins) <= slack, slack >= 0, Q >> 0],
    )
