"""A working set of hinges, with all the others folded into one or left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.hinges import PairHinges

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Restriction:
    """A relaxation of a hinge program that is exact while no outside hinge changes side.

    Hinges outside `rows` that look inactive are dropped. Those that look active are `folded`
    into their weighted mean, the last hinge here, as sum c_p [r_p]+ >= [sum c_p r_p]+. Unlike
    a fold into the cost, that keeps the program bounded, and each of its feasible duals is
    feasible for the whole.
    """

    whole: HingeProgram
    rows: Indices
    folded: Mask
    hinges: PairHinges
    mean: list[Array]  # the last hinge's matrices
    offsets: Array
    weights: Array

    @classmethod
    def of(
        cls, whole: HingeProgram, rows: Indices, active: Mask, before: Restriction | None = None
    ) -> Restriction:
        """`before` saves work: only hinges that joined or left the fold are summed."""
        rows = rows[whole.weights[rows] > 0]
        folded = active.copy()
        folded[rows] = False
        shares = whole.weights * folded
        weight = float(shares.sum())
        if weight == 0:
            mean, offset, weight = [np.zeros_like(C) for C in whole.costs], 1.0, 1.0
        else:
            offset = float(shares @ whole.offsets) / weight
            changed = np.flatnonzero(folded if before is None else folded != before.folded)
            if before is None or len(changed) >= np.count_nonzero(folded):
                mean = whole.operator.adjoint(shares / weight)
            else:
                signed = whole.weights[changed] * np.where(folded[changed], 1, -1)
                change = whole.operator.adjoint_of(changed, signed)
                kept = (before.weights[-1] * A for A in before.mean)
                mean = [(A + G) / weight for A, G in zip(kept, change, strict=True)]
        offsets, weights = np.r_[whole.offsets[rows], offset], np.r_[whole.weights[rows], weight]
        hinges = whole.operator
        if len(rows) < len(hinges) or not isinstance(hinges, PairHinges):
            hinges = hinges.take(rows)
        return cls(whole, rows, folded, hinges, mean, offsets, weights)

    def narrowed(self, kept: Indices, active: Mask) -> Restriction:
        """Only these of the rows. The others are folded if `active`, at no pass over the whole."""
        joining = active.copy()
        joining[kept] = False
        folded, shares = self.folded.copy(), np.append(self.weights[:-1] * joining, 0.0)
        shares[-1] = self.weights[-1] if folded.any() else 0.0
        folded[self.rows[joining]] = True
        mean, offset, weight = self.mean, self.offsets[-1], self.weights[-1]
        if joining.any():
            weight = shares.sum()
            mean, offset = self.adjoint(shares / weight), shares @ self.offsets / weight
        offsets, weights = np.r_[self.offsets[kept], offset], np.r_[self.weights[kept], weight]
        hinges = self.hinges.take(kept)
        return Restriction(self.whole, self.rows[kept], folded, hinges, mean, offsets, weights)

    @property
    def costs(self) -> tuple[Array, ...]:
        return self.whole.costs

    def congruent(self, bases: Sequence[Array]) -> Restriction:
        """The hinges of T_k' A_pk T_k. The costs stay as they were."""
        mean = [T.T @ A @ T for A, T in zip(self.mean, bases, strict=True)]
        hinges = self.hinges.congruent(bases)
        return Restriction(
            self.whole, self.rows, self.folded, hinges, mean, self.offsets, self.weights
        )

    def inner(self, blocks: Sequence[Array]) -> Array:
        last = sum(np.vdot(A, N) for A, N in zip(self.mean, blocks, strict=True))
        return np.append(self.hinges.inner(blocks), last)

    def forward(self, factors: Sequence[Array]) -> Array:
        last = sum(np.vdot(A @ F, F) for A, F in zip(self.mean, factors, strict=True))
        return np.append(self.hinges.forward(factors), last)

    def adjoint(self, lam: Array) -> list[Array]:
        sums = self.hinges.adjoint(lam[:-1])
        return [G + lam[-1] * A for G, A in zip(sums, self.mean, strict=True)]

    def slack(self, lam: Array) -> list[Array]:
        """C_k + G_k(lam), which a feasible dual keeps PSD."""
        return [C + G for C, G in zip(self.costs, self.adjoint(lam), strict=True)]

    def infeasibility(self, factors: Sequence[Array], lam: Array, slacks: Sequence[Array]) -> float:
        """About the share of the objective that the slack adds to the gap, once it is made PSD."""
        pencils = zip(self.whole.cost_whiteners, slacks, strict=True)
        lowest = min(np.linalg.eigvalsh(T.T @ S @ T)[0] for T, S in pencils)
        unspent = sum(np.vdot(S @ F, F) for S, F in zip(slacks, factors, strict=True))
        return float(max(-lowest, 0.0) + max(unspent, 0.0) / (abs(self.offsets @ lam) or 1.0))

    def objective(self, factors: Sequence[Array]) -> float:
        cost = sum(np.vdot(C @ F, F) for C, F in zip(self.costs, factors, strict=True))
        return float(cost + self.weights @ np.maximum(self.forward(factors) - self.offsets, 0))

    def spread(self, lam: Array) -> Array:
        """Multipliers of this program, as multipliers of the whole."""
        spread = self.whole.weights * self.folded
        spread *= lam[-1] / self.weights[-1]
        spread[self.rows] = lam[:-1]
        return spread

    def gather(self, lam: Array) -> Array:
        """Multipliers of the whole, as multipliers of this program."""
        return np.append(lam[self.rows], (lam * self.folded).sum())

    def misplaced(self, excess: Array) -> Array:
        """What each outside hinge adds to the objective by being on the side not assumed."""
        costs = self.whole.weights * np.abs(excess) * (self.folded != (excess > 0))
        costs[self.rows] = 0
        return costs


def sample_rows(count: int, size: int) -> Indices:
    """About `size` distinct rows, the same on every run."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def sample_program(whole: HingeProgram, size: int) -> HingeProgram:
    """A random sample of the hinges as a program of its own, weighted to stand for them all."""
    rows = sample_rows(len(whole.offsets), size)
    weights = whole.weights[rows] * len(whole.offsets) / len(rows)
    return HingeProgram(whole.costs, whole.operator.take(rows), whole.offsets[rows], weights)


def sampled(whole: HingeProgram, size: int) -> Restriction:
    """`sample_program`, with all its hinges in the working set."""
    sample = sample_program(whole, size)
    count = len(sample.offsets)
    return Restriction.of(sample, np.arange(count), np.zeros(count, dtype=bool))


def smallest(values: Array, count: int) -> Indices:
    """The rows of the `count` smallest values, in row order."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(values, count)[:count])
