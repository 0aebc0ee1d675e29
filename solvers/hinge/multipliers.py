"""The method of multipliers on thin factors (Burer and Monteiro, 2003), for any loss and penalties.

It solves the whitened program of `space.py`. A round minimises the augmented Lagrangian of a
working set, and then

    - takes the envelopes' gradients as the next multipliers,
    - narrows the envelope of each term that adds much to the duality gap,
    - drops dead columns from the factors, and adds those in which the dual slack is negative,
    - scans all hinges for the next working set, if the steps may have outrun this one.

The first rounds are on growing random samples. A step may move the working hinges no further than
the set reaches, which makes that a trust region. So a round costs what the optimum's rank and the
hinges near their kink do, and the side of M and the number of hinges count only in the scans.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.operators.psd import EIGH_FLOPS, whitener
from cvxmetric.formulations.triplets import TripletProblem
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.hinge import columns
from cvxmetric.solvers.hinge.descent import descend
from cvxmetric.solvers.hinge.lagrangian import HINGE_FLOPS, Lagrangian, State
from cvxmetric.solvers.hinge.space import Whitened, sample_rows
from cvxmetric.solvers.hinge.working_set import Scan, WorkingSet
from cvxmetric.solvers.linalg import split_like, union
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

# Widths of envelopes. That of the loss is in units of the largest offset.
FIRST_WIDTH = 0.4  # a wider one would blur mu and beta together
WARM_WIDTH = 0.05  # about how far a hinge moves from one value of a path to the next
FIRST_PENALTY_WIDTH = 0.5  # a penalty then has about the curvature of all hinges together
LAGGING = 0.03  # of the largest term's error, from which a term's envelope is narrowed

# The steps of one descent.
QUICK_DESCENT = 12  # after no more, the next one can bear a much narrower envelope
LONGEST_DESCENT = 50  # more show an envelope that is too narrow for the point
INEXACTNESS = 0.03  # what a descent may leave, as a share of the multipliers' own step
SAMPLE_INEXACTNESS = 0.01  # and as a share of a sample's own error

FIRST_SAMPLE = 1000  # hinges, or ten for each row of the factors: enough to show the rank
SAMPLE_GROWTH = 6  # each sample's error is then less than half of the last one's
LARGEST_SAMPLE = 300_000  # hinges: listing more triplets takes longer than scanning them all
PENALTY_LAG = 10  # times a sample's own error, to which the penalties settle on it

LEAST_SET = 150  # hinges: with fewer, NumPy's overhead is all that a step costs
HINGES_A_FREEDOM = 3  # in a working set at least, for each that can lie on its kink
ROOM_A_VIOLATOR = 8  # places in the next set, for each hinge that crossed its kink unseen
WATCHED = 2000  # hinges on which a move is measured
PATIENCE = 15  # rounds in which the gap may fail to fall


@dataclass(frozen=True)
class AugmentedLagrangian(Solver):
    """The method of multipliers on thin factors M_k = F_k F_k' (Burer and Monteiro, 2003).

    It steps on a working set of hinges. Between rounds it scans all hinges to renew that set,
    and gives the factors a column for each direction in which the dual is infeasible, which
    leads them out of any point that is not the optimum.
    """

    name = "augmented-lagrangian"
    solves = HingeProblem
    iteration_limit = 50_000

    def threads(self, problem: HingeProblem) -> AbstractContextManager[object]:
        return blas_threads_for(np.inf, only_numpy=True)

    def iterates(self, problem: HingeProblem, request: Request) -> Iterator[Iterate]:
        if problem.program.hard:
            raise ValueError(f"{self.name} needs finite weights: use solver='interior-point'")
        with request.building():
            search = Search(Whitened.of(problem), request.x, request.dual)
        yield from search.run(request.tol)


class Ending(Enum):
    """Why a round's descent has ended."""

    SOLVED = auto()
    AT_BOUNDARY = auto()  # of the trust region
    TOO_SLOW = auto()


