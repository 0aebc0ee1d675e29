"""Scans of all hinges, which decide the few that a round works on."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.solvers.hinge.restriction import sample_rows, smallest
from cvxmetric.solvers.triplets.working_set import WorkingSet

LEAST_WORKING_SET = 2000  # hinges: a smaller set saves less than the extra scans cost
SHARES = 0.5 ** np.arange(8)  # of the way from the best point to the latest


class Survey:
    """The hinges near or past their kink at the best mixture of the points seen so far.

    That point sorts the hinges, as the latest may have overfitted its working set. Hinges more
    than `reach` short of their kink are not considered. The costs must be the identity.
    """

    def __init__(self, whole: HingeProgram, factors: Sequence[Array], reach: float) -> None:
        self.whole, self.reach, self.factors = whole, reach, list(factors)
        self.least_size = self.size = max(LEAST_WORKING_SET, 2 * math.isqrt(len(whole.offsets)))
        self.close, _, self.excess = self._scan(factors)
        self.crossed: Indices = self.close[self.excess > 0]
        self.heaviest = int(np.argmax(whole.weights == whole.weights.max()))

    def _scan(self, factors: Sequence[Array]) -> tuple[Indices, Array, Array]:
        """The hinges within reach at the mixture or at this point, and their excess at each."""
        found, operator = [], self.whole.operator
        for (rows, old), (_, new) in zip(
            *map(operator.pieces, (self.factors, factors)), strict=True
        ):
            offsets = self.whole.offsets[rows]
            either = np.flatnonzero(np.maximum(old, new) > offsets - self.reach)
            found.append((rows.start + either, *(v[either] - offsets[either] for v in (old, new))))
        rows, old, new = map(np.concatenate, zip(*found, strict=True))
        return rows, old, new

    def visit(self, factors: Sequence[Array]) -> float:
        """Move towards this point as far as pays, and return its objective."""
        rows, old, new = self._scan(factors)
        traces = [sum(float(np.vdot(F, F)) for F in point) for point in (self.factors, factors)]
        self.crossed = rows[(old > 0) != (new > 0)]
        violated = np.flatnonzero(np.maximum(old, new) > 0)
        before, after, weights = old[violated], new[violated], self.whole.weights[rows[violated]]
        values = [
            t * traces[1]
            + (1 - t) * traces[0]
            + weights @ np.maximum(t * after + (1 - t) * before, 0)
            for t in SHARES
        ]
        t = SHARES[np.argmin(values)]
        self.factors = [_mixed(*pair, t) for pair in zip(self.factors, factors, strict=True)]
        new = t * new + (1 - t) * old
        self.close, self.excess = rows[new > -self.reach], new[new > -self.reach]
        least = max(self.least_size, 0.7 * self.size)
        self.size = int(np.clip(len(self.crossed) / 2, least, 2 * self.size))
        return float(values[0])

    def working_set(self, rows: Indices, lam: Array) -> WorkingSet:
        """Those of `rows` whose multiplier `lam` is unsettled, the hinges nearest their kink,
        and some that have just crossed it. The other violated ones are folded.
        """
        violated, weights = self.close[self.excess > 0], self.whole.weights
        unsettled = rows[lam != weights[rows] * np.isin(rows, violated, kind="sort")]
        near = self.close[smallest(np.abs(self.excess), 2 * max(self.size, len(unsettled)))]
        # The worst violations crowd round a few samples; a random share covers them all.
        crossed = self.crossed[sample_rows(len(self.crossed), self.size)]
        chosen = np.unique(np.r_[unsettled, near, crossed, self.heaviest])
        folded = np.setdiff1d(violated, chosen, assume_unique=True)
        return WorkingSet(self.whole, chosen[weights[chosen] > 0], folded)


def _mixed(old: Array, new: Array, share: float) -> Array:
    """A thin factor of (1 - share) old old' + share new new'."""
    if share == 1:
        return new
    both = np.hstack([math.sqrt(1 - share) * old, math.sqrt(share) * new])
    left, lengths, _ = np.linalg.svd(both, full_matrices=False)
    return (left * lengths)[:, lengths > 1e-6 * lengths.max(initial=0.0)]
