"""All of HM3L (eq. 5) by block coordinate descent, the exact counterpart of Algorithm 1.

It solves for M with the projections fixed, and then takes a convex-concave step in the projections.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hierarchical.problem import Factors, HierarchicalMetric
from cvxmetric.formulations.hierarchical.projection_step import ProjectionStep
from cvxmetric.formulations.problem import refuse_large_reference
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import SolverLike
from cvxmetric.solvers.solver import Candidate, Request, Solver

QUICK_ENTRIES = 100_000  # a cross-check of all solvers includes this one up to here
FAINT = 1e-7  # share of W's largest singular value that an exact M-step cannot tell from zero


@dataclass(frozen=True)
class Alternating(Solver):
    """Solve the M-step, then a convex upper model of the P-step (Yuille and Rangarajan, 2003).

    It solves a `HierarchicalMetric`. A step is kept only if the recomputed objective does not rise.

    Parameters
    ----------
    m_solver : str, Solver or callable, default="auto"
        Any solver of a `MetricStep`.
    p_solver : str, default="clarabel"
        The name of a conic solver.
    rebalance : bool, default=True
        Move scale between M and the P_k after each step, which changes no distance and which
        neither step can do alone.
    """

    m_solver: SolverLike = "auto"
    p_solver: str = "clarabel"
    rebalance: bool = True

    name = "alternating"
    solves = HierarchicalMetric
    tolerance = 1e-4
    iteration_limit = 300

    def accepts(self, problem: HierarchicalMetric) -> bool:
        return _largest_step(problem).reference_entries <= QUICK_ENTRIES

    def iterates(self, problem: HierarchicalMetric, request: Request) -> Iterator[Candidate]:
        refuse_large_reference(_largest_step(problem), "use solver='direct'")
        with request.building():
            x = problem.initial_point() if request.x is None else request.x
        value = problem.objective(x)
        tol = min(max(request.tol / 100, 1e-9), 1e-5)
        while True:
            before = value
            for step in (self._m_step, self._p_step):
                trial = step(problem, x, tol, request)
                if self.rebalance:
                    trial = problem.balanced(_without_faint_rows(problem.product(trial)))
                trial_value = problem.objective(trial)
                if trial_value <= value:
                    x, value = trial, trial_value
            yield Candidate(x)
            if value >= (1 - 1e-12) * before:
                return

    def _m_step(
        self, problem: HierarchicalMetric, x: Factors, tol: float, request: Request
    ) -> Factors:
        seconds = max(request.seconds_left, 0.0)
        return run(problem.metric_step(x), self.m_solver, tol, max_time=seconds).x, x[1]

    def _p_step(
        self, problem: HierarchicalMetric, x: Factors, tol: float, request: Request
    ) -> Factors:
        step = ProjectionStep(problem, x)
        if not step.current.any() or request.seconds_left <= 0:
            return x
        limits = Request(tol * 100, deadline=request.deadline)
        answer = next(Reference(self.p_solver).iterates(step, limits)).x
        return x if answer is None else step.point(answer)


def _largest_step(problem: HierarchicalMetric) -> ProjectionStep:
    d = problem.n_components
    return ProjectionStep(problem, (np.eye(d), [np.zeros((d, width)) for width in problem.widths]))


def _without_faint_rows(W: Array) -> Array:
    _, lengths, axes = np.linalg.svd(W, full_matrices=False)
    return (lengths[:, None] * axes)[lengths > FAINT * lengths.max(initial=0.0)]
