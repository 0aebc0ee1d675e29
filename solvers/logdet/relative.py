"""ITML, PMML and LDML by L-BFGS, with steps measured relative to the current metric.

It minimises rho sum_k (tr M_k - logdet M_k) + sum_p f_p(d_p) over factors of the M_k.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.logdet.pair_losses import MarginLoss
from cvxmetric.formulations.logdet.problem import LogDetProblem
from cvxmetric.formulations.operators.differences import incidence_matrix
from cvxmetric.formulations.operators.psd import symmetrised
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation
from cvxmetric.solvers.linalg import split_like
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

NARROWING = 0.6  # of a kink's rounding, each time the multipliers move


@dataclass(frozen=True)
class RelativeLBFGS(Solver):
    """With M = F F', a step E leads to F (I + E). No step needs an eigendecomposition.

    The gradient in E is 2 rho (F' (I + G / rho) F - I). In these coordinates the LogDet term has
    the same curvature at every M, so only the pairs' losses condition the problem, and the
    gradient's norm gives the duality gap to second order. A loss with a kink is rounded about
    multipliers that are renewed whenever the rounded problem is nearly solved (the method of
    multipliers).
    """

    solves = LogDetProblem
    iteration_limit = 2000

    @property
    def name(self) -> str:
        return "lbfgs"

    def iterates(self, problem: LogDetProblem, request: Request) -> Iterator[Iterate]:
        start = problem.initial_point() if request.x is None else request.x
        factors = [np.linalg.cholesky(M) for M in problem.blocks(start)]
        function = _Objective(problem, request.dual)
        tol = max(request.tol, 1e-14)
        first_length = 0.5
        while True:
            for here in LBFGS(_moved, unit=1.0).descend(function.evaluate, factors, first_length):
                candidate = partial(_candidate, problem, here)
                metric_gap = float(here.gradient @ here.gradient) / (8 * problem.rho)
                loss_gap = function.loss_gap(here)
                allowed = tol * max(here.value, problem.gap_floor)
                yield candidate() if metric_gap + loss_gap <= allowed else candidate
                if metric_gap < 0.1 * loss_gap and loss_gap > allowed / 2:
                    break
            else:
                yield candidate()
                return
            function.recentre(here)
            factors = here.x
            first_length = math.sqrt(metric_gap / problem.rho) + 1e-12


@dataclass(frozen=True, eq=False)
class _State(Evaluation):
    distances: Array
    lam: Array


class _Objective:
    """The objective as a function of the factors, with its kinks rounded."""

    def __init__(self, problem: LogDetProblem, dual: Array | None) -> None:
        self.problem = problem
        self.loss = problem.loss
        self.edges = [
            incidence_matrix(np.asarray(block.pairs), len(block.samples))
            for block in problem.differences
        ]
        self.centre = np.zeros(len(problem.pairs)) if dual is None else dual
        self.width = 1.0

    def evaluate(self, factors: list[Array]) -> _State:
        problem = self.problem
        K = len(factors)
        grams = [F.T @ F for F in factors]
        try:
            value = problem.rho * sum(_divergence(np.linalg.cholesky(Q)) for Q in grams)
        except np.linalg.LinAlgError:
            return _State(factors, math.inf, *np.empty((3, 0)))
        blocks = [b.congruent(F) for b, F in zip(problem.differences, factors, strict=True)]
        distances = np.mean([block.traces() for block in blocks], axis=0)
        loss, lam = self._smoothed(distances)
        gradient = []
        graph = None
        for block, edges, Q in zip(blocks, self.edges, grams, strict=True):
            points = block.samples[:, 0]
            # Views share one graph, unless far rows have given some pairs rows of their own.
            if block.pairs is not graph:
                graph = block.pairs
                laplacian = edges.T @ (sparse.diags_array(lam / K) @ edges)
            G = symmetrised(points.T @ (laplacian @ points))
            gradient.append(2 * (problem.rho * (Q - np.eye(len(Q))) + G).ravel())
        return _State(factors, value + loss, np.concatenate(gradient), distances, lam)

    def _smoothed(self, distances: Array) -> tuple[float, Array]:
        """The total loss and its slopes. A hinge is replaced by its augmented Lagrangian."""
        loss = self.loss
        if not isinstance(loss, MarginLoss):
            return float(loss.values(distances).sum()), loss.slopes(distances)
        residuals = loss.arguments(distances)
        before = loss.labels * self.centre
        sigma = loss.weight / (self.width * loss.threshold)
        a = np.clip(before + sigma * residuals, 0, loss.weight)
        return float(a @ residuals - np.sum((a - before) ** 2) / (2 * sigma)), loss.labels * a

    def loss_gap(self, here: _State) -> float:
        """The part of the duality gap that comes from rounding the kinks."""
        return 0.0 if self.loss.smooth else float(self.loss.gaps(here.distances, here.lam).sum())

    def recentre(self, here: _State) -> None:
        self.centre, self.width = here.lam, self.width * NARROWING


def _divergence(factor: Array) -> float:
    """LD(M) = tr M - logdet M - n, from the Cholesky factor of M."""
    return float(np.vdot(factor, factor) - len(factor) - 2 * np.log(np.diagonal(factor)).sum())


def _moved(factors: list[Array], step: Array) -> list[Array]:
    return [F + F @ E for F, E in zip(factors, split_like(step, factors), strict=True)]


def _candidate(problem: LogDetProblem, here: _State) -> Candidate:
    return Candidate(problem.point([F @ F.T for F in here.x]), here.lam)
