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
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.proof.deadline import TimeIsUpError, until
from cvxmetric.proof.definite import Factored
from cvxmetric.proof.verdict import Outcome, Witnessed
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.clock import Clock
from cvxmetric.solvers.judge import TOLERANCE, Certificate, Score
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import family_of, has_exact_solver, resolve
from cvxmetric.solvers.solution import Record, Solution, Status, TracePoint
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver, SolverError

DIVERGED = 1e60  # growth of the objective since a run began
FLOAT_GAP = 1e-10  # a solver that stalls below this has met rounding, which no other one escapes
FINEST_TOLERANCE = 1e-10  # of a run that is made for its bound
NUMERICAL_TROUBLE = "it made no further progress; scaling the data to like sizes may help"
ROUNDING = "rounding in float64 hides the rest of the gap; cvxmetric.solve_exactly goes beyond it"

Callback = Callable[[Record], None]


@dataclass(frozen=True)
class Limits:
    tol: float
    max_iter: int | None = None
    max_time: float = math.inf
    every: int | None = None  # iterations between the judged ones; None leaves it to the solver
    floor: float | None = None  # of the gap, in the place of the problem's own
    is_auto: bool = False  # the stages are our best, so a second run could add no bound
    enough: float = 0.0  # no further stage begins once the bounds are this near, relatively
    trust_start: bool = False  # a start that is proved optimal spares even a reference its run


