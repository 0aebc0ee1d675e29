"""A convex upper model of HM3L's P-step, for the conic solvers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hierarchical.problem import Factors, HierarchicalMetric
from cvxmetric.formulations.problem import Problem

if TYPE_CHECKING:
    import cvxpy as cp


class ProjectionStep(Problem):
    """Eq. 5 with M fixed, and each dissimilar pair's distance replaced by its tangent at x.

    A distance is convex in P, so it lies above its tangent: the model is at least eq. 5 everywhere
    and equals it at x. With M = V diag(e) V', the variable is W = diag(sqrt(e)) V' [P_1 ... P_K];
    the part of P outside the range of M only costs, and is zero.
    """

    def __init__(self, whole: HierarchicalMetric, x: Factors) -> None:
        values, vectors = np.linalg.eigh(x[0])
        kept = values > 1e-10 * max(values[-1], 0.0)
        self.whole = whole
        self.M = x[0]
        self.roots = np.sqrt(values[kept])[:, None]
        self.axes = vectors[:, kept]
        self.current = self.roots * (self.axes.T @ np.hstack(x[1]))

    def point(self, W: Array) -> Factors:
        """The point of the whole problem that W stands for."""
        return self.M, self.whole.hinges.split(self.axes @ (W / self.roots))

    def initial_point(self) -> Array:
        return self.current

    def objective(self, x: Array) -> float:
        hinges = self.whole.hinges
        below_tangent = hinges.distances(hinges.embed(x - self.current)) * (hinges.labels < 0)
        loss = hinges.total(hinges.residuals(hinges.embed(x)) + below_tangent)
        return float(np.trace(self.M) + self.whole.gamma * np.sum((x / self.roots) ** 2) + loss)

    def dual_bound(self, dual: Any) -> tuple[None, float]:
        return None, 0.0

    @property
    def reference_entries(self) -> int:
        whole = self.whole
        rank = len(self.current)
        unknowns = rank * sum(whole.widths)
        return len(whole.pairs) * unknowns

    def to_cvxpy(self) -> cp.Problem:
        from cvxmetric.formulations.hierarchical.declaration import declare

        whole = self.whole
        settings = whole.gamma, whole.mu, whole.beta, whole.C, whole.alpha
        trace = float(np.trace(self.M))
        return declare(
            whole.views, whole.pairs, whole.labels, *settings, trace, self.roots, self.current
        )
