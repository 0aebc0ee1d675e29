"""A lasso variant as a sum of terms. Newton's steps move only a working set of its rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import LassoVariant
from cvxmetric.formulations.operators.kernels import Kernels, row_norms
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.formulations.terms.penalties import Frobenius, RowNorms, within_lengths
from cvxmetric.solvers.envelopes import (
    Cone,
    PenaltyTerm,
    RowJacobian,
    Term,
)
from cvxmetric.solvers.group_lasso.pricing import NEAR
from cvxmetric.solvers.solver import Candidate, Request
from cvxmetric.solvers.variants.composite import Composite, within_domain
from cvxmetric.solvers.variants.lasso_system import Columns, newton_direction

FIRST_ROWS = 40  # about the support at a tenth of lam_max
GROWTH = 0.6  # rows that may enter in a round, for each row of the support
LIKE_SIZED = 4.0  # views whose kernels differ by less count as the largest of them
RIDGE = 5.0  # times its rho, added to the first sigma: a sigma below the curvature gains little
ROUNDING = 1e-13  # of a correlation: a smaller violation is no reason to enter


class Rows(Term):
    """sum_n limit_n |a^n|. An infinite limit holds its row at zero."""

    def __init__(self, limits: Array, y: Array, scale: float) -> None:
        self.limits = limits
        self.y = y
        self.scale = scale

    def multiplier(self, v: Array, sigma: float) -> Array:
        return within_lengths(sigma * v, self.limits)

    def jacobian(self, v: Array, sigma: float) -> RowJacobian:
        return RowJacobian.at(v, sigma, self.limits)

    def value(self, p: Array) -> float:
        return float(np.where(np.isinf(self.limits), 0.0, self.limits) @ row_norms(p))


class Fit(Term):
    """sum_m |z - K_m a_m|^2, through all of the kernels or through some of their columns."""

    smooth = True

    def __init__(self, kernels: Kernels, z: Array) -> None:
        self.operator: Kernels | Columns = kernels
        self.z = z[:, None]
        self.y = np.zeros((len(z), len(kernels.each)))

    def forward(self, x: Array) -> Array:
        return self.operator.apply(x)

    def adjoint(self, y: Array) -> Array:
        return self.operator.adjoint(y)

    def multiplier(self, v: Array, sigma: Any) -> Array:
        return (v - self.z) * (2 / (1 + 2 / sigma))

    def jacobian(self, v: Array, sigma: Any) -> Array:
        return np.asarray(2 / (1 + 2 / sigma))

    def value(self, p: Array) -> float:
        return float(np.sum((p - self.z) ** 2))


class Metric(Cone):
    """Q' diag(a_m) Q is PSD, where Q is an orthonormal basis of one view's doublets."""

    def __init__(self, Q: Array, view: int, shape: tuple[int, int], scale: float) -> None:
        super().__init__(Q.shape[1], scale)
        self.Q = Q
        self.view = view
        self.shape = shape

    def forward(self, x: Array) -> Array:
        used = np.flatnonzero(a := x[:, self.view])
        return (self.Q[used].T * a[used]) @ self.Q[used]

    def adjoint(self, y: Array) -> Array:
        result = np.zeros(self.shape)
        result[:, self.view] = np.vecdot(self.Q @ y, self.Q)
        return result


class LassoForm(Composite):
    """The variable is A itself."""

    first_level = 200.0  # lower wastes rounds; ten times more makes the first subproblems long

    def __init__(self, problem: LassoVariant, request: Request, working_set: bool) -> None:
        self.problem = problem
        self.kernels = problem.operator
        shape = problem.shape
        self.cost = np.zeros(shape)
        self.x = np.zeros(shape) if request.x is None else np.array(request.x)
        # Row norms of the user's join the paper's. Their dual is then a share of the sum's.
        self.merged = [h.rho if type(h) is RowNorms else None for h in problem.penalties]
        self.is_held = np.isinf(problem.row_weights)
        limits = problem.lam * np.where(self.is_held, 0.0, problem.row_weights)
        self.limits = np.where(self.is_held, math.inf, limits + sum(filter(None, self.merged)))
        scale = self._column_length() ** 2 / 1000 or 1.0
        self.fit = Fit(self.kernels, problem.z)
        self.penalised = [
            PenaltyTerm(h, np.zeros(shape), scale)
            for h, rho in zip(problem.penalties, self.merged, strict=True)
            if rho is None
        ]
        self.metrics = [
            Metric(Q, m, shape, scale * (len(Q) / Q.shape[1]) ** 2)
            for m, (Q, _) in enumerate(problem.spans)
            if Q.size
        ]
        ridge = sum(h.rho for h in problem.penalties if type(h) is Frobenius)
        self.rows = Rows(self.limits, np.zeros(shape), scale + RIDGE * ridge / self.first_level)
        self.terms = [self.rows, self.fit, *self.penalised, *self.metrics]
        self.fit.y = -2 * problem.residuals(self.x)
        self._begin(request.dual)
        self.columns: Columns | None = None
        if working_set:
            self.columns = Columns(self.kernels, shape)
            remnants = row_norms(self.x) <= 1e-7 * row_norms(self.x).max()
            self.x[remnants] = 0
            self.rows.y = within_lengths(-self.gradient([b.y for b in self.terms]), self.limits)
            self.renew(self.x, [self.x])
            self.fit.operator = self.columns

    def _column_length(self) -> float:
        """A typical one of the faintest view that lam leaves in play: its entries are largest."""
        lengths = [float(np.median(K.column_norms())) for K in self.kernels.each]
        in_play = float(np.median(self.limits)) / (float(np.linalg.norm(self.problem.z)) or 1.0)
        return min(max(lengths), max(LIKE_SIZED * min(lengths), in_play)) or max(lengths)

    def _begin(self, dual: Any) -> None:
        if isinstance(dual, Mapping):
            Zs = zip(dual.get("penalties", ()), self.merged, strict=False)
            for term, Z in zip(self.penalised, (Z for Z, rho in Zs if rho is None), strict=False):
                term.y = np.array(Z)

    def gradient(self, ys: Sequence[Array]) -> Array:
        gradient = super().gradient(ys)
        return gradient if self.fit.operator is not self.columns else self.columns.masked(gradient)

    def direction(self, gradient: Array, jacobians: Sequence[Any], damping: float) -> Array:
        assert self.columns is not None
        count = len(self.penalised) + 2
        cones = [(b.view, b.Q, J) for b, J in zip(self.metrics, jacobians[count:], strict=True)]
        others = [jacobians[0], *jacobians[2:count]]
        return newton_direction(self.columns, gradient, others, cones, damping)

    def renew(self, x: Array, proxes: Sequence[Array]) -> tuple[Array, float]:
        """Let in the rows that no multiplier will keep at zero, and drop those that are at rest."""
        columns = self.columns
        assert columns is not None
        outside = np.ones(len(x), dtype=bool)
        outside[columns.rows] = False
        violations = self._violations(outside)
        used = self._support(proxes).any(axis=1) & x.any(axis=1)
        count = max(FIRST_ROWS, int(GROWTH * np.count_nonzero(used)))
        wanted = np.flatnonzero(outside & (violations > ROUNDING))
        entering = wanted[np.argsort(-violations[wanted])[:count]]
        if len(entering) or not len(columns.rows):
            chosen = used | (~outside & (violations > -NEAR))
            chosen[entering] = True
            columns.choose(chosen)
        return columns.masked(x), min(float(violations[wanted].max(initial=0.0)), 1.0)

    def _violations(self, outside: Array) -> Array:
        """Give the rows outside their best multipliers. Returns each row's relative violation."""
        left = -self.kernels.adjoint(self.fit.y) - sum(b.adjoint(b.y) for b in self.terms[2:])
        correlations = row_norms(left + sum(term.y for term in self.penalised))
        for term in self.penalised:
            if term.penalty.entrywise:
                step = 0.0 if term.smooth else 1e-9 / term.scale  # for a slope at zero
                Z = term.penalty.subgradient(step * (left + term.y), step)
                change = outside[:, None] * (Z - term.y)
                term.y = term.y + change
                left = left - change
        self.rows.y = np.where(outside[:, None], within_lengths(left, self.limits), self.rows.y)
        limits = np.where(self.is_held, 0.0, self.limits)
        units = limits + sum(row_norms(term.y) for term in self.penalised)
        violations = (row_norms(left) - limits) / (units + 1e-9 * correlations.max() + 1e-300)
        return np.where(self.is_held, -math.inf, violations)

    def _support(self, proxes: Sequence[Array]) -> Array:
        """The entries that neither the row norms nor a penalty has set to zero."""
        return np.all([p != 0 for p in (proxes[0], *proxes[2 : 2 + len(self.penalised)])], axis=0)

    def candidate(self, x: Array, zeros: Sequence[Array], steps: int = 1) -> Candidate:
        A = x * self._support(zeros)
        own = iter(self.penalised)
        shares = self.rows.y / np.where(self.limits > 0, self.limits, math.inf)[:, None]
        Zs = [next(own).y if rho is None else rho * shares for rho in self.merged]
        factors = [T for _, T in self.problem.spans]
        for term in self.metrics:
            factors[term.view] = factors[term.view] @ psd_factor(-term.y)
        dual = {"theta": -self.fit.y, "penalties": Zs, "factors": factors}
        return Candidate(within_domain(self.problem, A), dual, steps)
