"""Run several solvers on one problem and judge each against the best bound that any proved."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvxmetric.formulations.checks import TooLargeError, as_count, as_number
from cvxmetric.formulations.problem import Dual, Problem, flatten
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.judge import Certificate, judge
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import SolverLike, has_exact_solver, resolve, solver_names
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import SolverError
from cvxmetric.validation.cross_check_report import Grade, Report, Row


def cross_check(
    problem: Problem,
    solvers: SolverLike | Iterable[SolverLike] | Mapping[str, SolverLike] | None = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    *,
    on_start: Callable[[str], None] | None = None,
) -> Report:
    """Solve with each of `solvers` (default: all that apply), from scratch, and compare.

    A solver is a name, a settings object or a user's function; a mapping names the rows. The
    limits hold for each solver. `on_start` is told each row's name before it runs.
    """
    tol = as_number(tol, "tol")
    if max_iter is not None:
        as_count(max_iter, "max_iter", least=0)
    if max_time is not None:
        as_number(max_time, "max_time", most=math.inf)
    attempts = []
    for entry in _entries(problem, solvers, tol):
        if on_start is not None:
            on_start(entry.name)
        attempts.append(_attempt(problem, entry, max_iter, max_time))

    solutions = [attempt.solution for attempt in attempts if attempt.solution is not None]
    if solutions and has_exact_solver(problem) and not any(_settles(s, tol) for s in solutions):
        # A weak bound would fail right answers, so one of our solvers proves a better one.
        solutions.append(run(problem, tol=max(tol / 10, 1e-10), max_time=max_time))
    strongest = max(solutions, key=lambda solution: solution.lower_bound, default=None)
    bound = problem.prior_bound() if strongest is None else strongest.lower_bound
    dual = None if strongest is None else strongest.dual
    rows = [_judged(problem, attempt, dual, bound) for attempt in attempts]

    anchor = _anchor(attempts, rows)
    if anchor is not None:
        rows = [replace(row, distance=_distance(row.solution, anchor.solution)) for row in rows]
    return Report(problem, tol, bound, None if anchor is None else anchor.solver, tuple(rows))


@dataclass(frozen=True)
class _Attempt:
    name: str
    solver: SolverLike
    tolerance: float
    is_reference: bool
    solution: Solution | None = None
    error: Exception | None = None


def _entries(
    problem: Problem,
    solvers: SolverLike | Iterable[SolverLike] | Mapping[str, SolverLike] | None,
    tol: float,
) -> list[_Attempt]:
    """Resolve every name before any solver runs, so that a typo costs no time."""
    named: list[tuple[str | None, SolverLike]]
    if solvers is None:
        names = solver_names(problem)
        named = [(None, n) for n in names if resolve(n, problem, tol)[0].accepts(problem)]
    elif isinstance(solvers, Mapping):
        named = list(solvers.items())
    elif isinstance(solvers, str) or not isinstance(solvers, Iterable):
        named = [(None, solvers)]
    else:
        named = [(None, solver) for solver in solvers]
    if not named:
        raise ValueError("there are no solvers to check")
    entries, seen = [], Counter[str]()
    for label, solver in named:
        first = resolve(solver, problem, tol)[0]
        name = str(label or ("auto" if solver == "auto" else first.name))
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        tolerance = max(tol, first.tolerance)
        entries.append(_Attempt(name, solver, tolerance, isinstance(first, Reference)))
    return entries


def _attempt(
    problem: Problem, entry: _Attempt, max_iter: int | None, max_time: float | None
) -> _Attempt:
    try:
        solution = run(problem, entry.solver, entry.tolerance, max_iter, max_time)
    except (SolverError, ValueError) as error:
        return replace(entry, error=error)
    return replace(entry, solution=solution)


def _settles(solution: Solution, tol: float) -> bool:
    return solution.status is Status.INFEASIBLE or abs(solution.gap) <= tol


def _judged(problem: Problem, attempt: _Attempt, dual: Dual | None, bound: float) -> Row:
    solution, tolerance = attempt.solution, attempt.tolerance
    if solution is None:
        skipped = isinstance(attempt.error, TooLargeError)
        verdict = Grade.SKIPPED if skipped else Grade.FAILED
        return Row(attempt.name, verdict, tolerance, str(attempt.error))
    certificate = Certificate.of_run(problem, solution, dual, bound, not attempt.is_reference)
    reason = _complaint(solution, certificate, tolerance)
    return Row(
        solver=attempt.name,
        verdict=Grade.FAILED if reason else Grade.PASSED,
        tolerance=tolerance,
        reason=reason,
        status=solution.status,
        objective=solution.objective,
        gap=certificate.gap,
        violation=certificate.violation,
        iterations=solution.iterations,
        build_seconds=solution.build_seconds,
        solve_seconds=solution.seconds - solution.build_seconds,
        solution=solution,
    )


def _complaint(solution: Solution, certificate: Certificate, tolerance: float) -> str:
    """Why this answer fails, or nothing."""
    headline = judge(certificate, tolerance).reason
    if not headline or certificate.infeasible:
        return headline
    limited = solution.status in (Status.ITERATION_LIMIT, Status.TIME_LIMIT)
    causes = [f"it reached its {solution.status.replace('_', ' ')}"] if limited else []
    causes += [solution.message] if "diverged" in solution.message else []
    causes += certificate.explain().splitlines()[:2] if certificate.findings() else []
    return "; ".join([headline, *causes])


def _anchor(attempts: Sequence[_Attempt], rows: Sequence[Row]) -> Row | None:
    """The row that distances are measured to: the most exact passing reference, if any."""
    ranked = [
        (not attempt.is_reference, abs(row.gap), k)
        for k, (attempt, row) in enumerate(zip(attempts, rows, strict=True))
        if row.passed and math.isfinite(row.gap)
    ]
    return rows[min(ranked)[2]] if ranked else None


def _distance(solution: Solution | None, anchor: Solution | None) -> float:
    if solution is None or anchor is None:
        return math.nan
    x, reference = flatten(solution.x), flatten(anchor.x)
    return float(np.linalg.norm(x - reference) / (np.linalg.norm(reference) or 1.0))
