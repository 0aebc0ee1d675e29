"""Solving a problem, and certifying anyone's answer to it."""

from __future__ import annotations

import math
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cvxmetric.formulations.checks import as_count, as_number
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.entry import as_problem, held_multipliers, named_point
from cvxmetric.formulations.problem import Dual, Point, Problem
from cvxmetric.proof.deadline import TimeIsUpError, until
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.clock import Race
from cvxmetric.solvers.conic.completion import completed
from cvxmetric.solvers.judge import TOLERANCE, Certificate, Score, floor_for
from cvxmetric.solvers.loop import FINEST_TOLERANCE, Callback, Limits, Run, best_provable
from cvxmetric.solvers.registry import SolverLike, has_exact_solver, resolve
from cvxmetric.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

__all__ = ["Callback", "best_provable", "certify", "run", "solve"]


def solve(
    problem: Problem | cp.Problem,
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    start: Any = None,
    *,
    callback: Callback | None = None,
    every: int | None = None,
    atol: float | None = None,
) -> Solution:
    """Solve until the gap, recomputed from the problem's data, is within `tol`.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
        A CVXPY problem goes through `from_cvxpy`, and is left as it was.
    solver : str, Solver or callable
        A name, a settings object, or a function or generator of the problem that gives x or
        (x, dual).
    tol : float
        How near the objective and both bounds must be for `optimal`, relative to the objective.
    max_iter : int, optional
        By default each solver's own limit.
    max_time : float, optional
        Seconds, with set-up and judging. A run may take a fifth longer, plus one second.
    start : Solution, point or (point, dual), optional
        A warm start. Interior-point methods only keep it as the point to beat.
    callback : callable, optional
        Receives each new `Record` of the history.
    every : int, optional
        Judge each iterate whose number is a multiple of this, besides those that the solver offers.
    atol : float, optional
        A difference between the bounds that always passes. It sets the floor of the gap's divisor
        to atol / tol. By default the floor is the problem's own, which is 0 for most.

    Returns
    -------
    Solution
        The best point of the run, and what is proved about it.

    Raises
    ------
    ValueError
        If an argument is unfit, naming the cause.
    SolverError
        If the solver crashes, or gives something that is no point of the problem.

    Warns
    -----
    ConvergenceWarning
        If the run ends short of `tol`.
    """
    options: dict[str, Any] = {"callback": callback, "every": every, "atol": atol}
    solution = run(problem, solver, tol, max_iter, max_time, start, **options, trust_start=True)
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
    problem: Problem | cp.Problem,
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    start: Any = None,
    *,
    callback: Callback | None = None,
    every: int | None = None,
    atol: float | None = None,
    trust_start: bool = False,
    race: Race | None = None,
) -> Solution:
    """`solve` without the warning, for tools that read the status themselves.

    A reference runs even if the initial point is proved optimal, unless `trust_start` is set and
    that proof is ours. With `race`, judging is charged neither to `seconds` nor to `max_time`.
    """
    given, began = problem, time.perf_counter()
    problem = as_problem(given)
    tol = as_number(tol, "tol")
    compiling = 0.0 if problem is given else time.perf_counter() - began
    stages = resolve(solver, problem, tol)
    limits = Limits(
        tol,
        None if max_iter is None else as_count(max_iter, "max_iter", least=0),
        max(_seconds(max_time) - compiling, 0.0),
        None if every is None else as_count(every, "every"),
        floor_for(atol, tol),
        is_auto=solver == "auto",
        trust_start=start is not None or (trust_start and problem._is_all_ours),
        race=race,
    )
    s = Run(problem, limits, callback).through(stages, start)
    return replace(s, seconds=s.seconds + compiling, build_seconds=s.build_seconds + compiling)


