"""How first-order methods avoid passes over all hinges: growing samples, then a band."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.solvers.hinge.restriction import Mask, Restriction, sample_program, smallest

LEAST_KEPT = 400  # hinges: with fewer, NumPy's overhead is all that a step costs
GROWTH = 8  # of each sample over the last: more stages cost more steps than they save
FIRST_SAMPLE = 1500  # hinges, or `ROWS_AN_UNKNOWN` if that is more
ROWS_AN_UNKNOWN = 8  # a smaller sample is mostly fitted by its noise
WATCHED = 5000  # hinges on which a move is measured
REACH = 2  # of a band, in units of the last move


def unknowns(program: HingeProgram) -> int:
    return sum(side * (side + 1) // 2 for side in program.operator.sides)


def growing_samples(whole: HingeProgram) -> Iterator[HingeProgram]:
    """Random parts of the program that stand for it, the smallest first."""
    least, count = max(FIRST_SAMPLE, ROWS_AN_UNKNOWN * unknowns(whole)), len(whole.offsets)
    for k in range(int(math.log(max(count / least, 1), GROWTH)), 0, -1):
        yield sample_program(whole, count // GROWTH**k)


def sampling_error(program: HingeProgram, size: float) -> float:
    """How far a whitened hinge typically moves from a sample's optimum to that of the whole.

    The root is the statistical rate. An optimum of low rank uses about a tenth of the unknowns.
    """
    return math.sqrt(unknowns(program) / 10 / size)


class Band:
    """The hinges that the next steps may carry across their kink. The others keep their side.

    That is a forecast from the last move. Each `survey` corrects it, and no bound rests on it.
    """

    def __init__(self, program: HingeProgram, factors: Sequence[Array], move: float) -> None:
        self.program, self.move = program, move
        self.excess = self._excess_at(factors)
        self.part: Restriction | None = None

    def choose(self, unsettled: Mask | bool = False, fold: bool = True) -> Restriction:
        """Without `fold`, the active hinges must be among the `unsettled`, which are kept too."""
        distances, part = np.abs(self.excess), self.part
        near = distances < REACH * self.move
        keep = near | unsettled
        if np.count_nonzero(near) < LEAST_KEPT:
            keep[smallest(distances, LEAST_KEPT)] = True
        rows, active = np.flatnonzero(keep & (self.program.weights > 0)), (self.excess > 0) & fold
        if part is None or not np.array_equal(rows, part.rows) or self._strays(self.excess):
            self.part = part = Restriction.of(self.program, rows, active, part)
        return part

    def has_strays(self, factors: Sequence[Array]) -> bool:
        """Whether a hinge outside has crossed."""
        is_whole = self.part is None or len(self.part.rows) == len(self.excess)
        return not is_whole and self._strays(self._excess_at(factors))

    def is_left(self, excess: Array) -> bool:
        """Whether the band's own hinges, now at this excess, have gone as far as it reaches."""
        if self.part is None or len(self.part.rows) in (0, len(self.excess)):
            return False
        stride = len(self.part.rows) // WATCHED + 1
        before = self.excess[self.part.rows[::stride]]
        moves = np.abs(excess[:-1:stride] - before)
        return bool(np.count_nonzero(moves > np.abs(before).max()) > len(moves) / 10)

    def survey(self, factors: Sequence[Array]) -> None:
        """Look at all hinges again. The move is that which nine in ten stay within."""
        before, self.excess = self.excess, self._excess_at(factors)
        stride = len(before) // WATCHED + 1
        self.move = float(np.quantile(np.abs(self.excess[::stride] - before[::stride]), 0.9))

    def objective(self, factors: Sequence[Array]) -> float:
        """At the point last surveyed."""
        cost = self.program.linear_cost([F @ F.T for F in factors])
        return cost + float(self.program.weights @ np.maximum(self.excess, 0))

    def _excess_at(self, factors: Sequence[Array]) -> Array:
        return self.program.operator.forward(factors) - self.program.offsets

    def _strays(self, excess: Array) -> bool:
        return self.part is not None and bool(self.part.misplaced(excess).any())
