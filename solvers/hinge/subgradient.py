"""The projected subgradient method of HM3L (eq. 6 to 8)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from cvxmetric.formulations.checks import as_number
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.problem import flatten
from cvxmetric.solvers.hinge.whitening import Whitened, factors_of
from cvxmetric.solvers.solver import Iterate, Request, Solver

CHECK_EVERY = 25  # steps: a certificate costs about three of them
FIRST_EPOCH = 100  # steps in the first average of the multipliers; epochs then double
FIRST_STEP = 3.0  # on the mean hinge, in whitened units
TURNS_TO_HALVE = 10  # single turns are noise from the kinks, not overshooting


@dataclass(frozen=True)
class Subgradient(Solver):
    """M <- project(M - eta g), where g = C + sum over active p of c_p A_p.

    The dual candidate is the recent average of c * active.

    Parameters
    ----------
    step : float, optional
        A fixed eta, with M starting at I, as in the paper. By default the steps are taken after
        whitening, and eta falls as 1 / (the number of times that the path has turned back), which
        is Kesten's rule (1958).
    """

    step: float | None = None

    name = "subgradient"
    solves = HingeProblem
    tolerance = 1e-2
    iteration_limit = 3000

    def __post_init__(self) -> None:
        if self.step is not None:
            as_number(self.step, "step", positive=True)

    def accepts(self, problem: HingeProblem) -> bool:
        """The default steps promise 1% on the M-step. On triplets they end far from that."""
        return isinstance(problem, MetricStep) and not problem.program.hard

    def iterates(self, problem: HingeProblem, request: Request) -> Iterator[Iterate]:
        with request.building():
            space = self._space(problem)
        program = space.program
        factors = [np.eye(n) / (1 if self.step else math.sqrt(n)) for n in program.operator.sides]
        if request.x is not None:
            factors = space.factors(request.x)
        total, steps_taken, epoch_ends = np.zeros_like(program.weights), 0.0, FIRST_EPOCH
        turns, move = 0, np.zeros(0)
        for t in count():
            excess = program.operator.forward(factors) - program.offsets
            lam = program.weights * (excess >= 0)
            blocks = [F @ F.T for F in factors]
            sums = program.operator.adjoint(lam)
            gradient = [C + G for C, G in zip(program.costs, sums, strict=True)]
            eta = self.step or FIRST_STEP / len(lam) / (1 + turns / TURNS_TO_HALVE)
            factors = factors_of([M - eta * g for M, g in zip(blocks, gradient, strict=True)])
            before, move = move, flatten([F @ F.T for F in factors]) - flatten(blocks)
            turns += bool(t and before @ move < 0)
            if t == epoch_ends:  # early iterates would spoil the average for good
                total, steps_taken, epoch_ends = 0 * total, 0.0, 2 * epoch_ends
            total, steps_taken = total + eta * lam, steps_taken + eta
            candidate = partial(space.candidate, factors, total / steps_taken)
            yield candidate() if (t + 1) % CHECK_EVERY == 0 else candidate

    def _space(self, problem: HingeProblem) -> Whitened:
        given = problem.program
        if given.hard:
            raise ValueError(
                "the subgradient method needs a finite C; for eq. 3 use 'interior-point' or 'pdhg'"
            )
        if self.step is None:
            return Whitened.of(problem)
        return Whitened(problem, given, [np.eye(n) for n in given.operator.sides], 1.0)
