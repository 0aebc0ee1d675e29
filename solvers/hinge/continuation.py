"""Very many hinges: minimise them smoothed, ever less, on ever fewer of those near their kink.

Rounding each kink over a width s moves the optimum by about s^2, and the slopes at the smoothed
optimum are a feasible dual. With a million hinges, so many lie within a tiny s of their kink that
the smoothed problem stays well conditioned down to a gap of 1e-6.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.problem import Point
from cvxmetric.solvers.hinge import low_rank
from cvxmetric.solvers.hinge.restriction import Restriction, sampled, smallest
from cvxmetric.solvers.hinge.sorting import WIDEST_SMOOTHING, Search
from cvxmetric.solvers.solver import Iterate

FIRST_SAMPLE = 2000  # hinges: enough to show the rank
GROWTH = 4  # of each sample over the last, and of each band over the next
MOST_STAGES = 40  # twice what ten million hinges need
MOST_STEPS = 60  # in a stage; a healthy one takes 2 to 20
MOST_UNKNOWNS = 4000  # in the factors: a larger Hessian costs more than it saves
SAFETY = 4  # a band is chosen to reach this many times the move that is expected of a hinge
MOST_WIDENING = 16  # of a band that was too narrow: in such a one the move is overstated
LEAST_BAND, LEAST_ZONE = 24, 3  # hinges for each degree of freedom: all, and on the rounded part
FINEST_GAP = 1e-6  # from here, Newton steps on the active set converge
SETTLED = 0.03  # of the smoothing's own error: it leaves a move of a tenth of the width
SAMPLE_SETTLED = 0.15  # the sample itself errs by more


@dataclass
class Stage:
    """How one smoothed problem ended."""

    move: float = 0.0  # of a typical hinge
    objective: float = math.inf
    gap: float = math.inf  # that the smoothing leaves
    is_solved: bool = False  # to the point that its dual is feasible
    has_grown: bool = False  # in rank


class Continuation:
    """Stages on growing samples, then on narrowing bands. A loose `tol` adds offers."""

    def __init__(self, search: Search, tol: float) -> None:
        self.search, self.tol, self.count = search, tol, len(search.whole.offsets)
        self.slacks: list[Array] | None = None  # at the end of the last stage

    def run(self, start: Point | None) -> Generator[Iterate, None, bool]:
        """Returns whether it has reached `FINEST_GAP`."""
        search, count = self.search, self.count
        if start is not None:
            search.factors = search.space.factors(start)
        size = count // GROWTH**2
        if not any(F.size for F in search.factors):
            size = yield from self._on_samples()
        part, zone, is_last = None, count, False
        for _ in range(MOST_STAGES):
            if not self._has_suitable_rank():
                break
            freedom = low_rank.freedom(search.factors)
            size = max(size, LEAST_BAND * freedom)
            part, distances = self._band(part, size)
            if not len(distances):
                break
            reach = float(distances.max()) if size < count else math.inf
            # A narrower zone would be ill conditioned, so from there the multipliers move instead.
            centres = search.lam / part.weights if is_last else 0.5
            if not is_last:
                zone = max(min(zone, size // 2), LEAST_ZONE * freedom)
                width, is_last = _width(distances, zone), zone == LEAST_ZONE * freedom
            stage = yield from self._descend(part, width, reach, centres)
            if stage.move > reach / 2:  # many hinges outside the band have crossed
                wider = min(SAFETY * stage.move, MOST_WIDENING * reach) / reach if reach else 2
                part, size, zone, is_last = None, int(wider * size), count, False
                continue
            if stage.is_solved:
                gap = stage.gap + part.misplaced(search.excess()).sum() / stage.objective
                if gap <= self.tol:
                    yield search.answer()
                if gap <= FINEST_GAP:
                    return True
                stage.move = math.inf if gap > 1.2 * stage.gap else stage.move
            if stage.move > reach / SAFETY:  # some have
                part = None
            if not stage.has_grown:
                size, zone = size // GROWTH, zone // GROWTH
        return False

    def _has_suitable_rank(self) -> bool:
        return 0 < sum(F.size for F in self.search.factors) <= MOST_UNKNOWNS

    def _on_samples(self) -> Generator[Iterate, None, int]:
        """Returns the number of hinges that the last sample leaves in doubt."""
        search, size, error = self.search, FIRST_SAMPLE, WIDEST_SMOOTHING
        part = sampled(search.whole, size)
        for guess in low_rank.descend(part, low_rank.first_factors(part), WIDEST_SMOOTHING, 10):
            search.factors = guess.factors
            yield search.answer
        search.factors = low_rank.reshaped(guess.factors, part.slack(guess.lam))
        while self._has_suitable_rank():
            size *= GROWTH
            part = sampled(search.whole, size)
            distances = np.abs(part.forward(search.factors) - part.offsets)[:-1]
            zone = max(size // 8, LEAST_BAND * low_rank.freedom(search.factors))
            stage = yield from self._descend(part, _width(distances, zone), math.inf)
            # The move shows the last sample's error; this one's is less by the root of GROWTH.
            # A point that has not moved keeps the error that it had.
            error = stage.move / math.sqrt(GROWTH) or error
            share = np.mean(distances < SAFETY * error)
            if share * self.count <= GROWTH * size or GROWTH**2 * size > self.count:
                return int(share * self.count)
        return self.count

    def _band(self, within: Restriction | None, size: int) -> tuple[Restriction, Array]:
        """The hinges nearest their kink, and how near."""
        search = self.search
        if within is None:
            excess = search.excess()
            part = search.restrict(smallest(np.abs(excess), size), excess > 0)
            return part, np.abs(excess[part.rows])
        excess = (within.forward(search.factors) - within.offsets)[:-1]
        kept = smallest(np.abs(excess), size)
        search.part = within.narrowed(kept, excess > 0)
        search.lam = np.append(search.lam[kept], search.part.weights[-1])
        return search.part, np.abs(excess[kept])

    def _descend(
        self, part: Restriction, width: float, reach: float, centres: Array | float = 0.5
    ) -> Generator[Iterate, None, Stage]:
        search, stage, is_band = self.search, Stage(), part is self.search.part
        # A band's gap at `tol` is worth proving; its bound is true of the whole in any case.
        enough = 0.7 * max(FINEST_GAP, self.tol) if is_band else -math.inf
        for guess, gain, stage.move in self._steps(part, width, centres):
            if stage.move > reach / 2:
                return stage
            search.factors, excess = guess.factors, guess.excess[:-1]
            if is_band:
                search.lam = guess.lam
            loss = float((part.weights[:-1] * (excess > 0) - guess.lam[:-1]) @ excess)
            stage.objective = guess.value
            stage.gap = loss / guess.value if guess.value > 0 else math.inf
            yield search.answer
            if gain > (SETTLED if is_band else SAMPLE_SETTLED) * loss + 1e-14 * abs(guess.value):
                continue
            if stage.gap > enough:
                break
            wanted = enough / 4
            if gain > wanted**1.5 * guess.value:  # the slack's error is about the gain's root
                continue
            self.slacks = part.slack(guess.lam)
            if part.infeasibility(guess.factors, guess.lam, self.slacks) <= wanted:
                stage.is_solved = True
                return stage
            if gain < wanted**3 * guess.value:  # so a column is missing
                break
        self.slacks = part.slack(guess.lam)
        search.factors = low_rank.reshaped(guess.factors, self.slacks, faint=math.sqrt(width) / 8)
        stage.has_grown = low_rank.freedom(search.factors) > low_rank.freedom(guess.factors)
        return stage

    def _steps(
        self, part: Restriction, width: float, centres: Array | float
    ) -> Iterator[tuple[low_rank.Guess, float, float]]:
        """Each guess, what is left to gain, and how far the rounded hinges have moved."""
        steps = low_rank.newton_descend(part, self.search.factors, width, self.slacks, centres)
        for k, (guess, gain) in enumerate(islice(steps, MOST_STEPS)):
            if k == 0:
                near = np.flatnonzero(np.abs(guess.excess[:-1]) <= width)
                before = guess.excess[near]
            moves = guess.excess[near] - before
            yield guess, gain, math.sqrt(moves @ moves / max(len(near), 1))


def _width(distances: Array, zone: int) -> float:
    """That within which this many hinges lie of their kink."""
    if zone >= len(distances):
        return WIDEST_SMOOTHING
    return float(np.clip(np.partition(distances, zone)[zone], 1e-7, WIDEST_SMOOTHING))
