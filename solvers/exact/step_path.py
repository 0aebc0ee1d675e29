"""The M-step on a working set as a conic form, and its central path.

primal  min <C, N> + c'over  with  over >= <A_p, N> - b_p,  over >= 0,  N PSD
dual    max -b'lam           with  0 <= lam <= c,  C + sum_p lam_p A_p PSD

The form is whichever of the two has the smaller Newton system.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.conic.cones import triangle_places
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.path import follow


class Interior(NamedTuple):
    N: Exact
    over: Exact
    lam: Exact
    gap: Any


@dataclass(frozen=True, eq=False)
class DenseProgram:
    cost: Exact  # C
    rows: Exact  # the upper triangle of each A_p
    offsets: Exact
    weights: Exact

    def is_resolved(self, at: Interior) -> bool:
        """Whether the residuals are small enough for the iterate's gap to mean anything."""
        i, j = np.triu_indices(len(self.cost))
        G = exact.product(at.lam[None], self.rows)[0][triangle_places(len(self.cost))]
        excess = exact.product(self.rows, at.N[i, j] * np.where(i == j, 1, 2)) - self.offsets
        unpaid = self.weights @ np.maximum(excess - at.over, fmpq(0))
        return bool(unpaid <= 16 * at.gap) and exact.is_psd(self.cost * fmpq(17, 16) + G)

    def central_path(self, bits: int, from_floats: bool) -> Iterator[Interior]:
        side, count = len(self.cost), len(self.rows)
        i, j = np.triu_indices(side)
        twice = np.where(i == j, 1, 2).astype(object)
        cones = [Cone("nonnegative", 1)] * (2 * count) + [Cone("semidefinite", len(i))]
        zeros, one = [fmpq(0)] * count, fmpq(1)
        if count <= len(i):
            A = [{p: sign * one} for sign in (1, -1) for p in range(count)]
            A += [_sparse(column) for column in self.rows.T]
            b = [*zeros, *self.weights, *self.cost[i, j]]
            dual = Conic(list(self.offsets), fmpq(0), A, b, cones)
            for x, y, gap in follow(dual, bits, from_floats):
                N = y[2 * count :] / twice
                yield Interior(N[triangle_places(side)], y[count : 2 * count], x, gap)
            return
        A = [_sparse(-row * twice) | {len(i) + p: one} for p, row in enumerate(self.rows)]
        A += [{k: one} for k in [*range(len(i), len(i) + count), *range(len(i))]]
        b = [*self.offsets, *zeros, *[fmpq(0)] * len(i)]
        cost = [*(self.cost[i, j] * twice), *self.weights]
        for x, y, gap in follow(Conic(cost, fmpq(0), A, b, cones), bits, from_floats):
            yield Interior(x[triangle_places(side)], x[len(i) :], y[:count], gap)


def _sparse(entries: Exact) -> dict[int, Any]:
    return {k: entry for k, entry in enumerate(entries) if entry}
