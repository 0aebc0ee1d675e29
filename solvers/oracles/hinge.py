"""Oracles of the hinge template and of the M-step's variants."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array, Indices, as_blocks
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import psd_factor, symmetrised
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.proof.compiled import read_only
from cvxmetric.solvers.hinge.space import Whitened, penalty_weights
from cvxmetric.solvers.oracles.base import Oracles, as_point

HARD_STRENGTH = 1e3  # whitening needs finite weights, and this is what PDHG puts in their place


class HingeOracles(Oracles):
    def __init__(self, problem: HingeProblem, program: HingeProgram | None = None) -> None:
        self._program = program = program or problem.program
        self._loss = getattr(problem, "loss", None) or Hinge()
        self._shapes = [(side, side) for side in program.operator.sides]
        self.offsets = read_only(program.offsets)
        self.weights = read_only(program.weights)
        super().__init__(problem)

    def whitened(self) -> Oracles:
        self._refuse_penalties("whitened")
        return WhitenedOracles(self._problem)

    def _blocks(self, x: Point) -> list[Array]:
        sides = self._program.operator.sides
        return [symmetrised(M) for M in as_blocks(x, "x", sides, listed=len(sides) > 1)]

    def _forward(self, blocks: list[Array]) -> Array:
        return self._program.operator.apply(blocks)

    def _adjoint(self, w: Array) -> list[Array]:
        return self._program.operator.adjoint(w)

    def _subgradient(self, blocks: list[Array], rows: Indices | None) -> list[Array]:
        if self._program.hard:
            raise ValueError(
                "a subgradient needs a finite C; with hard constraints use forward, adjoint and "
                "loss_prox"
            )
        if rows is None:
            slopes = self._loss.subgradient(self._forward(blocks) - self.offsets)
            return self._adjoint(self.weights * slopes)
        batch = self._program.operator.take(rows)
        slopes = self._loss.subgradient(batch.inner(blocks) - self.offsets[rows])
        return batch.adjoint(self.weights[rows] * slopes)

    def _prox(self, blocks: list[Array], step: float) -> list[Array]:
        shifted = (M - step * C for M, C in zip(blocks, self._program.costs, strict=True))
        return [np.inner(F, F) for F in map(psd_factor, shifted)]

    def _loss_prox(self, values: Array, step: float) -> Array:
        residuals = values - self.offsets
        weighted = self.weights > 0
        if self._program.hard:
            residuals[weighted] = np.minimum(residuals[weighted], 0)
        else:
            residuals[weighted] = self._loss.prox(
                residuals[weighted], step * self.weights[weighted]
            )
        return self.offsets + residuals

    def _steepest_vertex(self, blocks: list[Array]) -> list[Array]:
        """v v' in one block, for the least generalised eigenvalue of G v = value C v."""
        costs = self._program.costs
        try:
            least = [
                linalg.eigh(G, C, subset_by_index=(0, 0))
                for G, C in zip(blocks, costs, strict=True)
            ]
        except linalg.LinAlgError:
            raise ValueError(
                "linear_minimiser's set is unbounded, since this problem's linear cost is singular"
            ) from None
        k = int(np.argmin([values[0] for values, _ in least]))
        vertex = [np.zeros_like(G) for G in blocks]
        vertex[k] = np.outer(least[k][1], least[k][1])
        return vertex


class WhitenedOracles(HingeOracles):
    """In the variables N_k, where M_k = T_k N_k T_k'."""

    def __init__(self, problem: HingeProblem) -> None:
        finite = HARD_STRENGTH * penalty_weights(problem) if problem.program.hard else None
        self._bases = Whitened.of(problem, finite).bases
        super().__init__(problem, problem.program.congruent(self._bases))

    def whitened(self) -> Oracles:
        return self

    def restore(self, x: Point) -> Point:
        blocks = zip(self._bases, self._blocks(x), strict=True)
        return as_point([symmetrised(T @ N @ T.T) for T, N in blocks])
