"""Run several solvers on one problem and judge each against the best bound that any proved."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cvxmetric.formulations.checks import TooLargeError, as_count, as_number
from cvxmetric.formulations.conic import ConicProblem, as_problem
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.proof.verdict import Outcome
from cvxmetric.solvers.clock import Race
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.judge import TOLERANCE, Certificate, floor_for
from cvxmetric.solvers.reference import AsTheUserWould, Reference
from cvxmetric.solvers.registry import (
    SolverLike,
    default_solvers,
    has_reference,
    resolve,
)
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import SolverError
from cvxmetric.validation.cross_check_report import Grade, Report, Row
from cvxmetric.validation.declaration_check import Reading, Recorder, declaration_fault
from cvxmetric.validation.evidence import Evidence, has_no_point
from cvxmetric.validation.exchange.classes import is_ours

if TYPE_CHECKING:
    import cvxpy as cp

Solvers = SolverLike | Iterable[SolverLike] | Mapping[str, SolverLike] | None

# Times the rows' seconds: one backend is often several times slower than another.
SECOND_OPINION = 5
CLAIM_VERDICTS = {True: "confirmed", False: "refuted", None: "open"}


def cross_check(
    problem: Problem | cp.Problem,
    solvers: Solvers = None,
    tol: float | Mapping[str, float] = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    *,
    on_start: Callable[[str], None] | None = None,
    every: int | None = None,
    atol: float | None = None,
) -> Report:
    """Solve with several solvers, each from scratch, and judge them all against one bound.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
        Its own `dual_bound` and `to_cvxpy` are checked too. Backends are given a CVXPY problem
        as it was written, and a user's solver gets `from_cvxpy` of it.
    solvers : solver, list or mapping from row names, optional
        Each is a name, a settings object or a function. The default is all that apply.
    tol : float or mapping
        The largest gap that passes; the subgradient method has a looser one of its own. A mapping
        gives each row that it names exactly that tolerance, and the others its "default" or 1e-6.
    max_iter : int, optional
        The iteration limit of each solver.
    max_time : float, optional
        The seconds that each solver gets. Judging is not charged to it, and each further solve
        that judging needs gets as long.
    on_start : callable, optional
        Is told each row's name before it runs.
    every : int, optional
        Also judge each iterate whose number is a multiple of this. The first 50 are judged
        anyway, and later ones at intervals of 2%.
    atol : float, optional
        As in `solve`.

    Returns
    -------
    Report
        `passed`, a row for each solver, and the problem's own `faults`.
    """
    problem = as_problem(problem)
    if problem.refusal:
        raise ValueError(problem.refusal)
    tols = dict(tol) if isinstance(tol, Mapping) else {"default": tol}
    tol = as_number(tols.pop("default", TOLERANCE), "tol")
    if max_time is not None:
        max_time = as_number(max_time, "max_time", most=math.inf)
    entries = _entries(problem, solvers, tol, tols)
    evidence = Evidence(problem, max_time, floor_for(atol, tol))
    finest = min(entry.tolerance for entry in entries)
    terms = _Terms(
        None if max_iter is None else as_count(max_iter, "max_iter", least=0),
        max_time,
        None if every is None else as_count(every, "every"),
        evidence.floor,
        Race(referee=partial(evidence.strengthen, finest)),
    )
    attempts = []
    for entry in entries:
        if on_start is not None:
            on_start(entry.name)
        attempts.append(_attempt(problem, entry, terms))

    began = time.perf_counter()
    witnesses = list(attempts)
    is_users_class = has_reference(problem) and not is_ours(type(problem._posed))
    if is_users_class and not any(attempt.reading for attempt in attempts):
        # Only a reference can show that a user's bound or declaration is wrong.
        witness = _Attempt("", Reference("clarabel"), tol, "clarabel")
        budget = _budget(attempts, max_time)
        witnesses.append(_attempt(problem, witness, _Terms(max_time=budget, race=terms.race)))
    faults = _weigh(evidence, witnesses, max_time)
    rows = [_judged(attempt, evidence, bool(faults)) for attempt in attempts]
    anchor = _anchor(attempts, rows)
    if anchor is not None:
        rows = [replace(row, distance=_distance(row, anchor)) for row in rows]
    return Report(
        problem=problem,
        tol=tol,
        lower_bound=evidence.bound,
        reference=anchor.solver if anchor else None,
        rows=tuple(rows),
        faults=faults,
        judging_seconds=time.perf_counter() - began,
        upper_bound=evidence.ceiling.upper_bound,
        to_rounding=evidence.ceiling.to_rounding,
    )


@dataclass(frozen=True)
class _Terms:
    """What is the same for every row."""

    max_iter: int | None = None
    max_time: float | None = None
    every: int | None = None
    floor: float | None = None
    race: Race | None = None


@dataclass(frozen=True)
class _Attempt:
    name: str
    solver: SolverLike
    tolerance: float
    backend: str  # empty unless it is a conic reference
    solution: Solution | None = None
    error: Exception | None = None
    reading: Reading | None = None


def _entries(
    problem: Problem, solvers: Solvers, tol: float, tols: Mapping[str, float]
) -> list[_Attempt]:
    """Resolve every name before any solver runs, so that a typo costs no time."""
    named: list[tuple[str | None, SolverLike]]
    if solvers is None:
        named = [(None, name) for name in default_solvers(problem)]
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
        first, *others = resolve(solver, problem, tol)
        name = str(label or ("auto" if solver == "auto" else first.name))
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        tolerance = as_number(tols.get(name, max(tol, first.tolerance)), f"the tol of {name}")
        backend = first.name if isinstance(first, Reference) else ""
        entries.append(
            _Attempt(name, first if backend and not others else solver, tolerance, backend)
        )
    if unknown := [name for name in tols if name not in [entry.name for entry in entries]]:
        rows = ", ".join(entry.name for entry in entries)
        raise ValueError(f"tol names {unknown[0]!r}, which is not among the rows: {rows}")
    return entries


def _attempt(problem: Problem, entry: _Attempt, terms: _Terms) -> _Attempt:
    solver, recorder = entry.solver, Recorder()
    if isinstance(solver, Reference) and solver.declare is None:
        if isinstance(problem, ConicProblem):
            solver = AsTheUserWould(solver.backend, solver.options)
        else:
            solver = replace(solver, declare=recorder)
    try:
        solution = run(
            problem,
            solver,
            entry.tolerance,
            terms.max_iter,
            terms.max_time,
            every=terms.every,
            atol=None if terms.floor is None else terms.floor * entry.tolerance,
            race=terms.race,
        )
    except (SolverError, ValueError) as error:
        return replace(entry, error=error)
    limited = solution.status in (Status.ITERATION_LIMIT, Status.TIME_LIMIT)
    return replace(entry, solution=solution, reading=None if limited else recorder.read())


def _budget(attempts: Sequence[_Attempt], max_time: float | None) -> float:
    """Seconds for a reference that runs only to check the problem."""
    spent = sum(attempt.solution.seconds for attempt in attempts if attempt.solution)
    return SECOND_OPINION * (spent + 1) if max_time is None else max_time


def _weigh(
    evidence: Evidence, attempts: Sequence[_Attempt], max_time: float | None
) -> tuple[str, ...]:
    """Add what all the runs prove. Return what they show to be wrong with the problem itself."""
    solved = [(a, a.solution) for a in sorted(attempts, key=lambda a: a.tolerance) if a.solution]
    for _, solution in solved:
        evidence.add_run(solution)
    for attempt, solution in solved:  # the first that is in doubt has the bound strengthened
        evidence.decide(solution, attempt.tolerance, not attempt.backend)
    readings = [(a, a.reading, solution) for a, solution in solved if a.reading]
    wrong = ""
    if readings:
        # The declaration is the same for all backends, so the most exact one speaks for it.
        attempt, reading, solution = min(
            readings, key=lambda r: abs(r[1].declared - r[1].objective)
        )
        certificate, _ = evidence.decide(solution, attempt.tolerance, False)
        gap = certificate.gap if math.isfinite(certificate.gap) else 0.0
        seconds = _budget(attempts, max_time)
        wrong = declaration_fault(
            evidence.problem, attempt.backend, reading, gap, attempt.tolerance, seconds
        )
    return tuple(filter(None, (evidence.fault, wrong)))


def _judged(attempt: _Attempt, evidence: Evidence, problem_at_fault: bool) -> Row:
    solution, tolerance = attempt.solution, attempt.tolerance
    if solution is None:
        grade = Grade.SKIPPED if isinstance(attempt.error, TooLargeError) else Grade.FAILED
        return Row(attempt.name, grade, tolerance, str(attempt.error))
    certificate, verdict = evidence.decide(solution, tolerance, not attempt.backend)
    grade, reason = Grade.PASSED, ""
    if not verdict.passed:
        grade = Grade.FAILED
        reason = _complaint(solution, certificate, verdict.reason)
        unproved = verdict.outcome is Outcome.GAP and not evidence.is_beaten(solution, tolerance)
        if evidence.fault or (problem_at_fault and (attempt.backend or unproved)):
            grade, reason = Grade.UNJUDGED, "the problem is at fault"
    upheld = certificate.figures(tolerance).upholds(solution.claim, tolerance)
    row = Row(
        solver=attempt.name,
        verdict=grade,
        tolerance=tolerance,
        reason=reason,
        status=solution.status,
        iterations=solution.iterations,
        build_seconds=solution.build_seconds,
        solve_seconds=solution.seconds - solution.build_seconds,
        solution=solution,
        judging_seconds=solution.judging_seconds,
        claim=solution.claim,
        claim_verdict=solution.claim and CLAIM_VERDICTS[upheld],
    )
    if has_no_point(solution):
        return row
    return replace(
        row,
        objective=solution.objective,
        gap=certificate.gap,
        violation=certificate.violation,
        floor=certificate.floor,
    )


def _complaint(solution: Solution, certificate: Certificate, headline: str) -> str:
    if certificate.infeasible or certificate.upper_bound == -math.inf:
        return headline
    limited = solution.status in (Status.ITERATION_LIMIT, Status.TIME_LIMIT)
    causes = [f"it reached its {solution.status.replace('_', ' ')}"] if limited else []
    if solution.diverged:
        causes.append(solution.message)
    if not has_no_point(solution):
        causes += map(str, certificate.findings()[:2])
    return "; ".join([headline, *causes])


def _anchor(attempts: Sequence[_Attempt], rows: Sequence[Row]) -> Row | None:
    """The row that distances are measured to: the most exact passing reference, if any."""
    ranked = [
        (not attempt.backend, abs(row.gap), k)
        for k, (attempt, row) in enumerate(zip(attempts, rows, strict=True))
        if row.passed and math.isfinite(row.gap)
    ]
    return rows[min(ranked)[2]] if ranked else None


def _distance(row: Row, anchor: Row) -> float:
    if row.solution is None or anchor.solution is None or has_no_point(row.solution):
        return math.nan
    x, reference = flatten(row.solution.x), flatten(anchor.solution.x)
    return float(np.linalg.norm(x - reference) / (np.linalg.norm(reference) or 1.0))
