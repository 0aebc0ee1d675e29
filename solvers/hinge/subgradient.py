"""The projected subgradient method of HM3L (eq. 6 to 8)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

import numpy as np

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.formulations.problem import flatten
from cvxmetric.solvers.hinge.band import Band, growing_samples, sampling_error
from cvxmetric.solvers.hinge.first_order import Work, first_order_threads, recovered_dual
from cvxmetric.solvers.hinge.space import Program, Whitened, require_plain
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

EPOCH = 25  # steps on one band
FIRST_STEP = 15.0  # on the mean whitened hinge, over the side: its curvature grows with that
LEAST_SIDE = 5  # below it, the kinks limit the step, not the curvature
TURNS_TO_HALVE = 10  # single turns are noise from the kinks, not overshooting
SAMPLE_STEPS = 75, 50  # on the first sample, where eta finds its size, and on later ones


@dataclass(frozen=True)
class Subgradient(Solver):
    """M <- project(M - eta g), where g = C + sum over active p of c_p A_p (HM3L, eq. 6 to 8).

    By default the steps are taken after whitening, and eta falls as 1 / (the number of times that
    the path has turned back), which is Kesten's rule (1958). The dual is recovered from the point
    by first-order steps, which never change the point.

    Parameters
    ----------
    step : float, optional
        The paper's rule: this fixed eta, from M = I, with every pair in every step.
    shrink : bool
        Skip the pairs that are too far from their threshold to change side in the next steps.
    samples : bool
        With many pairs and no start, begin on growing random samples.
    """

    step: float | None = None
    shrink: bool = True
    samples: bool = True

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

    def threads(self, problem: HingeProblem) -> AbstractContextManager[object]:
        return first_order_threads(problem)

    def iterates(self, problem: HingeProblem, request: Request) -> Iterator[Iterate]:
        whitened = cache(partial(Whitened.of, problem))
        with request.building():
            require_plain(problem, self.name)
            require_finite_weights(problem.program, self.name)
            space = Whitened.identity(problem) if self.step else whitened()
        whole, move = space.program, math.inf
        work = Work(request, len(whole.offsets))
        path = _Path(whole, self.step, self.shrink)
        if request.x is not None:
            path.factors = space.factors(request.x)
        elif self.samples and self.step is None:
            for sample in growing_samples(whole):
                size = len(sample.offsets)
                for passes in islice(path.on(sample, move), SAMPLE_STEPS[move < math.inf]):
                    work.add(passes * size / work.hinges)
                    yield partial(space.candidate, path.factors)
                move = max(sampling_error(whole, size), path.band.move)

        recovered_at = 0
        for t, passes in enumerate(path.on(whole, move), 1):
            work.add(passes)
            is_due = t % EPOCH == 0
            if (is_due and t >= 2 * recovered_at) or request.iterations_left <= 1:
                recovered_at = t
                x = space.point(path.factors)
                factors = path.factors
                if self.step:
                    factors = whitened().factors(problem.point([F @ F.T for F in factors]))
                # Short steps hide how far the optimum still is.
                least = sampling_error(whole, work.hinges)
                distance = math.inf if self.step else max(path.band.move, least)
                lam = recovered_dual(whitened().program, factors, distance, work)
                yield Candidate(x, lam * whitened().dual_unit)
            else:
                candidate = partial(space.candidate, path.factors)
                yield candidate() if is_due and work.pays_for_certificate() else candidate


def require_finite_weights(program: HingeProgram, method: str) -> None:
    if program.hard:
        raise ValueError(
            f"the {method} method needs a finite C; "
            "for hard constraints use 'interior-point' or 'pdhg'"
        )


class _Path:
    """The iterates, and what the step rule remembers of them."""

    def __init__(self, whole: Program, step: float | None, shrink: bool) -> None:
        self.step = step
        self.shrink = shrink and step is None
        self.first_step = FIRST_STEP / max(*whole.operator.sides, LEAST_SIDE) / len(whole.offsets)
        self.factors = [np.eye(n) / (1 if step else math.sqrt(n)) for n in whole.operator.sides]
        self.turns, self.heading = 0, np.zeros(sum(F.size for F in self.factors))

    def on(self, program: Program, move: float) -> Iterator[float]:
        """Take steps for ever. Each yields the passes over the program that it took."""
        self.band = Band(program, self.factors, move)
        while True:
            part = self.band.choose(unsettled=not self.shrink)
            share = len(part.rows) / len(program.offsets)
            slopes = np.zeros_like(part.weights)
            gradient = list(part.costs)
            for k in range(EPOCH):
                residuals = part.forward(self.factors) - part.offsets
                before = slopes
                slopes = part.weights * (residuals >= 0)
                change = part.adjoint(slopes - before)  # few hinges change side in a step
                gradient = [g + G for g, G in zip(gradient, change, strict=True)]
                self._descend(gradient)
                is_last = k == EPOCH - 1 or self.band.is_left(residuals)
                if is_last:
                    self.band.scan(self.factors)
                yield share + (share < 1 and k == 0)
                if is_last:
                    break

    def _descend(self, gradient: list[Array]) -> None:
        eta = self.step or self.first_step / (1 + self.turns / TURNS_TO_HALVE)
        blocks = [F @ F.T for F in self.factors]
        self.factors = [psd_factor(M - eta * g) for M, g in zip(blocks, gradient, strict=True)]
        heading = flatten([F @ F.T for F in self.factors]) - flatten(blocks)
        self.turns = self.turns + bool(self.heading @ heading < 0)
        self.heading = heading
