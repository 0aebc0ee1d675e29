"""Exact answers to a hinge program: an interior-point method on the hinges near their kink.

It has up to three phases, each in a module of its own.

    1. `multipliers`: the method of multipliers on thin factors finds the working set. It goes on
       to the optimum, unless it slows down and has cost as much as phase 2 will.
    2. `path_following`: Mehrotra's method solves the working set. Hinges outside it that then
       violate their optimality condition join it, until none does.
    3. `polishing`: Newton steps on the active set, for gaps below 1e-6.

Hard constraints are hinges whose weights grow until they hold or a conflict is proved.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, Mask
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.solvers.hinge.multipliers import Search
from cvxmetric.solvers.hinge.newton_system import LARGEST_SYSTEM, system_size
from cvxmetric.solvers.hinge.path_following import (
    STEP_FLOPS,
    Interior,
    cold_start,
    follow,
    warm_start,
)
from cvxmetric.solvers.hinge.polishing import polish
from cvxmetric.solvers.hinge.space import Whitened, growing_weights, require_plain
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.linalg import smallest, union
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import FLOPS_AN_ENTRY, blas_threads_for

DENSE_HINGES = 300  # up to here a working set would hold most of them anyway
HANDOVER = 1e-6  # the gap from which polishing converges
POLISHED = 1e-11  # an estimated gap that only rounding keeps from zero
FINEST = 1e-9  # where path following stalls
PATH_STEPS = 10  # that path following takes from a good start
SATURATED = 0.99  # a multiplier this near its cap shows that a hard constraint needs more weight
UNSATURATED_TRIES = 2  # weights that sufficed: larger ones only round differently
EXTRA_STEPS = 5  # steps past our own tolerance, in case rounding keeps the certificate behind


@dataclass(frozen=True)
class InteriorPoint(Solver):
    """A primal-dual interior-point method on a working set of hinges.

    The method of multipliers on thin factors sorts the hinges into clearly active, clearly
    inactive and doubtful. On well scaled data it reaches the optimum by itself. Otherwise the
    doubtful hinges are solved by path following, and those outside that then change side join
    them, until none does. Hard constraints are hinges whose weights grow until they hold or a
    conflict is proved. Below a gap of 1e-6, Newton steps on the active set take over.

    Parameters
    ----------
    working_set : bool
        False solves on all hinges at once.
    """

    working_set: bool = True

    name = "interior-point"
    solves = HingeProblem
    iteration_limit = 3000

    def threads(self, problem: HingeProblem) -> AbstractContextManager[object]:
        entries = sum(side**2 for side in problem.sides)
        flops = FLOPS_AN_ENTRY * len(problem.program.offsets) * entries
        return blas_threads_for(flops, only_numpy=True)

    def iterates(self, problem: HingeProblem, request: Request) -> Iterator[Iterate]:
        """A tighter tolerance takes the same steps as `HANDOVER` would, and then more."""
        require_plain(problem, self.name)
        with request.building():
            program = problem.narrowed[0]
        rough_tol = max(request.tol, HANDOVER)
        tries_left = UNSATURATED_TRIES
        # Vast finite weights act as hard constraints do, so they too are tried cut off.
        for weights in chain([] if program.hard else [program.weights], growing_weights(problem)):
            with request.building():
                method = _Method(Whitened.of(problem, weights), program.hard)
            is_close = False
            if self.working_set and len(program) > DENSE_HINGES:
                is_close = yield from method.find_working_set(request, rough_tol)
            if not is_close:
                yield from method.solve(rough_tol)
            lam = method.multipliers()
            if program.hard and (lam > SATURATED * method.whole.weights).any():
                continue
            gap = yield from polish(method.space, method.factors, lam)
            if gap < POLISHED and (program.hard or weights is program.weights):
                return
            if request.tol < HANDOVER or is_close:
                yield from method.solve(max(request.tol, FINEST))
            if program.hard:
                tries_left -= 1
                if not tries_left:
                    return


class _Method:
    """The point, its working set and that set's multipliers, on one whitened program."""

    def __init__(self, space: Whitened, hard: bool) -> None:
        self.space = space
        self.whole = space.program
        self.hard = hard
        self.factors = [np.zeros((side, 0)) for side in self.whole.operator.sides]
        self.part: WorkingSet | None = None
        self.lam = np.zeros(0)
        self._best: tuple[float, list[Array], Array, Array] | None = None

    def multipliers(self) -> Array:
        return np.zeros(len(self.whole)) if self.part is None else self.part.spread(self.lam)

    def answer(self) -> Candidate:
        return self.space.candidate(self.factors, self.multipliers())

    def find_working_set(self, request: Request, tol: float) -> Generator[Iterate, None, bool]:
        """Phase 1. Returns whether it has come within `tol` by itself."""
        search = Search(self.space, request.x, request.dual)

        def should_stop() -> bool:
            if search.gap <= tol:
                return True
            size = system_size(self.whole.operator.sides, len(search.part))
            if size > LARGEST_SYSTEM or not search.is_cautious:
                return False
            cubes = sum(len(C) ** 3 for C in self.whole.costs)
            step_flops = STEP_FLOPS * cubes + size**2 * (size / 3 + len(search.part))
            return self.hard or search.flops > PATH_STEPS * step_flops

        yield from search.run(tol, should_stop)
        self.factors = search.factors
        if search.part.whole is self.whole:
            self.part = search.part
            self.lam = search.part.weights * search.centres
        return search.gap <= tol

    def solve(self, tol: float) -> Iterator[Iterate]:
        """Phase 2: solve on the working set, and enlarge it while that is not the whole answer."""
        is_warm = self.part is not None
        if self.part is None:
            self.part = WorkingSet.of_all(self.whole)
            self.lam = np.zeros(len(self.part) + 1)
        part = self.part
        while system_size(self.whole.operator.sides, len(part) + 1) <= LARGEST_SYSTEM:
            start = warm_start(part, self.factors, self.lam) if is_warm else cold_start(part)
            is_solved, residuals = yield from self._follow(part, start, tol)
            violations = part.violations(residuals)
            violators = int(np.count_nonzero(violations))
            if not violators and (is_solved or not is_warm):
                return
            # Too small a set lets the point stray far. The best point so far then shows the kinks.
            residuals = self._keep_if_best(part, residuals, violations)
            near = smallest(np.abs(residuals), min(len(part) // 2 + 4 * violators, 2 * len(part)))
            worst = smallest(-violations, min(violators, len(part)))
            part = self._restrict(union(part.rows, worst, near), part.aggregated)
            is_warm = is_solved

    def _follow(
        self, part: WorkingSet, start: Interior, tol: float
    ) -> Generator[Iterate, None, tuple[bool, Array]]:
        """Returns whether the working set was solved, and every hinge's residual at the end."""
        extra_steps = EXTRA_STEPS
        for point in follow(part, start):
            self.factors = point.factors
            self.lam = point.lam
            bound = -float(part.offsets @ point.lam)
            factors = _close_enough(part, point, bound, tol, self.hard)
            if factors is None:
                yield self.answer
                continue
            if extra_steps == EXTRA_STEPS:
                self.factors = factors
            yield self.answer()
            extra_steps -= 1
            residuals = self.whole.residuals(self.factors)
            if extra_steps == 0 or part.violations(residuals).sum() > 0.1 * tol * bound:
                return True, residuals
        yield self.answer()
        return extra_steps < EXTRA_STEPS, self.whole.residuals(self.factors)

    def _restrict(self, rows: Indices, active: Mask) -> WorkingSet:
        lam = self.multipliers()
        self.part = WorkingSet.of(self.whole, rows, active, self.part)
        self.lam = self.part.gather(np.where(self.part.aggregated, self.whole.weights, lam))
        return self.part

    def _keep_if_best(self, part: WorkingSet, residuals: Array, violations: Array) -> Array:
        """Go back to the best point if violators made this one worse. Returns its residuals."""
        value = self.whole.objective(self.factors, residuals)
        if self._best is not None and 0 < value - self._best[0] < violations.sum():
            _, self.factors, lam, residuals = self._best
            self.lam = part.gather(lam)
        else:
            self._best = value, self.factors, self.multipliers(), residuals
        return residuals


def _close_enough(
    part: WorkingSet, point: Interior, bound: float, tol: float, hard: bool
) -> list[Array] | None:
    """Factors within tol of the working set's optimum, of low rank if possible, or None."""
    if point.complementarity > 3 * tol * bound:
        return None
    for C, S in zip(part.costs, part.slack(point.lam), strict=True):
        if np.linalg.eigvalsh(S + 0.1 * tol * C)[0] < -1e-14 * len(part.whole):
            return None
    spectra = [np.linalg.svd(F, full_matrices=False)[:2] for F in point.factors]
    cutoff = 3e-3 * max(lengths[0] for _, lengths in spectra)
    thin = [(left * lengths)[:, lengths > cutoff] for left, lengths in spectra]
    choices = [thin, point.factors]
    # The interior point itself meets hard constraints with room to spare; its thin part may not.
    if hard and not (part.forward(thin) < part.offsets).all():
        choices = [point.factors]
    return next((F for F in choices if part.objective(F) * (1 - 0.8 * tol) <= bound), None)
