"""PDHG as a solver of hinge programs: `primal_dual.py`'s steps on samples, then on the whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.solvers.hinge.band import growing_samples, sampling_error, unknowns
from cvxmetric.solvers.hinge.first_order import Work, first_order_threads
from cvxmetric.solvers.hinge.primal_dual import PrimalDual
from cvxmetric.solvers.hinge.space import Whitened, penalty_weights, require_plain
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

CHECK_EVERY = 50  # steps: a certificate costs about ten of them
ESTIMATE_EVERY = 10  # steps: an estimate of the gap costs half of one
SAMPLE_STEPS = 200  # a sample that needs more is no guide to the whole


@dataclass(frozen=True)
class PDHG(Solver):
    """Primal-dual hybrid gradient (Chambolle and Pock, 2011) on the saddle form

        min over PSD N  max over 0 <= lam <= c   <C, N> + lam'(A(N) - b),

    after whitening, with reflected Halpern steps, restarts and an adaptive primal weight (Lu
    and Yang, 2024).

    Parameters
    ----------
    shrink : bool
        Set aside, at each restart, the hinges that have settled far from their kink. That makes
        the steps both cheaper and longer.
    samples : bool
        With many hinges and no start, begin with rough solves on growing random samples.
    """

    shrink: bool = True
    samples: bool = True

    name = "pdhg"
    solves = HingeProblem
    first_order = True
    iteration_limit = 50_000

    def threads(self, problem: HingeProblem) -> AbstractContextManager[object]:
        return first_order_threads(problem)

    def iterates(self, problem: HingeProblem, request: Request) -> Iterator[Iterate]:
        require_plain(problem, self.name)
        with request.building():
            hard = problem.program.hard
            space = Whitened.of(problem, 1e3 * penalty_weights(problem) if hard else None)
        whole, move = space.program, math.inf
        work = Work(request, len(whole.offsets))
        factors = [np.zeros((side, 0)) for side in whole.operator.sides]
        if request.x is not None:
            factors = space.factors(request.x)
        elif self.samples and not hard:
            for sample in growing_samples(whole):
                run = PrimalDual(sample, factors, None, move, shrink=self.shrink)
                size = len(sample.offsets)
                for passes in islice(run.iterate(), SAMPLE_STEPS):
                    work.add(passes * size / work.hinges)
                    yield partial(space.candidate, run.factors)
                    if run.steps % ESTIMATE_EVERY == 0 and run.is_within(unknowns(whole) / size):
                        break
                factors = run.factors
                move = sampling_error(whole, size)

        lam = None if request.dual is None else space.multipliers(request.dual)
        run = PrimalDual(whole, factors, lam, move, hard, self.shrink)
        hope = request.tol

        def answer() -> Candidate:
            return space.candidate(run.factors, run.multipliers())

        for passes in run.iterate():
            work.add(passes)
            if run.steps % ESTIMATE_EVERY == 0 and run.is_within(hope):
                hope /= 2  # for the next try, should the proof fall short
                yield answer()
            else:
                is_due = run.steps % CHECK_EVERY == 0 and work.pays_for_certificate()
                yield answer() if is_due else answer
