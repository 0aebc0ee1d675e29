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
        whole, gamma, rng = problem.hinges, problem.gamma, np.random.default_rng(self.seed)
        with request.building():
            M, Ps = problem.initial_point() if request.x is None else request.x
        count = len(whole.pairs)
        batch = min(self.batch or count, count)
        period = min(math.ceil(count / batch), LONGEST_PERIOD)  # between looks at the objective
        P, L, hinges = np.hstack(Ps), psd_factor(M).T, whole
        if batch == count:
            excess = whole.excess((projected := whole.embed(P)) @ L.T)
        best, best_point = math.inf, (M, Ps)
        share, waited, next_report, request.passes = FIRST_SHARE, 0, 1.0, 0.0

        def products(excess: Array) -> Array:
            """[P_k G_k] for the pairs that are active at this excess."""
            request.passes += batch / count
            return hinges.gradient(hinges.weights * (excess >= 0) / 2, projected)

        for iteration in itertools.count(1):
            if batch < count:
                hinges = whole.sample(rng.integers(count, size=batch))
                excess = hinges.excess((projected := hinges.embed(P)) @ L.T)
            PG = products(excess)
            in_M = np.eye(len(M)) + PG @ P.T  # eq. 7
            eta = self.step or share * _reach(M, P, in_M, 2 * (gamma * P + M @ PG))
            M = M - eta * in_M  # eq. 6
            if not np.isfinite(M).all():
                yield Candidate((M, whole.split(P)))
                return
            L = psd_factor(M).T  # eq. 8
            M = L.T @ L
            PG = products(hinges.excess(projected @ L.T))
            P = P - eta * 2 * (gamma * P + M @ PG)  # eq. 9, 10
            point = M, whole.split(P)

            is_last = request.iterations_left <= 1
            if iteration % period and not is_last:
                yield partial(Candidate, point)
                continue
            excess = whole.excess((projected := whole.embed(P)) @ L.T)
            request.passes += batch < count
            value = np.trace(M) + gamma * np.vdot(P, P) + whole.total(excess)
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
                share, waited = share / 2, 0
                if share < LAST_SHARE:
                    yield Candidate(best_point, steps=0)
                    return


def _reach(M: Array, P: Array, in_M: Array, in_P: Array) -> float:
    """The largest eta that moves neither M nor P by more than its own length."""
    ratios = [
        np.linalg.norm(part) / np.linalg.norm(gradient)
        for part, gradient in ((M, in_M), (P, in_P))
        if part.any() and gradient.any()
    ]
    return float(min(ratios, default=0.0))
