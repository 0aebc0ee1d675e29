"""Oracles of the hinge template and of the M-step's variants."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_blocks
from cvxmetric.formulations.hinge.metric_step import StepVariant
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.operators.psd import psd_factor, symmetrised
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.proof.compiled import read_only
from cvxmetric.solvers.oracles.base import Oracles


class HingeOracles(Oracles):
    def __init__(self, problem: HingeProblem | StepVariant) -> None:
        self._program = program = problem.program
        self._loss = problem.loss if isinstance(problem, StepVariant) else Hinge()
        self.offsets, self.weights = read_only(program.offsets), read_only(program.weights)
        super().__init__(problem)

    def _blocks(self, x: Point) -> list[Array]:
        sides = self._program.operator.sides
        return [symmetrised(M) for M in as_blocks(x, "x", sides, listed=len(sides) > 1)]

    def _forward(self, blocks: list[Array]) -> Array:
        return self._program.operator.apply(blocks)

    def _adjoint(self, w: Array) -> list[Array]:
        return self._program.operator.adjoint(w)

    def _subgradient(self, blocks: list[Array], rows: Indices | None) -> list[Array]:
        if self._program.hard:
            raise ValueError("a subgradient needs a finite C; for eq. 3 use forward and adjoint")
        if rows is None:
            slopes = self._loss.subgradient(self._forward(blocks) - self.offsets)
            return self._adjoint(self.weights * slopes)
        batch = self._program.operator.take(rows)
        slopes = self._loss.subgradient(batch.inner(blocks) - self.offsets[rows])
        return batch.adjoint(self.weights[rows] * slopes)

    def _prox(self, blocks: list[Array], step: float) -> list[Array]:
        shifted = (M - step * C for M, C in zip(blocks, self._program.costs, strict=True))
        return [np.inner(F, F) for F in map(psd_factor, shifted)]
