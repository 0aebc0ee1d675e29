"""HM3L's M-step in CVXPY, with any loss and any penalties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np


def declare(
    views: Sequence[np.ndarray],
    pairs: np.ndarray,
    y: np.ndarray,
    b: np.ndarray,
    C: float | cp.Parameter | None,
    share: np.ndarray,
    loss: Callable[[cp.Expression], cp.Expression],
    penalties: Sequence[Callable[[cp.Expression], tuple[Any, list[cp.Constraint]]]],
) -> cp.Problem:
    """min tr M + C sum_p share_p loss(r_p) + sum_j h_j(M), or with r <= 0 if C is None.

    A penalty gives its cost and its constraints. It gets a copy of M, whose multiplier is Z_j.
    """
    i, j = pairs.T
    K, d = len(views), views[0].shape[1]
    u = np.stack([view[i] - view[j] for view in views])
    A = np.einsum("kpa,kpb->pab", u, u, optimize=True).reshape(len(y), d * d) / K

    M = cp.Variable((d, d), symmetric=True, name="M")
    excess = cp.multiply(y, A @ cp.vec(M, order="C") - b)
    if C is None:
        cost, definitions = cp.trace(M), [cp.multiply(share > 0, excess) <= 0]
    else:
        r, paid = cp.Variable(len(y), name="r"), np.flatnonzero(share)
        cost, definitions = cp.trace(M), [excess == r]
        if len(paid):
            cost += C * (share[paid] @ loss(r[paid]))
    constraints = [M >> 0]
    for k, penalty in enumerate(penalties):
        copy = cp.Variable((d, d), name=f"M{k}")
        price, limits = penalty(copy)
        definitions.append(M - copy == 0)
        cost, constraints = cost + price, constraints + limits
    return cp.Problem(cp.Minimize(cost), definitions + constraints)
