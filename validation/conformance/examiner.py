"""One solver on one instance, against a bound that does not depend on that solver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cvxmetric.formulations.checks import Array, TooLargeError
from cvxmetric.formulations.problem import Dual, Problem
from cvxmetric.solvers.clock import Race
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import SolverLike, resolve, solver_names
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import Candidate, Request, Solver, SolverError
from cvxmetric.solvers.user import UserSolver
from cvxmetric.validation.evidence import Evidence

FALLING = 0.9  # over the second half of a run; a rate of 1 / sqrt(k) gives 0.71


@dataclass(frozen=True)
class Trial:
    fault: str = ""  # "error", or the judge's outcome; empty unless the solver failed
    reason: str = ""
    gap: float = math.nan
    iterations: int = 0
    skipped: bool = False
    slow: bool = False

    @property
    def kind(self) -> tuple[str, bool]:
        return self.fault, self.slow


@dataclass(frozen=True)
class Examiner:
    solver: SolverLike
    tol: float
    max_iter: int | None
    max_time: float | None

    def __call__(self, problem: Problem, planted_dual: Array | None = None) -> Trial:
        evidence = Evidence(problem)
        if planted_dual is not None:
            evidence.offer_dual(planted_dual)
        elif solver_names(problem) and (doubt := self._prove(evidence)):
            return Trial("bound", doubt) if evidence.fault else Trial(reason=doubt, skipped=True)
        first = resolve(self.solver, problem, self.tol)[0]
        # An infeasibility proof must be the solver's own.
        lent = None if evidence.bound == math.inf else evidence.dual
        guided = _Guided(first, lent) if isinstance(first, UserSolver) else None
        try:
            limits = self.tol, self.max_iter, self.max_time
            solution = run(problem, guided or self.solver, *limits, race=Race() if guided else None)
        except TooLargeError as error:
            return Trial(reason=str(error), skipped=True)
        except SolverError as error:
            return Trial("error", str(error))
        evidence.add_run(solution)
        certificate, verdict = evidence.decide(solution, self.tol, not isinstance(first, Reference))
        if verdict.passed:
            return Trial("", "", certificate.gap, solution.iterations)
        slow, ending = _ending(solution, problem.convex)
        reason = "\n".join([verdict.reason, *ending, certificate.explain()])
        return Trial(str(verdict.outcome), reason, certificate.gap, solution.iterations, slow=slow)

    def _prove(self, evidence: Evidence) -> str:
        """Solve the case ourselves. If that proves too little, say why."""
        evidence.strengthen(self.tol)
        ours = evidence.ours
        if not evidence.problem.convex:
            ours = run(evidence.problem, tol=self.tol)
            evidence.add_run(ours)
        reason = (
            "it gave no answer"
            if ours is None
            else evidence.decide(ours, self.tol, False)[1].reason
        )
        return evidence.fault or (reason and f"our own solver cannot prove it: {reason}")


class _Guided(Solver):
    """A user's solver with a known dual beside it."""

    foreign = True
    iteration_limit = UserSolver.iteration_limit

    def __init__(self, inner: UserSolver, dual: Dual | None) -> None:
        self.inner, self.dual = inner, dual

    @property
    def name(self) -> str:
        return self.inner.name

    def iterates(self, problem: Problem, request: Request) -> Iterator[Candidate]:
        yield Candidate(None, self.dual, steps=0)
        for candidate in self.inner.iterates(problem, request):
            yield replace(candidate, dual=self.dual) if candidate.dual is None else candidate


def _ending(solution: Solution, convex: bool) -> tuple[bool, list[str]]:
    """Whether the run may only be slow, and what to say of how it ended."""
    if solution.diverged:
        return False, [solution.message]
    if solution.status not in (Status.ITERATION_LIMIT, Status.TIME_LIMIT):
        return False, []
    limit = f"it reached the {solution.status.replace('_', ' ')} ({solution.iterations})"
    earlier = [record for record in solution.history if 2 * record.iteration <= solution.iterations]
    if not earlier:
        return True, [f"{limit} too soon to show a trend, so the solver may only be slow"]
    halfway, last = earlier[-1], solution.history[-1]
    # Where the problem is not convex the gap need not close, and only the objective can tell.
    if abs(last.gap) < FALLING * abs(halfway.gap) or (
        not convex and last.objective < halfway.objective
    ):
        return True, [
            f"{limit}; the gap was {halfway.gap:.2g} half way, so the solver may only be slow"
        ]
    return False, [f"{limit}; the gap had stopped falling"]
