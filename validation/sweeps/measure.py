"""One run, inside the process that may be killed for it."""

from __future__ import annotations

import copy
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.solvers.driver import certify, run
from cvxmetric.solvers.judge import Certificate, Outcome, judge
from cvxmetric.solvers.registry import resolve
from cvxmetric.solvers.solution import Record, Status
from cvxmetric.solvers.solver import Iterate, Request, Solver, SolverError
from cvxmetric.solvers.user import UserSolver
from cvxmetric.validation.sweeps.entries import built
from cvxmetric.validation.sweeps.rows import Job, Row
from cvxmetric.validation.thinning import thinned

CURVE_STEP = 1.05  # a curve keeps a record each time the iterations have grown by this factor
GRACE_SHARE, LEAST_GRACE = 0.5, 2.0  # of the limit, and in seconds: one slow iteration may end late
UNCHARGED_SHARE, LEAST_UNCHARGED = 10, 120.0  # only a hang should reach these, on any machine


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

    foreign = True
    iteration_limit = sys.maxsize  # in a race, the clock is the limit

    @property
    def name(self) -> str:
        return self.inner.name

    def iterates(self, problem: Problem, request: Request) -> Iterator[Iterate]:
        for iterate in thinned(self.inner.iterates(problem, request), request):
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
        solver = _Watched(replace(first, label=row.solver), alarm)
    kept: list[Record] = []

    def keep(record: Record) -> None:
        if not kept or record.iteration >= CURVE_STEP * kept[-1].iteration:
            kept.append(record)
            report(record)

    alarm.for_solving(row.max_time)
    solution = run(problem, solver, row.tol, row.max_iter, row.max_time, callback=keep)
    alarm.for_uncharged_work()
    status, message = str(solution.status), "" if solution.converged else solution.message
    if first.foreign and solution.status is Status.STALLED and solution.dual is not None:
        for worst in certify(problem, solution.x, solution.dual).findings()[:1]:
            message += f"; the optimality condition it breaks most: {worst.condition}"
    certificate = Certificate.of_run(
        problem, solution, solution.dual, solution.lower_bound, as_given=first.foreign
    )
    verdict = judge(certificate, row.tol)
    if solution.converged and verdict.outcome is Outcome.DOMAIN:
        status, message = "repaired", "its point was outside the domain; the projection is scored"
    return row.ended(
        status,
        message,
        solved=solution.converged and verdict.passed,
        history=(*kept, *(record for record in solution.history[-1:] if record not in kept[-1:])),
        iterations=int(solution.iterations),
        **{
            name: float(getattr(solution, name))
            for name in ("gap", "seconds", "objective", "lower_bound", "violation", "build_seconds")
        },
    )


def _seed_global_generators(seed: int) -> None:
    """For solvers that draw from them; a forked process would repeat its parent's draws."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def _unknowns(problem: Problem) -> int:
    """Counted on a copy, so that what the problem caches is still charged to the solver."""
    twin = copy.copy(problem)
    x = twin.initial_point()
    return flatten([part for part in (x, twin.dual_from(x)) if part is not None]).size
