"""The solver for millions of hinges on wide blocks."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.operators.psd import EIGH_FLOPS, signed_factors
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.triplets import TripletProblem
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for
from cvxmetric.solvers.triplets import columns
from cvxmetric.solvers.triplets.lagrangian import Lagrangian, State
from cvxmetric.solvers.triplets.survey import Survey
from cvxmetric.solvers.triplets.working_set import Multipliers

PATIENCE = 30  # rounds without a better gap
STEPS_A_ROUND = 100  # they cost about as much as one scan of all hinges
QUICK_DESCENT, LONGEST_DESCENT = 25, 60  # steps between two updates of the multipliers
STIFFEST = 1e10  # sigma, in units of the offsets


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
            search = _Search(problem, request.x, request.dual)
        best, shown, waited = 1.0, 0.1, 0
        while waited < PATIENCE:
            gap = yield from search.round(request.tol)
            best, waited = (gap, 0) if gap < 0.9 * best else (best, waited + 1)
            # Certifying costs several scans, so the driver sees only real progress.
            if gap <= request.tol or gap < 0.02 * shown:
                shown = gap
                yield search.answer()
            search.factors = columns.renewed(search.factors, search.spectra, gap)
        yield search.answer()


class _Search:
    """Factors and multipliers of the program in which every cost is the identity."""

    def __init__(self, problem: HingeProblem, x: Point | None, dual: Array | None) -> None:
        given = problem.program
        self.problem, self.bases = problem, given.cost_whiteners
        whole = given.congruent(self.bases)
        self.unit = float(max(given.offsets.max(), -given.offsets.min())) or 1.0
        self.factors: list[Array] = []
        if x is not None:
            blocks = zip(self.bases, problem.blocks(x), strict=True)
            self.factors = [np.linalg.solve(T, signed_factors(M)[0]) for T, M in blocks]
        if not any(F.size for F in self.factors):
            self.factors = columns.first_factors(whole, self.unit)
        self.rows = np.flatnonzero(False if dual is None else np.asarray(dual) > 0)
        guess = np.zeros(0) if dual is None else np.asarray(dual)[self.rows]
        self.lam = Multipliers(self.rows, np.minimum(guess, given.weights[self.rows]))
        self.survey = Survey(whole, self.factors, reach=self.unit)
        self.spectra: list[tuple[Array, Array]] = []
        self.sigma, self.rounds = 1 / self.unit, 0
        self.caution = 1.0  # how far the gradient's size understates the dual's infeasibility

    def answer(self) -> Candidate:
        return self._candidate(self.factors, self.lam)

    def _interim(self, function: Lagrangian, state: State) -> Candidate:
        lam = function.part.spread(state.lam)
        return self._candidate(function.factors(state.x), lam)

    def _candidate(self, factors: list[Array], lam: Multipliers) -> Candidate:
        roots = (T @ F for T, F in zip(self.bases, factors, strict=True))
        dual = sparse.coo_array((lam.values, (lam.rows,)), self.problem.program.offsets.shape)
        dual = dual if isinstance(self.problem, TripletProblem) else dual.toarray()
        return Candidate(self.problem.point([L @ L.T for L in roots]), dual, steps=0)

    def round(self, tol: float) -> Generator[Iterate, None, float]:
        """Descend on a new working set, and return the gap over all hinges."""
        part = self.survey.working_set(self.rows, self.lam.at(self.rows))
        lam = part.gather(self.lam)
        function = Lagrangian(part, self.factors, lam, self.sigma)
        state = yield from self._descend(function, lam, tol)
        self.factors, self.rows = function.factors(state.x), part.rows
        self.lam = part.spread(state.lam)

        checkpoint(EIGH_FLOPS * sum(side**3 for side in self.problem.sides))
        self.spectra = [np.linalg.eigh(S) for S in part.slack(state.lam)]
        shortfall = max(0.0, *(-values[0] for values, _ in self.spectra))
        if state.gradient_error > 0:
            wanted = np.clip(shortfall / state.gradient_error, self.caution / 2, self.caution * 2)
            self.caution = float(np.clip(wanted, 1, 30))
        bound = max(-float(part.offsets @ state.lam), 0.0) / (1 + shortfall)
        objective = self.survey.visit(self.factors)
        return 1 - bound / objective if objective else 0.0

    def _descend(
        self, function: Lagrangian, lam: Array, tol: float
    ) -> Generator[Iterate, None, State]:
        """Update the multipliers a few times, with sigma keeping the two errors in balance."""
        self.rounds += 1
        # The first working sets are poor, and not worth many steps.
        position, budget = function.start, min(STEPS_A_ROUND, 20 * self.rounds)
        while budget > 0:
            most = min(LONGEST_DESCENT, max(budget, QUICK_DESCENT + 1))
            for steps, state in enumerate(function.descend(position, lam, self.sigma), 1):
                yield partial(self._interim, function, state)
                hinges, gradient = state.hinge_error, state.gradient_error * self.caution
                if steps >= most or (steps > 3 and gradient <= 0.3 * max(hinges, tol)):
                    break
            position, lam, budget = state.x, state.lam, budget - steps
            if hinges + gradient <= 0.7 * tol:
                break
            if steps <= QUICK_DESCENT and hinges > 0.3 * tol:
                self.sigma = min(2 * self.sigma, STIFFEST / self.unit)
            elif gradient > hinges:
                self.sigma /= 1.5
        return state
