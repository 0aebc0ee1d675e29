"""HM3L's Algorithm 1: one subgradient step on M, then one on the projections."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array, as_count, as_number
from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

FIRST_SHARE = 0.1  # of the point's length that the first step covers
LAST_SHARE = 1e-9  # shorter steps no longer change the objective
PATIENCE = 50  # iterations without a better objective before the steps shrink
LONGEST_PERIOD = 200  # iterations: the steps must get to shrink within the iteration limit


@dataclass(frozen=True)
class Algorithm1(Solver):
    """HM3L's Algorithm 1 (eq. 6 to 10), with one step size eta for M and the P_k.

        M   <- project(M - eta (I + sum_k P_k G_k P_k'))
        P_k <- P_k - eta (2 gamma P_k + 2 M P_k G_k)

    G_k = (1/K) sum c_p y_p u_pk u_pk' over the active pairs, which are found anew for each line.

    Parameters
    ----------
    step : float, optional
        The paper's fixed eta. By default each eta moves the point by a share of its length, and the
        share shrinks whenever the objective stops falling.
    batch : int, optional
        Our addition: take each iteration's G_k from this many random pairs, scaled to stand for
        all. The objective is then looked at once a pass, or every 200 iterations if that is sooner.
    seed : int
        Draws the batches.
    """

    step: float | None = None
    batch: int | None = None
    seed: int = 0

    name = "subgradient"
    solves = HierarchicalMetric
    tolerance = 1e-2
    iteration_limit = 5_000

    def __post_init__(self) -> None:
        if self.step is not None:
            as_number(self.step, "step", positive=True)
        if self.batch is not None:
            as_count(self.batch, "batch")
        as_count(self.seed, "seed", least=0)

    def iterates(self, problem: HierarchicalMetric, request: Request) -> Iterator[Iterate]:
        whole = problem.hinges
        gamma = problem.gamma
        rng = np.random.default_rng(self.seed)
        with request.building():
            M, Ps = problem.initial_point() if request.x is None else request.x
        count = len(whole.pairs)
        batch = min(self.batch or count, count)
        period = min(math.ceil(count / batch), LONGEST_PERIOD)  # between looks at the objective
        P = np.hstack(Ps)
        L = psd_factor(M).T
        hinges = whole
        if batch == count:
            projected = whole.embed(P)
            residuals = whole.residuals(projected @ L.T)
        best = math.inf
        best_point = (M, Ps)
        share = FIRST_SHARE
        waited = 0
        next_report = 1.0
        request.passes = 0.0

        def products(residuals: Array) -> Array:
            """[P_k G_k] for the pairs that are active at these residuals."""
            request.passes += batch / count
            return hinges.gradient(hinges.weights * (residuals >= 0) / 2, projected)

        for iteration in itertools.count(1):
            if batch < count:
                hinges = whole.sample(rng.integers(count, size=batch))
                projected = hinges.embed(P)
                residuals = hinges.residuals(projected @ L.T)
            PG = products(residuals)
            in_M = np.eye(len(M)) + PG @ P.T  # eq. 7
            eta = self.step or share * _longest_step(M, P, in_M, 2 * (gamma * P + M @ PG))
            M = M - eta * in_M  # eq. 6
            if not np.isfinite(M).all():
                yield Candidate((M, whole.split(P)))
                return
            L = psd_factor(M).T  # eq. 8
            M = L.T @ L
            PG = products(hinges.residuals(projected @ L.T))
            P = P - eta * 2 * (gamma * P + M @ PG)  # eq. 9, 10
            point = M, whole.split(P)

            is_last = request.iterations_left <= 1
            if iteration % period and not is_last:
                yield partial(Candidate, point)
                continue
            projected = whole.embed(P)
            residuals = whole.residuals(projected @ L.T)
            request.passes += batch < count
            value = np.trace(M) + gamma * np.vdot(P, P) + whole.total(residuals)
            waited = 0 if value < (1 - 1e-2 * share) * best else waited + period
            if value < best:
                best, best_point = value, point
            if iteration >= next_report or is_last:
                next_report = 1.2 * iteration
                if best_point is not point:
                    yield Candidate(best_point, steps=0)
                yield Candidate(point)
            else:
                yield partial(Candidate, point)
            if self.step is None and waited >= max(PATIENCE, 2 * period):
                share = share / 2
                waited = 0
                if share < LAST_SHARE:
                    yield Candidate(best_point, steps=0)
                    return


def _longest_step(M: Array, P: Array, in_M: Array, in_P: Array) -> float:
    """The largest eta that moves neither M nor P by more than its own length."""
    ratios = [
        np.linalg.norm(part) / np.linalg.norm(gradient)
        for part, gradient in ((M, in_M), (P, in_P))
        if part.any() and gradient.any()
    ]
    return float(min(ratios, default=0.0))
