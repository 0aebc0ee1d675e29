"""Algorithm 1 returns its last iterate, where our driver returns the best."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.hierarchical.algorithm1 import Algorithm1
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import Candidate, Iterate, Request


@dataclass(frozen=True)
class LastIterate(Algorithm1):
    """Algorithm 1 for one run, which remembers the last point that it gave."""

    last: list[Candidate] = field(default_factory=list, repr=False, compare=False)

    def iterates(self, problem: HierarchicalMetric, request: Request) -> Iterator[Iterate]:
        for iterate in super().iterates(problem, request):
            if isinstance(iterate, Candidate) and iterate.steps:
                self.last[:] = [iterate]
            yield iterate

    def ended(self, problem: Problem, best: Solution, tol: float) -> Solution:
        """The run's solution with the last point, judged afresh, if it did all its iterations."""
        if best.status is not Status.ITERATION_LIMIT or not self.last:
            return best
        judged = run(problem, Algorithm1(self.step), tol, max_iter=0, start=self.last[0].x)
        return replace(
            judged, iterations=best.iterations, seconds=best.seconds, history=best.history
        )
