"""The linear system of a LogDet interior-point step, by conjugate gradients or Cholesky's method.

It is (A A' + diag(D)) x = rhs, where row p of A is the packed u_p u_p' of every block.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.differences import Differences, incidence_matrix
from cvxmetric.formulations.operators.moments import features
from cvxmetric.solvers.linalg import Map, conjugate_gradients, definite_solver, packed_size

LARGEST_FACTOR = 40_000_000  # entries that a direct solve may store
MOST_PRODUCTS = 1000  # conjugate-gradient steps, when no direct solve fits
PRODUCT_OVERHEAD = 2e6  # the Python around one block's product, in multiplications
NUDGE = 1e-13  # of the diagonal, for repeated pairs; the iteration removes it


class ScaledPairs:
    """One block's map from a matrix to its m pair distances, and the adjoint."""

    def __init__(self, block: Differences) -> None:
        self.vectors = block.vectors(slice(None))[:, 0]
        # With more pairs than samples, the dense products are cheaper on the samples.
        self.rows = self.vectors
        self.edges = None
        if block.pairs is not None and len(block) > 2 * len(block.samples):
            self.rows = block.samples[:, 0]
            self.edges = incidence_matrix(block.pairs, len(self.rows))

    def forward(self, matrix: Array) -> Array:
        mapped = self.rows @ matrix
        return np.vecdot(mapped if self.edges is None else self.edges @ mapped, self.vectors)

    def adjoint(self, weights: Array) -> Array:
        weighted = weights[:, None] * self.vectors
        return self.rows.T @ (weighted if self.edges is None else self.edges.T @ weighted)


class NewtonSystems:
    """Conjugate gradients, until one system costs more than a factorisation would.

    With many features A A' is close to diagonal and a few products do. With few, or with few
    pairs, a factorisation is cheap; it then serves as the preconditioner, which refines it.
    """

    def __init__(self, blocks: Sequence[Differences], balanced: bool) -> None:
        self.balanced = balanced
        m = len(blocks[0])
        sides = [block.side for block in blocks]
        entries = packed_size(sides)
        self.by_pairs = m <= 1.5 * entries
        if self.by_pairs:
            stored = m * m
            work = m * m * (sum(sides) / 2 + 50 * len(sides)) + m**3 / 6
        else:
            stored = m * entries
            work = m * entries * (entries / 2 + 200) + entries**3 / 6
        rows = min(m, len(blocks[0].samples))
        product = sum(2 * rows * n * n + 100 * m * n + PRODUCT_OVERHEAD for n in sides)
        self.can_factor = stored <= LARGEST_FACTOR
        self.patience = int(work / product) if self.can_factor else MOST_PRODUCTS
        self.direct = self.can_factor and self.patience < 10

    def solve(
        self, blocks: Sequence[ScaledPairs], diagonal: Array, rhs: Array, allowed: Array
    ) -> Array:
        """An x whose residual is about `allowed` or less, entry by entry.

        If `balanced`, x sums to zero and the residual counts up to a constant.
        """

        def product(x: Array) -> Array:
            return diagonal * x + sum(block.forward(block.adjoint(x)) for block in blocks)

        if not self.direct:
            jacobi = diagonal + sum(np.vecdot(b.vectors, b.vectors) ** 2 for b in blocks)
            x, done = self._iterate(product, lambda r: r / jacobi, rhs, allowed, self.patience)
            if done or not self.can_factor:
                return x
            self.direct = True
        factor = _factor_by_pairs if self.by_pairs else _factor_by_entries
        return self._iterate(product, factor(blocks, diagonal), rhs, allowed, 20)[0]

    def _iterate(
        self, product: Map, inverse: Map, rhs: Array, allowed: Array, limit: int
    ) -> tuple[Array, bool]:
        """A constraint on the sum is kept by projecting the residual (Gould and others, 2001)."""
        level = inverse(np.ones_like(rhs)) if self.balanced else None

        def projected(residual: Array) -> Array:
            return residual if level is None else residual - level @ residual / level.sum()

        def is_small(residual: Array) -> bool:
            return bool(np.mean((residual / allowed) ** 2) <= 1)

        return conjugate_gradients(
            lambda x: projected(product(x)), inverse, projected(rhs), is_small, limit
        )


def _factor_by_pairs(blocks: Sequence[ScaledPairs], diagonal: Array) -> Map:
    matrix = np.diag(diagonal)
    for block in blocks:
        gram = block.vectors @ block.vectors.T
        matrix += np.square(gram, out=gram)
    return definite_solver(matrix, NUDGE * np.diagonal(matrix))


def _factor_by_entries(blocks: Sequence[ScaledPairs], diagonal: Array) -> Map:
    """The Woodbury identity. It cancels badly where D is tiny, so D is floored there."""
    A = np.hstack([features(block.vectors) for block in blocks])
    root = 1 / np.sqrt(np.maximum(diagonal, 1e-11 * np.vecdot(A, A)))
    A *= root[:, None]
    inner = definite_solver(A.T @ A, 1.0)
    return lambda r: root * (root * r - A @ inner((root * r) @ A))
