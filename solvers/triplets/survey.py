"""Scans of all hinges, which decide the few that a round works on."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.solvers.hinge.restriction import smallest
from cvxmetric.solvers.hinge.whitening import sample_rows
from cvxmetric.solvers.triplets.working_set import WorkingSet

LEAST_WORKING_SET = 2000  # hinges: a smaller set saves less than the extra scans cost
SHARES = 0.5 ** np.arange(8)  # of the way from the best point to the latest


class Survey:
    """Every hinge's excess at the best mixture of the points seen so far.

    That point sorts the hinges, as the latest may have overfitted its working set. Hinges more
    than `reach` short of their kink are not considered. The costs must be the identity.
    """

    def __init__(self, whole: HingeProgram, factors: Sequence[Array], reach: float) -> None:
        self.whole, self.reach = whole, reach
        self.excess, self.trace = self._measure(factors)
        self.close: Indices = np.flatnonzero(self.excess > -reach)
        self.crossed: Indices = self.close[self.excess[self.close] > 0]
        self.least_size = self.size = max(LEAST_WORKING_SET, 2 * math.isqrt(len(self.excess)))
        self.heaviest = int(np.argmax(whole.weights))

    def _measure(self, factors: Sequence[Array]) -> tuple[Array, float]:
        excess = self.whole.operator.forward(factors)
        excess -= self.whole.offsets
        return excess, sum(float(np.vdot(F, F)) for F in factors)

    def visit(self, factors: Sequence[Array]) -> float:
        """Move towards this point as far as pays, and return its objective."""
        excess, trace = self._measure(factors)
        either = np.flatnonzero((excess > -self.reach) | (self.excess > -self.reach))
        old, new, weights = self.excess[either], excess[either], self.whole.weights[either]
        self.crossed = either[(old > 0) != (new > 0)]
        values = [
            t * trace + (1 - t) * self.trace + weights @ np.maximum(t * new + (1 - t) * old, 0)
            for t in SHARES
        ]
        t = SHARES[np.argmin(values)]
        if t < 1:
            excess -= self.excess
            excess *= t
            excess += self.excess
        self.excess, self.trace = excess, t * trace + (1 - t) * self.trace
        self.close = either[excess[either] > -self.reach]
        least = max(self.least_size, 0.7 * self.size)
        self.size = int(np.clip(len(self.crossed) / 2, least, 2 * self.size))
        return float(values[0])

    def working_set(self, rows: Indices, lam: Array) -> WorkingSet:
        """Those of `rows` whose multiplier `lam` is unsettled, the hinges nearest their kink,
        and some that have just crossed it. The other violated ones are folded.
        """
        excess, close, weights = self.excess, self.close, self.whole.weights
        unsettled = rows[lam != weights[rows] * (excess[rows] > 0)]
        near = close[smallest(np.abs(excess[close]), 2 * max(self.size, len(unsettled)))]
        # The worst violations crowd round a few samples; a random share covers them all.
        crossed = self.crossed[sample_rows(len(self.crossed), self.size)]
        chosen = np.unique(np.r_[unsettled, near, crossed, self.heaviest])
        folded = np.setdiff1d(close[excess[close] > 0], chosen, assume_unique=True)
        return WorkingSet(self.whole, chosen[weights[chosen] > 0], folded)
