"""The M-step and its variants by stochastic subgradient steps, whose lengths need no tuning."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_count
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.solvers.envelopes import PenaltyTerm
from cvxmetric.solvers.hinge.band import sampling_error
from cvxmetric.solvers.hinge.first_order import Work, recovered_dual
from cvxmetric.solvers.hinge.space import Program, Whitened, is_plain
from cvxmetric.solvers.hinge.subgradient import require_finite_weights
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import FLOPS_AN_ENTRY, blas_threads_for
from cvxmetric.solvers.variants.pdhg import CompositePDHG

FIRST_PROOF = 0.5  # of a pass: by then the steps have cost as much as a certificate does
LEAST_STEPS = 100  # before the first certificate, however few the pairs are
RADIUS = 0.3  # about |N| at an optimum, after whitening; a factor of 2 either way costs little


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
    solves = MetricStep
    tolerance = 1e-2
    iteration_limit = 20_000
    first_order = True
    _by_default = False  # at a size that the references can take, it adds nothing to `subgradient`

    def __post_init__(self) -> None:
        as_count(self.batch, "batch")
        as_count(self.seed, "seed", least=0)

    def accepts(self, problem: MetricStep) -> bool:
        return math.isfinite(problem.C)

    def threads(self, problem: MetricStep) -> AbstractContextManager[object]:
        return blas_threads_for(FLOPS_AN_ENTRY * self.batch * problem.d**2, only_numpy=True)

    def iterates(self, problem: MetricStep, request: Request) -> Iterator[Iterate]:
        with request.building():
            require_finite_weights(problem.program, self.name)
            space = Whitened.of(problem)
        program = space.program
        pairs = len(program)
        batch = min(self.batch, pairs)
        rng = np.random.default_rng(self.seed)
        work = Work(request, pairs)
        terms = space.penalty_terms(request.dual)
        squared_norm = len(terms) * np.linalg.norm(space.bases[0], 2) ** 4  # of the penalties' maps
        proof_at = max(LEAST_STEPS, int(FIRST_PROOF * pairs / batch))
        factor = np.zeros((len(program.costs[0]), 0))
        if request.x is not None:
            (factor,) = space.factors(request.x)
        N = average = factor @ factor.T
        squares = 0.0
        for t in count(1):
            rows = rng.integers(pairs, size=batch) if batch < pairs else np.arange(pairs)
            gradient = program.costs[0] + loss_subgradient(program, factor, rows)
            squares += float(np.vdot(gradient, gradient))
            size = max(1.0, float(np.linalg.norm(N)))  # a start may be far too large
            eta = RADIUS * size / (math.sqrt(squares) or 1.0)
            for term in terms:
                gradient += _penalty_gradient(term, N, 1 / (eta * squared_norm))
            factor = psd_factor(N - eta * gradient)
            N = factor @ factor.T
            average = average + 2 / (t + 1) * (N - average)
            work.add(batch / pairs)
            # A certificate shortly before the last one would say nothing new.
            is_due = t >= proof_at and request.iterations_left > t / 2
            if is_due or request.iterations_left <= 1:
                proof_at = 2 * t
                yield _with_dual(space, average, t * batch, work)
            else:
                yield partial(_without_dual, space, average)


def loss_subgradient(program: Program, factor: Array, rows: Indices) -> Array:
    """Of the losses at F F', estimated without bias from these rows."""
    hinges = program.operator.take(rows)
    slopes = program.loss.subgradient(hinges.forward([factor]) - program.offsets[rows])
    return hinges.adjoint(len(program) / len(rows) * program.weights[rows] * slopes)[0]


def _penalty_gradient(term: PenaltyTerm, N: Array, sigma: float) -> Array:
    """One step of the linearised method of multipliers."""
    term.y = term.multiplier(term.forward(N) + term.y / sigma, sigma)
    return term.adjoint(term.y)


def _without_dual(space: Whitened, N: Array) -> Candidate:
    return space.candidate([psd_factor(N)])


def _with_dual(space: Whitened, N: Array, drawn: int, work: Work) -> Candidate:
    """PDHG recovers it from a point that has seen `drawn` pairs, at about equal work."""
    problem = space.problem
    factors = [psd_factor(N)]
    if is_plain(problem):
        move = sampling_error(space.program, drawn)
        return space.candidate(factors, recovered_dual(space.program, factors, move, work))
    x: Any = space.point(factors)
    start = Request(work.request.tol, x, problem.dual_from(x))
    steps = work.affordable_steps(work.hinges)
    (last,) = deque(islice(CompositePDHG().iterates(problem, start), steps), maxlen=1)
    return Candidate(x, (last if isinstance(last, Candidate) else last()).dual)
