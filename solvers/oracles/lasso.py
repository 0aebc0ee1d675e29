"""Oracles of the group lasso and its variants."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.group_lasso.problem import GroupLasso, LassoVariant
from cvxmetric.formulations.problem import Point
from cvxmetric.proof.compiled import read_only
from cvxmetric.proof.deadline import chunks
from cvxmetric.solvers.group_lasso.shrinkage import shrunk
from cvxmetric.solvers.oracles.base import Oracles


class LassoOracles(Oracles):
    def __init__(self, problem: GroupLasso | LassoVariant) -> None:
        if getattr(problem, "psd", False):
            raise ValueError("psd=True has no oracles: the prox of its constraint is itself an SDP")
        self.offsets = np.broadcast_to(problem.z[:, None], problem.shape)
        self.weights = read_only(np.ones(len(problem.z)))
        shares = getattr(problem, "weights", None)
        self._prices = problem.lam * (1.0 if shares is None else shares)
        self._shapes = [problem.shape]
        super().__init__(problem)

    def _blocks(self, x: Point) -> list[Array]:
        return [as_floats(x, "x", self.offsets.shape, copy=False)]

    def _forward(self, blocks: list[Array]) -> Array:
        return self._problem.operator.apply(blocks[0])

    def _adjoint(self, w: Array) -> list[Array]:
        return [self._problem.operator.adjoint(w)]

    def _subgradient(self, blocks: list[Array], rows: Indices | None) -> list[Array]:
        if rows is None:
            return self._adjoint(2 * (self._forward(blocks) - self.offsets))
        (A,), gradient, given = blocks, np.zeros(self.offsets.shape), self._problem.kernels
        for part in chunks(len(rows), len(A)):
            for m, kernel in enumerate(self._problem.operator.each):
                # A kernel of doublets is symmetric, so its columns are its rows.
                K = kernel.columns(rows[part]) if given is None else given[m][rows[part]]
                gradient[:, m] += 2 * (K @ A[:, m] - self.offsets[rows[part], m]) @ K
        return [gradient]

    def _prox(self, blocks: list[Array], step: float) -> list[Array]:
        return [shrunk(blocks[0].T, step * self._prices).T]

    def _loss_prox(self, values: Array, step: float) -> Array:
        return (values + 2 * step * self.offsets) / (1 + 2 * step)

    def _steepest_vertex(self, blocks: list[Array]) -> list[Array]:
        """It uses the one row whose length is largest for its price."""
        (G,) = blocks
        prices = np.broadcast_to(self._prices, len(G))
        if not prices.all():
            raise ValueError("linear_minimiser's set is unbounded, since lam or a weight is zero")
        lengths = np.linalg.norm(G, axis=1)
        row = np.argmax(lengths / prices)
        vertex = np.zeros_like(G)
        if lengths[row]:
            vertex[row] = -G[row] / lengths[row] / prices[row]
        return [vertex]
