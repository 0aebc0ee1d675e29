"""The one loop that runs every solver: stopping, limits, timing, history and hand-over."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.deadline import TimeIsUpError, until
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.formulations.verified.cone import Factored
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.clock import Clock
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import family_of, has_exact_solver
from cvxmetric.solvers.score import Score
from cvxmetric.solvers.solution import Record, Solution, Status, TracePoint
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver, SolverError

DIVERGED = 1e60  # growth of the objective since a run began
FLOAT_GAP = 1e-10  # a solver that stalls below this has met rounding, which no other one escapes
FINEST_TOLERANCE = 1e-10  # of a run that is made for its bound
NUMERICAL_TROUBLE = "it made no further progress; scaling the views to like sizes may help"
ROUNDING = "rounding in float64 hides the rest of the gap; cvxmetric.solve_exactly goes beyond it"
NO_PROOF = "the problem is proved infeasible, but not by this solver"

Callback = Callable[[Record], None]


@dataclass(frozen=True)
class Limits:
    tol: float
    max_iter: int | None = None
    max_time: float = math.inf
    every: int | None = None  # iterations between the judged ones; None leaves it to the solver
    for_bound: bool = False  # only a feasible point may end the run
    trust_start: bool = False  # a start that is proved optimal spares even a reference its run


class Run:
    """A point that breaks a constraint may lie far below the optimum. So before it ends a run,
    it is held against the bound of a second run, which is made for that bound alone.
    """

    def __init__(self, problem: Problem, limits: Limits, callback: Callback | None = None) -> None:
        self.problem, self.limits, self.callback = problem, limits, callback
        family = family_of(problem)
        instead = family.auto(problem, limits.tol)[0].name if family else "auto"
        self.request = Request(limits.tol, instead=instead)
        self.clock = Clock(self.request, limits.max_time, getattr(problem, "judging_flops", 0.0))
        with self.clock.preparing():
            self.best = Best(problem, limits.tol)
        self.request.prior_bound = self.best.bound
        self.history: list[Record] = []
        self.trace: list[TracePoint] = []
        self.iterations, self.message = 0, ""
        self.borrowed_bound = False
        self.strongest: Solution | None = None
        self.refuted = False  # another run has proved the problem infeasible

    def through(self, stages: Sequence[Solver], start: Any = None) -> Solution:
        self._begin(stages[0], start)
        ran: list[str] = []
        for solver in stages:
            if ran and self.best.score is not None:
                self.request.x, self.request.dual = self.best.score.x, _dense(self.best.dual)
            # A reference that never ran would check nothing.
            must_run = isinstance(solver, Reference) and not (ran or self.limits.trust_start)
            ran.append(solver.name)
            try:
                with solver.threads(self.problem):
                    status = (None if must_run else self._verdict(solver)) or self._stage(solver)
            except SolverError:
                if solver is stages[-1]:
                    raise
                status = Status.STALLED
            if status not in (Status.STALLED, Status.ITERATION_LIMIT) or self._is_hopeless():
                break
            if self.limits.max_iter is not None and self.iterations >= self.limits.max_iter:
                break
        return self._solution(status, ", then ".join(ran))

    def _begin(self, solver: Solver, start: Any) -> None:
        problem, request, best = self.problem, self.request, self.best
        if start is not None:
            given = isinstance(start, Solution)
            x, request.dual = (start.x, start.dual) if given else problem.split_answer(start)
            request.x = problem.project(x)
        if solver.foreign:
            return
        with solver.threads(problem), self.clock.judging(charged=True):
            with until(math.inf):  # a run must have a point to return
                if request.x is None or problem.point_floor:  # an exact zero beats a small point
                    best.offer_point(problem.initial_point(), in_full=False)
                score = None if request.x is None else best.offer_point(request.x, in_full=False)
            with suppress(TimeIsUpError), self.clock.preparing():
                best.measure_stationarity()
                if request.dual is not None:
                    best.offer_dual(request.dual)
                elif score is None:
                    best.offer_dual(problem.initial_dual())
                else:
                    best.offer_dual(problem.dual_from(score.x))
            self._record(score or best.score)

    def _stage(self, solver: Solver) -> Status:
        request, max_iter = self.request, self.limits.max_iter
        limit = self.iterations + solver.iteration_limit if max_iter is None else max_iter
        request.iterations_left = limit - self.iterations
        iterates = solver.iterates(self.problem, request)
        unjudged: Iterate | None = None
        # A diverging solver overflows; that is reported once, by its status.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            try:
                while (reached := self._limit_reached()) is None:
                    if (iterate := self._next(solver, iterates)) is None:
                        return Status.STALLED
                    self.iterations += iterate.steps if isinstance(iterate, Candidate) else 1
                    request.iterations_left = limit - self.iterations
                    unjudged = None if self._is_due(iterate) else iterate
                    if unjudged is None and (status := self._judge(solver, iterate)):
                        return status
            except TimeIsUpError:
                reached = Status.TIME_LIMIT
            with suppress(TimeIsUpError):
                return (unjudged and self._judge(solver, unjudged)) or reached
        return reached

    def _next(self, solver: Solver, iterates: Iterator[Iterate]) -> Iterate | None:
        try:
            # A user's code is never interrupted, though it may call ours.
            with until(math.inf) if solver.foreign else self.clock.solving():
                return next(iterates)
        except StopIteration as end:
            ended = "it gave no further iterate" if solver.foreign else NUMERICAL_TROUBLE
            self.message = end.value or self.message or ended
        except np.linalg.LinAlgError:
            self.message = NUMERICAL_TROUBLE
        return None

    def _is_due(self, iterate: Iterate) -> bool:
        every = self.limits.every
        return isinstance(iterate, Candidate) or bool(every and self.iterations % every == 0)

    def _limit_reached(self) -> Status | None:
        if self.request.iterations_left <= 0:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if self.request.seconds_left <= 0 else None

    def _judge(self, solver: Solver, iterate: Iterate) -> Status | None:
        """Judge a solver's iterate, and say if that ends the stage."""
        best, score = self.best, None
        with self.clock.judging(charged=not (solver.foreign or self._needs_our_bound(solver))):
            candidate = iterate if isinstance(iterate, Candidate) else iterate()
            try:
                if not all(map(_is_finite, (candidate.x, candidate.dual))):
                    if best.score is None:
                        raise ValueError("it contains NaN or infinity")
                    self.message = "it diverged: an iterate contains NaN or infinity"
                    return Status.STALLED
                score = None if candidate.x is None else best.offer_point(candidate.x)
                if candidate.dual is None and score is not None:
                    if solver.foreign:
                        self._borrow_bound()
                    best.offer_dual(self.problem.dual_from(score.x))
                best.offer_dual(candidate.dual)
                if self._needs_our_bound(solver) and best.verdict() is None:
                    with suppress(TooLargeError):
                        self._meet_strongest_bound(solver)
                status = self._verdict(solver)
            except (TypeError, ValueError) as error:
                raise SolverError(f"{solver.name} gave an unusable answer: {error}") from error
            finally:
                self._record(score)
        first = abs(self.history[0].objective) if self.history else 0.0
        if score is not None and first and not score.objective < DIVERGED * first:
            self.message = f"it diverged: the objective grew to {score.objective:.2g}"
            return Status.STALLED
        return status

    def _verdict(self, solver: Solver) -> Status | None:
        best = self.best
        if best.passes_by_violating:
            if self.limits.for_bound or not self._meet_strongest_bound(solver):
                return Status.STALLED if self.refuted else None
            if best.passes_by_violating:
                best.raise_to_bound()
        return Status.STALLED if best.fault else best.verdict()

    def _meet_strongest_bound(self, solver: Solver) -> bool:
        """False if no verdict may be given: the problem is infeasible, or the time too short."""
        is_needed = self.strongest is None and not self.request.has_best_bound
        if is_needed and has_exact_solver(self.problem):
            self.strongest = best_provable(self.problem, self.clock.judging_budget, self.limits.tol)
            # A user's solver must find its own proof of infeasibility.
            self.refuted = solver.foreign and self.strongest.status is Status.INFEASIBLE
            self.best.offer_dual(None if self.refuted else self.strongest.dual)
        cut_short = self.strongest is not None and self.strongest.status is Status.TIME_LIMIT
        return not (self.refuted or cut_short)

    def _needs_our_bound(self, solver: Solver) -> bool:
        """A conic form's bound needs multipliers from deep in the cones, which only we give."""
        return bool(self.problem._conic) and (solver.foreign or isinstance(solver, Reference))

    def _borrow_bound(self) -> None:
        """A solver that gives no dual is measured against the bound of one of ours."""
        if not (self.borrowed_bound or self.problem._conic) and has_exact_solver(self.problem):
            self.borrowed_bound = True
            with suppress(SolverError):
                ours = best_provable(self.problem, self.clock.judging_budget, 10 * self.limits.tol)
                self.best.offer_dual(None if ours.status is Status.INFEASIBLE else ours.dual)

    def _record(self, raw: Score | None) -> None:
        seconds = self.clock.seconds
        if raw is not None:
            self.trace.append(
                TracePoint(self.iterations, seconds, self.request.passes, raw.objective)
            )
        if (score := self.best.score) is not None:
            c = self.best.certificate(score)
            self.history.append(Record(self.iterations, seconds, c.objective, c.lower_bound, c.gap))
            if self.callback is not None:
                self.callback(self.history[-1])

    def _is_hopeless(self) -> bool:
        """Whether no other solver could do better."""
        return bool(self.best.fault) or self.refuted or self._met_rounding()

    def _met_rounding(self) -> bool:
        if (score := self.best.score) is None or not self.problem.convex:
            return False
        c = self.best.certificate(score)
        return (
            c.excess <= FLOAT_GAP
            and self.limits.tol < abs(c.gap) + c.relative_rounding <= FLOAT_GAP
        )

    def _solution(self, status: Status, solver: str) -> Solution:
        best = self.best
        if self.strongest is not None and best.bound == -math.inf:
            self.message = self.strongest.message or self.message
        if best.score is None and status is Status.STALLED:
            raise SolverError(f"{solver} gave no answer")
        with until(math.inf):
            score = best.score or best.offer_point(self.problem.initial_point())
        c = best.certificate(score)
        if status is Status.STALLED:
            gap = abs(c.gap)
            hidden = self._met_rounding() or gap <= self.limits.tol < gap + c.relative_rounding
            self.message = best.fault or (
                NO_PROOF if self.refuted else ROUNDING if hidden else self.message
            )
        elif status not in (Status.ITERATION_LIMIT, Status.TIME_LIMIT):
            self.message = ""
        return Solution(
            x=score.x,
            dual=_dense(best.dual),
            objective=score.objective,
            lower_bound=c.lower_bound,
            gap=c.gap,
            status=status,
            solver=solver,
            iterations=self.iterations,
            seconds=self.clock.seconds,
            build_seconds=self.request.build_seconds,
            violation=score.excess,
            repair=score.repair,
            message=self.message,
            history=tuple(self.history),
            rounding=score.rounding,
            judging_seconds=self.clock.judging_seconds,
            faults=(best.fault,) if best.fault else (),
            trace=tuple(self.trace),
            maximised=self.problem.maximised,
        )


def best_provable(problem: Problem, max_time: float | None = None, tol: float = 0.0) -> Solution:
    """The run with the best bound that we can prove, for judging answers at this tolerance.

    It ends early only at a feasible point, which shows that no bound is much better.
    """
    problem, tol = problem._conic or problem, max(tol / 1000, FINEST_TOLERANCE)
    family = family_of(problem)
    stages = family.auto(problem, tol) if family else [Reference("clarabel")]
    exact = [solver for solver in stages if not solver.first_order] or stages
    limits = Limits(tol, max_time=math.inf if max_time is None else max_time, for_bound=True)
    return Run(problem, limits).through(exact)


def _is_finite(part: Any) -> bool:
    numbers = (
        part.factors if isinstance(part, Factored) else part.data if sparse.issparse(part) else part
    )
    return part is None or bool(np.isfinite(flatten(numbers)).all())


def _dense(dual: Any) -> Any:
    return dual.toarray() if sparse.issparse(dual) and dual.ndim == 1 else dual
