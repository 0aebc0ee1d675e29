"""The one loop that runs every solver: stopping, limits, timing, history and hand-over."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import as_count, as_number
from cvxmetric.formulations.problem import Dual, Point, Problem, flatten
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.judge import Certificate
from cvxmetric.solvers.registry import (
    SolverLike,
    family_of,
    has_exact_solver,
    require_problem,
    resolve,
)
from cvxmetric.solvers.score import Score
from cvxmetric.solvers.solution import Record, Solution, Status
from cvxmetric.solvers.solver import Candidate, Request, Solver, SolverError

DIVERGED = 1e60  # growth of the objective since a run began
NUMERICAL_TROUBLE = "it made no further progress; scaling the views to like sizes may help"

Callback = Callable[[Record], None]


def solve(
    problem: Problem,
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    start: Any = None,
    *,
    callback: Callback | None = None,
) -> Solution:
    """Solve until the gap, recomputed from the problem's data, is within `tol`.

    `solver` is a name, a settings object, or a function or generator of the problem that
    gives x or (x, dual). `start` is a `Solution`, x or (x, dual). `callback` receives each new
    `Record` of the history. A run that ends short of `tol` returns its best point and raises a
    `ConvergenceWarning`.
    """
    solution = run(problem, solver, tol, max_iter, max_time, start, callback=callback)
    if not solution.converged:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"{solution.solver} ended with status {solution.status} after {solution.iterations} "
            f"iterations, at a proved gap of {solution.gap:.2g} (tol {tol:g})"
            + (f": {solution.message}" if solution.message else ""),
            ConvergenceWarning,
            stacklevel=2,
        )
    return solution


def run(
    problem: Problem,
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    start: Any = None,
    *,
    callback: Callback | None = None,
) -> Solution:
    """`solve` without the warning, for callers that read the status themselves."""
    tol = as_number(tol, "tol")
    stages = resolve(solver, problem, tol)
    steps = None if max_iter is None else as_count(max_iter, "max_iter", least=0)
    seconds = math.inf if max_time is None else as_number(max_time, "max_time", most=math.inf)
    return _Run(problem, tol, steps, seconds, callback).through(stages, start)


def certify(problem: Problem, x: Point, dual: Dual | None = None) -> Certificate:
    """Prove how far anyone's answer is from the optimum.

    Without `dual`, the problem is solved until the bound is at least as close to the optimum as
    x is, so the gap is at most twice x's true error, down to a floor near 1e-10.
    """
    require_problem(problem)
    best = Best(problem, 0.0)
    score = best.offer_point(x)
    best.offer_dual(problem.dual_from(score.x) if dual is None else dual)
    if dual is None and has_exact_solver(problem):
        rival = None
        for tol in (1e-4, 1e-7, 1e-10):
            rival = run(problem, tol=tol, start=rival)
            best.offer_dual(rival.dual)
            error_at_least = abs(score.objective - rival.objective)
            if not rival.converged or rival.objective - best.bound <= error_at_least:
                break
    return Certificate.of(
        problem, score, best.dual, best.bound, best.stationarity, dual is not None
    )


class _Run:
    def __init__(
        self,
        problem: Problem,
        tol: float,
        max_iter: int | None,
        max_time: float,
        callback: Callback | None,
    ) -> None:
        self.began = time.perf_counter()
        self.problem, self.max_iter, self.callback = problem, max_iter, callback
        self.best = Best(problem, tol)
        family = family_of(problem)
        instead = family.auto(problem, tol)[0].name if family else "auto"
        self.request = Request(tol, deadline=self.began + max_time, instead=instead)
        self.history: list[Record] = []
        self.iterations = 0
        self.message = ""
        self.moment: float | None = None  # when the clock was stopped
        self.borrowed_bound = False

    def through(self, stages: Sequence[Solver], start: Any) -> Solution:
        self._begin(stages[0], start)
        ran: list[str] = []
        for solver in stages:
            if ran and self.best.score is not None:
                self.request.x, self.request.dual = self.best.score.x, self.best.dual
            ran.append(solver.name)
            try:
                with solver.threads(self.problem):
                    status = self.best.verdict() or self._stage(solver)
            except SolverError:
                if solver is stages[-1]:
                    raise
                status = Status.STALLED
            if status not in (Status.STALLED, Status.ITERATION_LIMIT):
                break
            if self.max_iter is not None and self.iterations >= self.max_iter:
                break
        return self._solution(status, ", then ".join(ran))

    def _begin(self, solver: Solver, start: Any) -> None:
        problem, request = self.problem, self.request
        if start is not None:
            given = isinstance(start, Solution)
            x, request.dual = (start.x, start.dual) if given else problem.split_answer(start)
            request.x = problem.project(x)
        if not solver.foreign:
            x = problem.initial_point() if request.x is None else request.x
            if request.x is not None and problem.point_floor:  # an exact zero beats a small point
                self.best.offer_point(problem.initial_point())
            self._judge(Candidate(x, request.dual))

    def _stage(self, solver: Solver) -> Status:
        request = self.request
        limit = self.iterations + solver.iteration_limit if self.max_iter is None else self.max_iter
        request.iterations_left = limit - self.iterations
        iterates = solver.iterates(self.problem, request)
        while (reached := self._limit_reached()) is None:
            # A diverging solver overflows; that is reported below, once.
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                try:
                    iterate = next(iterates)
                except StopIteration as end:
                    ended = "it gave no further iterate" if solver.foreign else NUMERICAL_TROUBLE
                    self.message = end.value or self.message or ended
                    return Status.STALLED
                except np.linalg.LinAlgError:
                    self.message = NUMERICAL_TROUBLE
                    return Status.STALLED
                self.iterations += iterate.steps if isinstance(iterate, Candidate) else 1
                request.iterations_left = limit - self.iterations
                if not isinstance(iterate, Candidate):
                    if self._limit_reached() is None:
                        continue
                    iterate = iterate()
                with self._clock_stopped(solver.foreign):
                    if not self._judge_iterate(solver, iterate):
                        return Status.STALLED
            if verdict := self.best.verdict():
                return verdict
        return reached

    def _limit_reached(self) -> Status | None:
        if self.request.iterations_left <= 0:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if self.request.seconds_left <= 0 else None

    @contextmanager
    def _clock_stopped(self, stopped: bool) -> Iterator[None]:
        """A user's solver is not charged for the time spent judging it."""
        self.moment = time.perf_counter() if stopped else None
        yield
        if self.moment is not None:
            pause = time.perf_counter() - self.moment
            self.began += pause
            self.request.deadline += pause
        self.moment = None

    def _judge_iterate(self, solver: Solver, candidate: Candidate) -> bool:
        """Judge a solver's iterate; False if the solver has diverged."""
        try:
            numbers = flatten([p for p in (candidate.x, candidate.dual) if p is not None])
            if not np.isfinite(numbers).all():
                if self.best.score is None:
                    raise ValueError("it contains NaN or infinity")
                self.message = "it diverged: an iterate contains NaN or infinity"
                return False
            if solver.foreign and candidate.dual is None:
                self._borrow_bound()
            score = self._judge(candidate)
        except (TypeError, ValueError) as error:
            raise SolverError(f"{solver.name} gave an unusable answer: {error}") from error
        first = abs(self.history[0].objective) if self.history else 0.0
        if score is not None and first and not score.objective < DIVERGED * first:
            self.message = f"it diverged: the objective grew to {score.objective:.2g}"
            return False
        return True

    def _borrow_bound(self) -> None:
        """A solver that gives no dual is measured against the bound of one of ours."""
        if not self.borrowed_bound and has_exact_solver(self.problem):
            self.borrowed_bound = True
            ours = run(self.problem, tol=max(self.request.tol / 100, 1e-10))
            if ours.status is not Status.INFEASIBLE:  # that verdict must be the solver's own
                self.best.offer_dual(ours.dual)

    def _judge(self, candidate: Candidate) -> Score | None:
        best, score = self.best, None
        best.offer_dual(candidate.dual)
        if candidate.x is not None:
            score = best.offer_point(candidate.x)
            if candidate.dual is None:
                best.offer_dual(self.problem.dual_from(score.x))
        if best.score is not None:
            seconds = (self.moment or time.perf_counter()) - self.began
            record = Record(self.iterations, seconds, best.score.objective, best.bound, best.gap)
            self.history.append(record)
            if self.callback is not None:
                self.callback(record)
        return score

    def _solution(self, status: Status, solver: str) -> Solution:
        best = self.best
        if best.score is None and status is Status.STALLED:
            raise SolverError(f"{solver} gave no answer")
        score = best.score or best.offer_point(self.problem.initial_point())
        return Solution(
            x=score.x,
            dual=best.dual,
            objective=score.objective,
            lower_bound=best.bound,
            gap=best.gap,
            status=status,
            solver=solver,
            iterations=self.iterations,
            seconds=time.perf_counter() - self.began,
            build_seconds=self.request.build_seconds,
            violation=score.excess,
            repair=score.repair,
            rounding=score.rounding,
            message="" if self.best.verdict() else self.message,
            history=tuple(self.history),
        )
