"""Finding the hinges that lie near their kink at the optimum, without solving exactly."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.problem import Point
from cvxmetric.solvers.hinge import low_rank
from cvxmetric.solvers.hinge.restriction import Mask, Restriction, sampled, smallest
from cvxmetric.solvers.hinge.whitening import Whitened
from cvxmetric.solvers.solver import Candidate, Iterate

SAMPLE = 1500  # hinges in the first descent
STEPS = 10  # of L-BFGS, in each stage
NARROWING = 4  # each stage keeps one hinge in this many
MOST_STAGES = 24  # twice what the largest problem needs to narrow down
WIDEST_SMOOTHING = 0.2  # of the larger threshold: wider would blur mu and beta together
ROOM_PER_STRAY = 8  # places kept for each hinge that crossed its kink unseen


class Search:
    """The state of a working-set method on one whitened program."""

    def __init__(self, space: Whitened, hard: bool = False) -> None:
        self.space, self.whole, self.hard = space, space.program, hard
        self.factors = [np.zeros((side, 0)) for side in self.whole.operator.sides]
        self.part: Restriction | None = None
        self.lam = np.zeros(0)  # of `part`
        self._best: tuple[float, list[Array], Array, Array] | None = None

    def multipliers(self) -> Array:
        return (
            np.zeros_like(self.whole.offsets) if self.part is None else self.part.spread(self.lam)
        )

    def answer(self) -> Candidate:
        return self.space.candidate(self.factors, self.multipliers())

    def excess(self) -> Array:
        return self.whole.operator.forward(self.factors) - self.whole.offsets

    def restrict(self, rows: Indices, active: Mask) -> Restriction:
        lam = self.multipliers()
        self.part = Restriction.of(self.whole, rows, active, self.part)
        self.lam = self.part.gather(np.where(self.part.folded, self.whole.weights, lam))
        return self.part

    def keep_if_best(self, excess: Array, misplaced: Array) -> Array:
        """Go back to the best point if misplaced hinges made this one worse. Returns its excess."""
        value = self.whole.linear_cost([F @ F.T for F in self.factors])
        value += float(self.whole.weights @ np.maximum(excess, 0))
        if self._best is not None and self.part and 0 < value - self._best[0] < misplaced.sum():
            _, self.factors, lam, excess = self._best
            self.lam = self.part.gather(lam)
        else:
            self._best = value, self.factors, self.multipliers(), excess
        return excess


def sort_hinges(search: Search, start: Point | None) -> Iterator[Iterate]:
    """Descend on a sample of the hinges, then on ever fewer of those nearest their kink."""
    count = len(search.whole.offsets)
    if start is not None:
        search.factors = search.space.factors(start)
    if not any(F.size for F in search.factors):
        yield from _descend_on_sample(search)
    size, arrived = max(count // NARROWING, SAMPLE), False
    for _ in range(MOST_STAGES):
        excess, final = search.excess(), _final_size(search.factors, count)
        misplaced = search.part.misplaced(excess) if search.part else np.zeros(0)
        strays = int(np.count_nonzero(misplaced))
        wanted = max(size // NARROWING if arrived else size, ROOM_PER_STRAY * strays)
        kept = search.keep_if_best(excess, misplaced)
        size = min(wanted, 2 * size) if kept is excess else 2 * max(size, final)
        excess = kept
        rows = smallest(np.abs(excess), max(size, final))
        part = search.restrict(rows, excess > 0)
        if arrived and size <= final:
            return
        reach = float(np.abs(excess[rows]).max())
        smoothing = min(max(0.15 * reach, 1e-5), WIDEST_SMOOTHING)
        arrived = yield from _descend(search, part, smoothing, reach if size < count else math.inf)


def _descend_on_sample(search: Search) -> Iterator[Iterate]:
    part = sampled(search.whole, max(SAMPLE, len(search.whole.offsets) // 20))
    search.factors = low_rank.first_factors(part)
    yield from _descend(search, part, WIDEST_SMOOTHING, math.inf)


def _descend(
    search: Search, part: Restriction, smoothing: float, reach: float
) -> Generator[Iterate, None, bool]:
    """False if it stopped because hinges moved so far that those outside may have crossed."""
    first, arrived = None, True
    for guess in low_rank.descend(part, search.factors, smoothing, STEPS):
        first = first or guess
        search.factors = guess.factors
        if part is search.part:
            search.lam = guess.lam
        yield search.answer
        if np.linalg.norm(guess.excess - first.excess) > 0.5 * reach * math.sqrt(len(guess.excess)):
            arrived = False
            break
    search.factors = low_rank.reshaped(guess.factors, part.slack(guess.lam))
    return arrived


def _final_size(factors: list[Array], count: int) -> int:
    """No more hinges sit on their kink than the factors have degrees of freedom."""
    return max(150, 2 * low_rank.freedom(factors), int(2 * math.sqrt(count)))
