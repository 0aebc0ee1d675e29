"""MT-SRML's group lasso in CVXPY, with a weight for each row, penalties, and PSD metrics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np


def declare(
    kernels: Sequence[np.ndarray],
    z: np.ndarray,
    lam: float | cp.Parameter,
    weights: np.ndarray,
    penalties: Sequence[Callable[[cp.Expression], tuple[Any, list[cp.Constraint]]]],
    doublets: Sequence[np.ndarray],
) -> cp.Problem:
    """Eq. 2 plus sum_j h_j(A). Each U of `doublets`, one a view or none, asks that
    D = sum_i a_i u_i u_i' be PSD; its rows u_i may be in any basis of their span.

    A penalty gives its cost and its constraints. It gets a copy of A, whose multiplier is Z_j.
    """
    A = cp.Variable((len(z), len(kernels)), name="A")
    cost = sum(cp.sum_squares(z - K @ A[:, m]) for m, K in enumerate(kernels))
    is_held = np.isinf(weights)
    cost += lam * (np.where(is_held, 0.0, weights) @ cp.norm(A, 2, axis=1))
    definitions: list[cp.Constraint] = []
    constraints: list[cp.Constraint] = [A[is_held] == 0] if is_held.any() else []
    for m, U in enumerate(doublets):
        side = U.shape[1]
        outer = np.einsum("ia,ib->abi", U, U).reshape(side * side, len(z))
        definitions.append(cp.reshape(outer @ A[:, m], (side, side), order="C") >> 0)
    for k, penalty in enumerate(penalties):
        copy = cp.Variable(A.shape, name=f"A{k}")
        price, limits = penalty(copy)
        definitions.append(A - copy == 0)
        cost, constraints = cost + price, constraints + limits
    return cp.Problem(cp.Minimize(cost), definitions + constraints)
