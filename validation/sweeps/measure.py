"""One run, inside the process that may be killed for it."""

from __future__ import annotations

import copy
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.proof.verdict import Outcome
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.registry import resolve
from cvxmetric.solvers.solution import Record, Status, TracePoint
from cvxmetric.solvers.solver import Iterate, Request, Solver, SolverError
from cvxmetric.solvers.user import UserSolver
from cvxmetric.validation.evidence import Evidence
from cvxmetric.validation.sweeps.entries import built
from cvxmetric.validation.sweeps.rows import Job, Row
from cvxmetric.validation.thinning import thinned

CURVE_STEP = 1.05  # a curve keeps a record each time the iterations have grown by this factor
LONGEST_TRACE = 1000  # points: more than a panel has pixels
GRACE_SHARE, LEAST_GRACE = 0.5, 2.0  # of the limit, and in seconds: one slow iteration may end late
UNCHARGED_SHARE, LEAST_UNCHARGED = 10, 120.0  # only a hang should reach these, on any machine
MAXIMISED = "a maximum: the figures are those of minus the objective"


@dataclass(frozen=True)
class Alarm:
    """The moment at which the supervisor kills the run, in memory that both can see."""

    shared: Any
    max_time: float

    @property
    def ringing(self) -> bool:
        return time.monotonic() > self.shared.value

    def for_solving(self, seconds_left: float) -> None:
        """The grace lets a solver that is merely slow finish its iteration and report."""
        grace = max(GRACE_SHARE * self.max_time, LEAST_GRACE)
        self.shared.value = time.monotonic() + max(seconds_left, 0) + grace

    def for_uncharged_work(self) -> None:
        """Imports, building the instance and certifying may hang too."""
        self.shared.value = time.monotonic() + max(UNCHARGED_SHARE * self.max_time, LEAST_UNCHARGED)


@dataclass(frozen=True)
class _Watched(Solver):
    """A user's solver, with the alarm put back while the driver certifies its iterates."""

    inner: UserSolver
    alarm: Alarm
    every: int | None

    foreign = True
    iteration_limit = sys.maxsize  # in a race, the clock is the limit

    @property
    def name(self) -> str:
        return self.inner.name

    def iterates(self, problem: Problem, request: Request) -> Iterator[Iterate]:
        for iterate in thinned(self.inner.iterates(problem, request), request, self.every):
            self.alarm.for_uncharged_work()
            yield iterate
            self.alarm.for_solving(request.seconds_left)


def measure(job: Job, alarm: Alarm, report: Callable[[Row | Record], None]) -> Row:
    """Fill in the job's row. `report` is given what should outlive a crash."""
    row = job.row
    sys.path[:0] = [folder for folder in job.search_path if folder not in sys.path]
    try:
        instance, solver = pickle.loads(job.instance), pickle.loads(job.solver)
        _seed_global_generators(row.seed)
        problem, optimum = built(instance, row.seed)
        row = replace(row, optimum=optimum, unknowns=_unknowns(problem))
        report(row)
        with threadpool_limits(row.threads):
            return _solved(row, problem, solver, alarm, report)
    except TooLargeError as error:
        return row.ended("skipped", str(error))
    except SolverError as error:
        return row.ended("error", str(error))
    except Exception as error:
        return row.ended("error", f"{type(error).__name__}: {error}")


def _solved(
    row: Row, problem: Problem, solver: Any, alarm: Alarm, report: Callable[[Record], None]
) -> Row:
    first = resolve(solver, problem, row.tol)[0]
    if isinstance(first, UserSolver):
        solver = _Watched(replace(first, label=row.solver), alarm, row.every)
    kept: list[Record] = []

    def keep(record: Record) -> None:
        if not kept or record.iteration >= CURVE_STEP * kept[-1].iteration:
            kept.append(record)
            report(record)

    alarm.for_solving(row.max_time)
    solution = run(
        problem, solver, row.tol, row.max_iter, row.max_time, callback=keep, every=row.every
    )
    alarm.for_uncharged_work()
    # Our solvers race to a proof of their own. A user's is judged on its point.
    evidence = Evidence(problem, row.max_time)
    evidence.may_solve &= first.foreign
    evidence.add_run(solution)
    certificate, verdict = evidence.decide(solution, row.tol, as_given=first.foreign)
    solved = verdict.passed and (solution.converged or first.foreign)
    status, message = str(verdict.outcome if solved else solution.status), solution.message
    if solved or verdict.outcome is Outcome.BOUND:
        message = verdict.reason
    elif solution.converged and verdict.outcome is Outcome.DOMAIN:
        status, message = "repaired", "its point was outside the domain; the projection is scored"
    elif solution.converged:
        status, message = str(Status.STALLED), verdict.reason
    elif first.foreign and solution.status is Status.STALLED:
        for worst in certificate.findings()[:1]:
            message += f"; the optimality condition it breaks most: {worst.condition}"
    if problem.maximised:
        message = "; ".join(filter(None, [message, MAXIMISED]))
    return row.ended(
        status,
        message,
        solved=solved,
        history=(*kept, *(record for record in solution.history[-1:] if record not in kept[-1:])),
        trace=_thinned_trace(solution.trace),
        iterations=int(solution.iterations),
        judging_seconds=solution.judging_seconds + evidence.seconds,
        gap_floor=float(problem.gap_floor),
        **{name: float(getattr(certificate, name)) for name in ("gap", "objective", "lower_bound")},
        **{
            name: float(getattr(solution, name))
            for name in ("seconds", "violation", "build_seconds")
        },
    )


def _thinned_trace(trace: Sequence[TracePoint]) -> tuple[TracePoint, ...]:
    """Evenly on a logarithmic axis."""
    if len(trace) <= LONGEST_TRACE:
        return tuple(trace)
    kept = np.unique(np.geomspace(1, len(trace), LONGEST_TRACE).round().astype(int))
    return tuple(trace[k - 1] for k in kept)


def _seed_global_generators(seed: int) -> None:
    """For solvers that draw from them; a forked process would repeat its parent's draws."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def _unknowns(problem: Problem) -> int:
    """Counted on a copy, so that what the problem caches is still charged to the solver."""
    twin = copy.copy(problem)
    x = twin.initial_point()
    return flatten([part for part in (x, twin.dual_from(x)) if part is not None]).size
