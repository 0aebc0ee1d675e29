"""The iterates of a training run, for those who want more than its best point."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cvxmetric.formulations.hierarchical.problem import Factors, HierarchicalMetric
from cvxmetric.solvers.registry import SolverLike, resolve
from cvxmetric.solvers.solution import Solution
from cvxmetric.solvers.solver import Candidate, Request


def training_run(
    problem: HierarchicalMetric, solver: SolverLike = "subgradient", start: Any = None
) -> Iterator[Factors]:
    """The start, then (M, Ps) after each iteration, for as long as the solver goes on.

    Take as many as you need, with `itertools.islice`. `problem.metric_step(x)` is the convex
    problem that each one poses.

    Parameters
    ----------
    problem : HierarchicalMetric
        The problem to train on.
    solver : str, Solver or callable, default="subgradient"
        As in `solve`. The default is the paper's Algorithm 1.
    start : Solution or (M, Ps), optional
        By default M = I and each view's principal axes.

    Yields
    ------
    M, Ps : array and list of arrays
        The iterate itself, not the best one so far.
    """
    if not isinstance(problem, HierarchicalMetric):
        raise ValueError(f"expected a HierarchicalMetric, not {type(problem).__name__}")
    request = Request(tol=1e-6)
    if start is not None:
        request.x = problem.project(start.x if isinstance(start, Solution) else start)
    iterates = resolve(solver, problem, request.tol)[0].iterates(problem, request)

    def points() -> Iterator[Factors]:
        yield problem.initial_point() if request.x is None else request.x
        for iterate in iterates:
            candidate = iterate if isinstance(iterate, Candidate) else iterate()
            if candidate.steps:
                yield problem.project(candidate.x)

    return points()
