"""One run, inside the process that may be killed for it."""

from __future__ import annotations

import copy
import pickle
import random
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.proof.verdict import Outcome
from cvxmetric.solvers.clock import Race
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.judge import Certificate, Verdict
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import resolve
from cvxmetric.solvers.solution import Record, Solution, Status, TracePoint
from cvxmetric.solvers.solver import SolverError
from cvxmetric.solvers.user import UserSolver
from cvxmetric.validation.evidence import Evidence, has_no_point
from cvxmetric.validation.sweeps.entries import built
from cvxmetric.validation.sweeps.rows import Job, Row

CURVE_STEP = 1.05  # a curve keeps a record each time the iterations have grown by this factor
LONGEST_TRACE = 1000  # points: more than a panel has pixels
GRACE_SHARE, LEAST_GRACE = 0.5, 2.0  # of the limit, and in seconds: one slow iteration may end late
UNCHARGED_SHARE, LEAST_UNCHARGED = 10, 120.0  # only a hang should reach these, on any machine
LEAST_FOR_BOUNDS = 10.0  # seconds: a short race needs as good a bound as a long one
MAXIMISED = "a maximum: the figures are those of minus the objective"


@dataclass(frozen=True)
class Alarm:
    """The moment at which the supervisor kills the run, in memory that both can see."""

    shared: Any
    max_time: float

    @property
    def ringing(self) -> bool:
        return time.monotonic() > self.shared.value

    def on_turn(self, seconds_left: float | None) -> None:
        """None stands for work that is not the solver's: imports and judging may hang too."""
        if seconds_left is None:
            allowed = max(UNCHARGED_SHARE * self.max_time, LEAST_UNCHARGED)
        else:  # the grace lets a solver that is merely slow finish its iteration and report
            allowed = seconds_left + max(GRACE_SHARE * self.max_time, LEAST_GRACE)
        self.shared.value = time.monotonic() + allowed


class _Racer(UserSolver):
    iteration_limit = sys.maxsize  # in a race, the clock is the limit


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
        solver = _Racer(first.function, row.solver)
    kept: list[Record] = []

    def keep(record: Record) -> None:
        if not kept or record.iteration >= CURVE_STEP * kept[-1].iteration:
            kept.append(record)
            report(record)

    # The bounds are proved first, on a copy, so that what the problem caches is still charged.
    evidence = Evidence(copy.copy(problem), max(row.max_time, LEAST_FOR_BOUNDS))
    race = Race(
        referee=partial(evidence.strengthen, row.tol),
        to_best_bound=True,
        judged=evidence.problem,
        counts_cpu=row.clock == "cpu",
        on_turn=alarm.on_turn,
    )
    limits = row.tol, row.max_iter, row.max_time
    solution = run(problem, solver, *limits, callback=keep, every=row.every, race=race)
    alarm.on_turn(None)
    evidence.add_run(solution)
    certificate, verdict = evidence.decide(solution, row.tol, not isinstance(first, Reference))
    status, message = _ending(solution, certificate, verdict, first.foreign)
    if problem.maximised:
        message = "; ".join(filter(None, [message, MAXIMISED]))
    figures = {} if has_no_point(solution) else _figures(solution, certificate)
    return row.ended(
        status,
        message,
        solved=verdict.passed,
        history=(*kept, *(record for record in solution.history[-1:] if record not in kept[-1:])),
        trace=_thinned_trace(solution.trace),
        iterations=int(solution.iterations),
        seconds=float(solution.seconds),
        build_seconds=float(solution.build_seconds),
        judging_seconds=float(solution.judging_seconds),
        lower_bound=float(certificate.lower_bound),
        upper_bound=float(certificate.upper_bound),
        gap_floor=float(problem.gap_floor),
        **figures,
    )


def _figures(solution: Solution, certificate: Certificate) -> dict[str, float]:
    return {
        "objective": float(certificate.objective),
        "gap": float(certificate.gap),
        "floor": float(certificate.floor),
        "violation": float(solution.violation),
    }


def _ending(
    solution: Solution, certificate: Certificate, verdict: Verdict, is_users: bool
) -> tuple[str, str]:
    """The row's status and message."""
    if verdict.passed:
        return str(verdict.outcome), ""
    if verdict.outcome is Outcome.BOUND:
        return str(solution.status), verdict.reason
    if solution.converged and verdict.outcome is Outcome.DOMAIN:
        return "repaired", "its point was outside the domain; the projection is scored"
    if solution.converged or (solution.claim and solution.status is Status.STALLED):
        return str(Status.STALLED), verdict.reason
    message = solution.message
    if is_users and solution.status is Status.STALLED:
        for worst in certificate.findings()[:1]:
            message += f"; the optimality condition it breaks most: {worst.condition}"
    return str(solution.status), message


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
