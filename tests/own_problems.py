"""Problems as users write them, outside the package."""

import cvxpy as cp
import numpy as np

import cvxmetric as cm


class Denoising(cm.Problem):
    """min |x - y|^2 / 2 + lam |Dx|_1, where D takes the differences of neighbours."""

    gap_floor = 1.0

    def __init__(self, y, lam):
        self.y, self.lam = np.asarray(y, dtype=float), lam

    def arguments(self):
        return {"y": self.y, "lam": self.lam}

    def initial_point(self):
        return self.y

    def objective(self, x):
        return np.sum((x - self.y) ** 2) / 2 + self.lam * np.abs(np.diff(x)).sum()

    def dual_bound(self, dual):
        u = np.clip(dual, -self.lam, self.lam)
        adjoint = -np.diff(u, prepend=0, append=0)
        return u, adjoint @ self.y - adjoint @ adjoint / 2

    def dual_from(self, x):
        return np.cumsum(x - self.y)[:-1]

    def to_cvxpy(self):
        x = cp.Variable(len(self.y), name="x")
        return cp.Problem(cp.Minimize(cp.sum_squares(x - self.y) / 2 + self.lam * cp.tv(x)))
