"""The working set that all solvers of hinges step on, and the scan that chooses it.

Few hinges lie near their kink at the optimum. The others are either inactive, and are dropped, or
active, where the loss is linear. The active ones are aggregated into their weighted mean, as by
Jensen's inequality

    sum_p c_p loss(r_p) >= (sum_p c_p) loss(sum_p c_p r_p / sum_p c_p).

The result is a relaxation, which is exact while no hinge outside the set changes side. Unlike a
linear term, the aggregate keeps it bounded, and each of its feasible duals is one of the whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices, Mask
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.solvers.hinge.space import Program
from cvxmetric.solvers.linalg import smallest


@dataclass(frozen=True, eq=False)
class Scan:
    """All hinges of a program at one point."""

    losses: float  # their weighted sum
    active: Mask  # those beyond the loss's bend
    rows: Indices  # those near it
    radius: float  # the least distance from it of any other

    @classmethod
    def of(
        cls,
        whole: Program,
        factors: Sequence[Array],
        radius: float,
        least: int,
        most: float = math.inf,
    ) -> Scan:
        """Near are the hinges within `radius`, but no fewer than `least` nor more than `most`."""
        loss = whole.loss
        losses = 0.0
        active = np.empty(len(whole), dtype=bool)
        nearest = _Nearest(radius, least, max(least, most))
        for piece, values in whole.operator.pieces(factors):
            r = values - whole.offsets[piece]
            losses += float(np.einsum("p,p->", whole.weights[piece], loss.value(r)))
            np.greater(r, loss.bend[1], out=active[piece])
            nearest.add(piece.start, loss.distances(r))
        rows = nearest.thinned()
        return cls(losses, active, rows, nearest.limit if len(rows) < len(whole) else math.inf)


class _Nearest:
    """Selects the smallest of a stream of distances, and never holds many more than those."""

    def __init__(self, radius: float, least: int, most: float) -> None:
        self.radius = radius
        self.least = least
        self.most = most
        self.limit = math.inf  # no larger distance can still be selected
        self.rows: list[Indices] = []
        self.distances: list[Array] = []

    def add(self, first_row: int, distances: Array) -> None:
        near = np.flatnonzero(distances <= self.limit)
        self.rows.append(first_row + near)
        self.distances.append(distances[near])
        selected = len(self.rows[0]) if self.limit < math.inf else 0
        if sum(map(len, self.rows)) > 2 * max(selected, self.least):
            self.thinned()

    def thinned(self) -> Indices:
        rows = np.concatenate(self.rows)
        distances = np.concatenate(self.distances)
        kept = np.flatnonzero(distances <= self.radius)
        if self.least <= len(kept) <= self.most:
            self.limit = min(self.limit, self.radius)
        else:
            inside = int(np.count_nonzero(distances <= 0))
            kept = smallest(distances, int(max(self.least, inside + 1, min(len(kept), self.most))))
            if len(kept) < len(rows):
                self.limit = max(float(distances[kept].max()), 0.0)
        self.rows = [rows[kept]]
        self.distances = [distances[kept]]
        return self.rows[0]


@dataclass(frozen=True, eq=False)
class WorkingSet:
    """The hinges `rows` of a program, and last the aggregate of those marked `aggregated`."""

    whole: Program
    rows: Indices
    aggregated: Mask
    hinges: PairHinges  # the operator of `rows`
    mean: list[Array]  # the aggregate's matrices
    offsets: Array
    weights: Array

    @classmethod
    def of(
        cls, whole: Program, rows: Indices, active: Mask, before: WorkingSet | None = None
    ) -> WorkingSet:
        """The other `active` hinges are aggregated. `before` spares summing them all anew."""
        rows = rows[whole.weights[rows] > 0]
        aggregated = active.copy()
        aggregated[rows] = False
        mean, offset, weight = _aggregate(whole, aggregated, before)
        hinges = whole.operator
        if len(rows) < len(hinges) or not isinstance(hinges, PairHinges):
            hinges = hinges.take(rows)
        offsets = np.append(whole.offsets[rows], offset)
        weights = np.append(whole.weights[rows], weight)
        return cls(whole, rows, aggregated, hinges, mean, offsets, weights)

    @classmethod
    def of_all(cls, whole: Program) -> WorkingSet:
        return cls.of(whole, np.arange(len(whole)), np.zeros(len(whole), dtype=bool))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def costs(self) -> tuple[Array, ...]:
        return self.whole.costs

    def congruent(self, bases: Sequence[Array]) -> WorkingSet:
        """The hinges of T_k' A_pk T_k. The costs stay as they were."""
        mean = [T.T @ A @ T for A, T in zip(self.mean, bases, strict=True)]
        return replace(self, hinges=self.hinges.congruent(bases), mean=mean)

    def inner(self, blocks: Sequence[Array]) -> Array:
        """A(N)."""
        last = sum(np.vdot(A, N) for A, N in zip(self.mean, blocks, strict=True))
        return np.append(self.hinges.inner(blocks), last)

    def forward(self, factors: Sequence[Array]) -> Array:
        """A(F F')."""
        last = sum(np.vdot(A @ F, F) for A, F in zip(self.mean, factors, strict=True))
        return np.append(self.hinges.forward(factors), last)

    def adjoint(self, lam: Array) -> list[Array]:
        """G_k = sum_p lam_p A_pk."""
        sums = self.hinges.adjoint(lam[:-1])
        return [G + lam[-1] * A for G, A in zip(sums, self.mean, strict=True)]

    def slack(self, lam: Array) -> list[Array]:
        """C_k + G_k, which a feasible dual keeps PSD."""
        return [C + G for C, G in zip(self.costs, self.adjoint(lam), strict=True)]

    def objective(self, factors: Sequence[Array]) -> float:
        losses = self.whole.loss.value(self.forward(factors) - self.offsets)
        return self.whole.factored_cost(factors) + float(self.weights @ losses)

    def slack_unit(self, factors: Sequence[Array], lam: Array) -> float:
        """The size of the terms that cancel in the slack on the range of the factors."""
        size = sum(float(np.vdot(F, F)) for F in factors)
        terms = self.whole.factored_cost(factors) + float(np.abs(lam) @ np.abs(self.offsets))
        return terms / size if size else 1.0

    def spread(self, lam: Array) -> Array:
        """Multipliers of this set, as those of the whole."""
        spread = self.whole.weights * self.aggregated
        spread *= lam[-1] / self.weights[-1]
        spread[self.rows] = lam[:-1]
        return spread

    def spread_sparse(self, lam: Array) -> sparse.coo_array:
        """`spread`, for millions of triplets of which few are active."""
        members = np.flatnonzero(self.aggregated)
        shares = self.whole.weights[members] * (lam[-1] / self.weights[-1])
        rows = np.concatenate([self.rows, members])
        return sparse.coo_array((np.concatenate([lam[:-1], shares]), (rows,)), (len(self.whole),))

    def gather(self, lam: Array) -> Array:
        """Multipliers of the whole, as those of this set."""
        return np.append(lam[self.rows], lam @ self.aggregated)

    def violators(self, active: Mask) -> Indices:
        """The hinges outside the set that are not on the side of their kink that it assumes."""
        crossed = active != self.aggregated
        crossed[self.rows] = False
        rows = np.flatnonzero(crossed)
        return rows[self.whole.weights[rows] > 0]

    def violations(self, residuals: Array) -> Array:
        """What each hinge of the whole adds to the objective by being such a violator."""
        rows = self.violators(residuals > 0)
        costs = np.zeros(len(residuals))
        costs[rows] = self.whole.weights[rows] * np.abs(residuals[rows])
        return costs


def _aggregate(
    whole: Program, members: Mask, before: WorkingSet | None
) -> tuple[list[Array], float, float]:
    """Its matrices, offset and weight. Of no members, it is a hinge that is never active."""
    rows = np.flatnonzero(members)
    weights = whole.weights[rows]
    weight = float(weights.sum())
    if weight == 0:
        return [np.zeros_like(C) for C in whole.costs], 1.0, 1.0
    offset = float(weights @ whole.offsets[rows]) / weight
    changed = rows if before is None else np.flatnonzero(members != before.aggregated)
    if before is None or len(changed) >= len(rows):
        return whole.operator.adjoint_of(rows, weights / weight), offset, weight
    signed = np.where(members[changed], 1, -1) * whole.weights[changed]
    changes = zip(before.mean, whole.operator.adjoint_of(changed, signed), strict=True)
    return [(before.weights[-1] * A + G) / weight for A, G in changes], offset, weight
