"""MT-SRML's group lasso in CVXPY (Wu, Zhou, Zhu, Hu and Shi)."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np


def declare(kernels: Sequence[np.ndarray], z: np.ndarray, lam: float | cp.Parameter) -> cp.Problem:
    """Eq. 2. For doublets with differences u, kernels[m][i, j] is (u_mi' u_mj)^2."""
    A = cp.Variable((len(z), len(kernels)), name="A")
    loss = sum(cp.sum_squares(z - K @ A[:, m]) for m, K in enumerate(kernels))
    return cp.Problem(cp.Minimize(loss + lam * cp.sum(cp.norm(A, 2, axis=1))))