def certify(
    problem: Problem | cp.Problem,
    x: Point | None = None,
    dual: Dual | None = None,
    *,
    max_time: float | None = None,
    atol: float | None = None,
) -> Certificate:
    """Prove how far anyone's answer is from the optimum.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
    x : point
        It is moved into the domain (the PSD cone, say), and scored there. For a CVXPY problem it
        defaults to the values that its variables hold.
    dual : dual point, optional
        Any guess, which is repaired. For a CVXPY problem it is a list with each constraint's
        `dual_value`, and by default the list that the problem holds. Without it, the problem is
        solved until the bound is at least as close to the optimum as x is, so the gap is at most
        twice x's true error, down to 1e-10.
    max_time : float, optional
        Seconds for that search.
    atol : float, optional
        As in `solve`.

    Returns
    -------
    Certificate
        It is true if the point passes at 1e-6. `within(tol)` is the verdict at any tolerance, and
        `explain()` says what is wrong.

    Notes
    -----
    A point that breaks a hard constraint by v can lie far more than v below the optimum. So it
    passes only if a feasible point is proved to have nearly the same objective.
    """
    ends = time.perf_counter() + _seconds(max_time)
    problem, x, held = as_problem(problem), named_point(problem, x), held_multipliers(problem)
    best = Best(problem, 0.0, floor_for(atol, TOLERANCE))
    score = best.offer_point(x)
    with suppress(TimeIsUpError), until(ends if isinstance(problem, ConicProblem) else math.inf):
        _offer_answer(best, score, held if dual is None else dual)
        if isinstance(problem, ConicProblem) and (held is not None or dual is not None):
            _offer_a_short_run(best, score, ends)
    given, message = best.dual, ""
    if has_exact_solver(problem) and _needs_a_run(best, score, has_dual=dual is not None):
        message = _add_our_bounds(best, score, ends)
    if best.fault:
        raise ValueError(best.fault)
    own_dual = dual is not None and best.dual is given and best.ray is None
    return replace(best.certificate(score, own_dual), message=message, _atol=atol)


def _offer_answer(best: Best, score: Score, dual: Dual | None) -> None:
    problem = best.problem
    if not isinstance(problem, ConicProblem):
        best.offer_dual(problem.dual_from(score.x) if dual is None else dual)
        return
    for candidate in completed(problem, score.x, dual):
        if candidate.x is not None:
            best.offer_point(candidate.x)
        best.offer_dual(candidate.dual)


def _offer_a_short_run(best: Best, score: Score, ends: float) -> None:
    """Where the multipliers fall short, a run just far enough for a good answer to pass."""
    if _needs_a_run(best, score, has_dual=True):
        seconds = max(ends - time.perf_counter(), 0)
        best.add_run(run(best.problem, tol=TOLERANCE / 10, max_time=seconds))


def _needs_a_run(best: Best, score: Score, has_dual: bool) -> bool:
    figures = best.certificate(score).figures()
    if best.bound == math.inf:
        return False
    if isinstance(best.problem._bounded_by, ConicProblem):
        # Multipliers from elsewhere are only a start, so a gap that they leave is not the point's.
        return figures.width > TOLERANCE or figures.is_provisional
    return not has_dual or score.violation != 0


def _add_our_bounds(best: Best, score: Score, ends: float) -> str:
    """Solve until the bounds are nearer than the point's error. If they stay apart, say why."""
    problem, ours = best.problem, None
    is_gradual = not score.violation and not isinstance(problem._bounded_by, ConicProblem)
    for tol in (1e-4, 1e-7, FINEST_TOLERANCE) if is_gradual else (0.0,):
        seconds = max(ends - time.perf_counter(), 0)
        if is_gradual:
            ours = run(problem, tol=tol, max_time=seconds, start=ours)
        else:
            ours = best_provable(problem, seconds, floor=best.floor)
        best.add_run(ours)
        # Our own point may break a constraint and undercut the optimum, so only the bounds count.
        error_at_least = score.objective - best.ceiling.value
        is_beaten = error_at_least >= best.ceiling.value - best.bound
        if is_beaten or not ours.converged:
            break
    assert ours is not None
    if ours.converged or is_beaten or best.certificate(score).within(TOLERANCE):
        return ""
    if score.objective < best.bound or (ours.gap <= TOLERANCE / 10 and ours.upper_bound < math.inf):
        return ""
    cause = ours.message or f"it reached its {ours.status.replace('_', ' ')}"
    return f"our own solve left the optimum open, so the point may be right: {cause}"


def _seconds(max_time: float | None) -> float:
    return math.inf if max_time is None else as_number(max_time, "max_time", most=math.inf)
