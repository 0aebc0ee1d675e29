"""How first-order methods choose their working set: on growing samples, then as a band.

A band holds the hinges that the next steps may carry across their kink, as the last move suggests.
This is the shrinking of solvers for support vector machines (Joachims, 1999).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Mask
from cvxmetric.solvers.hinge.space import Program
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.linalg import packed_size, smallest

LEAST_KEPT = 400  # hinges: with fewer, NumPy's overhead is all that a step costs
GROWTH = 8  # of each sample over the last: more stages cost more steps than they save
FIRST_SAMPLE = 1500  # hinges, or `ROWS_AN_UNKNOWN` if that is more
ROWS_AN_UNKNOWN = 8  # a smaller sample is mostly fitted by its noise
WATCHED = 5000  # hinges on which a move is measured
BAND_WIDTH = 2  # to either side of the kink, in units of the last move


def unknowns(program: Program) -> int:
    return packed_size(program.operator.sides)


def growing_samples(whole: Program) -> Iterator[Program]:
    """Random parts of the program that stand for it, the smallest first."""
    least = max(FIRST_SAMPLE, ROWS_AN_UNKNOWN * unknowns(whole))
    for k in range(int(math.log(max(len(whole) / least, 1), GROWTH)), 0, -1):
        yield whole.sample(len(whole) // GROWTH**k)


def sampling_error(program: Program, size: float) -> float:
    """How far a whitened hinge typically moves from a sample's optimum to that of the whole.

    The root is the statistical rate. An optimum of low rank uses about a tenth of the unknowns.
    """
    return math.sqrt(unknowns(program) / 10 / size)


class Band:
    """The choice is a forecast. Each `scan` corrects it, and no bound rests on it."""

    def __init__(self, program: Program, factors: Sequence[Array], move: float) -> None:
        self.program = program
        self.move = move
        self.residuals = program.residuals(factors)  # at the last scan
        self.part: WorkingSet | None = None

    def choose(self, unsettled: Mask | bool = False, aggregate: bool = True) -> WorkingSet:
        """The `unsettled` hinges are kept too. Without `aggregate`, they must hold the active."""
        distances = np.abs(self.residuals)
        near = distances < BAND_WIDTH * self.move
        keep = near | unsettled
        if np.count_nonzero(near) < LEAST_KEPT:
            keep[smallest(distances, LEAST_KEPT)] = True
        rows = np.flatnonzero(keep & (self.program.weights > 0))
        active = self.residuals > 0
        part = self.part
        if part is None or not np.array_equal(rows, part.rows) or len(part.violators(active)):
            self.part = part = WorkingSet.of(self.program, rows, active & aggregate, part)
        return part

    def has_violators(self, factors: Sequence[Array]) -> bool:
        """Whether a hinge outside the band has crossed its kink."""
        if self.part is None or len(self.part) == len(self.program):
            return False
        return len(self.part.violators(self.program.residuals(factors) > 0)) > 0

    def is_left(self, residuals: Array) -> bool:
        """Whether the band's own hinges, now at these residuals, have moved by its width."""
        if self.part is None or len(self.part) in (0, len(self.program)):
            return False
        stride = len(self.part) // WATCHED + 1
        before = self.residuals[self.part.rows[::stride]]
        moves = np.abs(residuals[:-1:stride] - before)
        return bool(np.count_nonzero(moves > np.abs(before).max()) > len(moves) / 10)

    def scan(self, factors: Sequence[Array]) -> None:
        """Look at all hinges again. The move is that which nine in ten stay within."""
        before = self.residuals
        self.residuals = self.program.residuals(factors)
        stride = len(before) // WATCHED + 1
        self.move = float(np.quantile(np.abs(self.residuals[::stride] - before[::stride]), 0.9))
