"""One solver on one instance, against a bound that does not depend on that solver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.problem import Dual, Problem
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.judge import Certificate, judge
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import SolverLike, resolve
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import Candidate, Request, Solver, SolverError
from cvxmetric.solvers.user import UserSolver
from cvxmetric.validation.thinning import thinned


@dataclass(frozen=True)
class Outcome:
    fault: str = ""  # "error", "domain", "feasibility", "proof" or "gap"; empty for a pass
    reason: str = ""
    gap: float = math.nan
    iterations: int = 0


@dataclass(frozen=True)
class Judge:
    solver: SolverLike
    tol: float
    max_iter: int | None
    max_time: float | None

    def __call__(self, problem: Problem, planted_dual: Array | None = None) -> Outcome:
        known = Best(problem, self.tol)
        if planted_dual is None:
            ours = run(problem, tol=max(self.tol / 100, 1e-10))
            known.offer_dual(ours.dual)
        else:
            known.offer_dual(planted_dual)
        first = resolve(self.solver, problem, self.tol)[0]
        # An infeasibility proof must be the solver's own.
        lent = None if known.bound == math.inf else known.dual
        guided = _Guided(first, lent) if isinstance(first, UserSolver) else None
        try:
            solution = run(problem, guided or self.solver, self.tol, self.max_iter, self.max_time)
        except SolverError as error:
            return Outcome("error", str(error))
        known.offer_dual(solution.dual)
        as_given = not isinstance(first, Reference)
        certificate = Certificate.of_run(problem, solution, known.dual, known.bound, as_given)
        verdict = judge(certificate, self.tol)
        if verdict.passed:
            return Outcome("", "", certificate.gap, solution.iterations)
        lines = [verdict.reason, *_ending(solution), certificate.explain()]
        return Outcome(str(verdict.outcome), "\n".join(lines), certificate.gap, solution.iterations)


class _Guided(Solver):
    """A user's solver with a known dual beside it, certified less often as its run grows."""

    foreign = True
    iteration_limit = UserSolver.iteration_limit

    def __init__(self, inner: UserSolver, dual: Dual | None) -> None:
        self.inner, self.dual = inner, dual

    @property
    def name(self) -> str:
        return self.inner.name

    def iterates(self, problem: Problem, request: Request) -> Iterator[Candidate]:
        yield Candidate(None, self.dual, steps=0)
        for candidate in thinned(self.inner.iterates(problem, request), request):
            yield replace(candidate, dual=self.dual) if candidate.dual is None else candidate


def _ending(solution: Solution) -> list[str]:
    """Whether the run looks slow or wrong."""
    if "diverged" in solution.message:
        return [solution.message]
    if solution.status not in (Status.ITERATION_LIMIT, Status.TIME_LIMIT) or not solution.history:
        return []
    halfway = next(r for r in solution.history if 2 * r.iteration >= solution.iterations)
    trend = "the gap had stopped falling"
    if abs(solution.gap) < 0.9 * abs(halfway.gap):
        trend = f"the gap was {halfway.gap:.2g} half way, so the solver may only be slow"
    return [f"it reached the {solution.status.replace('_', ' ')} ({solution.iterations}); {trend}"]
