"""Exact answers: an interior-point method on the few hinges that lie near their kink."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.solvers.hinge.continuation import Continuation
from cvxmetric.solvers.hinge.finish import finish
from cvxmetric.solvers.hinge.newton_system import LARGEST_SYSTEM, system_size
from cvxmetric.solvers.hinge.path_following import Interior, cold_start, follow, warm_start
from cvxmetric.solvers.hinge.restriction import Restriction, smallest
from cvxmetric.solvers.hinge.sorting import Search, sort_hinges
from cvxmetric.solvers.hinge.whitening import Whitened, penalties
from cvxmetric.solvers.solver import Iterate, Request, Solver
from cvxmetric.solvers.threads import FLOPS_AN_ENTRY, blas_threads_for

DENSE_HINGES = 300  # up to here a working set would hold them all anyway
SMOOTH_HINGES = 100_000  # with fewer, the smoothed problems are too rough to be the quicker way
PENALTY_STRENGTHS = [1e3**k for k in range(1, 11)]  # up to the inverse of rounding, squared
HANDOVER = 1e-6  # the gap from which `finish` converges
FINISHED = 1e-11  # an estimated gap that only rounding keeps from zero
FINEST = 1e-9  # where path following stalls
SATURATED = 0.99  # a multiplier this near its cap shows that a hard constraint needs more weight
UNSATURATED_TRIES = 2  # weights that sufficed: larger ones only round differently
EXTRA_STEPS = 5  # steps past our own tolerance, in case rounding keeps the certificate behind


@dataclass(frozen=True)
class InteriorPoint(Solver):
    """A primal-dual interior-point method on a working set of hinges.

    A low-rank guess sorts the hinges into clearly active, clearly inactive and doubtful. The
    doubtful ones are solved exactly; those outside that then change side join them, until none
    does. Hard constraints are hinges whose weights grow until they hold or a conflict is proved.
    Below a gap of 1e-6, Newton steps on the active set take over. An M-step of 100,000 pairs or
    more first tries to get there by smoothing the hinges ever less.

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
        with request.building():
            program = problem.narrowed[0]
        tries_left = UNSATURATED_TRIES
        for weights in _weights_to_try(program):
            with request.building():
                search = Search(Whitened.of(problem, weights), program.hard)
            is_close = False
            if self.working_set and weights is program.weights and _is_nearly_smooth(problem):
                is_close = yield from Continuation(search, request.tol).run(request.x)
            if not is_close:
                if self.working_set and len(program.offsets) > DENSE_HINGES:
                    yield from sort_hinges(search, request.x)
                yield from _rounds(search, max(request.tol, HANDOVER))
            lam = search.multipliers()
            if program.hard and (lam > SATURATED * search.whole.weights).any():
                continue
            finished = yield from finish(search.space, search.factors, lam)
            if finished.gap < FINISHED and (program.hard or weights is program.weights):
                return
            if request.tol < HANDOVER or is_close:
                yield from _rounds(search, max(request.tol, FINEST))
            if program.hard and not (tries_left := tries_left - 1):
                return


def _is_nearly_smooth(problem: HingeProblem) -> bool:
    """Triplets are as many, but share their pairs, and so their kinks."""
    return isinstance(problem, MetricStep) and len(problem.pairs) >= SMOOTH_HINGES


def _weights_to_try(program: HingeProgram) -> Iterator[Array]:
    """The program's own, then growing caps: vast weights act as hard constraints do."""
    if not program.hard:
        yield program.weights
    for strength in PENALTY_STRENGTHS:
        caps = penalties(program, strength)
        if (program.weights <= caps).all():
            return
        yield np.minimum(program.weights, caps)


def _rounds(search: Search, tol: float) -> Iterator[Iterate]:
    """Solve on the working set, and enlarge it while that is not the whole answer."""
    whole, warm = search.whole, search.part is not None
    part = search.part or search.restrict(np.arange(len(whole.offsets)), whole.offsets < -np.inf)
    while system_size(whole.operator.sides, len(part.weights)) <= LARGEST_SYSTEM:
        start = warm_start(part, search.factors, search.lam) if warm else cold_start(part)
        solved, excess = yield from _round(search, part, start, tol)
        misplaced = part.misplaced(excess)
        wrong, size = int(np.count_nonzero(misplaced)), len(part.rows)
        if not wrong and (solved or not warm):
            return
        # Too small a set lets the point stray far. The best point so far then shows the kinks.
        excess = search.keep_if_best(excess, misplaced)
        near = smallest(np.abs(excess), min(size // 2 + 4 * wrong, 2 * size))
        worst = smallest(-misplaced, min(wrong, size))
        part = search.restrict(np.unique(np.r_[part.rows, worst, near]), part.folded)
        warm = solved


def _round(
    search: Search, part: Restriction, start: Interior, tol: float
) -> Generator[Iterate, None, tuple[bool, Array]]:
    """Returns whether the working set was solved, and every hinge's excess at the end."""
    extra_steps = EXTRA_STEPS
    for point in follow(part, start):
        search.factors, search.lam = point.factors, point.lam
        bound = -float(part.offsets @ point.lam)
        factors = _close_enough(part, point, bound, tol, search.hard)
        if factors is None:
            yield search.answer
            continue
        search.factors = factors if extra_steps == EXTRA_STEPS else point.factors
        yield search.answer()
        excess, extra_steps = search.excess(), extra_steps - 1
        if extra_steps == 0 or part.misplaced(excess).sum() > 0.1 * tol * bound:
            return True, excess
    yield search.answer()
    return extra_steps < EXTRA_STEPS, search.excess()


def _close_enough(
    part: Restriction, point: Interior, bound: float, tol: float, hard: bool
) -> list[Array] | None:
    """Factors within tol of the working set's optimum, of low rank if possible, or None."""
    if point.complementarity > 3 * tol * bound:
        return None
    for C, S in zip(part.costs, part.slack(point.lam), strict=True):
        spectrum = np.linalg.eigvalsh(S + 0.1 * tol * C)
        if spectrum[0] < -1e-14 * len(part.whole.offsets):
            return None
    spectra = [np.linalg.svd(F, full_matrices=False)[:2] for F in point.factors]
    cutoff = 3e-3 * max(lengths[0] for _, lengths in spectra)
    thin = [(left * lengths)[:, lengths > cutoff] for left, lengths in spectra]
    # The interior point itself meets hard constraints with room to spare; its thin part may not.
    meets = not hard or (part.forward(thin) < part.offsets).all()
    for factors in [thin] * bool(meets) + [point.factors]:
        if part.objective(factors) * (1 - 0.8 * tol) <= bound:
            return factors
    return None
