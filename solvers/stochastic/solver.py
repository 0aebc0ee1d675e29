"""Mini-batch subgradient steps whose lengths need no tuning."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from cvxmetric.formulations.checks import as_count
from cvxmetric.formulations.hinge.metric_step import MetricStep, StepVariant
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.solvers.hinge.first_order import Work
from cvxmetric.solvers.hinge.subgradient import require_finite_weights
from cvxmetric.solvers.solver import Iterate, Request, Solver
from cvxmetric.solvers.stochastic.spaces import Space, StepSpace, VariantSpace
from cvxmetric.solvers.threads import FLOPS_AN_ENTRY, blas_threads_for

FIRST_PROOF = 0.5  # of a pass: by then the steps have cost as much as a certificate does
LEAST_STEPS = 100  # before the first certificate, however few the pairs are
RADIUS = 0.3  # about |N| at an optimum, in `unit`s; a factor of 2 either way costs little


@dataclass(frozen=True)
class StochasticSubgradient(Solver):
    """Projected subgradient steps on random batches of pairs, for the M-step and its variants.

    After whitening, N <- project(N - eta_t g_t) with eta_t = r / sqrt(sum of |g_s|^2 so far),
    which is AdaGrad's rule on the norm (Streeter and McMahan, 2010). The answer is the average of
    the iterates with weights t (Lacoste-Julien, Schmidt and Bach, 2012). A penalty enters by its
    prox, through a multiplier that is updated in each step. A step's cost does not depend on the
    number of pairs. A certificate's does, so one is made each time that the steps have doubled.

    Parameters
    ----------
    batch : int
        Pairs in a step, drawn with replacement. With no more pairs than that, all are used.
    seed : int
        The same seed gives the same iterates.
    """

    batch: int = 256
    seed: int = 0

    name = "stochastic-subgradient"
    solves = (MetricStep, StepVariant)  # type: ignore[assignment]
    tolerance = 1e-2
    iteration_limit = 20_000
    first_order = True
    _by_default = False  # at a size that the references can take, it adds nothing to `subgradient`

    def __post_init__(self) -> None:
        as_count(self.batch, "batch")
        as_count(self.seed, "seed", least=0)

    def accepts(self, problem: MetricStep | StepVariant) -> bool:
        return math.isfinite(problem.C)

    def threads(self, problem: MetricStep | StepVariant) -> AbstractContextManager[object]:
        return blas_threads_for(FLOPS_AN_ENTRY * self.batch * problem.d**2, only_numpy=True)

    def iterates(self, problem: MetricStep | StepVariant, request: Request) -> Iterator[Iterate]:
        with request.building():
            require_finite_weights(problem.program, self.name)
            space: Space = (
                StepSpace(problem, request)
                if not isinstance(problem, StepVariant)
                else VariantSpace(problem, request)
            )
        pairs, rng = len(space.signs), np.random.default_rng(self.seed)
        batch, work = min(self.batch, pairs), Work(request, max(pairs, 1))
        proof_at = max(LEAST_STEPS, int(FIRST_PROOF * pairs / max(batch, 1)))
        factor, squares = space.start, 0.0
        N = average = factor @ factor.T
        for t in count(1):
            rows = rng.integers(pairs, size=batch) if batch < pairs else np.arange(pairs)
            gradient = space.cost + space.subgradient(factor, rows)
            squares += float(np.vdot(gradient, gradient))
            size = max(space.unit, float(np.linalg.norm(N)))  # a start may be far too large
            eta = RADIUS * size / (math.sqrt(squares) or 1.0)
            factor = psd_factor(N - eta * (gradient + space.penalty_gradient(N, eta)))
            N = factor @ factor.T
            average = average + 2 / (t + 1) * (N - average)
            work.add(batch / work.hinges)
            # A certificate shortly before the last one would say nothing new.
            is_due = t >= proof_at and request.iterations_left > t / 2
            if is_due or request.iterations_left <= 1:
                proof_at = 2 * t
                yield space.certified(average, t * batch, work)
            else:
                yield partial(space.candidate, average)
