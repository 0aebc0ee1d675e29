"""The one loop that runs every solver: stopping, limits, timing, history and hand-over."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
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
from cvxmetric.solvers.clock import Clock, Race, RaceClock
from cvxmetric.solvers.judge import TOLERANCE, Certificate, Score
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import family_of, has_exact_solver, resolve
from cvxmetric.solvers.solution import Record, Solution, Status, TracePoint
from cvxmetric.solvers.solver import RUNNING, Candidate, Iterate, Request, Solver, SolverError

DIVERGED = 1e60  # growth of the objective since a run began
FLOAT_GAP = 1e-10  # a solver that stalls below this has met rounding, which no other one escapes
SPACING = 0.02  # of a race's judged iterates, as a share of the iterations so far
FINEST_TOLERANCE = 1e-10  # of a run that is made for its bound
NUMERICAL_TROUBLE = "it made no further progress; scaling the data to like sizes may help"
ROUNDING = "rounding in float64 hides the rest of the gap; cvxmetric.solve_exactly goes beyond it"

WITHOUT_OPTIMUM = (Status.INFEASIBLE, Status.UNBOUNDED)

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
    race: Race | None = None


class Run:
    """Where a solver gives no dual or no feasible point, a run of ours lends the bounds.

    In a race, every solver's iterates are judged at the same iterations: each of the first 50,
    and then at intervals of 2%. Those that one of our solvers offers are judged besides.
    """

    def __init__(self, problem: Problem, limits: Limits, callback: Callback | None = None) -> None:
        self.problem, self.limits, self.callback = problem, limits, callback
        self.race = race = limits.race
        family = family_of(problem)
        instead = family.auto(problem, limits.tol)[0].name if family else "auto"
        self.request = Request(limits.tol, instead=instead)
        self.clock = (
            RaceClock(self.request, limits.max_time, race)
            if race
            else Clock(self.request, limits.max_time, getattr(problem, "judging_flops", 0.0))
        )
        judged = race.judged if race and race.judged else problem
        with self.clock.judging(charged=True), self.clock.preparing():
            self.best = Best(judged, limits.tol, limits.floor)
        self.request.prior_bound = self.best.bound
        self.lent: Solution | None = None  # the run of ours whose bounds this one has taken over
        self.marked_at = 0  # the last iteration that a race judged by its schedule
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
        if self.race and self.race.to_best_bound:
            with self.clock.judging(charged=False):
                self._borrow_in_advance(self.race)
        ran: list[str] = []
        for solver in stages:
            if ran and self.best.score is not None:
                self._hand_over(self.best.score)
            # A reference that never ran would check nothing.
            must_run = isinstance(solver, Reference) and not (ran or self.limits.trust_start)
            ran.append(solver.name)
            try:
                with solver.threads(self.problem._posed):
                    with self.clock.judging(charged=True):
                        settled = None if must_run else self._verdict(solver)
                    status = settled or self._stage(solver)
            except SolverError as error:
                if solver is stages[-1] and not (self.iterations and len(ran) > 1):
                    raise
                status, self.message = Status.STALLED, self.message or str(error)
            with self.clock.judging(charged=True):
                status = self.best.verdict() or status  # a provisional one now stands
            if status not in (Status.STALLED, Status.ITERATION_LIMIT) or self._is_hopeless():
                break
            if self.limits.max_iter is not None and self.iterations >= self.limits.max_iter:
                break
        return self._solution(status, ", then ".join(ran))

    def _hand_over(self, score: Score) -> None:
        """Start the next stage from the best so far. A racer must not see the referee's dual."""
        dual = self.best.dual
        is_the_referees = self.race and self.lent and dual is self.lent.dual
        self.request.x = score.x
        self.request.dual = None if is_the_referees else _dense(dual)

    def _begin(self, solver: Solver, start: Any) -> None:
        problem, request, best = self.best.problem, self.request, self.best
        if start is not None:
            given = isinstance(start, Solution)
            x, request.dual = (start.x, start.dual) if given else problem.split_answer(start)
            request.x = problem.project(x)
        if solver.foreign:
            return
        # In a race a reference is judged on its own points alone.
        may_begin_for_it = not (self.race and isinstance(solver, Reference))
        with solver.threads(problem._posed), self.clock.judging(charged=True):
            with until(math.inf):  # a run must have a point to return
                # An exact zero beats a small point.
                if may_begin_for_it and (request.x is None or problem.point_floor):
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
                        is_whole = isinstance(unjudged, Candidate)  # a function is out of date
                        reached, unjudged = Status.STALLED, unjudged if is_whole else None
                        break
                    self.iterations += iterate.steps if isinstance(iterate, Candidate) else 1
                    request.iterations_left = limit - self.iterations
                    is_marked = self._is_marked()
                    is_due = self._is_due(solver, iterate, is_marked)
                    unjudged = None if is_due else iterate
                    if is_due or is_marked:
                        status = self._judge(solver, iterate, with_dual=is_due)
                        if status:
                            return status
            except TimeIsUpError:
                reached = Status.TIME_LIMIT
            with suppress(TimeIsUpError):
                return (unjudged and self._judge(solver, unjudged)) or reached
        return reached

    def _next(self, solver: Solver, iterates: Iterator[Iterate]) -> Iterate | None:
        token = RUNNING.set(self.request)
        try:
            # A user's code is never interrupted, though it may call ours.
            with self.clock.solving(), until(math.inf) if solver.foreign else nullcontext():
                return next(iterates)
        except StopIteration as end:
            ended = "it gave no further iterate" if solver.foreign else NUMERICAL_TROUBLE
            self.message = end.value or self.message or ended
        except np.linalg.LinAlgError:
            self.message = NUMERICAL_TROUBLE
        finally:
            RUNNING.reset(token)
        return None

    def _is_marked(self) -> bool:
        """Whether a race's schedule has come to its next iteration."""
        since = self.iterations - self.marked_at
        if not (self.race and since and since >= SPACING * self.iterations):
            return False
        self.marked_at = self.iterations
        return True

    def _is_due(self, solver: Solver, iterate: Iterate, is_marked: bool) -> bool:
        """Whether to judge it in full. A user's solver offers every iterate, so a race chooses."""
        every = self.limits.every
        if every and self.iterations % every == 0:
            return True
        if not isinstance(iterate, Candidate):
            return False
        return not (self.race and solver.foreign) or is_marked or not iterate.steps

    def _limit_reached(self) -> Status | None:
        if self.request.iterations_left <= 0:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if self.clock.is_up else None

    def _judge(self, solver: Solver, iterate: Iterate, with_dual: bool = True) -> Status | None:
        """Judge a solver's iterate, or only its point, and say if that ends the stage."""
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
                if with_dual:
                    self._offer_dual(solver, candidate, score)
                if self._needs_our_bounds(solver) and best.verdict() is None:
                    self._borrow_bounds(solver)
                status = self._verdict(solver)
            except (TypeError, ValueError) as error:
                raise SolverError(f"{solver.name} gave an unusable answer: {error}") from error
            finally:
                self._record(score)
        first = abs(self.history[0].objective) if self.history else 0.0
        if score and first and score.objective > DIVERGED * first and not score.violation:
            return self._diverged(f"the objective grew to {score.objective:.2g}")
        return status

    def _offer_dual(self, solver: Solver, candidate: Candidate, score: Score | None) -> None:
        best = self.best
        if candidate.dual is None and score is not None:
            if solver.foreign:
                self._borrow_bounds(solver)
            if best.verdict() is None:
                best.offer_dual(best.problem.dual_from(score.x))
        best.offer_dual(candidate.dual)
        best.offer_ray(candidate.ray)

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

    def _borrow_in_advance(self, race: Race) -> None:
        """That a problem is infeasible or unbounded, each solver must find for itself."""
        ours = race.referee() if race.referee else None
        if ours is not None and ours.status not in WITHOUT_OPTIMUM:
            self.may_borrow = False
            self._take_over(ours)

    def _borrow_bounds(self, solver: Solver) -> None:
        if not self.may_borrow or self.best.bound == math.inf:
            return
        self.may_borrow = False
        ours = self._our_run()
        if ours is None:
            return
        if solver.foreign and ours.status in WITHOUT_OPTIMUM:
            self.unmatched = f"the problem is proved {ours.status}, but not by this solver"
        else:
            self._take_over(ours)

    def _our_run(self) -> Solution | None:
        if self.race and self.race.referee:
            return self.race.referee()
        limits = self.limits
        with suppress(SolverError, TooLargeError):
            return best_provable(self.problem, self.clock.judging_budget, limits.tol, limits.floor)
        return None

    def _take_over(self, ours: Solution) -> None:
        self.lent = ours
        self.best.add_run(ours)
        if ours.status is Status.UNBOUNDED:
            self.best.offer_point(ours.x)  # the ray starts from a feasible point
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
        best, raced_for = self.best, self.clock.seconds
        has_answered = best.score or self.unmatched or self.request.claim
        if status is Status.STALLED and not has_answered:
            raise SolverError(f"{solver} gave no answer")
        with until(math.inf):
            score = best.score or best.offer_point(self.problem.initial_point())
        c = best.certificate(score)
        message = self.message if status in (Status.ITERATION_LIMIT, Status.TIME_LIMIT) else ""
        # A point that passes by breaking a constraint may lie just below the bound.
        undercuts = status is Status.OPTIMAL and c.gap < 0
        dual = _dense(best.dual)
        conflict = tuple[int, ...]()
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
            seconds=raced_for if self.race else self.clock.seconds,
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