class Run:
    """Where a solver gives no dual or no feasible point, a run of ours lends the bounds."""

    def __init__(self, problem: Problem, limits: Limits, callback: Callback | None = None) -> None:
        self.problem, self.limits, self.callback = problem, limits, callback
        family = family_of(problem)
        instead = family.auto(problem, limits.tol)[0].name if family else "auto"
        self.request = Request(limits.tol, instead=instead)
        self.clock = Clock(self.request, limits.max_time, getattr(problem, "judging_flops", 0.0))
        with self.clock.preparing():
            self.best = Best(problem, limits.tol, limits.floor)
        self.request.prior_bound = self.best.bound
        self.history: list[Record] = []
        self.trace: list[TracePoint] = []
        self.iterations = 0
        self.message = ""
        self.unproved = ""  # why our own run left a bound open
        self.diverged = False
        is_ours = limits.is_auto and problem._bounded_by is problem
        self.may_borrow = has_exact_solver(problem) and not is_ours
        self.unmatched = ""  # what our run has proved, and a user's solver must prove for itself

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
                with solver.threads(self.problem._posed):
                    status = (None if must_run else self._verdict(solver)) or self._stage(solver)
            except SolverError as error:
                if solver is stages[-1] and not (self.iterations and len(ran) > 1):
                    raise
                status, self.message = Status.STALLED, self.message or str(error)
            status = self.best.verdict() or status  # a provisional one now stands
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
        with solver.threads(problem._posed), self.clock.judging(charged=True):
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
        iterates = solver.iterates(self.problem._posed, request)
        unjudged: Iterate | None = None
        # A diverging solver overflows; that is reported once, by its status.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            try:
                while (reached := self._limit_reached()) is None:
                    iterate = self._next(solver, iterates)
                    if iterate is None:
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
        is_charged = not (solver.foreign or self._needs_our_bounds(solver))
        with self.clock.judging(is_charged):
            candidate = iterate if isinstance(iterate, Candidate) else iterate()
            try:
                if not all(map(_is_finite, (candidate.x, candidate.dual))):
                    if best.score is None:
                        raise ValueError("it contains NaN or infinity")
                    return self._diverged("an iterate contains NaN or infinity")
                score = None if candidate.x is None else best.offer_point(candidate.x)
                if candidate.dual is None and score is not None:
                    if solver.foreign:
                        self._borrow_bounds(solver)
                    if best.verdict() is None:
                        best.offer_dual(self.problem.dual_from(score.x))
                best.offer_dual(candidate.dual)
                best.offer_ray(candidate.ray)
                if self._needs_our_bounds(solver) and best.verdict() is None:
                    self._borrow_bounds(solver)
                status = self._verdict(solver)
            except (TypeError, ValueError) as error:
                raise SolverError(f"{solver.name} gave an unusable answer: {error}") from error
            finally:
                self._record(score)
        first = abs(self.history[0].objective) if self.history else 0.0
        if (
            score is not None
            and first
            and score.objective > DIVERGED * first
            and not score.violation
        ):
            return self._diverged(f"the objective grew to {score.objective:.2g}")
        return status

    def _diverged(self, how: str) -> Status:
        self.diverged = True
        self.message = f"it diverged: {how}"
        return Status.STALLED

    def _verdict(self, solver: Solver) -> Status | None:
        best = self.best
        if best.is_provisional or best.outcome() is Outcome.UPPER:
            self._borrow_bounds(solver)
        if best.fault or (self.unmatched and best.outcome() is Outcome.UPPER):
            return Status.STALLED
        return None if best.is_provisional and self.limits.is_auto else best.verdict()

    def _needs_our_bounds(self, solver: Solver) -> bool:
        """A declaration's bounds need the multipliers of its conic form, which others lack."""
        is_theirs = solver.foreign or isinstance(solver, Reference)
        return is_theirs and isinstance(self.problem._bounded_by, ConicProblem)

    def _borrow_bounds(self, solver: Solver) -> None:
        if not self.may_borrow or self.best.bound == math.inf:
            return
        self.may_borrow = False
        with suppress(SolverError, TooLargeError):
            seconds = self.clock.judging_budget
            ours = best_provable(self.problem, seconds, self.limits.tol, self.limits.floor)
            if solver.foreign and ours.status in (Status.INFEASIBLE, Status.UNBOUNDED):
                self.unmatched = f"the problem is proved {ours.status}, but not by this solver"
            else:
                self.best.add_run(ours)
            if self.best.bound == -math.inf or self.best.ceiling.value == math.inf:
                self.unproved = ours.message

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

    def _width(self) -> float:
        """How far the best point is proved to be from optimal and feasible."""
        if self.best.score is None or not self.problem.convex:
            return math.inf
        figures = self.best.certificate(self.best.score).figures()
        return max(figures.width, figures.violation)

    def _is_hopeless(self) -> bool:
        """Whether no other solver could do better, or none need."""
        is_near = self._width() <= max(FLOAT_GAP, self.limits.enough)
        return bool(self.best.fault or self.unmatched or is_near)

    def _why_stalled(self, certificate: Certificate) -> str:
        gap = abs(certificate.gap)
        is_hidden = gap <= self.limits.tol < gap + certificate.relative_rounding
        if self.best.fault or self.unmatched:
            return self.best.fault or self.unmatched
        if is_hidden or self._width() <= FLOAT_GAP:
            return ROUNDING
        return self.unproved or self.message

    def _solution(self, status: Status, solver: str) -> Solution:
        best = self.best
        if best.score is None and status is Status.STALLED and not self.unmatched:
            raise SolverError(f"{solver} gave no answer")
        with until(math.inf):
            score = best.score or best.offer_point(self.problem.initial_point())
        c = best.certificate(score)
        message = self.message if status in (Status.ITERATION_LIMIT, Status.TIME_LIMIT) else ""
        # A point that passes by breaking a constraint may lie just below the bound.
        undercuts = status is Status.OPTIMAL and c.gap < 0
        dual, conflict = _dense(best.dual), tuple[int, ...]()
        if status is Status.INFEASIBLE:
            conflict = self.problem._bounded_by._conflict(dual)
            message = self.problem.explain_conflict(dual).detail
        return Solution(
            x=score.x,
            dual=dual,
            objective=score.objective,
            lower_bound=score.objective if undercuts else c.lower_bound,
            gap=0.0 if undercuts else c.gap,
            status=status,
            solver=solver,
            iterations=self.iterations,
            seconds=self.clock.seconds,
            build_seconds=self.request.build_seconds,
            violation=score.violation,
            repair=score.repair,
            message=self._why_stalled(c) if status is Status.STALLED else message,
            history=tuple(self.history),
            rounding=score.rounding,
            judging_seconds=self.clock.judging_seconds,
            faults=(best.fault,) if best.fault else (),
            trace=tuple(self.trace),
            maximised=self.problem.maximised,
            upper_bound=best.ceiling.upper_bound,
            upper_to_rounding=best.ceiling.value if best.ceiling.to_rounding else math.inf,
            floor=c.floor,
            multipliers=self.problem._multipliers(dual) if best.bound > -math.inf else None,
            ray=best.ray,
            diverged=self.diverged,
            claim=self.request.claim,
            conflict=conflict,
        )


def best_provable(
    problem: Problem, max_time: float | None = None, tol: float = 0.0, floor: float | None = None
) -> Solution:
    """A run of ours for its bounds, which are to judge other answers at this tolerance."""
    problem = problem._bounded_by
    wanted = max(tol / 1000, FINEST_TOLERANCE)
    stages = resolve("auto", problem, wanted)
    exact = [solver for solver in stages if not solver.first_order] or stages
    limits = Limits(
        wanted,
        max_time=math.inf if max_time is None else max_time,
        floor=floor,
        is_auto=True,
        enough=(tol or TOLERANCE) / 10,
    )
    return Run(problem, limits).through(exact if family_of(problem) else exact[:1])


def _is_finite(part: Any) -> bool:
    """The kernel refuses a witness that is not."""
    part = part.x if isinstance(part, Witnessed) else part
    numbers = (
        part.factors if isinstance(part, Factored) else part.data if sparse.issparse(part) else part
    )
    return part is None or bool(np.isfinite(flatten(numbers)).all())


def _dense(dual: Any) -> Any:
    return dual.toarray() if sparse.issparse(dual) and dual.ndim == 1 else dual
