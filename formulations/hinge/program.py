"""The hinge template as our solvers see it: costs, an operator, offsets and weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.hinges import HingeOperator
from cvxmetric.formulations.operators.psd import EPSILON, whitener


@dataclass(frozen=True, eq=False)
class HingeProgram:
    """min sum_k <C_k, M_k> + sum_p c_p [A(M)_p - b_p]+ over PSD blocks M_k.

    Its dual is max -b'lam over 0 <= lam <= c with every C_k + G_k(lam) PSD.
    An infinite c_p makes hinge p a hard constraint.
    """

    costs: tuple[Array, ...]  # C_k
    operator: HingeOperator  # A
    offsets: Array  # b
    weights: Array  # c

    def __len__(self) -> int:
        return len(self.offsets)

    @cached_property
    def hard(self) -> bool:
        return bool(np.isinf(self.weights.max()))

    @cached_property
    def cost_whiteners(self) -> list[Array]:
        """T_k with T_k' C_k T_k = I."""
        return [whitener(C, floor=EPSILON**2) for C in self.costs]

    def linear_cost(self, blocks: Sequence[Array]) -> float:
        return sum(float(np.vdot(C, M)) for C, M in zip(self.costs, blocks, strict=True))

    def factored_cost(self, factors: Sequence[Array]) -> float:
        """`linear_cost` at M_k = F_k F_k'."""
        return sum(float(np.vdot(C @ F, F)) for C, F in zip(self.costs, factors, strict=True))

    def excess(self, blocks: Sequence[Array]) -> Array:
        """A(M) - b: positive where a hinge is active."""
        return self.operator.apply(blocks) - self.offsets

    def congruent(self, bases: Sequence[Array]) -> HingeProgram:
        """The program in the variables N_k, where M_k = T_k N_k T_k'."""
        costs = tuple(T.T @ C @ T for C, T in zip(self.costs, bases, strict=True))
        return HingeProgram(costs, self.operator.congruent(bases), self.offsets, self.weights)
