"""All of HM3L (eq. 5) by the method of multipliers, with L-BFGS on both factors at once.

With M = L'L and W = L P, a round minimises |L|^2 + gamma |P|^2 plus the augmented Lagrangian of the
hinges of W, and takes that function's slopes as the next multipliers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

FIRST_STEP = 0.05  # share of the point's length
STEPS_A_ROUND = 100  # then the multipliers move, even if the descent has not settled
DEAD = 1e-5  # share of W's largest singular value below which a row is dropped
PATIENCE = 30  # rounds without a better objective
CHEAP_STEP = 1e9  # operations; up to here the history gets a record for most early iterations


@dataclass(frozen=True)
class Direct(Solver):
    """L-BFGS on W = L P, where M = L'L, with the kinks rounded by the method of multipliers.

    The least of |L|_F^2 + gamma |P|_F^2 over the factors of W is 2 sqrt(gamma) |W|_*, so this
    solves a `HierarchicalMetric` as the hinges plus a nuclear norm. Updating the multipliers
    between rounds removes the bias of rounding the kinks.

    Parameters
    ----------
    smoothing : float, default=0.25
        Each kink is first rounded over this times the larger threshold.
    """

    smoothing: float = 0.25

    name = "direct"
    solves = HierarchicalMetric
    iteration_limit = 20_000

    def __post_init__(self) -> None:
        as_number(self.smoothing, "smoothing", positive=True)

    def iterates(self, problem: HierarchicalMetric, request: Request) -> Iterator[Iterate]:
        hinges = problem.hinges
        with request.building():
            if request.x is None:
                W = hinges.between_thresholds(problem.product(problem.initial_point()))
            else:
                W = problem.product(request.x)
        zero = problem.balanced(W[:0])
        if problem.objective(zero) <= (1 + request.tol) * request.prior_bound:
            yield Candidate(zero)
            return
        centre = np.full(len(problem.pairs), 0.5)
        width = self.smoothing * hinges.unit
        search = Search(problem, W)
        cheap = len(W) * (len(problem.views[0]) * W.shape[1] + len(problem.pairs)) < CHEAP_STEP
        iteration = 0
        next_report = 1.0 if cheap else math.inf
        best = math.inf
        waited = 0
        while waited < PATIENCE and len(search.L):
            settled = False
            for steps, state in enumerate(search.descend(centre, width), 1):
                iteration += 1
                if iteration >= next_report and iteration < STEPS_A_ROUND:
                    next_report = 1.3 * iteration
                    yield search.answer(state)
                else:
                    yield partial(search.answer, state)
                settled = state.slope_error <= 0.1 * state.kink_error
                if (settled and steps > 1) or steps >= STEPS_A_ROUND:
                    break
            else:
                settled = True
            state = search.state
            centre = state.share
            if settled and state.kink_error > 0.1 * request.tol * state.objective:
                width /= 1.5
            waited = 0 if state.objective < (1 - 1e-12) * best else waited + 1
            best = min(best, state.objective)
            yield search.answer(state, steps=0)
            search.drop_dead_rows()
        yield Candidate(zero, steps=int(iteration == 0))


@dataclass(frozen=True, eq=False)
class State(Evaluation):
    """A position x = (L, sqrt(gamma) P), and the value there with the kinks rounded."""

    share: Array  # the rounded hinges' slopes, lam / c
    objective: float
    kink_error: float  # the two terms of the problem's stationarity measure at this lam
    slope_error: float


class Search:
    """The factors, and the curvature learned so far."""

    position: Array

    def __init__(self, problem: HierarchicalMetric, W: Array) -> None:
        self.problem = problem
        self.root = math.sqrt(problem.gamma)
        self._restart(W)

    def answer(self, state: State, steps: int = 1) -> Candidate:
        return Candidate(self.problem.balanced(self._product(state.x)), steps=steps)

    def drop_dead_rows(self) -> None:
        """The nuclear norm drives most rows to zero, and a step costs in proportion to the rest."""
        _, lengths, axes = np.linalg.svd(self._product(self.position), full_matrices=False)
        alive = lengths > DEAD * max(lengths[0], 1e-3 * self.first_length)
        if not alive.all():
            self._restart((lengths[:, None] * axes)[alive])

    def descend(self, centre: Array, width: float) -> Iterator[State]:
        """L-BFGS steps with backtracking, until none lowers the rounded objective."""
        first_length = FIRST_STEP * float(np.linalg.norm(self.position))
        evaluate = partial(self._evaluate, centre=centre, width=width)
        states = self.lbfgs.descend(evaluate, self.position, first_length)
        self.state = next(states)
        for state in states:
            self.state = state
            self.position = state.x
            yield state

    def _restart(self, W: Array) -> None:
        M, Ps = self.problem.balanced(W)
        rank = np.count_nonzero(M)
        self.L = np.sqrt(M[:rank, :rank])
        self.first_length = M[0, 0] / self.root
        self.position = np.r_[self.L.ravel(), self.root * np.hstack(Ps)[:rank].ravel()]
        self.lbfgs = LBFGS()

    def _factors(self, position: Array) -> tuple[Array, Array]:
        L, rest = position[: self.L.size], position[self.L.size :]
        return L.reshape(self.L.shape), rest.reshape(len(self.L), -1) / self.root

    def _product(self, position: Array) -> Array:
        return np.matmul(*self._factors(position))

    def _evaluate(self, position: Array, centre: Array, width: float) -> State:
        hinges = self.problem.hinges
        (L, P) = self._factors(position)
        points = hinges.embed(L @ P)
        residuals = hinges.residuals(points)
        loss, share = hinges.smoothed(residuals, centre, width)
        lam = hinges.weights * share
        in_W = hinges.gradient(lam, points)
        gradient = 2 * position + np.r_[(in_W @ P.T).ravel(), (L.T @ in_W).ravel() / self.root]
        size = float(position @ position)
        exact = hinges.total(residuals)
        errors = exact - float(lam @ residuals), float(gradient @ gradient) / 4
        return State(position, size + loss, gradient, share, size + exact, *errors)