class Search:
    """The state of the method on one whitened program. Its gaps are estimates, for steering."""

    part: WorkingSet
    radius: float  # how far the working hinges may move before one outside could cross its kink
    centres: Array  # their multipliers, as shares of their weights
    at_scan: Any  # their residuals when they were chosen, or None before the first evaluation
    state: State  # the latest iterate, which may be on an earlier working set

    def __init__(self, space: Whitened, x: Any = None, dual: Any = None) -> None:
        self.space = space
        self.whole = space.program
        self.loss = space.program.loss
        self.terms = space.penalty_terms(dual)
        self.widths = np.array([FIRST_WIDTH, *(FIRST_PENALTY_WIDTH for _ in self.terms)])
        self.slacks: list[Array] | None = None  # at the end of the last round
        self.steps = 0  # of the last round
        self.flops = 0.0  # of all steps on the whole program
        self.gap = math.inf
        self.shortfall = math.inf  # of the dual slack from PSD, in units of the costs
        self.is_cautious = False  # since a descent was too slow: see `_is_solved`
        self.factors = [] if x is None else space.factors(x)
        if any(F.size for F in self.factors):
            self.samples = [len(self.whole)]
            self.widths[0] = WARM_WIDTH
            self._enter_sample(WARM_WIDTH, most=len(self.whole) // 8)
            if dual is not None:
                self.centres[:-1] = space.multipliers(dual, self.part.rows) / self.part.weights[:-1]
        else:
            self.samples = _sample_sizes(len(self.whole), sum(self.whole.operator.sides))
            self._enter_sample(math.inf, most=math.inf)
            self.factors = columns.first_factors(self.part)

    def run(self, tol: float, should_stop: Callable[[], bool] = lambda: False) -> Iterator[Iterate]:
        """Take rounds until the gap has stopped falling, or the caller has a better way on."""
        tol = max(tol, 1e-13)
        least = math.inf
        idle = 0
        while idle < PATIENCE:
            yield from self._round(tol)
            if self.gap <= tol or (idle and idle % 4 == 0):
                yield self.answer(steps=0)
                if idle and self.terms:  # the fault may lie with the zeros
                    yield self.answer(steps=0, zeros=False)
            if not self.samples and should_stop():
                return
            if self.gap < 0.7 * least or self.samples:
                least = self.gap
                idle = 0
            else:
                idle += 1
        yield self.answer(steps=0)

    def answer(self, steps: int = 1, zeros: bool = True) -> Candidate:
        """With `zeros`, the point has those of the penalties' proxes."""
        state = self.state
        part = state.function.part
        share = 1.0
        if not steps and self.gap < 1e-4:  # a dual that is feasible as it is, is proved sooner
            share /= 1 + 1.01 * self.shortfall + 1e-3 * self.gap
        lam = None
        if part.whole is self.whole:
            is_vast = isinstance(self.space.problem, TripletProblem)
            lam = (part.spread_sparse if is_vast else part.spread)(
                share * part.weights * state.slopes
            )
        Zs = [share * Z for Z in state.Zs]
        return self.space.candidate(state.factors, lam, Zs, state.proxes if zeros else (), steps)

    def _round(self, tol: float) -> Iterator[Iterate]:
        each = zip(self.terms, self.widths[1:], strict=True)
        sigmas = [math.inf if term.smooth else term.scale / width for term, width in each]
        width = max(self.widths[0] - self.loss.smoothness, 0.0)
        start = Lagrangian(self.part, self.centres, width, self.terms, sigmas).at(self.factors)
        if self.at_scan is None:
            self.at_scan = start.residuals
        ending = yield from self._descend(start, tol)

        state = self.state
        self.factors = state.factors
        self.slacks = state.slacks
        self.gap = math.inf
        if ending is Ending.AT_BOUNDARY:
            self._rescan(2 * self.radius)
            return

        errors = state.errors
        infeasibility = self._infeasibility(state)
        move = self._distance(state.residuals, start.residuals)
        self.centres = state.slopes
        for term, Z in zip(self.terms, state.Zs, strict=True):
            term.y = Z

        # The penalties' multipliers carry over to the next sample, so they settle on this one.
        if self.samples and errors[1:].sum() <= PENALTY_LAG * self._sampling_error:
            widest = self.widths[0]
            self._adapt_widths(ending, errors, infeasibility)
            distance = math.sqrt(self._sampling_error)
            if self.radius < math.inf:
                distance = min(distance, move / 2)
            self.widths[0] = max(self.widths[0], min(distance, widest))
            self._enter_sample(distance, most=SAMPLE_GROWTH * len(self.part))
        else:
            if self.samples:
                errors = np.append(0.0, errors[1:])
            else:
                self.gap = errors.sum() + infeasibility
            self._adapt_widths(ending, errors, infeasibility)
            if self.gap <= tol or self._is_scan_due():
                self.gap += self._rescan(1.5 * move)
        if self.gap > tol / 10:
            self.factors = columns.revised(state)

    @property
    def _sampling_error(self) -> float:
        """The share of the objective by which the present sample overfits."""
        return columns.freedom(self.factors) / len(self.part.whole)

    # The descent

    def _descend(self, start: State, tol: float) -> Generator[Iterate, None, Ending]:
        def is_trusted(state: State) -> bool:
            return self._drift(state) <= self.radius

        iterates = descend(start, self.slacks, is_trusted, expected=self.steps)
        self.state = start
        self.steps = 0
        for state, gain in iterates:
            self.state = state
            self.steps += 1
            self.flops_since_scan += state.flops
            self.flops += 0 if self.samples else state.flops
            yield self.answer
            if self._drift(state) > self.radius / 2:
                return Ending.AT_BOUNDARY
            if self._is_solved(state, gain / state.size, tol):
                return Ending.SOLVED
            if self.steps >= LONGEST_DESCENT:
                self.is_cautious = not self.samples
                return Ending.TOO_SLOW
        return Ending.SOLVED

    def _is_solved(self, state: State, gain: float, tol: float) -> bool:
        """Rockafellar's rule (1976). `gain` is the share of the objective that is left to gain."""
        allowed = INEXACTNESS * state.dual_step / state.size + tol**1.5
        if self.samples:
            return gain <= allowed + SAMPLE_INEXACTNESS * self._sampling_error
        if gain > allowed:
            return False
        error = state.errors.sum()
        # Where descents are slow the model is poor, and its word for the gain is not enough.
        if self.is_cautious and state.stationarity > max(error, tol):
            return False
        # If this may be the last round, the slack counts too. Its error is the root of the gain.
        return error > 0.7 * tol or self._infeasibility_on_range(state) <= 0.7 * (tol - error)

    def _infeasibility(self, state: State) -> float:
        """What the slack adds to the gap: <S, N>, and the shrinking of the dual to make it PSD."""
        checkpoint(EIGH_FLOPS * sum(len(S) ** 3 for S in state.slacks))
        blocks = zip(self.whole.cost_whiteners, state.slacks, strict=True)
        lowest = min(np.linalg.eigvalsh(T.T @ S @ T)[0] for T, S in blocks)
        self.shortfall = max(-lowest, 0.0)
        return self.shortfall + state.complementarity

    def _infeasibility_on_range(self, state: State) -> float:
        """`_infeasibility` as far as the gradient shows it, which takes no pass over the hinges."""
        lowest = 0.0
        gradients = split_like(state.gradient, state.factors)
        for F, G, C in zip(state.factors, gradients, self.whole.costs, strict=True):
            if F.size:
                R = whitener(F.T @ C @ F, floor=1e-10)
                lowest = min(lowest, np.linalg.eigvalsh(R.T @ (F.T @ G / 2) @ R)[0])
        return state.complementarity - lowest

    def _drift(self, state: State) -> float:
        """How far the working hinges have moved since they were chosen."""
        return self._distance(state.residuals, self.at_scan) if self.radius < math.inf else 0.0

    def _distance(self, residuals: Array, before: Array) -> float:
        """The root mean square move of the hinges near their kink."""
        watched = slice(0, -1, len(before) // WATCHED + 1)
        moves = residuals[watched] - before[watched]
        is_near = self.loss.distances(before[watched]) <= FIRST_WIDTH
        moves = moves[is_near] if is_near.any() else moves
        return math.sqrt(moves @ moves / max(len(moves), 1))

    def _adapt_widths(self, ending: Ending, errors: Array, infeasibility: float) -> None:
        """A narrower envelope makes its multipliers converge sooner, and the descent later."""
        if ending is Ending.TOO_SLOW:
            if infeasibility > errors.sum():
                self.widths *= 3
            return
        if self.is_cautious:
            factor = 2 if self.steps <= LONGEST_DESCENT / 2 else 1
        else:
            factor = 4 if self.steps <= QUICK_DESCENT else 2
        self.widths[errors >= LAGGING * errors.max()] /= factor

    # The working set

    def _enter_sample(self, distance: float, most: float) -> None:
        """Go on to the next sample, or to the whole, whose optimum is about this far away."""
        program = self.whole.sample(self.samples.pop())
        self.violators: Indices = np.empty(0, dtype=np.intp)
        self.room = 0.0  # the least size of a working set, as past violators suggest
        if distance == math.inf or self.loss.is_curved_throughout:
            self._adopt(WorkingSet.of_all(program), math.inf)
        else:
            least = max(HINGES_A_FREEDOM * columns.freedom(self.factors), LEAST_SET)
            scan = Scan.of(program, self.factors, self.widths[0] / 2 + 3 * distance, least, most)
            self._adopt(WorkingSet.of(program, scan.rows, scan.active), scan.radius)
        # With no multipliers to go by, each kink is rounded evenly to both sides.
        middle = self.loss.subgradient(np.array([-1e-9, 1e-9])).mean()
        self.centres = np.full(len(self.part) + 1, middle)

    def _adopt(self, part: WorkingSet, radius: float) -> None:
        self.part = part
        self.radius = radius
        self.at_scan = None
        self.flops_since_scan = 0.0

    def _is_scan_due(self) -> bool:
        is_paid = self.flops_since_scan > HINGE_FLOPS / 2 * len(self.part.whole)
        return is_paid or self._drift(self.state) > self.radius / 4

    def _rescan(self, move: float) -> float:
        """Choose the set for such a move. Returns the share of the objective that the old lost."""
        if self.loss.is_curved_throughout:
            return 0.0
        old = self.part
        freedom = columns.freedom(self.factors)
        curved = int(np.count_nonzero(self.state.curvatures))
        least = int(max(HINGES_A_FREEDOM * min(freedom, curved), self.room, LEAST_SET))
        scan = Scan.of(old.whole, self.factors, self.widths[0] / 2 + move, least, 2 * len(old))
        crossed = old.violators(scan.active)
        self.room = max(min(ROOM_A_VIOLATOR * len(crossed), 2 * len(old)), 0.7 * self.room)
        # Some hinges move far more than most. Once seen to cross they stay, or sets could cycle.
        self.violators = union(self.violators, crossed[sample_rows(len(crossed), 2 * freedom)])
        rows = union(scan.rows, self.violators)
        self._adopt(WorkingSet.of(old.whole, rows, scan.active, old), scan.radius)

        rows = self.part.rows
        centres = np.append(scan.active[rows], True) * self.loss.last_slope
        places = np.searchsorted(old.rows, rows)
        is_known = np.append(old.rows, -1)[places] == rows
        centres[:-1][is_known] = self.centres[places[is_known]]
        self.centres = centres

        if not len(crossed):
            return 0.0
        losses = float(old.weights @ self.loss.value(self.state.residuals))
        return max(scan.losses - losses, 0.0) / self.state.size


def _sample_sizes(count: int, sides: int) -> list[int]:
    """Falling from all hinges to a sample that is just enough to show the rank."""
    least = max(FIRST_SAMPLE, 10 * sides)
    sizes = [count]
    while sizes[-1] >= 4 * least:  # a sample of more than a quarter saves nothing
        sizes.append(max(min(sizes[-1] // SAMPLE_GROWTH, LARGEST_SAMPLE), least))
    return sizes
